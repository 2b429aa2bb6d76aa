"""Writes Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) in four views, as Zarr stores.

python jobs/benchmarks/fashion.py WORK [--samples 12000]

The images come from Debian's package dataset-fashion-mnist. Past 60,000, they come again shifted.
"""

import argparse
import gzip
import itertools
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import xarray as xr

from lmkl_dask.data.convert import convert
from lmkl_dask.data.dataset import make_dataset

IMAGES = Path("/usr/share/datasets/fashion-mnist")
WIDTHS = {"pixels": 784, "hog": 392, "lbp": 256, "profile": 56}
SHIFTS = sorted(itertools.product(range(-2, 3), repeat=2), key=lambda shift: np.hypot(*shift))
_BLOCK = 2000


def load(part: str) -> tuple[np.ndarray, np.ndarray]:
    def numbers(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((IMAGES / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    return numbers("images-idx3", 16).reshape(-1, 28, 28), numbers("labels-idx1", 8)


def cell_histograms(codes: np.ndarray, weights: np.ndarray, bins: int, cell: int) -> np.ndarray:
    side, along = 28 // cell, np.arange(28) // cell
    cells = np.arange(len(codes))[:, None, None] * side**2 + along[:, None] * side + along
    sums = np.bincount((cells * bins + codes).ravel(), weights.ravel(), len(codes) * side**2 * bins)
    return np.sqrt(sums).reshape(len(codes), -1)


def describe(pixels: np.ndarray, shift: tuple[int, int]) -> np.ndarray:
    """The four views side by side."""
    images = np.roll(pixels, shift, axis=(1, 2)) / np.float32(255)
    down, across = np.gradient(images, axis=(1, 2))
    angles = (np.arctan2(down, across) % np.pi / np.pi * 8).astype(int) % 8
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1)], mode="edge")
    around = padded[:, :-2, 1:-1], padded[:, 1:-1, 2:], padded[:, 2:, 1:-1], padded[:, 1:-1, :-2]
    codes = sum((other > images) * 2**bit for bit, other in enumerate(around))
    views = [
        images.reshape(len(images), -1),
        cell_histograms(angles, np.hypot(down, across), 8, 4),
        cell_histograms(codes, np.ones_like(images), 16, 7),
        images.sum(axis=1),
        images.sum(axis=2),
    ]
    return np.hstack(views, dtype=np.float32)


def dataset(part: str, count: int) -> xr.Dataset:
    (images, labels), blocks = load(part), []
    for start in range(0, count, _BLOCK):
        lap, at = divmod(start, len(images))
        pixels = images[at : at + min(_BLOCK, count - start)]
        task = dask.delayed(describe)(pixels, SHIFTS[lap])
        blocks.append(da.from_delayed(task, (len(pixels), sum(WIDTHS.values())), np.float32))
    table, ends = da.concatenate(blocks), itertools.accumulate(WIDTHS.values())
    views = {v: table[:, end - WIDTHS[v] : end] for v, end in zip(WIDTHS, ends, strict=True)}
    return make_dataset(views, np.resize(labels, count))


def store(work: Path, count: int | None) -> Path:
    """The first `count` training images, or with None the test images. Written only once."""
    path = work / (f"train{count}.zarr" if count else "test.zarr")
    if not path.exists():
        convert(dataset("train" if count else "t10k", count or 10_000), path)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--samples", type=int, default=12_000)
    args = parser.parse_args()
    print(store(args.work, args.samples), store(args.work, None), sep="\n")
