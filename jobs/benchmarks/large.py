"""The iterative solver and the thin driver.

python jobs/benchmarks/large.py WORK [PART ...]

All parts take about two hours on two cores. `embeddings` needs the extra of that name.
"""

import argparse
import shutil
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from pathlib import Path

import dask.array as da
import numpy as np
import peers
import xarray as xr
from distributed import Client
from fashion import load as images_of
from fashion import store
from measuring import dask_cluster, lmkl, timed
from PIL import Image
from protocol import in_memory
from scipy.linalg import cho_factor, cho_solve
from speed import trained

from lmkl_dask import LocalizedGPClassifier, load, read
from lmkl_dask.arrays import spans
from lmkl_dask.data.convert import convert
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.execution.session import current_session
from lmkl_dask.gp.kernel.devices import Device
from lmkl_dask.gp.model import Model
from lmkl_dask.gp.plan import PASS_TILE
from lmkl_dask.gp.solvers.iterative.passes import Passes
from lmkl_dask.images import extract

QUIET = {"random_state": 0, "verbose": False}
NETWORKS = ("timm/resnet18.a1_in1k", "microsoft/resnet-50")


def against_cholesky(work: Path) -> None:
    test, runs = read(store(work, None)), []
    for flags in (["--set=solver=exact"], [], ["--set=memory_budget=3GiB"]):
        seconds, model = trained(work, 60_000, *flags).seconds, load(work / "run")
        runs.append((seconds, model.predict(test)))
        same = np.mean(runs[-1][1] == runs[0][1])
        print(f"{model.plan_}\n{runs[0][0] / seconds:.2f} x as fast; {same:.2%} of its labels")


def beyond_memory(work: Path) -> None:
    trained(work, 120_000, "--set=memory_budget=6GiB")
    trained(work, 120_000, "--set=solver=nystrom", "--set=n_landmarks=8192")


def many_classes(work: Path, count: int, classes: int = 1000) -> Path:
    """Two views of 64 features, each a noisy copy of its class's centre."""
    if not (path := work / f"classes{count}.zarr").exists():
        labels, views = np.arange(count) % classes, {}
        for seed, name in enumerate("ab"):
            centres = da.from_array(np.random.default_rng(seed).normal(size=(classes, 64)))
            noise = da.random.default_rng([seed, count]).normal(0, 2, (count, 64))
            views[name] = (centres[labels].rechunk((10_000, 64)) + noise).astype(np.float32)
        convert(make_dataset(views, labels), path)
    return path


def _on_two_workers(work: Path, data: Path, *flags: str) -> float:
    """Prints the plan beside what happened, and returns the driver's bytes."""
    run = work / "run"
    shutil.rmtree(run, ignore_errors=True)
    with dask_cluster(2, "6GiB") as address, Client(address) as client:
        there = f"--scheduler={address}"
        done = lmkl("train", data, "--out", run, there, *flags)
        workers = sum(client.run(_peak_bytes).values())
        used = lmkl("evaluate", run, data, there)
    plan = done.result["plan"]
    print(
        f"{data.stem} {' '.join(flags)}: {plan['solver']} {plan['n_landmarks'] or ''}; "
        f"{done.seconds:.0f} s (planned {plan['seconds']:.0f}); driver {done.peak_gib:.2f} GiB "
        f"({plan['driver_memory'] / 2**30:.2f}); workers {workers / 2**30:.2f} GiB "
        f"({plan['worker_memory'] / 2**30:.2f}); evaluate {used.seconds:.0f} s, "
        f"{used.peak_gib:.2f} GiB, accuracy {used.result.get('accuracy')}",
        {stage: round(seconds) for stage, seconds in done.result["stage_seconds"].items()},
        flush=True,
    )
    return done.peak_gib * 2**30


def _peak_bytes() -> int:
    import resource

    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def thin_driver(work: Path) -> None:
    small, large = (
        _on_two_workers(work, many_classes(work, count), "--set=time_budget=3min")
        for count in (20_000, 200_000)
    )
    print(f"The driver grows by {(large - small) / 180_000:.0f} bytes a sample")


def many_targets(work: Path) -> None:
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 16))
    y = X @ random.normal(size=(16, 10_000)) + random.normal(size=(300, 10_000))
    np.savez(work / "targets.npz", a=X[:, :8], b=X[:, 8:], y=y)
    _on_two_workers(work, work / "targets.npz", "--task=regression")


def one_pass(model: Model, panel: int) -> Callable[[], object]:
    """A function that multiplies the model's coefficients by its kernel, with no tile kept."""
    session, posterior = current_session(), model.posterior
    cuts, (kernel,) = spans(len(posterior.gates), panel), session.share([model.kernel])
    panels = session.share([posterior.basis.take(cut) for cut in cuts])
    block = session.share([posterior.coefficients[cut] for cut in cuts])
    passes = Passes(session, kernel, Device(), panels, PASS_TILE)
    return lambda: passes.multiply(block, posterior.coefficients[:panel].nbytes)


