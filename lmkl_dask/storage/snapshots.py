"""A finished stage's result in one file, so that a continued run can skip the stage."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.storage.files import writing
from lmkl_dask.storage.formats import stamp
from lmkl_dask.storage.state import decode, encode

T = TypeVar("T")


def remembered(path: UPath, make: Callable[[], T]) -> T:
    """The name of `path` must cover all that the result depends on. A damaged file is remade."""
    damage = (FileNotFoundError, BadZipFile, EOFError, KeyError, ValueError)
    with suppress(*damage), path.open("rb") as file, np.load(file) as archive:
        head = json.loads(archive["head"].item())
        if head["stamp"] == stamp("snapshot"):
            return decode(head["state"], archive.__getitem__)
    result, arrays = make(), dict[str, Any]()

    def put(array: Array) -> str:
        arrays[name := f"array{len(arrays)}"] = array
        return name

    text = json.dumps({"stamp": stamp("snapshot"), "state": encode(result, put)})
    with writing(path) as draft, draft.open("wb") as target:
        np.savez(target, head=text, **arrays)
    return result
