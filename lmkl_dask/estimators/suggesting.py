"""Says which samples to label next."""

from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from lmkl_dask.catalogue.reading import read
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.data.labels import labelled_rows
from lmkl_dask.data.reading import warn
from lmkl_dask.data.samples import Samples
from lmkl_dask.diagnostics.suggest.choice import Choice, Chooser
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.inputs import to_dataset
from lmkl_dask.estimators.localized_base import LocalizedGP
from lmkl_dask.estimators.method import has_tags
from lmkl_dask.execution.recovery import retrying
from lmkl_dask.execution.session import current_session
from lmkl_dask.storage.paths import is_location
from lmkl_dask.validation import require_number


def suggest(pool: Any, n: int, model: Any = None) -> xr.Dataset:
    """The `n` samples of `pool` to label next, as a Dataset over `sample`, the best first.

    They stand for the parts of the pool that no label covers yet, and above all for those that
    the `model` doubts. The result has each one's `priority` and `row` in the pool, and given a
    model its `prediction`. Samples that have a label or were trained on are not offered, nor are
    near-copies and samples with a failed view. If fewer than `n` are left, a warning says so.
    """
    require_number("n", n, Integral, 1)
    samples = _samples(pool, model)
    if any(own.get("kernel") == "precomputed" for own in samples.attributes.values()) or (
        model is not None and model.layout_.precomputed
    ):
        raise InputError("suggest needs features, and cannot work from precomputed kernels.")
    labelled = labelled_rows(samples.labels, len(samples))
    if labelled.all():
        raise InputError(
            f"All {len(samples):,} samples have a label, so there is none to suggest. Add "
            "unlabelled samples (lmkl convert --append), or give the data without its labels."
        )
    if n > (free := np.count_nonzero(~labelled)):
        raise InputError(f"n is {n:,}, but only {free:,} samples are without a label.")
    session = current_session("auto" if model is None else model.verbose)
    fitted, device = (None, "cpu") if model is None else (model.model_, model.device)
    choice = retrying(
        session, lambda: Chooser(session, samples, labelled, fitted, device).choose(n)
    )
    reason = "near-copies, training samples, or samples with a failed view"
    if not len(choice.rows):
        raise InputError(f"There is nothing to suggest: the unlabelled samples are all {reason}.")
    if len(choice.rows) < n:
        warn(f"Only {len(choice.rows):,} samples are suggested. The others are {reason}.")
    result = xr.Dataset({"priority": ("sample", choice.priority)})
    result = result if model is None else result.merge(_predictions(model, choice))
    return result.assign_coords(sample=samples.ids[choice.rows], row=("sample", choice.rows))


def _samples(pool: Any, model: Any) -> Samples:
    if model is not None:
        if not isinstance(model, LocalizedGP):
            raise InputError(
                f"Only a localized Gaussian process guides suggest, not {type(model).__name__}. "
                "Give one, or leave the model out."
            )
        check_is_fitted(model)
        dataset = to_dataset(model, pool, reset=False)
        return model._matching_samples(dataset, model.allow_absent_views)
    if is_location(pool):
        pool = read(pool)
    elif not isinstance(pool, xr.Dataset):
        pool = make_dataset(pool if isinstance(pool, dict) else {"features": pool})
    return Samples.from_dataset(pool)


def _predictions(model: Any, choice: Choice) -> xr.Dataset:
    answers = choice.answers
    names = model._column_names()
    dims = ("sample", model._column)
    coords = {model._column: names}
    if not model.model_.likelihood.has_classes:
        found = xr.Dataset({"prediction": (dims, answers)}, coords)
        return found if model.target_shape_ else found.squeeze("target", drop=True)
    best = ("sample", names[answers.argmax(axis=1)])
    prediction = (dims, (answers > 0.5).astype(int)) if has_tags(model) else best
    return xr.Dataset({"prediction": prediction, "probability": (dims, answers)}, coords)
