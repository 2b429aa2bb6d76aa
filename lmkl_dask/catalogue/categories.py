"""A column of categories as indicator columns."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.data.gaps import take_rows
from lmkl_dask.data.leaks import two_spellings
from lmkl_dask.data.limits import MAX_CLASSES
from lmkl_dask.data.reading import warn
from lmkl_dask.errors import InputError

_MOST_DENSE = 64


def learn_categories(column: str, cells: Array) -> dict[str, Any]:
    categories = sorted(set(_names(cells)) - {""})
    if len(categories) > MAX_CLASSES:
        raise InputError(
            f"The column {column!r} has {len(categories):,} different values, but the limit is "
            f"{MAX_CLASSES:,} categories. Name it under text, id or ignore."
        )
    if pair := two_spellings(categories):
        warn(f"In column {column!r}, {pair[0]!r} and {pair[1]!r} are different categories.")
    return {"categories": categories}


def indicators(cells: Array, categories: list[str]) -> Any:
    """A column for each category. An empty cell or an unknown value is a missing view."""
    each = sparse.eye_array(len(categories), dtype=np.float32, format="csr")
    places = pd.Index(categories).get_indexer(_names(cells))
    return take_rows(each.toarray() if len(categories) <= _MOST_DENSE else each, places)


def _names(cells: Array) -> pd.Series:
    """Writers differ in 3 and 3.0, and in True and TRUE."""
    names = pd.Series(cells, dtype="string").str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    return names.mask(names.str.lower().isin(["true", "false"]), names.str.lower())
