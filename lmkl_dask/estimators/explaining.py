"""Says which views and which training samples are behind each prediction."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from lmkl_dask.data.dataset import JOINT
from lmkl_dask.diagnostics.explanation import explain
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.estimators.fitted import FittedProcess
from lmkl_dask.estimators.method import has_tags
from lmkl_dask.execution.session import current_session


class Explaining(FittedProcess):
    def explain(self, X: Any, k: int = 5) -> xr.Dataset:
        """Each view's `contribution` to each `prediction`, and the `k` nearest training samples.

        `contribution` (sample, view) and `intercept` add up to the `score` of the predicted class,
        or to the predicted target. Tags and several targets add a dimension, with a score for each.
        `neighbour` (sample, rank) has ids of training samples, the most similar first.
        """
        check_is_fitted(self)
        model = self.model_
        count = _neighbour_count(self, k)
        samples = self._test_samples(X, self.allow_absent_views, model.likelihood.needs_variance)
        session = current_session(self.verbose)
        clusters = self._clusters(X, len(samples))
        found = explain(session, model, samples.views, clusters, count)

        ids = found.neighbours if model.basis_ids is None else model.basis_ids[found.neighbours]
        if (found.neighbours < 0).any():
            ids = ids.astype(object)
            ids[found.neighbours < 0] = None
        dims = ("sample", self._column)
        joint = [JOINT] * bool(model.kernel.weights.structure.joint)
        variables = {
            "prediction": (dims, (found.score > 0).astype(int) if has_tags(self) else found.score),
            "score": (dims, found.score),
            "intercept": (dims, found.score - found.contribution.sum(axis=1)),
            "contribution": (("sample", "view", self._column), found.contribution),
            "neighbour": (("sample", "rank"), ids),
        }
        coords = {"view": self._used_views() + joint, "rank": np.arange(1, count + 1)}
        result = xr.Dataset(variables, coords)
        result = result.reindex(view=[*self.layout_.widths, *joint], fill_value=0.0)
        if found.score.shape[1] > 1:
            return samples.labelling(result.assign_coords({self._column: self._column_names()}))
        result = result.squeeze(self._column)
        if is_classifier(self):
            result["prediction"] = ("sample", self.classes_[found.best])
        return samples.labelling(result)


def _neighbour_count(estimator: Any, k: Any) -> int:
    if isinstance(k, bool) or not isinstance(k, Integral) or int(k) < 0:
        raise InputError(f"k is the number of neighbours, a whole number of 0 or more, not {k!r}.")
    if k and estimator.model_.basis_ids is None:
        text = (
            "This model was saved before models kept the ids of their training samples, so it "
            "cannot name neighbours. Fit it again to get them."
        )
        warnings.warn(text, DataWarning, stacklevel=3)
        return 0
    return min(int(k), len(estimator.model_.posterior.gates))
