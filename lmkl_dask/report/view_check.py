"""Finds the views that fail in some data, and the samples that show it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from lmkl_dask.data.blocks import gather_rows
from lmkl_dask.data.samples import Samples
from lmkl_dask.diagnostics.monitor import row_marks
from lmkl_dask.estimators.monitoring import faults, monitor
from lmkl_dask.execution.session import current_session
from lmkl_dask.images.records import COLUMN, EXTRACTOR, view_attributes
from lmkl_dask.report.trust import draw

_MOST_SAMPLES = 2000


class Failure(NamedTuple):
    """One kind of fault in the views of one source, with the reason for each view.

    `samples` has a note for some rows of the data, the clearest first.
    """

    kind: str
    reasons: dict[str, str]
    samples: pd.Series


class ViewCheck(NamedTuple):
    """`missing` is the share of the samples that lack each view. `notes` are those of `monitor`."""

    failures: list[Failure]
    missing: pd.Series
    notes: list[str]


def check_views(model: Any, dataset: xr.Dataset) -> ViewCheck:
    found, rows = monitor(model, dataset), draw(dataset.sizes["sample"], _MOST_SAMPLES)
    some = dataset if len(rows) == dataset.sizes["sample"] else dataset.isel(sample=rows)
    health = model.view_health(some).to_pandas().set_axis(rows)
    attributes = view_attributes(model)
    failures: dict[tuple[Any, str], Failure] = {}
    for view, fault in faults(found).items():
        own, kind = attributes.get(view, {}), fault["kind"]
        # A bad photo spoils the views of all its extractors.
        source = own[COLUMN]["name"] if COLUMN in own else None if EXTRACTOR in own else view
        if (source, kind) not in failures:
            failures[source, kind] = Failure(kind, {}, _showing(kind, some, health[view]))
        failures[source, kind].reasons[view] = fault["reason"]
    # A view that the model does not use has no health at all.
    missing = health.dropna(axis=1, how="all").isna().mean()
    return ViewCheck(list(failures.values()), missing, found["notes"])


def _showing(kind: str, dataset: xr.Dataset, health: pd.Series) -> pd.Series:
    if kind == "missing":
        return pd.Series("Missing", health.index[health.isna()])
    if kind == "repeated":
        # A repeated row may look typical, so its health tells nothing.
        view = Samples.from_dataset(dataset).views[str(health.name)]
        (rows,) = gather_rows(current_session(), {"": view}, np.arange(len(health)))
        marks = pd.Series(row_marks(rows), health.index)[health.notna()]
        copies = marks.map(marks.value_counts())
        copies = copies[copies > max(copies.max() / 2, 1)].sort_values(
            ascending=False, kind="stable"
        )
        return copies.map("One of {:,} that are the same".format)
    return health[health < 0.5].sort_values(kind="stable").map("{:.0%} likely to be sound".format)
