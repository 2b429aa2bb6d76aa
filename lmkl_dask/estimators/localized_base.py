"""What the localized Gaussian process classifier and regressor share."""

import warnings
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils import check_random_state

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.dataset import column_names, per_sample
from lmkl_dask.data.labels import sample_weights
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.estimators.auditing import Auditing
from lmkl_dask.estimators.inputs import training_dataset
from lmkl_dask.estimators.localized_method import LocalizedMethod
from lmkl_dask.execution.session import Session, current_session
from lmkl_dask.gp.fit import fit_model
from lmkl_dask.gp.likelihoods import Likelihood
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.planning.planner import make_plan, solvers_for
from lmkl_dask.gp.predict import make_room
from lmkl_dask.gp.problem import FitInputs
from lmkl_dask.gp.settings import Settings, resolve_settings
from lmkl_dask.gp.update import update
from lmkl_dask.kernels.names import unnamed_views


@dataclass(kw_only=True, eq=False, repr=False)
class LocalizedGP(Auditing):
    """The parameters are described in docs/reference.md. None takes the recipe's value."""

    _method = LocalizedMethod

    views: Any = None
    kernels: Any = None
    recipe: str = "auto"
    n_clusters: int | None = None
    clustering: str = "kmeans"
    soft_clusters: bool = False
    rank: int = 1
    scaling: Any = None
    normalize_kernels: bool | None = None
    joint_view: bool | None = None
    reliability: bool | None = None
    learn_weights: bool = True
    shrinkage: bool | None = None
    alpha_prior: float = 0.0
    widths: str | None = None
    noise: float | str | None = None
    objective: str | None = None
    center_targets: bool | None = None
    intercept: bool | None = None
    adapt_to_missing: bool | None = None
    failure_rate: float | str = "auto"
    unlabelled_weight: float | str | None = None
    solver: str = "auto"
    n_landmarks: int | str = "auto"
    learn_samples: int | str = "auto"
    precision: str = "auto"
    memory_budget: int | str | None = None
    time_budget: float | str | None = None
    device: str = "cpu"
    store: Any = None
    keep_factor: bool | None = None
    allow_absent_views: bool = False
    max_iter: int = 100
    tol: float = 1e-4
    tile_size: int | str | None = "auto"
    random_state: Any = None
    verbose: bool | str = "auto"

    model_: Annotated[Model, "model"] = field(init=False)
    layer_names_: Annotated[list[str], "layer_names"] = field(init=False)
    cluster_names_: Annotated[Array | None, "cluster_names(cluster)"] = field(init=False)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        clusters: Any = None,
        unlabelled: Any = None,
    ) -> Any:
        """Learn from a Dataset, a dict of views, a 2-D X with `views`, or precomputed kernels.

        A Dataset's coordinates `label`, `group` and `cluster` stand in for `y`, `groups` and
        `clusters`. Samples of one group are left out together. `clusters` replaces the
        clustering. The model also learns from `unlabelled`, which has the form of X, and from
        those samples of a Dataset that have no label.
        """
        with self._all_or_nothing():
            inputs = self._inputs(X, y, sample_weight, groups, clusters, unlabelled)
            self._fit(inputs, make_plan(inputs.shape, self._settings(), current_session()))
        return self

    def partial_fit(
        self,
        X: Any,
        y: Any = None,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
    ) -> Any:
        """Add samples, also of new classes or tags, and solve again with the weights held.

        A sample whose id the model knows replaces the earlier one, and a class that so loses its
        last sample is dropped. The calibration, the held-out scores and the fusion are made anew.
        The first call is a `fit`. `classes` is not needed, and is taken as scikit-learn gives it.
        """
        if not hasattr(self, "model_"):
            return self.fit(X, y, sample_weight, groups=groups)
        if self.layout_.precomputed:
            raise InputError("partial_fit needs features: precomputed kernels cannot grow.")
        with self._all_or_nothing():
            inputs, model = self._more_inputs(X, y, sample_weight, groups)
            session = current_session(self.verbose)
            make_room(session, model.plan)
            self.model_ = update(session, self._settings(), model, inputs)
            if inputs.samples.has_ids:
                self._drop_empty_classes(session, inputs)
            self.stage_seconds_ = dict(session.progress.seconds)
        return self

    def _more_inputs(
        self, X: Any, y: Any, sample_weight: Any, groups: Any
    ) -> tuple[FitInputs, Model]:
        """Of further samples, and the model with room for their columns."""
        named = isinstance(X, xr.Dataset) and y is None and "target" in X.coords
        self._make_room_for(list(map(str, X["target"].values)) if named else column_names(y) or [])
        weights = None if np.isscalar(sample_weight) else sample_weight
        given = {"label": y, "group": groups, "sample_weight": weights}
        dataset = training_dataset(self, X, given, reset=False)
        samples = Samples.from_dataset(dataset)
        samples = self.layout_.matching(dataset, samples, self.allow_absent_views, False)
        if samples.labels is None:
            raise InputError("partial_fit needs y, or a Dataset with labels.")
        weights = sample_weight if weights is None else samples.coordinates["sample_weight"]
        model, values, weights = self._more_values(
            samples.labels, sample_weights(weights, len(samples))
        )
        names = list(samples.views)
        layers = model.kernel.layers
        kernels = {layer.name: (names[layer.position], layer.kernel) for layer in layers}
        clusters = self._clusters(dataset, len(samples))
        likelihood = self._likelihood()
        inputs = FitInputs(
            samples, kernels, values, likelihood, weights, clusters, [], self._seed()
        )
        return inputs, model

    def _make_room_for(self, names: list[str]) -> None:
        """Add those of these label columns that are new tags."""

    def _drop_empty_classes(self, session: Session, inputs: FitInputs) -> None:
        """Solve again without the classes whose last samples these `inputs` have replaced."""

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _more_values(self, labels: Array, weights: Array) -> tuple[Model, Rows, Array]:
        """As `_values` for further samples, after the model with room for their columns."""
        raise NotImplementedError

    def _settings(self) -> Settings:
        settings = resolve_settings(self.get_params(deep=False), self._likelihood().has_classes)
        solvers_for(settings.solver, settings.likelihood)
        return settings

    def _likelihood(self) -> type[Likelihood]:
        raise NotImplementedError

    def _values(self, labels: Array, weights: Array) -> tuple[Rows, Array]:
        """The labels as columns of numbers, and the final sample weights."""
        raise NotImplementedError

    def _inputs(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        clusters: Any = None,
        unlabelled: Any = None,
    ) -> FitInputs:
        self._settings()
        weights = None if np.isscalar(sample_weight) else sample_weight
        samples, kernels, pool = self._training_samples(
            X, y, groups, cluster=clusters, sample_weight=weights
        )
        assert samples.labels is not None
        sample_weight = sample_weight if weights is None else samples.coordinates["sample_weight"]
        values, weights = self._values(samples.labels, sample_weights(sample_weight, len(samples)))
        self.layer_names_ = list(kernels)
        clusters = samples.coordinates.get("cluster")
        codes = np.full(len(samples), -1)
        self.cluster_names_ = None
        if clusters is not None:
            codes, names = pd.factorize(per_sample(clusters, "cluster", len(samples)), sort=True)
            self.cluster_names_ = np.asarray(names)
        pools = [
            self._matching_samples(one, self.allow_absent_views)
            for one in (unlabelled, pool)
            if one is not None
        ]
        asked = {view: own.get("kernel") for view, own in samples.attributes.items()}
        return FitInputs(
            samples,
            kernels,
            values,
            self._likelihood(),
            weights,
            codes,
            pools,
            self._seed(),
            unnamed=unnamed_views(self.kernels, asked),
        )

    def _fit(self, inputs: FitInputs, plan: Plan, **earlier_work: Any) -> None:
        session = current_session(self.verbose)
        settings = self._settings()
        make_room(session, plan)
        self.model_ = fit_model(session, settings, inputs, plan, **earlier_work)
        self.stage_seconds_ = dict(session.progress.seconds)
        if self.model_.record.answers.lone.all():
            text = (
                "No class has two samples in different groups, so nothing could test the views' "
                "weights or calibrate the probabilities. Label a second sample of each class."
            )
            warnings.warn(text, DataWarning, stacklevel=3)
        self.n_iter_ = max(len(self.model_.summary.losses) - 1, 1 if settings.max_iter else 0)
