"""What the localized Gaussian process classifier and regressor share."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.dataset import JOINT, per_sample
from lmkl_dask.data.labels import sample_weights
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.estimators.auditing import Auditing
from lmkl_dask.estimators.base import MultiViewEstimator, coordinate
from lmkl_dask.estimators.inputs import training_dataset
from lmkl_dask.estimators.localized_method import LocalizedMethod
from lmkl_dask.execution.session import current_session
from lmkl_dask.gp.extending import extend
from lmkl_dask.gp.fit import fit_model
from lmkl_dask.gp.fusion.model import Fusion
from lmkl_dask.gp.likelihoods import Likelihood
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.planner import make_plan, solvers_for
from lmkl_dask.gp.predict import Prediction, Wanted, make_room, predict, session_for
from lmkl_dask.gp.problem import FitInputs
from lmkl_dask.gp.settings import Settings, resolve_settings
from lmkl_dask.gram.layers import LINEAR
from lmkl_dask.kernels.names import unnamed_views
from lmkl_dask.storage.schema import kind_of


@dataclass(kw_only=True, eq=False, repr=False)
class LocalizedGP(Auditing, MultiViewEstimator):
    """The parameters are described in docs/reference.md. None takes the recipe's value."""

    _method = LocalizedMethod
    _column: ClassVar[str]
    """The name of the dimension of classes or targets."""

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
        clustering. `unlabelled` has the form of X, and joins the clustering.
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
        """Add samples, also of new classes, and solve again with the weights held.

        The first call is a `fit`. `classes` is not needed, and is taken as scikit-learn gives it.
        """
        if not hasattr(self, "model_"):
            return self.fit(X, y, sample_weight, groups=groups)
        if self.layout_.precomputed:
            raise InputError("partial_fit needs features: precomputed kernels cannot grow.")
        weights = None if np.isscalar(sample_weight) else sample_weight
        given = {"label": y, "group": groups, "sample_weight": weights}
        dataset = training_dataset(self, X, given, reset=False)
        samples = Samples.from_dataset(dataset)
        samples = self.layout_.matching(dataset, samples, self.allow_absent_views, False)
        if samples.labels is None:
            raise InputError("partial_fit needs y, or a Dataset with labels.")
        weights = sample_weight if weights is None else samples.coordinates["sample_weight"]
        with self._all_or_nothing():
            model, values, weights = self._more_values(
                samples.labels, sample_weights(weights, len(samples))
            )
            names, layers = list(samples.views), model.kernel.layers
            kernels = {layer.name: (names[layer.position], layer.kernel) for layer in layers}
            clusters, seed = self._clusters(dataset, len(samples)), self._seed()
            inputs = FitInputs(
                samples, kernels, values, self._likelihood(), weights, clusters, None, seed
            )
            session = current_session(self.verbose)
            make_room(session, model.plan)
            self.model_ = extend(session, self._settings(), model, inputs)
            self.stage_seconds_ = dict(session.progress.seconds)
        return self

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
        samples, kernels = self._training_samples(
            X, y, groups, cluster=clusters, sample_weight=weights
        )
        assert samples.labels is not None
        sample_weight = sample_weight if weights is None else samples.coordinates["sample_weight"]
        values, weights = self._values(samples.labels, sample_weights(sample_weight, len(samples)))
        self.layer_names_ = list(kernels)
        clusters = samples.coordinates.get("cluster")
        codes, self.cluster_names_ = np.full(len(samples), -1), None
        if clusters is not None:
            codes, names = pd.factorize(per_sample(clusters, "cluster", len(samples)), sort=True)
            self.cluster_names_ = np.asarray(names)
        others = None if unlabelled is None else self._matching_samples(unlabelled)
        asked = {view: own.get("kernel") for view, own in samples.attributes.items()}
        given = (samples, kernels, values, self._likelihood(), weights, codes, others, self._seed())
        return FitInputs(*given, unnamed=unnamed_views(self.kernels, asked))

    def _fit(self, inputs: FitInputs, plan: Plan, **earlier_work: Any) -> None:
        session, settings = current_session(self.verbose), self._settings()
        make_room(session, plan)
        self.model_ = fit_model(session, settings, inputs, plan, **earlier_work)
        self.stage_seconds_ = dict(session.progress.seconds)
        self.n_iter_ = max(len(self.model_.summary.losses) - 1, 1 if settings.max_iter else 0)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @property
    def converged_(self) -> bool:
        """Whether learning stopped before `max_iter`."""
        return self.model_.summary.converged

    @property
    def plan_(self) -> Plan:
        """How the fit ran."""
        return self.model_.plan

    @property
    def jitter_(self) -> float:
        """The share of the diagonal that was added to factorize K."""
        return self.model_.posterior.jitter

    @property
    def residual_(self) -> float | None:
        """|Y - K a| / |Y| after the iterative solver's last pass; None with other solvers."""
        return self.model_.posterior.residual

    @property
    def history_(self) -> xr.DataArray:
        """The loss, with its priors, at the start and after each iteration."""
        losses = self.model_.summary.losses
        return xr.DataArray(losses, {"iteration": np.arange(len(losses))}, name="loss")

    @property
    def scalings_(self) -> dict[str, str]:
        """The scaling that each view got."""
        layers = self.model_.kernel.layers
        return {one.name: one.scaling.name for one in layers if one.name in self.layer_names_}

    @property
    def kernel_shapes_(self) -> dict[str, str]:
        """The kind of kernel that each view got, such as "rbf" or "heavy_tailed+linear"."""
        shapes: dict[str, list[str]] = {}
        for name, layer in zip(self._owners(), self.model_.kernel.layers, strict=True):
            shapes.setdefault(name, []).append(kind_of(type(layer.kernel)))
        return {name: "+".join(kinds) for name, kinds in shapes.items()}

    @property
    def feature_weights_(self) -> dict[str, xr.DataArray]:
        """For each view, (feature): each column's relevance, from 0 for ignored to 1.

        All are 1 where the fit found no gain in weighing them. Precomputed kernels have none.
        """
        layout, found = self.layout_, {}
        for at, (view, width) in enumerate(layout.widths.items()):
            if view not in layout.precomputed:
                own = [layer.scaling for layer in self.model_.kernel.layers if layer.position == at]
                values = np.max([one.relevance(width) for one in own] or [np.zeros(width)], axis=0)
                names = layout.feature_names.get(view, np.arange(width))
                found[view] = xr.DataArray(values, {"feature": names}, "feature", "relevance")
        return found

    @property
    def loo_scores_(self) -> xr.DataArray:
        """(model, metric): leave-one-out scores of the learned model and of the plain average."""
        table = pd.DataFrame(self.model_.summary.scores).T
        coords = {"model": table.index.to_numpy(str), "metric": table.columns.to_numpy(str)}
        return xr.DataArray(table.to_numpy(), coords, name="leave_one_out")

    @property
    def weights_(self) -> xr.DataArray:
        """(view): each view's mean share of the trust. All classes share these."""
        return self._by_view(self.model_.summary.trust, ("view",)).rename("weight")

    @property
    def cluster_weights_(self) -> xr.Dataset:
        """`alpha` and the mean `trust` g² by (view, cluster), and each cluster's `size`.

        At a rank above 1, `alpha` is the length of the weight vector.
        """
        summary, alpha = self.model_.summary, self.model_.kernel.weights.cluster_gates
        alpha = alpha[..., 0] if alpha.shape[2] == 1 else np.linalg.norm(alpha, axis=2)
        variables = {
            "alpha": self._by_view(alpha, ("view", "cluster")),
            "trust": self._by_view(summary.cluster_trust, ("view", "cluster")),
            "size": ("cluster", summary.cluster_sizes),
        }
        coords: dict[str, Any] = {"cluster": self._cluster_names()}
        if self.model_.likelihood.has_classes:
            variables["class_size"] = (("cluster", self._column), summary.cluster_targets)
            coords[self._column] = self._column_names()
        return xr.Dataset(variables, coords)

    def view_weights(self, X: Any) -> xr.DataArray:
        """(sample, view): the trust g² in each view of each sample, times the view's health.

        It is 0 where the view is missing.
        """
        check_is_fitted(self)
        fusion, structure = self.model_.fusion, self.model_.kernel.weights.structure
        weighed = bool(fusion and fusion.failure_rate)
        samples, result, _ = self._predict(X, Wanted(means=False, health=weighed))
        trust = result.trust
        if weighed:
            health = np.nan_to_num(result.health)[:, None]
            trust = trust * np.where(structure.view_shares > 0, health, 1).prod(axis=2)
        return samples.labelling(self._by_view(trust, ("sample", "view"))).rename("trust")

    def view_health(self, X: Any) -> xr.DataArray:
        """(sample, view): the probability that each view of each sample is sound.

        It is NaN where the view is missing, and for a view that the model does not use.
        """
        self._fusion()
        samples, result, _ = self._predict(X, Wanted(means=False, health=True))
        health = xr.DataArray(result.health, {"view": self._used_views()}, ("sample", "view"))
        return samples.labelling(health.reindex(view=list(self.layout_.widths))).rename("health")

    def posterior(self, X: Any) -> xr.Dataset:
        """`latent_mean`, `latent_variance` and `cluster` of each sample.

        The attribute `variance` says whether variances are "exact", or approximate ones from
        "landmarks" or from the iterative solver's "regions".
        """
        samples, result, source = self._predict(X, Wanted(variances=True))
        dims, variance = ("sample", self._column), result.variance
        clusters, given = self._cluster_names()[result.cluster], coordinate(X, "cluster")
        if given is not None and self.cluster_names_ is not None:
            clusters = np.where(pd.isna(given), clusters, given)
        # Classes share one variance, except under the probit likelihood.
        shared = variance.shape[1] == 1
        variables = {
            "latent_mean": (dims, result.mean),
            "latent_variance": ("sample", variance[:, 0]) if shared else (dims, variance),
            "cluster": ("sample", clusters),
        }
        coords = {self._column: self._column_names()}
        return samples.labelling(xr.Dataset(variables, coords, {"variance": source}))

    def _batches(self, X: Any, wanted: Wanted) -> tuple[Samples, Iterator[Prediction], str | None]:
        if not self.__sklearn_is_fitted__():  # the check itself is slow
            check_is_fitted(self)
        diagonal = wanted.means and (wanted.variances or self.model_.likelihood.needs_variance)
        samples = self._matching_samples(X, self.allow_absent_views, diagonal)
        session = session_for(self.model_, samples.views, wanted, self.device, self.verbose)
        clusters = self._clusters(X, len(samples))
        return samples, *predict(session, self.model_, samples.views, clusters, wanted, self.device)

    def _predict(
        self, X: Any, wanted: Wanted | None = None
    ) -> tuple[Samples, Prediction, str | None]:
        samples, batches, source = self._batches(X, wanted or Wanted())
        return samples, Prediction(*map(np.concatenate, zip(*batches, strict=True))), source

    def _fusion(self) -> Fusion:
        check_is_fitted(self)
        if self.model_.fusion is None:
            raise InputError(
                "This model cannot judge its views, since it was fitted with neither failure_rate "
                'nor adapt_to_missing, as under recipe="paper". Fit it with one of them.'
            )
        return self.model_.fusion

    def _used_views(self) -> list[str]:
        """The views that have layers, in the order of the fusion's experts."""
        names = list(self.layout_.widths)
        return [names[at] for at in sorted({layer.position for layer in self.model_.kernel.layers})]

    def _clusters(self, X: Any, count: int) -> Array:
        """The codes of the clusters in X, by name: -1 for none, and one past the last if new."""
        given = coordinate(X, "cluster")
        if given is None or self.cluster_names_ is None:
            return np.full(count, -1)
        known = self._cluster_names()
        codes = pd.Index(known).get_indexer(given)
        if (new := (codes < 0) & ~pd.isna(given)).any():
            text = (
                f"{new.sum()} samples are in clusters that the weights were not learned on, first "
                f"{given[new].tolist()[0]!r} in row {new.argmax()}. They get the average weights."
            )
            warnings.warn(text, DataWarning, stacklevel=2)
        return np.where(new, len(known), codes)

    def _cluster_names(self) -> Array:
        count = self.model_.kernel.weights.clusters.alpha.shape[1]
        return np.arange(count) if self.cluster_names_ is None else self.cluster_names_[:count]

    def _column_names(self) -> Array:
        return np.array(getattr(self, "target_names_", range(len(self.model_.likelihood.prior))))

    def _by_view(self, values: Array, dims: tuple[str, ...]) -> xr.DataArray:
        """From values by layer. A view's linear term counts into it; views left out get 0."""
        joint = [JOINT] if self.model_.kernel.weights.structure.joint else []
        names, axis = self.layer_names_ + joint, dims.index("view")
        members = np.array(names)[:, None] == self._owners() + joint
        summed = np.moveaxis(np.tensordot(members, values, (1, axis)), 0, axis)
        return xr.DataArray(summed, {"view": names}, dims)

    def _owners(self) -> list[str]:
        """For each layer, its name among `layer_names_`."""
        names = [layer.name for layer in self.model_.kernel.layers]
        return [one if one in self.layer_names_ else one.removesuffix(LINEAR) for one in names]
