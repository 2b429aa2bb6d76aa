"""Localized multiple kernel learning with a gating model."""

from collections.abc import Sequence
from numbers import Real
from typing import Annotated, Any

import numpy as np
import xarray as xr
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.blocks import gather_rows
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.inputs import to_dataset
from lmkl_dask.gram.layers import Layer
from lmkl_dask.kernels import Linear
from lmkl_dask.mkl.base import IterativeEstimator
from lmkl_dask.mkl.costs import SvmClassifier, SvmEstimator, SvmRegressor
from lmkl_dask.mkl.parameters import with_parameters
from lmkl_dask.mkl.predictor import ExpansionPredictor
from lmkl_dask.mkl.solvers.gated import GATES, GatedProblem, GatedSolution, fit_gated, open_gates
from lmkl_dask.mkl.solvers.solution import Solution, Stopping
from lmkl_dask.mkl.training import Training, imputing_layer
from lmkl_dask.storage.schema import Stored
from lmkl_dask.validation import require_choice, require_number


class GatingFeatures(Stored, kind="gating_features"):
    """The standardised features of some views side by side, then a column of ones.

    `widths` maps a view's position to its number of features. Those of a precomputed kernel are
    the similarities to the training samples.
    """

    widths: Annotated[dict[int, int], "widths"]
    layers: Annotated[list[Layer], "layers"]

    def __init__(self, views: Sequence[Rows], widths: dict[int, int]) -> None:
        self.widths = widths
        self.layers = [
            imputing_layer(at, views[at][:, :width], "gate", Linear(), "standard")
            for at, width in widths.items()
        ]

    def apply(self, views: Sequence[Rows], present: Array) -> Rows:
        parts = [
            # A scaled view has a mean squared distance of 1; this gives each feature variance 1.
            np.sqrt(2 * width) * layer.prepare(views[at][:, :width], present[:, at])
            for layer, (at, width) in zip(self.layers, self.widths.items(), strict=True)
        ]
        parts.append(np.ones((len(present), 1)))
        if any(map(sparse.issparse, parts)):
            return sparse.hstack([sparse.csr_array(part) for part in parts], "csr")
        return np.hstack(parts)


class GatedPredictor(ExpansionPredictor, kind="gated_predictor"):
    features: Annotated[GatingFeatures, "features"]
    parameters: Annotated[Array, "slopes(feature, layer)"]
    gate: Annotated[str, "gate"]

    def __init__(
        self, training: Training, solution: GatedSolution, features: GatingFeatures, gate: str
    ) -> None:
        super().__init__(training, solution.expansion)
        self.features, self.parameters, self.gate = features, solution.parameters, gate

    def gates(self, views: Sequence[Rows], present: Array) -> Array:
        return open_gates(self.features.apply(views, present) @ self.parameters, self.gate)

    def basis(self, views: Sequence[Rows], present: Array) -> Array:
        gates = self.gates(views, present)
        return self.expansion.basis(
            lambda kernel: gates[:, [kernel]] * self._tile(kernel, views, present), len(present)
        )


@with_parameters
class _GatedMKL(IterativeEstimator, SvmEstimator):
    gate: str = "sigmoid"
    gate_views: Sequence[str] | None = None
    penalty: float = 0.0
    tol: float = 1e-3
    max_iter: int = 50

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_choice("gate", self.gate, GATES)
        require_number("penalty", self.penalty, Real, 0)
        chosen = self.gate_views
        if chosen is not None and not (isinstance(chosen, list | tuple) and chosen):
            raise InputError(f"gate_views must be a list of view names, not {chosen!r}.")

    def _iterate(self, training: Training, stopping: Stopping) -> Solution:
        widths = self.layout_.widths
        for view in self.gate_views or []:
            require_choice("view in gate_views", view, widths)
        chosen = {list(widths).index(view): widths[view] for view in self.gate_views or widths}
        samples = training.samples
        views = gather_rows(training.session, samples.views, np.arange(len(samples)))
        present = np.column_stack([row_states(rows) < MISSING for rows in views])
        self.gating_features_ = GatingFeatures(views, chosen)
        features, svm = self.gating_features_.apply(views, present), self._problem(training)
        problem = GatedProblem(training.grams, features, svm, self.gate, self.penalty * svm.unit)
        return fit_gated(problem, stopping, training.rng)

    def _predictor(self, training: Training, solution: GatedSolution) -> ExpansionPredictor:
        return GatedPredictor(training, solution, self.__dict__.pop("gating_features_"), self.gate)

    def view_weights(self, X: Any) -> xr.DataArray:
        """The trust η² in each kernel of each sample, as (sample, view)."""
        check_is_fitted(self)
        dataset = to_dataset(self, X, reset=False)
        trust = self._map_blocks(dataset, GatedPredictor.gates) ** 2
        weights = xr.DataArray(trust, {"view": self.kernel_names_}, ("sample", "view"), "weight")
        return Samples.from_dataset(dataset).labelling(weights)


@with_parameters
class GatedMKLClassifier(_GatedMKL, SvmClassifier, kind="gated_classifier"):
    """An SVM on Σ_k η_k(x) κ_k(x, z) η_k(z), where the gates η are learned functions of x.

    `gate` is "sigmoid" or "softmax", of a linear function of the features in `gate_views` (by
    default all). `penalty` is a ridge on that function. `tol` bounds the relative change.
    """


@with_parameters
class GatedMKLRegressor(_GatedMKL, SvmRegressor, kind="gated_regressor"):
    """`GatedMKLClassifier` for regression. `penalty` is in units of the target's variance."""
