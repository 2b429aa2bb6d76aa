"""One kind of path for local files and for URLs such as s3://bucket/key."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from upath import UPath

from lmkl_dask.errors import InputError

Location: TypeAlias = str | os.PathLike[str] | UPath


def resolve_path(path: Location) -> UPath:
    """Absolute, since workers may run in another folder."""
    try:
        found = UPath(path)
        if not is_local(found):
            # Other processes write here too, so a remembered listing would be wrong.
            found = UPath(found, use_listings_cache=False)
            found.exists()
    except Exception as error:  # each storage library has errors of its own
        raise InputError(f"Cannot reach {path}: {error}") from None
    return UPath(Path(found.path).expanduser().absolute()) if is_local(found) else found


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
