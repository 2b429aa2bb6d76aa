"""Kernel weights, C and widths by descent on an estimate of the test error."""

from dataclasses import field
from typing import Annotated, ClassVar

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.errors import InputError
from lmkl_dask.mkl.base import IterativeEstimator
from lmkl_dask.mkl.costs import SvmClassifier, SvmEstimator, SvmRegressor
from lmkl_dask.mkl.holdout import validation_samples
from lmkl_dask.mkl.parameters import with_parameters
from lmkl_dask.mkl.predictor import ExpansionPredictor
from lmkl_dask.mkl.solvers.chapelle import (
    ChapelleSolution,
    Criterion,
    RadiusMargin,
    ValidationError,
    fit_chapelle,
)
from lmkl_dask.mkl.solvers.solution import Solution, Stopping
from lmkl_dask.mkl.training import Training
from lmkl_dask.validation import require_between, require_choice, require_flag


class PoweredPredictor(ExpansionPredictor, kind="powered_predictor"):
    """Each kernel is raised to a power."""

    powers: Annotated[Array, "powers(layer)"]

    def __init__(self, training: Training, solution: ChapelleSolution) -> None:
        super().__init__(training, solution.expansion)
        self.powers = solution.powers

    def _similarities(self, kernel: int, rows: Rows) -> Array:
        tile = super()._similarities(kernel, rows)
        return tile if self.powers[kernel] == 1 else tile ** self.powers[kernel]


@with_parameters
class _ChapelleMKL(IterativeEstimator, SvmEstimator):
    criterion: str = "radius_margin"
    validation_fraction: float = 0.25
    learn_widths: bool = False
    tol: float = 1e-4
    max_iter: int = 100

    cost_factor_: Annotated[float, "cost_factor"] = field(init=False)
    powers_: Annotated[Array, "powers(layer)"] = field(init=False)

    _criteria: ClassVar[tuple[str, ...]] = ("radius_margin", "validation")

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_choice("criterion", self.criterion, self._criteria)
        require_between("validation_fraction", self.validation_fraction, 0, 1)
        require_flag("learn_widths", self.learn_widths)

    def _iterate(self, training: Training, stopping: Stopping) -> Solution:
        widened = np.flatnonzero([self.learn_widths and one.exponential for one in training.layers])
        if self.learn_widths and not len(widened):
            raise InputError("learn_widths needs an exponential kernel, such as 'rbf' or 'chi2'.")
        solution = fit_chapelle(training.grams, self._criterion(training), widened, stopping)
        self.cost_factor_, self.powers_ = solution.cost_factor, solution.powers
        return solution

    def _criterion(self, training: Training) -> Criterion:
        if self.criterion == "radius_margin":
            return RadiusMargin(self._problem(training))
        held_out = validation_samples(training, self.validation_fraction)
        if not held_out.any():
            raise InputError(
                f"validation_fraction={self.validation_fraction} leaves no sample to validate on: "
                "there are too few samples or groups in each class."
            )
        return ValidationError(self._problem(training), held_out)

    def _predictor(self, training: Training, solution: ChapelleSolution) -> ExpansionPredictor:
        return PoweredPredictor(training, solution)


@with_parameters
class ChapelleMKLClassifier(_ChapelleMKL, SvmClassifier, kind="chapelle_classifier"):
    """Minimises a `criterion`: the "radius_margin" bound, or the smoothed "validation" error.

    `C` is where the search starts; it ends at C · `cost_factor_`. With `learn_widths`, exponential
    kernels are raised to learned `powers_`. `tol` bounds the relative change of the criterion.
    """


@with_parameters
class ChapelleMKLRegressor(_ChapelleMKL, SvmRegressor, kind="chapelle_regressor"):
    """`ChapelleMKLClassifier` on the squared validation error. Regression has no margin bound."""

    criterion: str = "validation"

    _criteria: ClassVar[tuple[str, ...]] = ("validation",)
