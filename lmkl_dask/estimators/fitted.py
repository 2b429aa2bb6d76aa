"""What a fitted Gaussian process tells of itself, and how it is asked about new samples."""

import warnings
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from lmkl_dask.arrays import Array
from lmkl_dask.data.dataset import JOINT
from lmkl_dask.data.names import places
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.estimators.base import MultiViewEstimator, coordinate
from lmkl_dask.estimators.method import method_of
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.pool.term import Pool
from lmkl_dask.gp.predict import Prediction, Request, predict, session_for
from lmkl_dask.gp.record import ViewRecord
from lmkl_dask.gram.layers import LINEAR
from lmkl_dask.storage.schema import kind_of


class UnjudgedError(InputError, AttributeError):
    """The model has no fusion, and so lacks what rests on one."""


class FittedProcess(MultiViewEstimator):
    """The part of `LocalizedGP` that only reads a model."""

    _column: ClassVar[str]
    """The name of the dimension of classes or targets."""

    allow_absent_views: bool
    device: str
    verbose: bool | str
    model_: Model
    layer_names_: list[str]
    cluster_names_: Array | None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    @property
    def converged_(self) -> bool:
        """Whether learning stopped before `max_iter`."""
        return self.model_.summary.converged

    @property
    def out_of_time_(self) -> bool:
        """Whether `time_budget` ended the learning, with the best weights so far."""
        return self.model_.summary.out_of_time

    @property
    def plan_(self) -> Plan:
        """How the fit ran."""
        return self.model_.plan

    @property
    def unlabelled_(self) -> dict[str, Any] | None:
        """How many unlabelled `samples` the fit had, and how many got `soft_labels`.

        It also has the `weight` of those, and a `summary` in words. None if there were none.
        """
        if not (pool := self.model_.pool):
            return None
        counts = {"samples": pool.given, "soft_labels": len(pool.ids), "weight": pool.weight}
        return counts | {"summary": f"{pool.given:,} unlabelled samples: {self._use_of(pool)}."}

    def _use_of(self, pool: Pool) -> str:
        """Say in a clause what the pool did."""
        model = self.model_
        if pool.term:
            return f"{len(pool.ids):,} got soft labels, with a weight of {pool.weight:.2f}"
        if pool.rows:
            return "their soft labels seem not to help, and are not used"
        if not method_of(self).takes_pool or self.layout_.precomputed:
            return "they only joined the clustering"
        if not model.likelihood.has_classes:
            return "they are not used, since they cannot help with targets"
        if not model.likelihood.takes_soft_labels:
            reason = "soft labels are only for classes under the default likelihood"
        elif len(model.record.hashes) < len(model.posterior.gates):
            reason = f"soft labels are only for up to {model.plan.expert_samples:,} labels"
        else:
            reason = "none of them is new, or soft labels did not fit the memory and the time"
        return f"they hardly change the model, since {reason}"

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
        layout = self.layout_
        found = {}
        for at, (view, width) in enumerate(layout.widths.items()):
            if view not in layout.precomputed:
                own = [layer.scaling for layer in self.model_.kernel.layers if layer.position == at]
                values = np.max([one.relevance(width) for one in own] or [np.zeros(width)], axis=0)
                names = layout.feature_names.get(view, np.arange(width))
                found[view] = xr.DataArray(values, {"feature": names}, "feature", "relevance")
        return found

    @property
    def loo_scores_(self) -> xr.DataArray:
        """(model, metric): held-out scores of the "learned" model and of the "plain average".

        On large data the plain average is fitted on the held-out samples alone, so it compares
        with the row "learned on as few". They are NaN if no class has two samples.
        """
        table = pd.DataFrame(self.model_.record.figures).T
        coords = {"model": table.index.to_numpy(str), "metric": table.columns.to_numpy(str)}
        return xr.DataArray(table.to_numpy(), coords, name="leave_one_out")

    @property
    def view_scores_(self) -> xr.Dataset:
        """(view): the held-out score of each view `alone`, of the others `without` it, and `loss`.

        The `loss` is how much worse the score gets without the view, on the samples that have it.
        The attribute `metric` names the score, which is the first of `loo_scores_`.
        """
        alone, without, both = self._view_record().figures.T
        metric = next(iter(self.model_.record.figures["learned"]))
        loss = without - both if metric == "rmse" else both - without
        scores = {"alone": alone, "without": without, "loss": loss}
        variables = {name: ("view", values) for name, values in scores.items()}
        found = xr.Dataset(variables, {"view": self._used_views()}, {"metric": metric})
        return found.reindex(view=list(self.layout_.widths))

    def held_out(self) -> xr.Dataset:
        """What the model predicts for training samples when it has not seen them.

        That is the `probability` of each class or tag, or the `prediction` and `std` of each
        target. It has all samples up to 2,000, and up to 2,000 of more.
        """
        check_is_fitted(self)
        held = self.model_.record.answers
        if held.ids is None:
            raise InputError(
                "This model is from an earlier version, and did not keep that. Fit it again."
            )
        dims = ("sample", self._column)
        coords = {"sample": held.ids.values}
        if self.model_.likelihood.has_classes:
            if not held.probability.size:
                raise InputError('With likelihood="probit" there are no held-out probabilities.')
            coords[self._column] = self._column_names()
            return xr.Dataset({"probability": (dims, held.probability[held.rows])}, coords)
        variables = {
            "prediction": (dims, held.values[held.rows]),
            "std": (dims, held.deviation[held.rows]),
        }
        found = xr.Dataset(variables, coords | {self._column: self._column_names()})
        return (
            found if getattr(self, "target_shape_", ()) else found.squeeze(self._column, drop=True)
        )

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
        weighed = bool(fusion and fusion.expects_failures)
        samples, result = self._predict(X, Request(means=False, health=weighed))
        trust = result.trust
        if weighed:
            trust = trust * structure.layer_health(result.health)
        return samples.labelling(self._by_view(trust, ("sample", "view"))).rename("trust")

    def view_health(self, X: Any) -> xr.DataArray:
        """(sample, view): the probability that each view of each sample is sound.

        It is NaN where the view is missing, and for a view that the model does not use.
        """
        self._view_record()
        samples, result = self._predict(X, Request(means=False, health=True))
        health = xr.DataArray(result.health, {"view": self._used_views()}, ("sample", "view"))
        return samples.labelling(health.reindex(view=list(self.layout_.widths))).rename("health")

    def posterior(self, X: Any) -> xr.Dataset:
        """`latent_mean`, `latent_variance` and `cluster` of each sample.

        The attribute `variance` says whether variances are "exact", or approximate ones from
        "landmarks" or from the iterative solver's "regions".
        """
        samples, result = self._predict(X, Request(variances=True))
        dims = ("sample", self._column)
        variance = result.variance
        clusters = self._cluster_names()[result.cluster]
        given = coordinate(X, "cluster")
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
        return samples.labelling(xr.Dataset(variables, coords, {"variance": result.source}))

    def _ask(self, X: Any, request: Request) -> tuple[Samples, Iterator[Prediction]]:
        if not self.__sklearn_is_fitted__():  # the check itself is slow
            check_is_fitted(self)
        diagonal = request.means and (request.variances or self.model_.likelihood.needs_variance)
        samples = self._matching_samples(X, self.allow_absent_views, diagonal)
        session = session_for(self.model_, samples.views, request, self.device, self.verbose)
        clusters = self._clusters(X, len(samples))
        return samples, predict(session, self.model_, samples.views, clusters, request, self.device)

    def _batches(self, X: Any, request: Request) -> Iterator[Prediction]:
        return self._ask(X, request)[1]

    def _predict(self, X: Any, request: Request | None = None) -> tuple[Samples, Prediction]:
        samples, batches = self._ask(X, request or Request())
        return samples, Prediction.join(list(batches))

    def _view_record(self) -> ViewRecord:
        check_is_fitted(self)
        if self.model_.record.views is None:
            raise UnjudgedError(
                "This model cannot judge its views, since it was fitted with neither failure_rate "
                'nor adapt_to_missing, as under recipe="paper". Fit it with one of them.'
            )
        return self.model_.record.views

    def _used_views(self) -> list[str]:
        """The views that have layers."""
        names = list(self.layout_.widths)
        return [names[at] for at in self.model_.kernel.views]

    def _clusters(self, X: Any, count: int) -> Array:
        """The codes of the clusters in X, by name: -1 for none, and one past the last if new."""
        given = coordinate(X, "cluster")
        if given is None or self.cluster_names_ is None:
            return np.full(count, -1)
        known = self._cluster_names()
        codes = places(given, known)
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
        names = self.layer_names_ + joint
        axis = dims.index("view")
        members = np.array(names)[:, None] == self._owners() + joint
        summed = np.moveaxis(np.tensordot(members, values, (1, axis)), 0, axis)
        return xr.DataArray(summed, {"view": names}, dims)

    def _owners(self) -> list[str]:
        """For each layer, its name among `layer_names_`."""
        names = [layer.name for layer in self.model_.kernel.layers]
        return [one if one in self.layer_names_ else one.removesuffix(LINEAR) for one in names]
