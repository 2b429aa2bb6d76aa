"""Large fits by `lmkl train`.

python jobs/benchmarks/scale.py DATA_FOLDER WORK [PART ...] [--against CHECKOUT]

With CHECKOUT, the clone of another version runs the same jobs in turn. All parts take about an
hour on two cores, and 10 GB in WORK. Let nothing else run meanwhile.
"""

import argparse
import shutil
from pathlib import Path

from embeddings import TRAINING, cifar
from fashion import store
from measuring import dask_cluster, lmkl

from lmkl_dask import convert

Stores = tuple[Path, Path]


def fashion_stores(args: argparse.Namespace, count: int = 60_000) -> Stores:
    return store(args.work, count), store(args.work, None)


def cifar_stores(args: argparse.Namespace) -> Stores:
    paths = args.work / "cifar-train.zarr", args.work / "cifar-test.zarr"
    for path, rows in zip(paths, (slice(TRAINING), slice(TRAINING, None)), strict=True):
        if not path.exists():
            convert(cifar(args.folder).isel(sample=rows), path)
    return paths


def trained(
    args: argparse.Namespace,
    stores: Stores,
    *settings: str,
    checkout: Path | None = None,
    flags: tuple[str, ...] = (),
) -> None:
    """Prints what `train` and `evaluate` took, beside what the planner expected."""
    run, (train, test) = args.work / "run", stores
    shutil.rmtree(run, ignore_errors=True)
    flags += tuple(f"--set={one}" for one in (*settings, f"random_state={args.seed}"))
    done = lmkl("train", train, "--out", run, *flags, checkout=checkout)
    used, plan = lmkl("evaluate", run, test, checkout=checkout), done.result["plan"]
    print(
        f"{checkout or 'this version'}, {train.stem} {' '.join(settings)}: {plan['solver']} "
        f"{plan['n_landmarks'] or plan['region_size']}, {done.seconds:.0f} s, "
        f"{done.peak_gib:.2f} GiB (planned {plan['seconds']:.0f} s, "
        f"{plan['peak_memory'] / 2**30:.2f} GiB), {used.result['accuracy']:.2%}, held out "
        f"{done.result['leave_one_out']['learned']['accuracy']:.2%}; evaluate {used.seconds:.1f} s",
        {stage: round(seconds, 1) for stage, seconds in done.result["stage_seconds"].items()},
        flush=True,
    )


def compared(args: argparse.Namespace, stores: Stores, *settings: str) -> None:
    trained(args, stores, *settings)
    if args.against:
        trained(args, stores, *settings, checkout=args.against)


def exact(args: argparse.Namespace) -> None:
    for stores in (fashion_stores(args), cifar_stores(args)):
        compared(args, stores)


def tight(args: argparse.Namespace) -> None:
    trained(args, fashion_stores(args), "memory_budget=3GiB")


def regions(args: argparse.Namespace) -> None:
    for stores in (fashion_stores(args), cifar_stores(args)):
        trained(args, stores, "solver=regions")


def budgets(args: argparse.Namespace) -> None:
    for seconds in (30, 60):
        trained(args, cifar_stores(args), f"time_budget={seconds}")


def million(args: argparse.Namespace) -> None:
    trained(args, fashion_stores(args, 100_000), "solver=regions")
    stores = fashion_stores(args, 1_000_000)
    trained(args, stores)
    if args.against:
        trained(args, stores, "solver=nystrom", "n_landmarks=4096", checkout=args.against)


def long_budget(args: argparse.Namespace) -> None:
    trained(args, fashion_stores(args, 1_000_000), "time_budget=300")


def workers(args: argparse.Namespace) -> None:
    """The scheduler and the driver share the same cores."""
    for count in (1, 2):
        with dask_cluster(count) as address:
            flags = (f"--scheduler={address}",)
            trained(args, fashion_stores(args), "solver=regions", flags=flags)


_ALL = (exact, tight, regions, budgets, million, long_budget, workers)
PARTS = {part.__name__: part for part in _ALL}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--against", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.work = arguments.work.resolve()
    for chosen in arguments.parts:
        PARTS[chosen](arguments)
