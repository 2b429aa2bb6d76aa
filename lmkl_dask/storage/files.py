"""Whole files and trees, on a disk or on object storage."""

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

from lmkl_dask.errors import DamageError, InputError
from lmkl_dask.storage.faults import naming_faults as naming_faults
from lmkl_dask.storage.objects import for_each
from lmkl_dask.storage.paths import is_local, is_root

DRAFT = ".partial"
"""Zarr ends its own drafts so too."""


@contextmanager
def writing(path: UPath) -> Iterator[Path]:
    """A local file to write, which appears at `path` only once it is whole."""
    if not is_local(path):
        with tempfile.TemporaryDirectory() as folder:
            yield (draft := Path(folder) / "draft")
            path.fs.put_file(str(draft), path.path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(path.path).with_name(f".{uuid.uuid4().hex}{DRAFT}")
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
        raise DamageError(f"{path} is damaged: {error}") from None


def entries(folder: UPath) -> list[UPath]:
    """All that is in a folder. Nothing where there is no folder."""
    try:
        if is_local(folder):
            return list(folder.iterdir())
        names = {name.rstrip("/") for name in folder.fs.ls(folder.path, detail=False)}
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [folder / name.rpartition("/")[2] for name in sorted(names - {folder.path.rstrip("/")})]


def children(folder: UPath) -> list[UPath]:
    """Without leases, and the drafts that a killed writer left."""
    return [child for child in entries(folder) if not child.name.endswith(DRAFT)]


def is_vacant(path: UPath) -> bool:
    return not path.is_file() and not children(path)


def remove(path: UPath) -> None:
    """A file or a tree, if it is there. No character of the path is a wildcard."""
    if is_root(path):
        raise InputError(f"{path} is a whole disk or bucket, which is never removed.")
    if not is_local(path):
        with suppress(FileNotFoundError):
            path.fs.rm(path.path, recursive=True)
    elif path.is_dir():
        # A task of a killed driver may still be writing there.
        shutil.rmtree(path.path, ignore_errors=True)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            Path(path.path).unlink()


def copy_tree(source: UPath, target: UPath) -> None:
    start = len(source.fs._strip_protocol(source.path))
    names = [name[start:].lstrip("/") for name in source.fs.find(source.path)]
    whole = [name for name in names if not name.endswith((DRAFT, "/"))]
    for_each(lambda name: copy_file(source / name, target / name), whole)


def copy_file(source: UPath, target: UPath) -> None:
    """On one disk by a hard link, which is safe since our files are replaced and never changed."""
    if is_local(target):
        target.parent.mkdir(parents=True, exist_ok=True)
    if is_local(source) and is_local(target):
        with suppress(OSError):
            return os.link(source.path, target.path)
    if source.fs == target.fs:
        source.fs.cp_file(source.path, target.path)
    else:
        target.fs.pipe_file(target.path, source.read_bytes())


def flush_files(paths: list[UPath]) -> None:
    """Wait until the disk has these files and trees. An object store has them once written."""
    for path in filter(is_local, paths):
        for name in path.fs.find(path.path):
            _flush(Path(name))


def _flush(path: Path) -> None:
    # Windows flushes only what is open for writing.
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def store_time(folder: UPath) -> float:
    """The time by the clock that dates the files of `folder`, which need not be this host's."""
    probe = folder / f".{uuid.uuid4().hex}{DRAFT}"
    probe.fs.pipe_file(probe.path, b"")
    try:
        return modified(probe)
    finally:
        probe.fs.rm_file(probe.path)


def modified(path: UPath) -> float:
    return path.fs.modified(path.path).timestamp()
