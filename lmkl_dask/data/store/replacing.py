"""Replaces a store from within its own folder, so that readers find the old one or the new one."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from upath import UPath

from lmkl_dask.data.store.layout import LAYOUT, MOVING, NEXT, root_metadata
from lmkl_dask.errors import StorageError
from lmkl_dask.storage.files import children, copy_tree, flush_files, remove, write_json
from lmkl_dask.storage.formats import MANIFEST, write_manifest
from lmkl_dask.storage.leases import require_claim


@contextmanager
def new_store(target: UPath, replaces: bool) -> Iterator[UPath]:
    """An empty folder to write a store into, which is at `target` afterwards."""
    draft = target / NEXT if replaces else target
    _empty(draft)
    try:
        yield draft
    except BaseException:
        with suppress(OSError, StorageError):  # the next writer empties it too
            require_claim(target)
            remove(draft) if replaces else _empty(draft)
        raise
    if replaces:
        flush_files([draft])
        require_claim(target)
        write_manifest(target, "dataset", {LAYOUT: {}, MOVING: True})
        finish_move(target)


def finish_move(target: UPath) -> None:
    """Move a whole new store up, also for a writer that was killed while it did so.

    One that is not whole is dropped.
    """
    attributes = root_metadata(target).get("attributes", {})
    if MOVING in attributes:
        _move_up(target)
    if LAYOUT in attributes:
        remove(target / NEXT)


def _move_up(target: UPath) -> None:
    for child in children(target):
        if child.name not in (MANIFEST, NEXT):
            remove(child)
    arrays = [child.name for child in children(target / NEXT) if child.name != MANIFEST]
    for name in arrays:
        copy_tree(target / NEXT / name, target / name)
    flush_files([target / name for name in arrays])
    write_json(target / MANIFEST, root_metadata(target / NEXT), durable=True)


def _empty(folder: UPath) -> None:
    """The manifest goes last, since it marks the rest as ours."""
    for child in sorted(children(folder), key=lambda child: child.name == MANIFEST):
        remove(child)
