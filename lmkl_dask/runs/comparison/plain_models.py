"""A linear model and extra trees on all views side by side: what one would try first."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from scipy import sparse
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler

from lmkl_dask.arrays import Array, Rows, spans
from lmkl_dask.data.blocks import block_size, gather_rows
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.data.samples import Samples
from lmkl_dask.execution.session import current_session
from lmkl_dask.runs.comparison.pool import checked_labels

_FOREST_BYTES = 2**29
_MOST_ITERATIONS = 500
_LARGEST = 1e30
"""Trees work in single precision."""


class _Scaling(NamedTuple):
    """Gives a view a total variance of 1. Dense columns count alike; sparse ones stay as given."""

    centre: Array | None
    factor: Array | float

    @classmethod
    def of(cls, rows: Rows) -> Self:
        rows = rows[row_states(rows) < MISSING].astype(float)
        if not rows.shape[0]:
            return cls(None if sparse.issparse(rows) else np.zeros(1), 0.0)
        scaler = StandardScaler(with_mean=False).fit(rows)
        if sparse.issparse(rows):
            return cls(None, 1 / (np.sqrt(scaler.var_.sum()) or 1.0))
        return cls(scaler.mean_, 1 / (scaler.scale_ * np.sqrt(rows.shape[1])))

    def columns(self, rows: Rows) -> list[Rows]:
        """A missing row is the mean, or zero if sparse, and is marked in one more column."""
        scaled = (rows.astype(float) if self.centre is None else rows - self.centre) * self.factor
        cells = scaled.data if sparse.issparse(scaled) else scaled
        cells[...] = np.nan_to_num(cells).clip(-_LARGEST, _LARGEST)
        return [scaled, 1.0 * (row_states(rows) == MISSING)[:, None]]


@dataclass
class PlainModel:
    """Fits and predicts on Datasets. For tags, it predicts their probabilities."""

    task: str
    settings: dict[str, Any]
    seed: int = 0

    def fit(self, data: xr.Dataset) -> Self:
        samples = Samples.from_dataset(data)
        assert samples.labels is not None
        views = gather_rows(current_session(False), samples.views, np.arange(len(samples)))
        self._scalings = dict(zip(samples.views, map(_Scaling.of, views), strict=True))
        labels = checked_labels(self.task, samples.labels)
        self._model = self._estimator(labels).fit(self._joined(views), labels)
        return self

    def predict(self, data: xr.Dataset) -> Array:
        given, session = Samples.from_dataset(data).views, current_session(False)
        views, rows = {name: given[name] for name in self._scalings}, np.arange(len(data["sample"]))
        parts = spans(len(rows), block_size(views))
        blocks = (gather_rows(session, views, rows[part]) for part in parts)
        return np.concatenate([self._answer(self._joined(block)) for block in blocks])

    def notes(self) -> list[str]:
        """Where the fit fell short."""
        raise NotImplementedError

    @staticmethod
    def grid(task: str, width: int) -> dict[str, list[Any]]:
        """What to tune, from the simplest model on, for this many columns."""
        raise NotImplementedError

    def _estimator(self, labels: Array) -> Any:
        raise NotImplementedError

    def _answer(self, features: Rows) -> Array:
        return self._model.predict(features)

    def _joined(self, views: list[Rows]) -> Rows:
        pairs = zip(self._scalings.values(), views, strict=True)
        parts = [part for scaling, rows in pairs for part in scaling.columns(rows)]
        if not any(map(sparse.issparse, parts)):
            return np.hstack(parts)
        joined = sparse.hstack([sparse.csr_array(part) for part in parts], "csr")
        joined.indices, joined.indptr = sparse.safely_cast_index_arrays(joined)
        return joined


class LinearModel(PlainModel):
    """Logistic regression, for each tag apart, or ridge regression."""

    @staticmethod
    def grid(task: str, width: int) -> dict[str, list[Any]]:
        if task == "regression":
            return {"alpha": [10.0**power for power in range(3, -8, -1)]}
        return {"C": [10.0**power for power in range(-1, 5)]}

    def notes(self) -> list[str]:
        models = getattr(self._model, "estimators_", [self._model])
        logistic = [one for one in models if isinstance(one, LogisticRegression)]
        return ["did not converge"] * any(one.n_iter_[0] >= _MOST_ITERATIONS for one in logistic)

    def _estimator(self, labels: Array) -> Any:
        if self.task == "regression":
            return Ridge(tol=1e-6, **self.settings)
        model = LogisticRegression(max_iter=_MOST_ITERATIONS, **self.settings)
        return OneVsRestClassifier(model) if labels.ndim == 2 else model

    def _answer(self, features: Rows) -> Array:
        if self.task == "multilabel":
            return self._model.predict_proba(features)
        return super()._answer(features)


class Trees(PlainModel):
    """Extra trees. Regression on a tag gives the same splits as Gini's rule, and its share."""

    @staticmethod
    def grid(task: str, width: int) -> dict[str, list[Any]]:
        root = int(np.ceil(np.sqrt(width)))
        return {"max_features": sorted({root, min(5 * root, width)}), "min_samples_leaf": [5, 1]}

    def notes(self) -> list[str]:
        count = self._model.n_estimators
        return [f"only {count} trees fit in memory"] * (count < self.settings["n_estimators"])

    def _estimator(self, labels: Array) -> Any:
        has_classes = self.task == "classification"
        outputs = len(np.unique(labels)) if has_classes else labels.size // len(labels)
        # A tree has up to two nodes for each sample, and each holds a number for every output.
        fitting = _FOREST_BYTES // (2 * len(labels) * (64 + 8 * outputs))
        count = max(min(self.settings["n_estimators"], fitting), 1)
        forest = ExtraTreesClassifier if has_classes else ExtraTreesRegressor
        return forest(random_state=self.seed, **self.settings | {"n_estimators": count})
