"""The localized Gaussian process as a `Method`."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import is_classifier
from upath import UPath

from lmkl_dask.data.checks import Scan
from lmkl_dask.estimators.method import Batch, LeaveOneOut, Method, WarmStart, has_tags, method_of
from lmkl_dask.execution.recovery import retrying
from lmkl_dask.execution.session import current_session
from lmkl_dask.gp.fit import pose, store_gram
from lmkl_dask.gp.plan import Plan
from lmkl_dask.gp.planning.planner import continued_plan, extendable_plan, make_plan
from lmkl_dask.gp.predict import Request
from lmkl_dask.storage.schema import digest


class LocalizedMethod(Method):
    @property
    def takes_pool(self) -> bool:
        return bool(self.estimator._settings().unlabelled_weight != 0)

    def parameters(self) -> dict[str, Any]:
        filled = asdict(self.estimator._settings())
        given = self.estimator.get_params(deep=False)
        return {name: filled.get(name, value) for name, value in given.items()}

    def plan(self, dataset: xr.Dataset, recorded: Mapping[str, Any] | None = None) -> Plan:
        shape = copy(self.estimator)._inputs(dataset, unlabelled=self.pool).shape
        job = (shape, self.estimator._settings(), current_session())
        return continued_plan(*job, Plan.from_dict(recorded)) if recorded else make_plan(*job)

    def holding(self, dataset: xr.Dataset, earlier: Any) -> tuple[Plan, list[str]]:
        now = copy(self.estimator)
        settings = now._settings()
        shape = now._inputs(dataset, unlabelled=self.pool).shape
        plan = make_plan(shape, settings, current_session())
        if not self._is_like(earlier):
            return extendable_plan(plan, settings, None), ["settings"]
        changed = {
            "views": digest(now.layout_) != digest(earlier.layout_),
            "classes": not _has_all_columns(now, earlier),
            "clusters": now.cluster_names_ is not None and earlier.cluster_names_ is None,
        }
        return extendable_plan(plan, settings, earlier.plan_), [k for k in changed if changed[k]]

    def fit(
        self,
        dataset: xr.Dataset,
        plan: Plan,
        cells: Scan,
        checkpoints: UPath,
        warm_start: WarmStart | None,
    ) -> None:
        estimator, earlier, hold = self.estimator, None, False
        inputs = replace(estimator._inputs(dataset, unlabelled=self.pool), cells=cells)
        if warm_start and self._is_like(warm_start.estimator):
            earlier, hold = warm_start.estimator.model_, warm_start.hold
            if hold:  # the weights know their clusters by the earlier names
                estimator.cluster_names_ = warm_start.estimator.cluster_names_
                codes = warm_start.estimator._clusters(dataset, len(inputs.samples))
                inputs = replace(inputs, clusters=codes)
            if hold and is_classifier(estimator) and not has_tags(estimator):
                places = np.searchsorted(estimator.classes_, warm_start.estimator.classes_)
                earlier = earlier.with_columns(places, len(estimator.classes_))
        estimator._fit(inputs, plan, checkpoints=checkpoints, earlier=earlier, hold=hold)

    def _is_like(self, other: Any) -> bool:
        return other is not None and isinstance(method_of(other), LocalizedMethod)

    def write_gram(self, dataset: xr.Dataset, everything: bool) -> None:
        session = current_session(self.estimator.verbose)
        settings = self.estimator._settings()
        inputs = self.estimator._inputs(dataset, unlabelled=self.pool)
        plan = make_plan(inputs.shape, settings, session)
        retrying(session, lambda: store_gram(pose(session, settings, inputs, plan), everything))

    @property
    def has_deviations(self) -> bool:
        """Precomputed kernels in a file lack the self-similarities that a variance needs."""
        return not is_classifier(self.estimator) and not self.estimator.layout_.precomputed

    def batches(self, dataset: xr.Dataset, std: bool = False) -> Iterator[Batch]:
        start = 0
        for part in self.estimator._batches(dataset, Request(variances=std)):
            rows = slice(start, start := start + len(part.mean))
            if is_classifier(self.estimator):
                yield Batch(rows, part.probability, part.probability)
            else:
                yield Batch(
                    rows, part.mean, std=np.sqrt(part.variance + part.noise) if std else None
                )

    def leave_one_out(self) -> LeaveOneOut | None:
        held = self.estimator.model_.record.answers
        if held.lone.all():
            return None
        probability = held.probability[~held.lone] if held.probability.size else None
        return LeaveOneOut(held.truth[~held.lone], held.values[~held.lone], probability)

    def describe(self) -> dict[str, Any]:
        model = self.estimator
        record = model.model_.record
        trust = model.cluster_weights_["trust"]
        return super().describe() | {
            "recipe": model.recipe,
            "leave_one_out": record.figures if self.leave_one_out() else {},
            "held_out_samples": int(np.count_nonzero(~record.answers.lone)),
            "unlabelled": model.unlabelled_,
            "view_scores": self._view_scores(),
            "cluster_trust": dict(
                zip(trust["view"].values.tolist(), trust.values.tolist(), strict=True)
            ),
            "scalings": model.scalings_,
            "kernel_shapes": model.kernel_shapes_,
            "jitter": model.jitter_,
            "residual": model.residual_,
            "plan": model.plan_.to_dict(),
            "stage_seconds": model.stage_seconds_,
        }

    def _view_scores(self) -> dict[str, dict[str, float]]:
        if not self.estimator.model_.record.views:
            return {}
        return self.estimator.view_scores_.to_dataframe().dropna().to_dict("index")


def _has_all_columns(now: Any, earlier: Any) -> bool:
    if has_tags(now) or has_tags(earlier):
        return has_tags(now) == has_tags(earlier) and np.array_equal(now.classes_, earlier.classes_)
    if is_classifier(now):
        return set(earlier.classes_.tolist()) <= set(now.classes_.tolist())
    new, old = (getattr(one, "target_names_", None) for one in (now, earlier))
    return now.target_shape_ == earlier.target_shape_ and (not (new and old) or new == old)
