"""One kind of path for local files and for URLs such as s3://bucket/key."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from fsspec import get_filesystem_class
from fsspec.config import apply_config
from upath import UPath
from upath.registry import get_upath_class

from lmkl_dask.errors import InputError
from lmkl_dask.storage.objects import ObjectStore, guarded

Location: TypeAlias = str | os.PathLike[str] | UPath

_NOT_LITERAL = ("::", "?versionId=")
"""fsspec and s3fs cut a path at these, and would then use another."""


def resolve_path(path: Location) -> UPath:
    """Absolute, since workers may run in another folder. On object storage, see `ObjectStore`."""
    if isinstance(path, _Url):
        return path.path
    if isinstance(path, _Remote):
        return path
    try:
        found = UPath(path)
        local = is_local(found)
        for mark in _NOT_LITERAL[:1] if local else _NOT_LITERAL:
            if mark in str(path):
                raise ValueError(f"a path cannot hold {mark!r}. Rename it.")
        if local:
            return UPath(Path(found.path).expanduser().absolute())
        found = _remote(found.path, found.protocol, found.storage_options)
        found.fs  # noqa: B018  (a library that is missing is told here)
    except (ValueError, TypeError, ImportError) as error:
        raise InputError(f"Cannot use {path}: {error}") from None
    return found


class _Url(str):
    """A path's text that leads back to the path, with its endpoint and keys. Whatever stores the
    text, a pickle too, stores none of them."""

    path: UPath

    def __str__(self) -> str:
        return self

    def __deepcopy__(self, _: Any) -> str:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return str, ("".join(self),)


class _Remote(UPath):
    """Put before a protocol's own class of path, so that its requests go through `ObjectStore`."""

    __slots__ = ()

    def __new__(cls, *_: Any, **__: Any) -> Any:
        return object.__new__(cls)

    @classmethod
    def _fs_factory(cls, urlpath: str, protocol: str, options: Mapping[str, Any]) -> ObjectStore:
        # Other processes write here too, so a remembered listing would be wrong.
        options = {**options, "use_listings_cache": False}
        if protocol not in ("s3", "s3a"):
            return guarded(super()._fs_factory(urlpath, protocol, options))
        # The tries of botocore and s3fs would multiply ours, to half an hour.
        once = {"retries": {"total_max_attempts": 1}}
        given = apply_config(get_filesystem_class(protocol), options).get("config_kwargs")
        options["config_kwargs"] = once | (given or {})
        inner = super()._fs_factory(urlpath, protocol, options)
        inner.retries = 1
        return guarded(inner)

    def __str__(self) -> str:
        text = _Url(super().__str__())
        text.path = self
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return _remote, (self.path, self.protocol, dict(self.storage_options))


def _remote(path: str, protocol: str, options: Mapping[str, Any]) -> UPath:
    return _remote_class(protocol)(path, protocol=protocol, **options)


@cache
def _remote_class(protocol: str) -> type:
    own: Any = get_upath_class(protocol)
    bases = (_Remote,) if own is UPath else (_Remote, own)
    return type(own.__name__, bases, {"__slots__": ()})


def existing(path: Location) -> UPath:
    found = resolve_path(path)
    with reaching(found):
        if not found.exists():
            raise InputError(f"{found} does not exist.")
    return found


@contextmanager
def reaching(path: UPath) -> Iterator[None]:
    """Tells a refusal by the disk or the object store as a fault in the input."""
    try:
        yield
    except (PermissionError, FileNotFoundError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"Cannot use {path}: {error}") from None


def is_location(value: object) -> bool:
    return isinstance(value, str | os.PathLike | UPath)


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def is_root(path: UPath) -> bool:
    """Of a disk, or a whole bucket."""
    return len(path.resolve().parts) < 2
