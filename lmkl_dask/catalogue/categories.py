"""A column of categories as indicator columns."""

from typing import Any

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.data.gaps import ABSENT, take_rows
from lmkl_dask.data.leaks import two_spellings
from lmkl_dask.data.limits import MAX_CLASSES
from lmkl_dask.data.names import names, places
from lmkl_dask.data.reading import some, warn
from lmkl_dask.errors import InputError

_MOST_DENSE = 64
_FEWEST_TO_DOUBT = 20


def learn_categories(column: str, cells: Array) -> dict[str, Any]:
    # Writers differ in True and TRUE.
    found = filter(None, set(names(cells)))
    categories = sorted({one.lower() if one.lower() in ("true", "false") else one for one in found})
    if len(categories) > MAX_CLASSES:
        raise InputError(
            f"The column {column!r} has {len(categories):,} different values, but the limit is "
            f"{MAX_CLASSES:,} categories. Name it under text, id or ignore."
        )
    if pair := two_spellings(categories):
        warn(f"In column {column!r}, {pair[0]!r} and {pair[1]!r} are different categories.")
    return {"categories": categories}


def indicators(column: str, cells: Array, categories: list[str]) -> Any:
    """A column for each category. An empty cell or an unknown value is a missing view."""
    each = sparse.eye_array(len(categories), dtype=np.float32, format="csr")
    rows = each.toarray() if len(categories) <= _MOST_DENSE else each
    found = places(cells, categories)
    filled = cells[cells != ""]
    if len(filled) >= _FEWEST_TO_DOUBT and (found == ABSENT).all():
        warn(
            f"The column {column!r} has {some(filled, 2)}, and none of the categories of the "
            f"training, {some(categories, 2)}. Its view is missing in every sample."
        )
    return take_rows(rows, found)
