"""What the localized Gaussian process classifier and regressor share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.data.dataset import JOINT, per_sample
from lmkl_dask.data.labels import sample_weights
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.base import MultiViewEstimator, coordinate
from lmkl_dask.execution.session import current_session
from lmkl_dask.gp.model import Model, Prediction, predict
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.settings import Settings, resolve_settings
from lmkl_dask.gp.training import History, Task, fit_model
from lmkl_dask.storage.files import copy_tree
from lmkl_dask.storage.paths import resolve_path


@dataclass(kw_only=True, eq=False, repr=False)
class LocalizedGP(MultiViewEstimator):
    """The parameters are described in docs/reference.md. None takes the recipe's value."""

    _classification: ClassVar[bool]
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
    solver: str = "auto"
    n_landmarks: int | str = "auto"
    learn_samples: int | str = "auto"
    precision: str = "auto"
    memory_budget: int | str | None = None
    store: Any = None
    keep_factor: bool | None = None
    allow_absent_views: bool = False
    max_iter: int = 100
    tol: float = 1e-4
    tile_size: int | str | None = "auto"
    random_state: Any = None
    verbose: bool | str = "auto"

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
        task = self._task(X, y, sample_weight, groups, clusters, unlabelled)
        return self._fit(task, History())

    def _settings(self) -> Settings:
        return resolve_settings(self.get_params(deep=False), self._classification)

    def _values(self, labels: Array, weights: Array) -> tuple[Array, Array]:
        """The labels as columns of numbers, and the final sample weights."""
        raise NotImplementedError

    def _task(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        clusters: Any = None,
        unlabelled: Any = None,
    ) -> Task:
        self._settings()
        self.__dict__.pop("model_", None)
        samples, kernels = self._training_samples(X, y, groups)
        assert samples.labels is not None
        values, weights = self._values(samples.labels, sample_weights(sample_weight, len(samples)))
        self.layer_names_ = list(kernels)
        clusters = coordinate(X, "cluster") if clusters is None else clusters
        codes, self.cluster_names_ = np.full(len(samples), -1), None
        if clusters is not None:
            codes, names = pd.factorize(per_sample(clusters, "cluster", len(samples)), sort=True)
            self.cluster_names_ = np.asarray(names)
        others = None if unlabelled is None else self._matching_samples(unlabelled)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        return Task(samples, kernels, values, self._classification, weights, codes, others, seed)

    def _fit(self, task: Task, history: History) -> Any:
        session = current_session(self.verbose)
        self.model_: Model = fit_model(session, self._settings(), task, history)
        self.stage_seconds_ = dict(session.progress.seconds)
        self.n_iter_ = max(
            len(self.model_.summary.losses) - 1, 1 if self._settings().max_iter else 0
        )
        return self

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
    def history_(self) -> xr.DataArray:
        """The loss, with its priors, at the start and after each iteration."""
        losses = self.model_.summary.losses
        return xr.DataArray(losses, {"iteration": np.arange(len(losses))}, name="loss")

    @property
    def scalings_(self) -> dict[str, str]:
        """The scaling that each view got."""
        return {layer.name: layer.scaling.name for layer in self.model_.kernel.layers}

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
        summary, values = self.model_.summary, self.model_.kernel.weights.values
        alpha = values["alpha"] * np.exp(values["view"] + values["scale"])[:, None, None]
        alpha = alpha[..., 0] if alpha.shape[2] == 1 else np.linalg.norm(alpha, axis=2)
        variables = {
            "alpha": self._by_view(alpha, ("view", "cluster")),
            "trust": self._by_view(summary.cluster_trust, ("view", "cluster")),
            "size": ("cluster", summary.cluster_sizes),
        }
        coords: dict[str, Any] = {"cluster": self._cluster_names()}
        if self._classification:
            variables["class_size"] = (("cluster", self._column), summary.cluster_targets)
            coords[self._column] = self._column_names()
        return xr.Dataset(variables, coords)

    def view_weights(self, X: Any) -> xr.DataArray:
        """(sample, view): the trust g² in each view of each sample; 0 where it is missing."""
        samples, result, _ = self._predict(X, means=False)
        trust = self._by_view(result.trust, ("sample", "view"))
        return trust.assign_coords(sample=samples.ids).rename("trust")

    def posterior(self, X: Any) -> xr.Dataset:
        """`latent_mean`, `latent_variance` and `cluster` of each sample.

        The attribute `variance` says whether variances are "exact" or come from "landmarks".
        """
        samples, result, source = self._predict(X, variances=True)
        dims, variance = ("sample", self._column), result.variance
        # Classes share one variance, except under the probit likelihood.
        shared = variance.shape[1] == 1
        variables = {
            "latent_mean": (dims, result.mean),
            "latent_variance": ("sample", variance[:, 0]) if shared else (dims, variance),
            "cluster": ("sample", self._cluster_names()[result.cluster]),
        }
        coords = {"sample": samples.ids, self._column: self._column_names()}
        return xr.Dataset(variables, coords, {"variance": source})

    def _batches(
        self, X: Any, means: bool = True, variances: bool = False
    ) -> tuple[Samples, Iterator[Prediction], str | None]:
        check_is_fitted(self)
        needs_diagonal = means and (variances or self.model_.probit)
        samples = self._test_samples(X, self.allow_absent_views, needs_diagonal)
        session, clusters = current_session(self.verbose), self._given_clusters(X, len(samples))
        return samples, *predict(session, self.model_, samples.views, clusters, means, variances)

    def _predict(
        self, X: Any, means: bool = True, variances: bool = False
    ) -> tuple[Samples, Prediction, str | None]:
        samples, batches, source = self._batches(X, means, variances)
        return samples, Prediction(*map(np.concatenate, zip(*batches, strict=True))), source

    def _given_clusters(self, X: Any, count: int) -> Array:
        given = coordinate(X, "cluster")
        if given is None or self.cluster_names_ is None:
            return np.full(count, -1)
        codes = pd.Index(self.cluster_names_).get_indexer(given)
        for row in np.flatnonzero((codes < 0) & ~pd.isna(given))[:1]:
            raise InputError(
                f"Row {row} is in cluster {given[row]!r}, which training did not have."
            )
        return codes

    def _cluster_names(self) -> Array:
        count = self.model_.kernel.weights.values["alpha"].shape[1]
        return np.arange(count) if self.cluster_names_ is None else self.cluster_names_[:count]

    def _column_names(self) -> Array:
        return np.arange(len(self.model_.targets.prior))

    def _by_view(self, values: Array, dims: tuple[str, ...]) -> xr.DataArray:
        """Views that were left out get 0."""
        kernel = self.model_.kernel
        joint = [JOINT] if kernel.weights.joint else []
        used = xr.DataArray(values, {"view": [layer.name for layer in kernel.layers] + joint}, dims)
        return used.reindex(view=self.layer_names_ + joint, fill_value=0.0)

    def _save_parts(self, parts: UPath) -> None:
        factor = self.model_.posterior.factor_path
        if factor and resolve_path(factor).exists():
            copy_tree(resolve_path(factor), parts)

    def _find_parts(self, parts: UPath) -> None:
        self.model_.posterior.factor_path = str(parts) if parts.exists() else None
