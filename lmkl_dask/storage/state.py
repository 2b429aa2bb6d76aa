"""Turns objects into JSON and named arrays, and back. Nothing is pickled or imported by name."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError


class Stored:
    """An object that is saved as its class name and attributes, so both belong to the format."""

    _classes: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        Stored._classes[_class_name(cls)] = cls


def _class_name(cls: type) -> str:
    """Without the module, so that classes can move; a user's class cannot shadow one of ours."""
    return cls.__name__ if cls.__module__.startswith("lmkl_dask.") else f"user:{cls.__name__}"


def encode(value: Any, put: Callable[[Array], str]) -> Any:
    """Describe `value` in JSON. Each array goes to `put`, which returns its name."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OUT":
            return {"items": encode(value.tolist(), put), "dtype": value.dtype.kind}
        return {"array": put(value)} if value.ndim else encode(value[()], put)
    if sparse.issparse(value):
        parts = [value.data, value.indices, value.indptr]
        return {"csr": [put(part) for part in parts], "shape": list(map(int, value.shape))}
    if isinstance(value, list):
        return [encode(item, put) for item in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value), put)}
    if isinstance(value, slice | range):
        return {type(value).__name__: encode([value.start, value.stop, value.step], put)}
    if isinstance(value, dict):
        return {"dict": [[encode(key, put), encode(item, put)] for key, item in value.items()]}
    if isinstance(value, Stored):
        state = {name: encode(item, put) for name, item in vars(value).items()}
        return {"class": _class_name(type(value)), "state": state}
    raise InputError(
        f"Cannot save {value!r}: a model holds numbers, text, arrays and kernels, never code. "
        "Write the function as a method of your own Kernel subclass."
    )


def decode(node: Any, get: Callable[[str], Array]) -> Any:
    """The inverse of `encode`."""
    match node:
        case list():
            return [decode(item, get) for item in node]
        case {"float": text}:
            return float(text)
        case {"items": items, "dtype": kind}:
            return np.array(decode(items, get), dtype=object if kind == "O" else str)
        case {"array": name}:
            return get(name)
        case {"csr": names, "shape": shape}:
            return sparse.csr_array(tuple(map(get, names)), shape=tuple(shape))
        case {"tuple": items}:
            return tuple(decode(items, get))
        case {"slice": bounds}:
            return slice(*bounds)
        case {"range": bounds}:
            return range(*bounds)
        case {"dict": pairs}:
            return {decode(key, get): decode(item, get) for key, item in pairs}
        case {"class": name, "state": state}:
            if name not in Stored._classes:
                raise InputError(
                    f"The model uses the class {name.removeprefix('user:')}. "
                    "Import the module that defines it before loading."
                )
            restored: Any = object.__new__(Stored._classes[name])
            vars(restored).update({key: decode(item, get) for key, item in state.items()})
            return restored
    return node


def digest(value: Any) -> str:
    """A fingerprint of anything that can be stored."""

    def put(array: Array) -> str:
        content = hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()
        return f"{array.dtype}{array.shape}{content}"

    return hashlib.sha256(json.dumps(encode(value, put)).encode()).hexdigest()
