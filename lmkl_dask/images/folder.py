"""Finds the photos of a folder, and the labels and groups that their places give them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL.Image import DecompressionBombError, Image

from lmkl_dask.arrays import Array
from lmkl_dask.data.reading import some, warn
from lmkl_dask.errors import InputError, unknown_name
from lmkl_dask.images.loading import open_image

# Formats that Pillow lacks are listed too, so that such photos are named and not passed over.
_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2", ".heic", ".heif", ".hif", ".jxl"),
}
_UNLABELLED = ("unlabelled", "unlabeled")
_NESTED = ("groups", "flatten")
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


@dataclass(frozen=True)
class Photos:
    """`ids` are paths relative to `root`, with forward slashes, in order.

    Photos that were listed have no root and no labels, and their ids are absolute paths, or the
    keys of those that are `in_memory`.
    """

    root: Path | None
    ids: list[str]
    other_files: list[str] = field(default_factory=list)
    in_memory: dict[str, Image] = field(default_factory=dict)

    def paths(self, ids: Iterable[str]) -> list[Any]:
        """What `load_image` takes."""
        return [self.in_memory.get(name) or Path(self.root or "", name) for name in ids]

    @property
    def tables(self) -> list[str]:
        return [n for n in self.other_files if n.lower().endswith((".csv", ".tsv", ".parquet"))]

    @property
    def classes(self) -> list[str]:
        return sorted({*filter(None, map(class_of, self.ids))}) if self.root else []

    def file_states(self) -> list[str]:
        """What shows, without reading it, that a file has changed."""
        return [_file_state(Path(self.root or "", name)) for name in self.ids]

    def coordinates(self, nested: str | None) -> dict[str, Array]:
        """The top folder is the label. With "groups", the folder below it is the group."""
        found: dict[str, Any] = {"sample": self.ids}
        if self.classes:
            found["label"] = [class_of(name) for name in self.ids]
        if nested == "groups":
            found["group"] = ["/".join(name.split("/")[:2]) for name in self.ids]
        return {name: np.array(values, object) for name, values in found.items()}

    def require_clear_labels(self, nested: str | None) -> None:
        if nested is not None and nested not in _NESTED:
            raise unknown_name("value of nested", nested, _NESTED)
        if self.root is None:
            if nested:
                raise InputError("The option nested applies to a folder, not to a list of photos.")
            return
        if self.classes and {top.lower() for top in self.classes} <= _SPLITS:
            raise InputError(
                f"The folders of {self.root} ({', '.join(self.classes)}) are parts of a split, "
                "not classes. Give the path of one of them."
            )
        deep = [name for name in self.ids if name.count("/") > 1 and class_of(name)]
        if deep and nested is None:
            raise InputError(
                f"{deep[0]} lies below a folder within a folder. If the top folders of "
                f"{self.root} are the classes, set nested (--nested, or under [data] in the job "
                "file) to groups or flatten. Otherwise give the folder that holds the classes."
            )


def class_of(name: str) -> str | None:
    """A photo's top folder. None beside the class folders, or in the folder `unlabelled`."""
    top, slash, _ = name.partition("/")
    return top if slash and top.lower() not in _UNLABELLED else None


def find_photos(path: str | os.PathLike[str]) -> Photos:
    """Find the photos below a folder, or take one image file."""
    source = Path(path).expanduser().absolute()
    if not source.exists():
        raise InputError(f"{path} does not exist. Photos must be on a mounted file system.")
    root = source if source.is_dir() else source.parent
    names = sorted(_files(source)) if source.is_dir() else [source.name]
    ids = [name for name in names if is_image(root / name)]
    if not ids:
        raise InputError(f"{path} holds no image ({' '.join(sorted(_SUFFIXES))}).")
    for name in ids:
        if name.encode(errors="replace").decode() != name:
            raise InputError(f"The file name {name!r} is not UTF-8. Rename it.")
    photos = Photos(root.resolve(), ids, sorted(set(names) - set(ids)))
    lost = {*filter(None, map(class_of, photos.other_files))} - set(photos.classes)
    if lost and photos.classes:
        warn(f"These folders of {root} hold no photo of a known format: {some(sorted(lost))}.")
    return photos


def list_photos(items: Any) -> tuple[Photos, list[str | None]]:
    """The distinct photos among paths, PIL images and gaps, and each item's id among them."""
    if isinstance(items, pd.DataFrame | Mapping) or not isinstance(items, Iterable):
        raise InputError(
            f"Give a folder, or a list or Series of photos, not a {type(items).__name__}."
        )
    ids: list[str | None] = []
    in_memory = {}
    names: dict[int, str] = {}
    for at, item in enumerate(items):
        if isinstance(item, Image):
            if getattr(item, "fp", None) is None and getattr(item, "tile", None):
                raise InputError(f"Photo {at} was closed before it was loaded. Give its path.")
            # One task for each image, since two threads cannot read one open file.
            name = names.setdefault(id(item), f"image {at}")
            in_memory[name] = item
            ids.append(name)
        elif isinstance(item, str | os.PathLike):
            # Path.expanduser would raise for a file named ~draft.jpg.
            path = Path(os.path.expanduser(item)).absolute()  # noqa: PTH111
            ids.append(os.path.normpath(path) if item != "" else None)
        elif pd.isna(item) is True:
            ids.append(None)
        else:
            raise InputError(f"Photo {at} is a {type(item).__name__}, not a path or a PIL image.")
    if not ids:
        raise InputError("The list of photos is empty.")
    return Photos(None, [*dict.fromkeys(filter(None, ids))], [], in_memory), ids


def require_classes(photos: Photos) -> None:
    """Refuse a folder without two classes, before the long work of extraction."""
    if len(tops := photos.classes) < 2:
        found = f"all its photos in the folder {tops[0]!r}" if tops else "no folder of photos"
        table = next(iter(photos.paths(photos.tables)), "a table of their paths and labels")
        raise InputError(
            f"{photos.root} has {found}, but training needs a folder for each class. "
            f"Otherwise give {table}, and name its column of paths under photos (--photos)."
        )


def holds_images(path: str) -> bool:
    """Whether it is an image, or a folder with more images than other files at its top."""
    source = Path(path).expanduser()
    if not source.is_dir():
        return source.is_file() and is_image(source)
    if _is_store(source):
        return False
    images = {name: is_image(source / name) for name in _files(source)}
    return sum(images.values()) > sum("/" not in name and not images[name] for name in images)


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    if folder.resolve() in above:
        raise InputError(f"The link {folder} leads back to a folder above it. Remove it.")
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from None
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if not entry.is_dir():
            yield entry.name
        elif not _is_store(Path(entry)):
            inside = _files(Path(entry), (*above, folder.resolve()))
            yield from (f"{entry.name}/{name}" for name in inside)


def _is_store(folder: Path) -> bool:
    return any(os.access(folder / name, os.F_OK) for name in ("zarr.json", ".zgroup"))


def is_image(path: Path) -> bool:
    """Judge a file by its extension, or by its content if it has none, as after a download."""
    if re.fullmatch(r"\.[a-z][a-z0-9]{0,10}", suffix := path.suffix.lower()):
        return suffix in _SUFFIXES
    if not path.is_file():
        return False
    try:
        with open_image(path):
            return True
    except (OSError, ValueError, DecompressionBombError):
        return False


def _file_state(path: Path) -> str:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return "unreachable"
    return f"{status.st_size} {status.st_mtime_ns}"
