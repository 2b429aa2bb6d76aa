"""What checkpoints, a kill and a held retraining cost.

python jobs/benchmarks/unattended.py WORK
"""

import argparse
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from fashion import store
from measuring import lmkl, timed

from lmkl_dask import LocalizedGPClassifier, read, retrain, train
from lmkl_dask.data.convert import convert

QUIET = {"random_state": 0, "verbose": False}


def fresh(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    return path


def resuming(work: Path) -> None:
    data, run = store(work, 30_000), work / "run"
    model = LocalizedGPClassifier(**QUIET)
    bare = timed(lambda: model.fit(read(data)).save(fresh(work / "model.zarr")))[0]
    fresh(run)
    kept = timed(lambda: train(data, run, **QUIET))[0]
    print(f"Fit and save {bare:.1f} s; with checkpoints {kept:.1f} s, {kept / bare - 1:+.1%}")
    whole = lmkl("train", data, "--out", fresh(run)).seconds
    command = [sys.executable, "-m", "lmkl_dask", "train", data, "--out", fresh(run)]
    with suppress(subprocess.TimeoutExpired):  # it is killed
        subprocess.run(command, timeout=0.7 * whole, check=True)
    rest = lmkl("train", data, "--out", run).seconds
    print(f"lmkl train {whole:.1f} s; killed at 70% it needs {rest / whole:.0%} more")


def extending(work: Path) -> None:
    """Of 23,400 samples, 21,000 are not held out."""
    data, growing = read(store(work, 30_000)), fresh(work / "growing.zarr")
    convert(data.isel(sample=slice(22_280)), growing)
    retrain(growing, folder := fresh(work / "nights"), weights="hold", **QUIET)
    convert(data.isel(sample=slice(22_280, 23_400)), growing, "append")
    time.sleep(5)  # the disk finishes writing
    held, night = timed(lambda: retrain(growing, folder, weights="hold", **QUIET))
    anew = timed(lambda: retrain(growing, fresh(work / "anew"), weights="hold", **QUIET))[0]
    print(f"{night['samples']} samples: held {held:.1f} s, fresh {anew:.1f} s, {held / anew:.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", default=["resuming", "extending"])
    args = parser.parse_args()
    for chosen in args.parts:
        {"resuming": resuming, "extending": extending}[chosen](args.work)
