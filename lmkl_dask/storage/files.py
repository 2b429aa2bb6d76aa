"""Whole files and trees, on a disk or on object storage."""

import errno
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from upath import UPath

from lmkl_dask.errors import InputError
from lmkl_dask.storage.paths import is_local

_DRAFT = ".partial"
"""Zarr ends its own drafts so too."""
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def writing(path: UPath) -> Iterator[Path]:
    """A local file to write, which appears at `path` only once it is whole."""
    if not is_local(path):
        with tempfile.TemporaryDirectory() as folder:
            yield (draft := Path(folder) / "draft")
            path.fs.put_file(str(draft), path.path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(path.path).with_name(f".{uuid.uuid4().hex}{_DRAFT}")
    try:
        yield draft
        draft.replace(path.path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: UPath, content: Any, durable: bool = False) -> None:
    """With `durable`, a power cut too leaves either the old content or the new."""
    with writing(path) as draft:
        draft.write_text(json.dumps(content, indent=1, ensure_ascii=False), encoding="utf-8")
        if durable and is_local(path):
            _flush(draft)


def read_json(path: UPath) -> Any:
    """None where there is no such file."""
    try:
        return json.loads(path.fs.cat_file(path.path))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None


def children(folder: UPath) -> list[UPath]:
    """Without the drafts that a killed writer left."""
    found = list(folder.iterdir()) if folder.is_dir() else []
    return [child for child in found if not child.name.endswith(_DRAFT)]


def is_vacant(path: UPath) -> bool:
    return not path.is_file() and not children(path)


def remove(path: UPath) -> None:
    if is_local(path) and path.is_dir():
        # A task of a killed driver may still be writing there.
        shutil.rmtree(path.path, ignore_errors=True)
    else:
        with suppress(FileNotFoundError):
            path.fs.rm(path.path, recursive=True)


def copy_tree(source: UPath, target: UPath) -> None:
    for name in source.fs.find(source.path):
        relative = name.removeprefix(source.path).lstrip("/")
        if not relative.endswith(_DRAFT):
            copy_file(source / relative, target / relative)


def copy_file(source: UPath, target: UPath) -> None:
    """On one disk by a hard link, which is safe since our files are replaced and never changed."""
    if is_local(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    if is_local(source) and is_local(target):
        with suppress(OSError):
            return os.link(source.path, target.path)
    if source.protocol == target.protocol:
        source.fs.cp_file(source.path, target.path)
    else:
        target.write_bytes(source.read_bytes())


def flush_files(paths: list[UPath]) -> None:
    """Wait until the disk has these files and trees. An object store has them once written."""
    for path in filter(is_local, paths):
        for name in path.fs.find(path.path):
            _flush(Path(name))


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def naming_faults(path: UPath) -> Iterator[None]:
    """Adds the remedy to a full disk, or to an object store that does not answer."""
    try:
        yield
    except OSError as error:
        if error.errno not in _FULL:
            raise
        raise OSError(
            f"There is no room left while writing {path}: {error.strerror}. Free some space; "
            "the same command then continues."
        ) from None
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in ("botocore", "aiohttp"):
            raise
        raise OSError(
            f"The object store failed: {error}. Once it answers, the same command continues."
        ) from None
