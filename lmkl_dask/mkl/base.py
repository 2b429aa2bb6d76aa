"""What the classical estimators share: the way from data to a solver, and back to predictions."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import field
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import xarray as xr
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.blocks import RowBlocks, block_size
from lmkl_dask.data.checks import MISSING, require_finite, row_states, scan
from lmkl_dask.data.labels import encode_classes, regression_targets
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.base import MultiViewClassifier, MultiViewEstimator, MultiViewRegressor
from lmkl_dask.execution.recovery import retrying
from lmkl_dask.execution.session import current_session
from lmkl_dask.execution.threads import one_blas_thread
from lmkl_dask.gram.store import gram_store
from lmkl_dask.mkl.method import ClassicalMethod
from lmkl_dask.mkl.parameters import with_parameters
from lmkl_dask.mkl.plan import StackPlan, plan_stack
from lmkl_dask.mkl.predictor import ExpansionPredictor
from lmkl_dask.mkl.solvers.solution import Solution, Stopping
from lmkl_dask.mkl.training import (
    Training,
    gather_stack,
    imputing_layers,
    normalize_stack,
    require_complete,
    warn_of_flat_kernels,
)
from lmkl_dask.validation import require_choice, require_flag, require_number

_BLOCK_ENTRIES = 2**22
_NOTE_SECONDS = 1.0


@with_parameters
class ClassicalEstimator(MultiViewEstimator):
    """A method adds its parameters, `_check_parameters` and `_solve`."""

    views: Any = None
    kernels: Any = None
    scaling: Any = "auto"
    normalize_kernels: bool = True
    missing: str = "error"
    memory_budget: Any = None
    store: Any = None
    tile_size: Any = None
    random_state: Any = None
    verbose: bool | str = "auto"

    predictor_: Annotated[ExpansionPredictor, "predictor"] = field(init=False)
    kernel_names_: Annotated[list[str], "layer_names"] = field(init=False)
    weight_values_: Annotated[Array, "weights(layer)"] = field(init=False)
    history_: Annotated[Array, "losses(iteration)"] = field(init=False)
    objective_: Annotated[float, "objective"] = field(init=False)
    converged_: Annotated[bool, "converged"] = field(init=False)

    _method = ClassicalMethod
    _copies: ClassVar[int] = 1
    """How many times the solver holds its kernels."""
    _logarithms: ClassVar[bool] = False
    """Whether the solver takes the logarithm of exponential kernels."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """X is a Dataset, a dict of views, precomputed kernels, or a table cut up by `views`."""
        with self._all_or_nothing():
            self._fit(X, y)
        return self

    def _fit(self, X: Any, y: Any) -> None:
        self._check_parameters()
        samples, kernels, _ = self._training_samples(X, y)
        if len(samples) < 2:
            raise InputError("The data has only 1 sample.")
        targets, codes = self._encode(samples.labels)
        plan = self._plan(len(samples), len(kernels))
        plan.require_fits()
        session = current_session(self.verbose)
        session.progress.say(str(plan))

        cells = scan(session, samples.views)
        self._check_cells(cells.states)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        layers = imputing_layers(session, samples, kernels, self.scaling, cells.present, rng)
        warn_of_flat_kernels(layers, len(samples))
        blocks = RowBlocks(session, samples.views, plan.tile_size)
        with gram_store(
            session, self.store, layers, samples.ids, cells.hashes, plan.tile_size
        ) as store:
            grams = retrying(session, lambda: gather_stack(blocks, layers, store, self._logarithms))
        if self.normalize_kernels:
            normalize_stack(grams, layers)

        # The solvers alternate small products of NumPy and SciPy, whose thread pools would fight.
        with one_blas_thread():
            training = Training(session, samples, layers, grams, targets, codes, rng)
            solution = self._solve(training)
        self.predictor_ = self._predictor(training, solution)
        self.kernel_names_ = [layer.name for layer in layers]
        self.stage_seconds_ = dict(session.progress.seconds)
        self._keep(solution)

    def _check_parameters(self) -> None:
        require_flag("normalize_kernels", self.normalize_kernels)
        require_choice("missing", self.missing, ("error", "mean"))
        require_number("tile_size", self.tile_size, Integral, 1, (None, "auto"))

    def _encode(self, labels: Any) -> tuple[Array, Array | None]:
        """The targets (sample, output), and for classes each sample's place in `classes_`."""
        raise NotImplementedError

    def _solve(self, training: Training) -> Solution:
        raise NotImplementedError

    def _predictor(self, training: Training, solution: Any) -> ExpansionPredictor:
        return ExpansionPredictor(training, solution.expansion)

    def _plan(self, n_samples: int, n_kernels: int) -> StackPlan:
        return plan_stack(n_samples, n_kernels, self._copies, self.memory_budget, self.tile_size)

    def _check_cells(self, states: Array, first_row: int = 0) -> None:
        names = list(self.layout_.widths)
        require_finite(states, names, first_row)
        for row, view in np.argwhere(states == MISSING):
            if names[view] in self.layout_.precomputed:
                raise InputError(
                    f"Precomputed kernel {names[view]!r}, row {first_row + row} is missing (all "
                    "NaN). Of all methods only the localized Gaussian process takes that."
                )
        if self.missing == "error":
            require_complete(states < MISSING, names, first_row)

    def _keep(self, solution: Solution) -> None:
        self.weight_values_ = solution.weights
        self.history_ = np.array(solution.history)
        self.objective_ = solution.history[-1]
        self.n_iter_ = max(len(solution.history) - 1, 1)
        self.converged_ = bool(solution.converged)
        if not self.converged_:
            warnings.warn(
                f"{type(self).__name__} stopped after {self.n_iter_} iterations without "
                f"converging. {self._remedy()}",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _remedy(self) -> str:
        return "Raise max_iter or tol."

    @property
    def weights_(self) -> xr.DataArray:
        """The weight of each kernel, along `view`. All classes share them."""
        check_is_fitted(self)
        return xr.DataArray(self.weight_values_, {"view": self.kernel_names_}, name="weight")

    @property
    def support_(self) -> Array:
        """The rows of the training data that the model retains."""
        check_is_fitted(self)
        return self.predictor_.support

    @property
    def active_kernels_(self) -> list[str]:
        """The kernels that prediction evaluates."""
        check_is_fitted(self)
        return [layer.name for layer in self.predictor_.layers.values()]

    def _outputs(self, X: Any) -> Array:
        return self._map_blocks(X, ExpansionPredictor.outputs)

    def _map_blocks(self, X: Any, function: Callable[[Any, list[Rows], Array], Array]) -> Array:
        """`function(predictor, views, present)` on blocks of X, on the cluster."""
        check_is_fitted(self)
        samples = self._test_samples(X, variances=self._needs_self_similarity())
        session = current_session(self.verbose)
        # A multinomial probit integrates over some 50 points for each class.
        width = max(self.predictor_.expansion.coefficients.shape * np.array([1, 50]))
        size = min(block_size(samples.views), max(int(_BLOCK_ENTRIES // width), 16))
        blocks = RowBlocks(session, samples.views, size)

        def evaluate() -> Array:
            (predictor,) = session.share([self.predictor_])
            results = blocks.map(_evaluate_block, predictor, function, stage="predict")
            parts = []
            for span, (states, values) in zip(blocks.spans, results, strict=True):
                self._check_cells(states, span.start)
                parts.append(values)
            return np.concatenate(parts)

        return retrying(session, evaluate)

    def _needs_self_similarity(self) -> bool:
        return False


def _evaluate_block(views: list[Rows], predictor: Any, function: Any) -> tuple[Array, Array | None]:
    states = np.column_stack([row_states(rows) for rows in views])
    return states, None if states.max() > MISSING else function(predictor, views, states < MISSING)


@with_parameters
class IterativeEstimator(ClassicalEstimator):
    """Each method says what `tol` bounds, and gives both parameters its own defaults."""

    tol: float = 1e-3
    max_iter: int = 1000

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_number("tol", self.tol, Real, 0)
        require_number("max_iter", self.max_iter, Integral, 1)

    def _iterate(self, training: Training, stopping: Stopping) -> Solution:
        raise NotImplementedError

    def _solve(self, training: Training) -> Solution:
        with training.session.progress.stage("solve") as advance:
            last_note = -math.inf

            def report(objective: float) -> None:
                nonlocal last_note
                due = time.monotonic() - last_note > _NOTE_SECONDS
                last_note = time.monotonic() if due else last_note
                advance(note=f"objective {objective:.6g}" if due else "")

            return self._iterate(training, self._stopping(report))

    def _stopping(self, report: Callable[[float], None]) -> Stopping:
        return Stopping(self.tol, self.max_iter, report)


@with_parameters
class RelevanceEstimator(IterativeEstimator):
    """A new vector or kernel must raise the log evidence by `min_gain`."""

    min_gain: float = 0.0

    def _check_parameters(self) -> None:
        super()._check_parameters()
        require_number("min_gain", self.min_gain, Real, 0)

    def _stopping(self, report: Callable[[float], None]) -> Stopping:
        return Stopping(self.tol, self.max_iter, report, self.min_gain)


class ClassicalClassifier(MultiViewClassifier, ClassicalEstimator):
    """One output for two classes, and otherwise one for each class against the rest."""

    def _encode(self, labels: Any) -> tuple[Array, Array]:
        self.classes_, codes = encode_classes(labels)
        signs = np.where(codes[:, None] == np.arange(len(self.classes_)), 1.0, -1.0)
        return (signs[:, 1:] if len(self.classes_) == 2 else signs), codes

    def decision_function(self, X: Any) -> Array:
        """A score per class. For two classes one score, positive for `classes_[1]`."""
        scores = self._outputs(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]


class ClassicalRegressor(MultiViewRegressor, ClassicalEstimator):
    def _encode(self, labels: Any) -> tuple[Array, None]:
        if labels.ndim == 2 and labels.shape[1] > 1:
            raise InputError(
                f"{type(self).__name__} takes one target, but y has shape {labels.shape}. Fit one "
                "model per target, or use the localized Gaussian process."
            )
        return regression_targets(column_or_1d(labels, warn=True))[:, None], None

    def predict(self, X: Any) -> Array:
        return self._outputs(X)[:, 0]
