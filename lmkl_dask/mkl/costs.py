"""The parameters of the inner SVM, for the methods that have one."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from lmkl_dask.estimators.class_weights import class_factors
from lmkl_dask.mkl.base import ClassicalClassifier, ClassicalEstimator, ClassicalRegressor
from lmkl_dask.mkl.parameters import with_parameters
from lmkl_dask.mkl.solvers.svm import SvmProblem
from lmkl_dask.mkl.training import Training
from lmkl_dask.validation import require_between, require_choice, require_number


class SvmEstimator(ClassicalEstimator):
    def _problem(self, training: Training) -> SvmProblem:
        raise NotImplementedError


@with_parameters
class SvmClassifier(ClassicalClassifier, SvmEstimator):
    """`class_weight` multiplies C: "balanced", or a factor for some classes."""

    C: float = 1.0
    class_weight: Any = None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_between("C", self.C, 0)
        if isinstance(self.class_weight, Mapping):
            for label, factor in self.class_weight.items():
                require_between(f"The weight of class {label!r}", factor, 0)
        elif self.class_weight is not None:
            require_choice("class_weight", self.class_weight, ["balanced"])

    def _problem(self, training: Training) -> SvmProblem:
        assert training.codes is not None
        factors = class_factors(self.class_weight, self.classes_, np.bincount(training.codes))
        return SvmProblem(training.targets, self.C * factors[training.codes])


@with_parameters
class SvmRegressor(ClassicalRegressor, SvmEstimator):
    """Both are in the target's units. "auto" is its deviation for C, and a tenth for epsilon."""

    C: float | str = "auto"
    epsilon: float | str = "auto"

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.C != "auto":
            require_between("C", self.C, 0)
        require_number("epsilon", self.epsilon, Real, 0, ("auto",))

    def _problem(self, training: Training) -> SvmProblem:
        spread = training.targets.std() or 1.0
        cost = spread if self.C == "auto" else float(self.C)
        epsilon = spread / 10 if self.epsilon == "auto" else float(self.epsilon)
        return SvmProblem(training.targets, np.full(len(training.targets), cost), epsilon)
