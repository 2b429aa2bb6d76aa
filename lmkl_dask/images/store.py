"""Keeps a store of features in step with a folder of photos. Every commit is a checkpoint."""

import time
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import xarray as xr
from upath import UPath

from lmkl_dask.data.convert import convert, remove_samples
from lmkl_dask.data.store.layout import root_metadata
from lmkl_dask.data.store.opening import open_dataset
from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import Session
from lmkl_dask.images.extractors.base import Extractor
from lmkl_dask.images.features import PROBLEM, compute_features
from lmkl_dask.images.folder import Photos
from lmkl_dask.storage.files import is_vacant

FOLDER = "image_folder"
FILE_STATE = "file_state"
_COMMIT_SECONDS = 20.0
_COMMIT_BYTES = 2**27


def origin(photos: Photos) -> str:
    return str(photos.root or "listed photos")


def earlier_features(path: UPath, photos: Photos, overwrite: bool) -> xr.Dataset | None:
    """What is there to build on. Anything but features is refused before the work starts."""
    if is_vacant(path):
        return None
    root = root_metadata(path)
    folder = root.get("attributes", {}).get(FOLDER)
    if folder is None:
        raise InputError(f"{path} is not a store of image features. It is left as it is.")
    if overwrite or not root.get("consolidated_metadata"):
        return None
    if folder != origin(photos):
        raise InputError(
            f"{path} holds the features of {folder}, not of {origin(photos)}. Choose another "
            "store, or overwrite it (--overwrite)."
        )
    return open_dataset(path)


def update(
    session: Session,
    path: UPath,
    extractors: Sequence[Extractor],
    photos: Photos,
    samples: xr.Dataset,
    earlier: xr.Dataset | None,
) -> dict[str, int]:
    """Returns how many photos were added, changed, removed and left unchanged."""
    states, problems = _column(earlier, FILE_STATE), _column(earlier, PROBLEM)
    now = _column(samples, FILE_STATE)
    same = {name for name, state in now.items() if states.get(name) == state}
    # An unreadable photo is tried again: the fault may have been its permissions or the disk.
    wanted = samples.isel(
        sample=np.array([name not in same or problems[name] != "" for name in now])
    )
    written: set[str] = set()
    for batch in _batches(compute_features(session, extractors, photos, wanted)):
        news = [n not in same or why != problems[n] for n, why in _column(batch, PROBLEM).items()]
        if any(news):
            batch = batch.isel(sample=np.array(news))
            convert(batch, path, "overwrite" if earlier is None and not written else "update")
            written.update(batch["sample"].to_numpy())
    if gone := sorted(states.keys() - now.keys()):
        remove_samples(path, gone)
    return {
        "added": len(written - states.keys()),
        "changed": len(written & states.keys()),
        "removed": len(gone),
        "unchanged": len(now) - len(written),
    }


def _column(dataset: xr.Dataset | None, name: str) -> dict[str, str]:
    if dataset is None:
        return {}
    return dict(zip(dataset["sample"].to_numpy(), dataset[name].to_numpy(), strict=True))


def _batches(waves: Iterable[xr.Dataset]) -> Iterator[xr.Dataset]:
    """A commit reads every id, so quick waves share one."""
    waiting, since = [], time.monotonic()
    for wave in waves:
        waiting.append(wave)
        full = sum(one.nbytes for one in waiting) >= _COMMIT_BYTES
        if full or time.monotonic() - since >= _COMMIT_SECONDS:
            yield xr.concat(waiting, "sample")
            waiting, since = [], time.monotonic()
    if waiting:
        yield xr.concat(waiting, "sample")
