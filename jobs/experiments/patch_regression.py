"""Regression on 36 LBP patch kernels, of which three matter: sparse models against SimpleMKL.

python jobs/experiments/patch_regression.py WORK_FOLDER

The face data of Kaltwang, Todorovic and Pantic (2016) is not public, so the images are drawn: a
random texture, with wrinkles in three patches whose depth is the target. Every other patch has
wrinkles of a depth that means nothing. The script writes them, and runs `lmkl compare`'s function.
"""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr
from PIL import Image
from scipy.ndimage import gaussian_filter

from lmkl_dask import compare
from lmkl_dask.images import extract
from lmkl_dask.runs.comparison.results import as_text

CELLS, SIDE = 6, 20
PATCHES = [(1, 1), (1, 4), (4, 2)]
METHODS = "rvm,rvm:basis=best,mkl:solver=simplemkl,dsrvm,mrvm"


def draw(intensity: float, rng: np.random.Generator) -> Image.Image:
    depths = rng.random((CELLS, CELLS))
    for patch in PATCHES:
        depths[patch] = np.clip(intensity + rng.normal(0, 0.15), 0, None)
    depth = np.pad(np.kron(depths, np.ones((SIDE, SIDE))), 1)
    wrinkles = np.sin(np.arange(len(depth)) + rng.uniform(0, 2 * np.pi))[:, None]
    skin = gaussian_filter(rng.normal(size=depth.shape), 1.0)
    return Image.fromarray(
        np.clip(128 + 60 * skin + 30 * depth * wrinkles, 0, 255).astype(np.uint8)
    )


def make_data(folder: Path, count: int) -> xr.Dataset:
    """The target is the intensity on a scale of 0 to 5, with noise."""
    rng = np.random.default_rng(0)
    intensities = rng.random(count)
    photos = folder / f"images-{count}"
    (photos / "drawn").mkdir(parents=True, exist_ok=True)
    for number, intensity in enumerate(intensities):
        draw(intensity, rng).save(photos / "drawn" / f"{number:06}.png")
    data = extract(photos, features="lbp_grid").sortby("sample")
    return data.assign_coords(label=("sample", 5 * intensities + rng.normal(0, 0.5, count)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--samples", type=int, default=600)
    parser.add_argument("--splits", type=int, default=3)
    args = parser.parse_args()
    data = make_data(args.folder, args.samples)
    result = compare(data, methods=METHODS, baselines=False, splits=args.splits)
    print(as_text(result))
    right = result["view"].isin([f"lbp_r{row}c{col}" for row, col in PATCHES])
    weights = result["weight"].fillna(0).where(result["view"] != "joint", 0)
    ranks = weights.copy(data=(-weights).to_numpy().argsort(axis=2).argsort(axis=2))
    found = {
        "weight on the right patches": weights.where(right).sum("view") / weights.sum("view"),
        "of them in the top three": ((ranks < len(PATCHES)) & right & (weights > 0)).sum("view"),
    }
    print(xr.Dataset(found).mean("split").to_dataframe().round(2))


if __name__ == "__main__":
    main()
