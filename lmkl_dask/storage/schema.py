"""Turns objects into JSON and named arrays, and back. Nothing is pickled or imported by name.

A class says what it stores in its annotations, under names that belong to the format:

    class Centroids(Stored, kind="regions"):
        centres: Annotated[Array, "centres(cluster, dimension)"]

Classes and attributes can thus be renamed freely. docs/formats.md describes every kind and field.
"""

import hashlib
import inspect
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from dask.tokenize import tokenize
from scipy import sparse

from lmkl_dask.arrays import Array, RoundedRows
from lmkl_dask.errors import InputError
from lmkl_dask.storage.stored_rows import StoredRows

Put = Callable[[Array, str, tuple[str, ...]], str]
"""Takes an array, its path and its dimensions, and returns the name to find it by."""

CUSTOM = "custom"
KINDS: dict[str, type["Stored"]] = {}
_USER_CLASSES: dict[tuple[str, str], type["Stored"]] = {}
_SCRIPTS = {"__main__", "__mp_main__"}


class Field(NamedTuple):
    attribute: str
    dims: tuple[str, ...]


class Stored:
    """An object that can be saved: its `kind`, and the fields that its annotations name.

    A scikit-learn object also stores its parameters. A user's subclass is stored by module and
    class name, with all its other attributes.
    """

    def __init_subclass__(cls, kind: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not cls.__module__.startswith("lmkl_dask."):
            _USER_CLASSES[cls.__module__, cls.__qualname__] = cls
        elif kind and KINDS.setdefault(kind, cls) is not cls:
            raise TypeError(f"{cls.__name__} and {KINDS[kind].__name__} share the kind {kind!r}.")


def fields_of(cls: type) -> dict[str, Field]:
    """The fields that a class stores, by their names in the format."""
    found = {}
    for base in reversed(cls.__mro__):
        ours = base.__module__.startswith("lmkl_dask.")
        for attribute, hint in inspect.get_annotations(base).items() if ours else ():
            for text in getattr(hint, "__metadata__", ()):
                name, *dims = re.findall(r"\w+", text)
                found[name] = Field(attribute, tuple(dims))
    return found


def kind_of(cls: type) -> str:
    if not cls.__module__.startswith("lmkl_dask."):
        return CUSTOM
    for kind in (kind for kind, known in KINDS.items() if known is cls):
        return kind
    raise TypeError(f'To be saved, {cls.__name__} needs kind="..." beside its base class.')


def user_class(module: str | None, name: str) -> type[Stored]:
    """Find a user's class among those imported. A script's class may have moved to a module."""
    if exact := _USER_CLASSES.get((module or "", name)):
        return exact
    found = [
        cls
        for (home, _), cls in _USER_CLASSES.items()
        if cls.__name__ == name.rpartition(".")[2] and (not module or {home, module} & _SCRIPTS)
    ]
    if len(found) > 1:
        homes = ", ".join(cls.__module__ for cls in found)
        raise InputError(f"The model uses a class {name}, which {homes} all define. Import one.")
    if not found:
        where = f"the module {module}, which" if module else "the module that"
        raise InputError(f"The model uses the class {name}. Import {where} defines it, first.")
    return found[0]


def _refuse(value: Any) -> Any:
    raise InputError(
        f"Cannot save {value!r}: a model holds numbers, text, arrays and kernels, never code or "
        "other objects. Keep its arrays in a Kernel subclass of your own, and its code in a method."
    )


@dataclass(frozen=True)
class Encoder:
    """Describes values in JSON. Arrays go to `put`, and what cannot be stored to `other`."""

    put: Put
    other: Callable[[Any], Any] = _refuse

    def encode(self, value: Any, path: str = "", dims: tuple[str, ...] = ()) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not np.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OUT":
                return {"items": self.encode(value.tolist(), path), "dtype": value.dtype.kind}
            return self._array(value, path, dims) if value.ndim else self.encode(value[()])
        if isinstance(value, StoredRows):
            return self._array(value, path, dims)
        if isinstance(value, RoundedRows):
            each = vars(value).items()
            return {"int8": [self.encode(a, f"{path}/{n}", dims[: a.ndim]) for n, a in each]}
        if sparse.issparse(value):
            rows, parts = value.tocsr(), {"data": "entry", "indices": "entry", "indptr": "row"}
            names = [self.put(getattr(rows, n), f"{path}/{n}", (parts[n],)) for n in parts]
            return {"csr": names, "shape": list(map(int, value.shape))}
        if isinstance(value, list):
            return [self._item(item, f"{path}/{at}", dims) for at, item in enumerate(value)]
        if isinstance(value, tuple):
            return {"tuple": self.encode(list(value), path, dims)}
        if isinstance(value, slice | range):
            return {type(value).__name__: self.encode([value.start, value.stop, value.step])}
        if isinstance(value, dict):
            items = self.encode(list(value.values()), path, dims)
            return {"dict": [[self.encode(k), v] for k, v in zip(value, items, strict=True)]}
        return self.record(value, path) if isinstance(value, Stored) else self.other(value)

    def record(self, value: Stored, path: str) -> Any:
        cls, state = type(value), dict(vars(value))
        node: dict[str, Any] = {"kind": kind_of(cls)}
        for name, (attribute, dims) in fields_of(cls).items():
            if attribute in state:
                node[name] = self.encode(state.pop(attribute), f"{path}/{name}", dims)
        if node["kind"] == CUSTOM:
            state.pop("_metadata_request", None)  # scikit-learn's routing is for fitting only
            node |= {"module": cls.__module__, "class": cls.__qualname__}
            node["attributes"] = self._named(state, f"{path}/attributes")
        elif hasattr(value, "get_params"):
            node["parameters"] = self._named(value.get_params(deep=False), f"{path}/parameters")
        return node

    def _named(self, values: Mapping[str, Any], path: str) -> dict[str, Any]:
        # By place, since Zarr reserves some names and a file system may ignore case.
        return dict(zip(values, self.encode(list(values.values()), path), strict=True))

    def _item(self, item: Any, path: str, dims: tuple[str, ...]) -> Any:
        """Arrays in one list may differ in size, so each gets a group of its own."""
        return self.encode(item, path + "/values" * isinstance(item, np.ndarray | StoredRows), dims)

    def _array(self, value: Any, path: str, dims: tuple[str, ...]) -> dict[str, str]:
        if len(dims) != value.ndim:
            dims = tuple(f"{path.rpartition('/')[2]}_{axis}" for axis in range(value.ndim))
        return {"array": self.put(value, path, dims)}


def decode(node: Any, get: Callable[[str], Array], record: Callable[..., Any] | None = None) -> Any:
    """The inverse of `Encoder.encode`. An older format brings its own way to read a `record`."""

    def read(node: Any) -> Any:
        match node:
            case list():
                return [read(item) for item in node]
            case {"kind": str()} | {"class": str()}:
                return (record or read_record)(node, read)
            case {"float": text}:
                return float(text)
            case {"items": items, "dtype": kind}:
                return np.array(read(items), dtype=object if kind == "O" else str)
            case {"array": name}:
                return get(name)
            case {"csr": names, "shape": shape}:
                return sparse.csr_array(tuple(map(get, names)), shape=tuple(shape))
            case {"int8": parts}:
                return RoundedRows(*read(parts))
            case {"tuple": items}:
                return tuple(read(items))
            case {"slice": bounds}:
                return slice(*bounds)
            case {"range": bounds}:
                return range(*bounds)
            case {"dict": pairs}:
                return {read(key): read(item) for key, item in pairs}
        return node

    return read(node)


def read_record(node: dict[str, Any], read: Callable[[Any], Any]) -> Any:
    kind = node["kind"]
    if kind != CUSTOM and kind not in KINDS:
        remedy = "Upgrade it, or load the model with the code that defines that part."
        raise InputError(f"The model has a part {kind!r} that this version lacks. {remedy}")
    cls = user_class(node["module"], node["class"]) if kind == CUSTOM else KINDS[kind]
    fields = {name: read(node[name]) for name in fields_of(cls) if name in node}
    own = node.get("attributes" if kind == CUSTOM else "parameters", {})
    return build(cls, fields, {name: read(item) for name, item in own.items()})


def build(cls: type, fields: Mapping[str, Any], own: Mapping[str, Any] | None = None) -> Any:
    """Make an object from its fields, and its `own` parameters or (a user's) attributes.

    A field or parameter that an older record lacks takes its default.
    """
    takes_parameters = hasattr(cls, "get_params") and kind_of(cls) != CUSTOM
    made = cls(**own or {}) if takes_parameters else object.__new__(cls)
    vars(made).update(own or {})
    vars(made).update({fields_of(cls)[name].attribute: item for name, item in fields.items()})
    return made


def hash_array(array: Array, *_: Any) -> str:
    content = hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()
    return f"{array.dtype}{array.shape}{content}"


def digest(value: Any, encoder: Encoder | None = None) -> str:
    """A fingerprint of any value. That of a value that can be stored is the same in any release."""
    node = (encoder or Encoder(hash_array, tokenize)).encode(value)
    return hashlib.sha256(json.dumps(node).encode()).hexdigest()
