"""The audit of a run, as a table for review in a spreadsheet."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lmkl_dask.data.corrections import CORRECTION, KEY, column_suffixes, row_keys
from lmkl_dask.data.readers import read
from lmkl_dask.errors import InputError
from lmkl_dask.images.folder import holds_images
from lmkl_dask.runs.folder import RunFolder
from lmkl_dask.runs.job import make_job
from lmkl_dask.runs.loading import load
from lmkl_dask.runs.retraining.versions import RetrainingFolder
from lmkl_dask.runs.sources import prediction_data

FINDINGS = {"suspect_label": "wrong label?", "foreign": "foreign?", "duplicate_of": "copy"}
_DOUBTFUL = 0.9
"""A `label_error`."""
_NOTABLE_SHARE = 0.1
"""Sound labels of hard classes can give an estimate up to this."""


def training_path(source: str) -> str | None:
    """Where the data of a run or a retraining folder lies, if it says so."""
    folder = RetrainingFolder(source)
    run = folder.current_run() if folder.exists() else RunFolder(source)
    try:
        return make_job(run.job).path if run.exists() else None
    except InputError:
        return None


def rejected_candidate(source: str) -> int | None:
    """The last version of a retraining folder, if it was rejected and is not served."""
    folder = RetrainingFolder(source)
    if not (folder.exists() and (found := folder.record()["versions"])):
        return None
    is_left_out = found[-1]["outcome"] == "rejected" and found[-1] != folder.current()
    return found[-1]["version"] if is_left_out else None


def audit_of(model: Any, source: str, data: str | None, options: dict[str, Any]) -> xr.Dataset:
    """Of `data`, or else of the training samples; after a rejection, of that night's too."""
    if not hasattr(model, "audit"):
        raise InputError(f"Only a localized Gaussian process audits, not {type(model).__name__}.")
    if data is None and options:
        raise InputError("Options for reading need data (--data).")
    if data is None and (number := rejected_candidate(source)):
        # The current model judges best, since no wrong label has bent its kernel.
        try:
            return _audit_of_data(model, source, None, {})
        except InputError:  # it lacks one of the classes or views, or the data has no path
            return load(RetrainingFolder(source).run(number).path).audit()
    if data is None and model.model_.labels and model.model_.labels.given:
        return model.audit()
    return _audit_of_data(model, source, data, options)


def _audit_of_data(
    model: Any, source: str, data: str | None, options: dict[str, Any]
) -> xr.Dataset:
    """Without `data`, that of the job."""
    if (path := data or training_path(source)) is None:
        raise InputError(f"{source} neither keeps nor names its training samples. Give --data.")
    features = RunFolder(source).path / "features.zarr"
    if data is None and holds_images(path) and features.exists():
        return model.audit(read(features))
    return model.audit(prediction_data(path, model, getattr(model, "read_options_", {}), options))


def flags_of(audit: xr.Dataset) -> pd.DataFrame:
    """(sample, finding)"""
    marks = audit[list(FINDINGS)].assign(duplicate_of=audit["duplicate_of"].notnull())
    return pd.DataFrame({name: marks[name].to_numpy() for name in FINDINGS})


def wrong_share_sentence(audit: xr.Dataset) -> str:
    """Empty for targets, which have no estimate."""
    if (share := audit.attrs.get("wrong_label_share")) is None:
        return ""
    unflagged = int(((audit["label_error"] > _DOUBTFUL) & ~audit["suspect_label"]).sum())
    doubts = (
        f" Unflagged labels with a probability below {1 - _DOUBTFUL:.0%}: {unflagged:,}. "
        "They are worth a look too."
    ) * bool(unflagged)
    if not audit["suspect_label"].any() and share < _NOTABLE_SHARE:
        return "No wrong labels could be told from the model's own errors." + doubts
    return (
        f"Roughly {share:.{int(share < 0.02)}%} of the samples may have a wrong label. "
        "That can be too low if classes are confused consistently, and too high if they are hard."
    ) + doubts


def review_table(audit: xr.Dataset, has_classes: bool) -> pd.DataFrame:
    """Suspect labels first, then foreign samples, copies and the rest; of each the worst first."""
    ids, flags, words = audit["sample"].to_numpy(), flags_of(audit), np.array([*FINDINGS.values()])
    given, suggested = (
        audit[name].values.reshape(len(ids), -1) for name in ("label", "prediction")
    )
    columns = {"sample": ids, "finding": ["; ".join(words[row]) for row in flags.to_numpy()]}
    for at, suffix in enumerate(column_suffixes(audit["label"])):
        columns[f"label{suffix}"], columns[f"suggested{suffix}"] = given[:, at], suggested[:, at]
        columns[CORRECTION + suffix] = [""] * len(ids)
    error, outlier = audit["label_error"].to_numpy(), audit["outlier"].to_numpy()
    columns["label_error"], columns["outlier"] = error.round(6), outlier.round(3)
    columns["duplicate_of"] = [
        "" if one is None else str(one) for one in audit["duplicate_of"].data
    ]
    columns[KEY] = row_keys(ids, given, has_classes)
    kind = np.where(flags.any(axis=1), flags.to_numpy().argmax(axis=1), len(FINDINGS))
    return pd.DataFrame(columns).iloc[
        np.lexsort((-np.where(flags["foreign"], outlier, error), kind))
    ]
