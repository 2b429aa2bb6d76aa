"""Ways in which a view fails in use. Each takes a view's rows and returns them all spoiled."""

from collections.abc import Callable

import numpy as np
import xarray as xr

Failure = Callable[[np.ndarray, np.random.Generator], np.ndarray]

IN_USE: dict[str, Failure] = {
    "babble": lambda x, random: x[random.integers(len(x), size=(len(x), 8))].mean(axis=1),
    "scramble": lambda x, random: np.take_along_axis(x, random.integers(len(x), size=x.shape), 0),
    "swap": lambda x, random: x[(np.arange(len(x)) + random.integers(1, len(x), len(x))) % len(x)],
    "noise": lambda x, random: x + random.normal(0, 2 * x.std(axis=0), x.shape),
    "zeros": lambda x, _: np.zeros_like(x),
}
OTHERS: dict[str, Failure] = {
    "frozen": lambda x, random: np.tile(x[random.integers(len(x))], (len(x), 1)),
    "shifted rows": lambda x, _: np.roll(x, 1, axis=0),
    "units": lambda x, _: 10 * x,
    "offset": lambda x, _: x + 2 * x.std(axis=0),
    "column order": lambda x, random: x[:, random.permutation(x.shape[1])],
}
DRIFTS: dict[str, Failure] = {
    "shrunk": lambda x, _: 0.7 * x + 0.3 * x.mean(axis=0),
    "grown": lambda x, _: 1.3 * x - 0.3 * x.mean(axis=0),
    "grainy": lambda x, random: x + random.normal(0, 0.7 * x.std(axis=0), x.shape),
}
"""Changes after which a view looks new and is still of use."""
ALL = IN_USE | OTHERS | DRIFTS | {"missing": lambda x, _: np.full_like(x, np.nan)}


def half_failing(data: xr.Dataset, seed: int) -> np.ndarray:
    """(sample, view): one random view in half of the samples."""
    random, count = np.random.default_rng(seed), data.sizes["sample"]
    chosen = np.where(random.random(count) < 0.5, random.integers(len(data), size=count), -1)
    return chosen[:, None] == np.arange(len(data))


def fail(data: xr.Dataset, kind: str, failed: np.ndarray, seed: int) -> xr.Dataset:
    """With the views that `failed` marks, as (sample, view), spoiled in this way."""
    random, views = np.random.default_rng(seed), {}
    for (name, view), rows in zip(data.items(), failed.T, strict=True):
        spoiled = ALL[kind](view.to_numpy(), random) if rows.any() else view.to_numpy()
        views[name] = view.copy(data=np.where(rows[:, None], spoiled, view.to_numpy()))
    return data.assign(views)
