"""Tiles in 8-bit integers: their time, the answers beside those of float32, and prediction.

python jobs/benchmarks/tile.py DATA_FOLDER [PART ...] [--samples 12000]

Times are CPU seconds, so set OPENBLAS_NUM_THREADS=1. The part `prediction` also runs on an
earlier release.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import fashion
import numpy as np
import pandas as pd
import xarray as xr
from blind_spots import regression_sets
from protocol import MULTI_VIEW, SEEDS, public_set, side_by_side, split
from sklearn.svm import SVC

from lmkl_dask import LocalizedGPClassifier, LocalizedGPRegressor, make_dataset

SIDE = 1024
Split = tuple[str, xr.Dataset, xr.Dataset]


def cpu_seconds(work: Callable[[], Any], repeats: int) -> float:
    """The least of the times."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def tile(_: argparse.Namespace) -> None:
    """Nanoseconds for an entry of the Fashion-MNIST kernel. NumPy's is the way of version 0.3."""
    from lmkl_dask.kernels.compiled.machine import this_processor
    from lmkl_dask.kernels.compiled.products import panels_for

    data = fashion.dataset("train", 2 * SIDE).compute()
    model = LocalizedGPClassifier(precision="int8", learn_samples=500, verbose=False).fit(data)
    kernel, basis = model.model_.kernel, model.model_.posterior.basis
    rounded = [basis.take(slice(SIDE)), basis.take(slice(SIDE, None))]
    floats = [one._replace(features=list(map(np.asarray, one.features))) for one in rounded]

    def in_numpy(rows: Any, cols: Any) -> np.ndarray:
        each = zip(kernel.layers, rows.features, cols.features, strict=True)
        gram = [layer.tile(left, right, log=True) for layer, left, right in each]
        return kernel.weights.mixture.tile(gram, rows.gates, cols.gates)

    ways = {
        "NumPy": lambda: in_numpy(*floats),
        "float32": lambda: kernel.tile(*floats),
        "int8": lambda: kernel.tile(*rounded),
    }
    times = pd.Series({name: 1e9 * cpu_seconds(way, 9) / SIDE**2 for name, way in ways.items()})
    print(this_processor().name, panels_for(this_processor()), "rounded:", kernel.rounded)
    print(pd.DataFrame({"ns": times, "speed": times["NumPy"] / times}).round(2), "\n")


def large_sets(args: argparse.Namespace) -> Iterator[Split]:
    yield "cifar100", *cifar(args)
    parts = ("train", args.samples), ("t10k", 10_000)
    yield "fashion", *(fashion.dataset(*part).compute() for part in parts)


def cifar(args: argparse.Namespace) -> list[xr.Dataset]:
    views, folder = {}, args.folder / "cifar100"
    for name in ("dinov2", "resnet18", "hog", "colour"):
        stored = np.load(folder / f"{name}.npz")
        views[name] = (stored["codes"] * stored["step"] + stored["low"]).astype(np.float32)
    data = make_dataset(views, np.load(folder / "labels.npz")["y"])
    return [data.isel(sample=rows) for rows in (slice(args.samples), slice(50_000, None))]


def sensors(noise: float, seed: int) -> xr.Dataset:
    """Two views of 48 features, which follow four causes, as the target does up to its `noise`."""
    random = np.random.default_rng(seed)
    causes = random.normal(size=(1600, 4))
    views = {name: np.tanh(causes @ random.normal(size=(4, 48)) / 2) for name in "ab"}
    y = np.sin(causes[:, 0]) + causes[:, 1] * causes[:, 2] / 2
    return make_dataset(views, y + noise * random.normal(size=len(y)))


def compare(kind: type, sets: Callable[[int], Iterator[Split]], seeds: list[int]) -> None:
    """The `same` labels as with float32, and each precision's accuracy or RMSE."""
    # With little noise, "int8" falls back on float64, so that is its fair peer.
    rows, precisions = [], ["float64"] * (kind is LocalizedGPRegressor) + ["float32", "int8"]
    for seed in seeds:
        for name, train, test in sets(seed):
            models = {
                precision: kind(precision=precision, random_state=seed, verbose=False).fit(train)
                for precision in precisions
            }
            found = {precision: model.predict(test) for precision, model in models.items()}
            kernel, truth = models["int8"].model_.kernel, test["label"].to_numpy()
            row = {"set": name, "layers": len(kernel.layers), "rounded": len(kernel.rounded)}
            if kind is LocalizedGPClassifier:
                row |= {key: 100 * np.mean(one == truth) for key, one in found.items()}
                row["same"] = 100 * np.mean(found["int8"] == found["float32"])
            else:
                row |= {key: np.sqrt(np.mean((one - truth) ** 2)) for key, one in found.items()}
            rows.append(row)
    by_set = pd.DataFrame(rows).groupby("set", sort=False)
    print(by_set.mean().assign(seed_noise=by_set["float32"].std()).round(4).to_string(), "\n")


def small(args: argparse.Namespace) -> None:
    def sets(seed: int) -> Iterator[Split]:
        for name in MULTI_VIEW:
            yield name, *split(public_set(args.folder, name), "clean", seed)[:2]

    compare(LocalizedGPClassifier, sets, args.seeds)


def large(args: argparse.Namespace) -> None:
    compare(LocalizedGPClassifier, lambda _: large_sets(args), args.seeds)


def regression(args: argparse.Namespace) -> None:
    def sets(seed: int) -> Iterator[Split]:
        made = {f"sensors, noise {noise}": sensors(noise, seed) for noise in (0.003, 0.03, 0.3)}
        for name, data in ({"corn": regression_sets(args.folder)["corn"]} | made).items():
            order = np.random.default_rng(seed).permutation(data.sizes["sample"])
            seen, unseen = np.split(order, [min(3 * len(order) // 4, 600)])
            yield name, data.isel(sample=seen), data.isel(sample=unseen)

    compare(LocalizedGPRegressor, sets, args.seeds)


def prediction(args: argparse.Namespace) -> None:
    """From the exact CIFAR-100 model. SVC learns from at most 6,000 samples, which flatters it."""
    train, test = cifar(args)
    model = LocalizedGPClassifier(random_state=0, verbose=False).fit(train)
    few = train.isel(sample=slice(6000))
    svc = SVC().fit(side_by_side(few), few["label"])
    sample, row = {name: test[name].to_numpy()[0] for name in test}, side_by_side(test)[:1]
    print(f"10,000 samples: {cpu_seconds(lambda: model.predict(test), 1):.2f} s")
    print(f"one sample: {1000 * cpu_seconds(lambda: model.predict(sample), 20):.1f} ms")
    print(f"one sample with SVC: {1000 * cpu_seconds(lambda: svc.predict(row), 20):.1f} ms")


PARTS = {part.__name__: part for part in (tile, small, regression, large, prediction)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--samples", type=int, default=12_000, help="of the large sets")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for chosen in arguments.parts:
        PARTS[chosen](arguments)
