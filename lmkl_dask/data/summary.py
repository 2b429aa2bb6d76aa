"""What `lmkl inspect` says of data."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.data.checks import ALL_ZERO, INFINITE, MISSING, SOME_NAN, scan
from lmkl_dask.data.reading import reading_of
from lmkl_dask.data.samples import Samples
from lmkl_dask.data.tags import are_tags, look_like_tags
from lmkl_dask.execution.session import current_session

_STATES = {"missing": MISSING, "all_zero": ALL_ZERO, "some_nan": SOME_NAN, "infinite": INFINITE}


def summarize(dataset: xr.Dataset) -> dict[str, Any]:
    """Counts of samples, classes and each view's odd rows, as JSON, from one pass over the data."""
    samples = Samples.from_dataset(dataset)
    states = scan(current_session(), samples.views).states
    views = {
        name: {
            "features": view.shape[1],
            **{word: int(np.sum(own == state)) for word, state in _STATES.items()},
            "sparse": sparse.issparse(view),
            "kernel": samples.attributes[name].get("kernel"),
        }
        for (name, view), own in zip(samples.views.items(), states.T, strict=True)
    }
    return {
        "samples": len(samples),
        **_describe_labels(samples.labels, len(samples)),
        **_tag_names(dataset, samples.labels),
        "groups": None if samples.groups is None else pd.Series(samples.groups).nunique(),
        "views": views,
        "unused": list(dataset.attrs.get("unused", [])),
        "reading": reading_of(dataset),
    }


def _tag_names(dataset: xr.Dataset, labels: Array | None) -> dict[str, list[str]]:
    tagged = labels is not None and are_tags(labels)
    return {"tags": [str(tag) for tag in dataset["target"].to_numpy()]} if tagged else {}


def _describe_labels(labels: Array | None, count: int) -> dict[str, Any]:
    """Numbers with fractions, or several to a sample, are regression targets."""
    if labels is None:
        return {"classes": None, "class_sizes": {}, "targets": 0, "unlabelled": count}
    table = labels.reshape(count, -1)
    known = table[~pd.isna(table).any(axis=1)]
    unlabelled = count - len(known)
    if table.shape[1] > 1 or (known.dtype.kind == "f" and (known != known.round()).any()):
        found = {"targets": table.shape[1], "unlabelled": unlabelled}
        tags = {"may_be_tags": True} if len(known) and look_like_tags(known) else {}
        return {"classes": None, "class_sizes": {}, **found, **tags}
    sizes = pd.Series(known[:, 0]).value_counts().sort_index()
    return {
        "classes": len(sizes),
        "class_sizes": {str(label): int(size) for label, size in sizes.items()},
        "targets": 0,
        "unlabelled": unlabelled,
    }
