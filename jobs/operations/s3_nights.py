"""Runs seeded nights on S3 behind a proxy that fails a tenth of the requests.

python jobs/operations/s3_nights.py WORK [--nights 20] [--seed 0]

A night adds a batch to a store and retrains, as commands. It must end with the predictions of the
same night on a disk, at once or after status 1 and a rerun, and change no key of its neighbours.
In every fourth night the store also goes down until the command gives up, and every third runs on
workers. Each week of five nights has a bucket, a proxy and paths of its own, which hold the
wildcards of a glob. A night mostly waits, so the weeks run side by side.
"""

import argparse
import json
import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import s3fs
import xarray as xr
from commands import Command
from s3_proxy import Proxy, environment, proxied_s3, proxy_to

from lmkl_dask import load, retrain
from lmkl_dask.data.convert import convert
from lmkl_dask.data.examples import digits

NAMES = ("set[1]", "set?", "set*", "s{e}t 1#%31+é")
NEIGHBOURS = (
    "set1.zarr/zarr.json",
    "set1/retraining.json",
    "set1/versions/1/run.json",
    "set1.json",
)
SETTINGS = {"tile_size": 64, "max_iter": 2, "holdout": 0.2, "keep": 2, "tolerance": 1}
WEEK, BATCH, ROUNDING = 5, 30, 1e-8
_TIMEOUT_SECONDS = 1
_MOST_RUNS = 4


def answers(folder: Path | str, data: xr.Dataset) -> np.ndarray:
    return load(folder).predict_proba(data)


def undisturbed(work: Path, data: xr.Dataset, nights: int) -> list[np.ndarray]:
    """Also writes each night's batch."""
    found = []
    for night in range(nights):
        rows = slice(BATCH * (night + 2) * bool(night), BATCH * (night + 3))
        convert(data.isel(sample=rows), work / f"{night}.zarr")
        convert(work / f"{night}.zarr", work / "data.zarr", "append")
        retrain(work / "data.zarr", work / "models", verbose=False, **SETTINGS)
        found.append(answers(work / "models", data))
    return found


def until_done(proxy: Proxy, arguments: list[str], seed: str, outage: int | None) -> int:
    """The number of runs. In the first, the store is down after `outage` requests."""
    for run in range(1, _MOST_RUNS + 1):
        proxy.fail_at_random(0.1, f"{seed} {run}")
        if outage and run == 1:
            last, usual = proxy.counts.total() + outage, proxy.fault
            proxy.fault = lambda *_, n=last, usual=usual: (
                "busy" if proxy.counts.total() > n else usual()
            )
        code, log = Command(arguments, environment(proxy.url)).end()
        assert "damaged" not in log and "Traceback" not in log and code in (0, 1), (code, log)
        if code == 0:
            return run
        print(f"  status 1: {log.splitlines()[-1]}", flush=True)
    raise SystemExit(f"{arguments} failed {_MOST_RUNS} times.")


def others(bucket: str, own: tuple[str, ...]) -> dict[str, str]:
    found = s3fs.S3FileSystem(use_listings_cache=False).find(bucket, detail=True)
    return {key: one["ETag"] for key, one in found.items() if not f"/{key}".startswith(own)}


@dataclass
class Soak:
    work: Path
    data: xr.Dataset
    expected: list[np.ndarray]
    upstream: tuple[str, int]

    def week(self, nights: range) -> tuple[int, Counter[str | None]]:
        """How many nights needed a rerun, and what became of the requests."""
        bucket, name = f"week{nights[0]}", NAMES[nights[0] // WEEK % len(NAMES)]
        (direct := s3fs.S3FileSystem()).mkdir(bucket)
        direct.pipe({f"{bucket}/{key}": key.encode() for key in NEIGHBOURS})
        convert(self.data.isel(sample=slice(10)), f"s3://{bucket}/{name}.zarr")  # to be overwritten
        with proxy_to(self.upstream) as proxy:
            proxy.silent_seconds = 2 * _TIMEOUT_SECONDS
            runs = [self.night(proxy, bucket, name, *when) for when in enumerate(nights)]
        return sum(count > 1 for count in runs), proxy.counts

    def night(self, proxy: Proxy, bucket: str, name: str, day: int, night: int) -> int:
        """The most runs that a command needed."""
        store, folder = f"s3://{bucket}/{name}.zarr", f"s3://{bucket}/{name}"
        own = (f"/{bucket}/{name}/", f"/{bucket}/{name}.zarr/")
        before, mode = others(bucket, own), "--append" if day else "--overwrite"
        flags = [f"--set={key}={value}" for key, value in SETTINGS.items()]
        flags += ["--workers=2"] * (night % 3 == 2)
        draw, down = random.Random(night), night % 4 == 3
        runs = [
            until_done(proxy, command, f"{night} {command[0]}", down and draw.randint(1, most))
            for command, most in (
                (["convert", str(self.work / f"{day}.zarr"), f"--out={store}", mode], 80),
                (["retrain", store, f"--out={folder}", *flags], 600),
            )
        ]
        gap = np.abs(answers(folder, self.data) - self.expected[day]).max()
        assert gap < ROUNDING, (night, gap)
        assert others(bucket, own) == before
        assert all(key.startswith(own) for key in proxy.written), proxy.written
        print(f"{night}: {name}, runs {runs}; predictions off by {gap:.0e}", flush=True)
        return max(runs)


def main(work: Path, nights: int, seed: int) -> None:
    data = digits()[["pixels", "profile"]].isel(sample=slice(BATCH * (WEEK + 2)))
    data = data.assign_coords(sample=[f"digit{row}" for row in range(data.sizes["sample"])])
    expected = undisturbed(work, data, min(nights, WEEK))
    weeks = [range(seed, seed + nights)[first : first + WEEK] for first in range(0, nights, WEEK)]
    with proxied_s3() as calm, ThreadPoolExecutor(len(NAMES)) as pool:
        os.environ.update(environment(calm.direct_url))
        # For the commands, less than the 15 s of s3fs, so that the timeouts do not take hours.
        os.environ["FSSPEC_S3"] = json.dumps({"config_kwargs": {"read_timeout": _TIMEOUT_SECONDS}})
        soak = Soak(work, data, expected, calm.upstream)
        reruns, requests = zip(*pool.map(soak.week, weeks), strict=True)
    counts = sum(requests, Counter())
    faults = {kind: count for kind, count in counts.items() if kind}
    print(f"All {nights} nights agree, {sum(reruns)} after a rerun.")
    print(f"Of {counts.total()} requests, these failed: {faults}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    for key, default in {"nights": 20, "seed": 0}.items():
        parser.add_argument(f"--{key}", type=int, default=default)
    main(**vars(parser.parse_args()))
