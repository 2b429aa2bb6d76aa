"""One kind of path for local files and for URLs such as s3://bucket/key."""

import os
from pathlib import Path
from typing import TypeAlias

from upath import UPath

from lmkl_dask.errors import InputError

Location: TypeAlias = str | os.PathLike[str] | UPath


def locate(path: Location) -> UPath:
    """Absolute, since workers may run in another folder."""
    try:
        found = UPath(path)
        _ = found.fs
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {path}: {error}") from None
    return UPath(Path(found.path).expanduser().absolute()) if is_local(found) else found


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")
