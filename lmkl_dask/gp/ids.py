"""The ids of samples, in a form that a model can store."""

import json
from functools import cached_property
from typing import Annotated

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.storage.schema import Stored


class Ids(Stored, kind="ids"):
    """Ids that are not numbers are a JSON list in bytes, which keeps a model's manifest small."""

    numbers: Annotated[Array | None, "numbers(sample)"] = None
    text: Annotated[Array | None, "text(byte)"] = None
    dtype: Annotated[str, "dtype"]

    def __init__(self, ids: Array) -> None:
        self.dtype = "O" if ids.dtype.kind in "ST" else ids.dtype.str
        if ids.dtype.kind in "iuf":
            self.numbers = np.array(ids)
        else:
            items = (ids.astype(np.int64) if ids.dtype.kind in "mM" else ids).tolist()
            self.text = np.frombuffer(json.dumps(items, default=_plain).encode(), np.uint8)

    @cached_property
    def values(self) -> Array:
        if self.text is None:
            return np.asarray(self.numbers)
        items = json.loads(self.text.tobytes())
        items = [tuple(one) if isinstance(one, list) else one for one in items]
        return np.fromiter(items, self.dtype, len(items))

    def followed_by(self, later: Array, are_names: bool) -> Array:
        """These ids and then `later`. Samples that are only counted are counted on."""
        own = self.values
        if not are_names:
            first = int(own.max(initial=-1)) + 1 if own.dtype.kind in "iu" else len(own)
            later = first + np.arange(len(later))
        return np.concatenate(
            [own, later], dtype=None if own.dtype.kind == later.dtype.kind else object
        )


def _plain(value: object) -> object:
    return value.item() if isinstance(value, np.number) else str(value)
