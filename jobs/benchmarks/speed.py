"""Speed and memory on Fashion-MNIST.

python jobs/benchmarks/speed.py WORK [PART ...]

The parts gradient and himalaya need the extra `benchmarks`. All of them take about 45 minutes on
two cores, and 20 GB in WORK. Let nothing else run meanwhile.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import peers
import xarray as xr
from distributed import Client
from fashion import store
from measuring import Measured, dask_cluster, lmkl, timed
from protocol import Baselines, in_memory
from scipy.linalg import lapack
from sklearn.datasets import make_classification

from lmkl_dask import LocalizedGPClassifier, read
from lmkl_dask.arrays import spans
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.session import current_session
from lmkl_dask.tiles.cholesky import cholesky as tiled_cholesky
from lmkl_dask.tiles.layout import keep_tiles, lower_pairs


def definite(count: int) -> np.ndarray:
    thin = np.random.default_rng(0).normal(size=(count, 64))
    matrix = thin @ thin.T
    matrix[np.diag_indices(count)] += 64
    return matrix


def lapack_seconds(matrix: np.ndarray, invert: bool) -> float:
    def once() -> float:
        work = matrix.copy().T
        seconds = timed(lambda: lapack.dpotrf(work, lower=True, overwrite_a=True, clean=False))[0]
        return seconds + (timed(lambda: lapack.dpotri(work, 1, 1))[0] if invert else 0)

    return min(once() for _ in range(3))


def cholesky(work: Path) -> None:
    matrix = definite(12_000)

    def tiled(size: int) -> float:
        session, cuts = current_session(), spans(len(matrix), size)
        places = list(lower_pairs(len(cuts)))
        tiles = session.share([matrix[cuts[i], cuts[j]].copy() for i, j in places])

        def factorize() -> None:
            graph = Graph()
            keep_tiles(session, graph, tiled_cholesky(graph, dict(zip(places, tiles, strict=True))))

        return timed(factorize, 3)[0]

    limit, threads = lapack_seconds(matrix, invert=False), tiled(1200)
    with dask_cluster(2) as address, Client(address), current_session().working():
        processes = tiled(1200)
    print(f"Cholesky: LAPACK {limit:.2f} s; threads {threads / limit:.2f} x; ", end="")
    print(f"two processes {processes / limit:.2f} x")


def gradient(work: Path) -> None:
    """A fit's stage "learn" is nothing but evaluations, and "gram" makes their kernels once."""
    data, limit = in_memory(store(work, 6000)), lapack_seconds(definite(6000), invert=True)
    settings = {"recipe": "paper", "n_clusters": 6, "learn_samples": "all", "max_iter": 3}
    model = LocalizedGPClassifier(random_state=0, verbose=False, **settings).fit(data)
    ours = model.stage_seconds_["learn"] / model.model_.summary.evaluations
    kernels, theirs = model.stage_seconds_["gram"], peers.gpytorch_seconds(data, clusters=6)
    print(f"Loss and gradient: {ours:.2f} s, {ours / limit:.2f} x potrf + potri; GPyTorch", end=" ")
    print(f"{theirs:.1f} s, {theirs / ours:.1f} x; with kernels {theirs / (ours + kernels):.1f} x")


def _race(train: xr.Dataset, test: xr.Dataset, peer: Any, repeats: int = 1) -> None:
    model, truth = LocalizedGPClassifier(random_state=0, verbose=False), test["label"].to_numpy()
    ours, predicted = timed(lambda: model.fit(train).predict(test), repeats)
    theirs, expected = timed(lambda: peer(train, test), repeats)
    print(f"N = {train.sizes['sample']}: {ours:.2f} s, {np.mean(predicted == truth):.2%};", end=" ")
    print(
        f"{peer.__name__} {theirs:.2f} s, {np.mean(expected == truth):.2%}; {theirs / ours:.2f} x"
    )


def himalaya(work: Path) -> None:
    _race(*(in_memory(store(work, n), dtype=np.float32) for n in (3000, None)), peers.himalaya)


def svc(work: Path) -> None:
    _race(*(in_memory(store(work, n), dtype=np.float32) for n in (12_000, None)), peers.svc)


def small(work: Path) -> None:
    def ridge(train: xr.Dataset, test: xr.Dataset) -> np.ndarray:
        return Baselines(train, test).ridge()

    X, y = make_classification(600, 600, n_informative=60, n_classes=10, random_state=0)
    data = make_dataset({f"view{at}": part for at, part in enumerate(np.hsplit(X, 6))}, y)
    _race(data.isel(sample=slice(500)), data.isel(sample=slice(500, None)), ridge, repeats=5)


def trained(work: Path, count: int, *flags: str) -> Measured:
    """`lmkl train` and `lmkl evaluate`, beside what the planner expected."""
    run, data, test = work / "run", store(work, count), store(work, None)
    shutil.rmtree(run, ignore_errors=True)
    done = lmkl("train", data, "--out", run, *flags)
    plan, accuracy = done.result["plan"], lmkl("evaluate", run, test).result["accuracy"]
    print(
        f"N = {count} {' '.join(flags)}: {done.seconds:.1f} s, {done.peak_gib:.2f} GiB, "
        f"{accuracy:.2%}; planned {plan['seconds']:.1f} s, {plan['peak_memory'] / 2**30:.2f} GiB",
        {stage: round(seconds, 1) for stage, seconds in done.result["stage_seconds"].items()},
        flush=True,
    )
    return done


def planner(work: Path) -> None:
    for count in (3000, 12_000):
        trained(work, count)


def workers(work: Path) -> None:
    """The scheduler and the driver share the same cores."""
    train, test = (read(store(work, count)) for count in (12_000, None))
    model, times = LocalizedGPClassifier(random_state=0, verbose=False), []
    for count in (1, 2):
        with dask_cluster(count) as address, Client(address):
            model.fit(train.isel(sample=slice(100)))  # the workers import the package
            whole = timed(lambda: model.fit(train).predict(test), 2)[0]
        times.append(pd.Series({"fit and predict": whole} | model.stage_seconds_))
    print(pd.DataFrame({1: times[0], 2: times[1], "ratio": times[0] / times[1]}).round(2))


def learn_on_all(work: Path) -> None:
    with dask_cluster(2) as address:
        trained(
            work, 12_000, f"--scheduler={address}", "--set=recipe=paper", "--set=learn_samples=all"
        )


def spill(work: Path) -> None:
    """A float64 factor of 32,000 samples is 4.2 GB, on workers with 2 GB between them."""
    with dask_cluster(2, "1GB") as address:
        flags = "--set=solver=exact", "--set=precision=float64"
        trained(work, 32_000, f"--scheduler={address}", *flags)


_ALL = (
    cholesky,
    gradient,
    himalaya,
    svc,
    small,
    planner,
    workers,
    learn_on_all,
    spill,
)
PARTS = {part.__name__: part for part in _ALL}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    args = parser.parse_args()
    for chosen in args.parts:
        PARTS[chosen](args.work)
