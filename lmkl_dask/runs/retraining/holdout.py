"""Which samples a candidate is not trained on."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lmkl_dask.arrays import Array
from lmkl_dask.catalogue.columns import as_trained
from lmkl_dask.data.labels import without_unlabelled
from lmkl_dask.data.names import names
from lmkl_dask.data.reading import some
from lmkl_dask.data.tags import in_tag_order, tag_matrix
from lmkl_dask.errors import InputError
from lmkl_dask.runs.retraining.answer_sheet import gives_held_out
from lmkl_dask.runs.retraining.policy import USUAL_HOLDOUT, Policy
from lmkl_dask.runs.retraining.roster import Labelled, Roster
from lmkl_dask.runs.scoring.targets import in_target_order
from lmkl_dask.runs.sources import prediction_data, with_coordinates

FEWEST_TO_JUDGE = 10
_ALWAYS_TRAINED = 5
"""So many samples of each class or tag are never held out."""
_FEW_LABELS = 5000
"""Up to here, held-out predictions cover more samples than the usual holdout would."""


def holdout_share(policy: Policy, estimator: Any, count: int) -> float:
    if not isinstance(policy.holdout, str):
        return policy.holdout
    return 0.0 if gives_held_out(estimator) and count <= _FEW_LABELS else USUAL_HOLDOUT


def drawn(data: Labelled, task: str, share: float) -> Array:
    """Marks whole groups by their hashes, or no sample if they are too few to judge by."""
    groups = data.roster.group
    classes: Array
    if task == "multilabel":
        rows, classes = np.nonzero(tag_matrix(data.labels))
    else:
        rows = np.arange(len(groups))
        classes = data.roster.label if task == "classification" else np.zeros(len(rows))
    members = pd.DataFrame({"group": groups[rows], "class": classes}).sort_values("group")
    spared = members.groupby("class").tail(_ALWAYS_TRAINED)["group"].to_numpy()
    held_out = (groups < share * 2.0**64) & ~np.isin(groups, spared)
    return held_out & (held_out.sum() >= FEWEST_TO_JUDGE)


def shared_with(judged: Roster, data: Roster) -> Array:
    """Marks the samples of the data that `judged` holds out, and those in a group with one."""
    if judged.has_ids and data.has_ids:
        shared = np.isin(data.sample, judged.sample[judged.held_out])
    else:
        shared = np.isin(data.content, judged.content[judged.held_out])
    return np.isin(data.group, np.append(judged.group[judged.held_out], data.group[shared]))


def read_test(source: Any, laid_out: Any, training: xr.Dataset, task: str) -> xr.Dataset:
    """The labelled test samples, as a candidate that is `laid_out` for `training` reads them."""
    try:
        if not isinstance(test := source, xr.Dataset):
            options = getattr(laid_out, "read_options_", {})
            test = prediction_data(str(source), laid_out, options, {})
        if "label" not in test.variables:
            raise InputError("They have no labels.")
        test = as_trained(without_unlabelled(with_coordinates(test)), laid_out.view_attributes_)
        laid_out._matching_samples(test.isel(sample=[0]))
        views = {name: test[name] for name in laid_out.layout_.widths}
        test = test.drop_vars(list(views)).assign(views)  # in the order of the data
        return _with_labels_of(training, test, task)
    except InputError as error:
        raise type(error)(f"The samples of [retrain] test cannot be used. {error}") from None


def _with_labels_of(training: xr.Dataset, test: xr.Dataset, task: str) -> xr.Dataset:
    if task == "classification":
        known = set(names(np.unique(training["label"].to_numpy())))
        if not known & set(names(test["label"].to_numpy().ravel())):
            raise InputError(f"None has a class of the data, such as {some(sorted(known), 3)}.")
    elif "target" in training.indexes:
        columns = [str(name) for name in training["target"].to_numpy()]
        test = (in_tag_order if task == "multilabel" else in_target_order)(test, columns)
    ours, theirs = (one["label"].size // one.sizes["sample"] for one in (training, test))
    if ours != theirs:
        raise InputError(f"They have {theirs} columns of labels, and the data has {ours}.")
    return test