def passes(work: Path) -> None:
    """No tile is kept, as on data that is large for its cluster."""
    model, times = LocalizedGPClassifier(max_iter=0, solver="iterative", **QUIET), []
    fitted = model.fit(read(store(work, 12_000))).model_
    for count in (1, 2):
        with dask_cluster(count) as address, Client(address), current_session().working():
            times.append(timed(one_pass(fitted, 2000), 3)[0])
    print(f"A pass: {times[0]:.1f} s on one worker; {times[0] / times[1]:.2f} x as fast on two")


def adding(work: Path) -> None:
    data = in_memory(store(work, 21_000), dtype=np.float32)
    old, new = data.isel(sample=slice(20_000)), data.isel(sample=slice(20_000, None))
    test = read(store(work, None))
    fresh, anew = timed(lambda: LocalizedGPClassifier(**QUIET).fit(data))
    model = LocalizedGPClassifier(**QUIET).fit(old)
    added = timed(lambda: model.partial_fit(new))[0]
    print(f"Adding 5%: {added:.1f} s, {added / fresh:.2f} of a fresh fit;", end=" ")
    print(f"{model.score(test):.2%} against {anew.score(test):.2%}", model.stage_seconds_)


def approximations(work: Path) -> None:
    """Variances from the preconditioner, against those from the Cholesky factor."""
    train = in_memory(store(work, 12_000), dtype=np.float32)
    test = read(store(work, None)).isel(sample=slice(2000))
    near = LocalizedGPClassifier(solver="iterative", **QUIET).fit(train)
    exact = LocalizedGPClassifier(solver="exact", keep_factor=True, **QUIET).fit(train)
    ratio = near.posterior(test)["latent_variance"] / exact.posterior(test)["latent_variance"]
    print("Variances over the exact ones, 5, 50 and 95%:", np.quantile(ratio, [0.05, 0.5, 0.95]))


def retuning(work: Path) -> None:
    """Whether the width and noise that were learned on 2,000 samples still suit 12,000."""
    train, test = (in_memory(store(work, n), dtype=np.float32) for n in (12_000, None))
    model = LocalizedGPClassifier(failure_rate=0, adapt_to_missing=False, **QUIET).fit(train)
    learned, weights = model.model_, model.model_.kernel.weights
    for power, noise in ((1, 1), (0.7, 1), (1.4, 1), (1, 0.3), (1, 3)):
        shared = weights.widths.shared_log_power + np.log(power)
        widths = replace(weights.widths, shared_log_power=shared)
        kernel = replace(learned.kernel, weights=replace(weights, widths=widths))
        points = learned.posterior.basis
        matrix = np.vstack([kernel.tile(points.take(at), points) for at in spans(12_000, 500)])
        matrix[np.diag_indices(12_000)] += noise * points.noise
        y = learned.likelihood.encode(learned.labels.targets.toarray())[learned.posterior.order]
        posterior = copy(learned.posterior)
        posterior.coefficients = cho_solve(cho_factor(matrix.T, overwrite_a=True), y)
        model.model_ = replace(learned, kernel=kernel, posterior=posterior)
        print(f"power x {power}, noise x {noise}: {model.score(test):.2%}", flush=True)


def _embedded(work: Path, part: str, count: int) -> xr.Dataset:
    if not (path := work / f"embedded-{part}.zarr").exists():
        pixels, labels = (values[:count] for values in images_of(part))
        views = extract([Image.fromarray(one) for one in pixels], features=[*NETWORKS, "hog"])
        convert(make_dataset({str(name): views[name].values for name in views}, labels), path)
    return in_memory(path, dtype=np.float32)


def embeddings(work: Path) -> None:
    train, test = _embedded(work, "train", 10_000), _embedded(work, "t10k", 2000)

    def ours(train: xr.Dataset, test: xr.Dataset) -> np.ndarray:
        return LocalizedGPClassifier(**QUIET).fit(train).predict(test)

    for method in (ours, peers.linear_probe, peers.nearest_neighbours):
        seconds, predicted = timed(lambda method=method: method(train, test))
        print(f"{method.__name__}: {seconds:.1f} s, {np.mean(predicted == test.label.values):.2%}")


_ALL = (
    against_cholesky,
    beyond_memory,
    thin_driver,
    many_targets,
    passes,
    adding,
    approximations,
    retuning,
    embeddings,
)
PARTS = {part.__name__: part for part in _ALL}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    args = parser.parse_args()
    for chosen in args.parts:
        PARTS[chosen](args.work)
