"""Convex multiple kernel learning."""

from dataclasses import field
from typing import Annotated, Any

from lmkl_dask.mkl.base import IterativeEstimator
from lmkl_dask.mkl.costs import SvmClassifier, SvmEstimator, SvmRegressor
from lmkl_dask.mkl.parameters import with_parameters
from lmkl_dask.mkl.solvers.convex.newton import fit_newton
from lmkl_dask.mkl.solvers.convex.qcqp import fit_qcqp
from lmkl_dask.mkl.solvers.convex.silp import fit_silp
from lmkl_dask.mkl.solvers.convex.simplemkl import fit_simplemkl
from lmkl_dask.mkl.solvers.solution import Solution, Stopping
from lmkl_dask.mkl.training import Training
from lmkl_dask.validation import require_choice

SOLVERS = {"auto": fit_newton, "simplemkl": fit_simplemkl, "silp": fit_silp, "qcqp": fit_qcqp}


@with_parameters
class _ConvexMKL(IterativeEstimator, SvmEstimator):
    solver: str = "auto"
    tol: float = 1e-2
    max_iter: int = 2000

    duality_gap_: Annotated[Any, "duality_gap"] = field(init=False)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_choice("solver", self.solver, SOLVERS)

    def _iterate(self, training: Training, stopping: Stopping) -> Solution:
        solution = SOLVERS[self.solver](training.grams, self._problem(training), stopping)
        self.duality_gap_ = solution.gap
        return solution

    def _remedy(self) -> str:
        return f"The duality gap is {self.duality_gap_:.2g}. {super()._remedy()}"


@with_parameters
class MKLClassifier(_ConvexMKL, SvmClassifier, kind="mkl_classifier"):
    """The SVM with the widest margin over all kernel weights on the simplex.

    `solver` is "auto" (damped Newton), "simplemkl", "silp" or "qcqp"; all have the same optimum.
    `tol` bounds the relative duality gap, which ends as `duality_gap_`.
    """


@with_parameters
class MKLRegressor(_ConvexMKL, SvmRegressor, kind="mkl_regressor"):
    """`MKLClassifier` for support vector regression."""
