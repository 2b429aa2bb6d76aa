"""Checks tags: labels with a column for each tag, which says whether a sample has it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from lmkl_dask.arrays import Array
from lmkl_dask.data.reading import some, warn
from lmkl_dask.errors import InputError

TICKS = frozenset("xX✓✔☑✅√") | {"✔\ufe0f", "☑\ufe0f"}
_WORDS = dict.fromkeys([*TICKS, "true", "yes", "y"], 1) | dict.fromkeys(["false", "no", "n"], 0)
_FEWEST = 3


def has_columns(labels: Array) -> bool:
    return labels.ndim == 2 and labels.shape[1] > 1


def are_tags(labels: Array) -> bool:
    """Whether the labels are columns of booleans, which lists of tags and ticks are read as."""
    cells = labels[pd.notna(labels)] if labels.dtype == object else labels.ravel()
    return has_columns(labels) and pd.api.types.infer_dtype(cells) == "boolean"


def look_like_tags(labels: Array) -> bool:
    return has_columns(labels) and not _faults(_numbers(labels)).any()


def tag_matrix(labels: Array, names: Array | None = None) -> Array:
    """Booleans (sample, tag), from 0 and 1, -1 and 1, booleans, or yes and no.

    With `names`, there must be a column for each.
    """
    if not has_columns(labels):
        raise InputError(
            "Tags need two or more label columns, but the labels are one column. Name them all, as "
            "in sun,sea. Where one column lists the tags, read it with the option tags set to true."
        )
    if names is not None and len(names) != labels.shape[1]:
        raise InputError(f"The model has {len(names)} tags, and the data {labels.shape[1]}.")
    numbers = _numbers(labels)
    for row, column in np.argwhere(_faults(numbers))[:1]:
        name = int(column) if names is None else names.tolist()[column]
        raise InputError(
            f"Several label columns are tags, which are 0 or 1, but y has "
            f"{labels[row].tolist()[column]!r} in row {row} of column {name!r}. For classes choose "
            'one column as label, and for several targets use a regressor (task = "regression").'
        )
    return numbers == 1


def from_words(cells: Array) -> Array | None:
    """1 for yes or true, 0 for no or false, and NaN for a gap. None if a cell is none of these."""
    numbers = _numbers(cells)
    return numbers if (np.isin(numbers, (0, 1)) | pd.isna(cells)).all() else None


def in_tag_order(dataset: xr.Dataset, names: Sequence[str]) -> xr.Dataset:
    """With its label columns in the order of a model's `names`, if both have names."""
    if not names or "target" not in dataset.coords:
        return dataset
    given = [str(name) for name in dataset["target"].to_numpy()]
    require_same_tags(given, names)
    return dataset.isel(target=[given.index(name) for name in names])


def require_same_tags(given: Sequence[str] | None, names: Sequence[str]) -> None:
    if given and names and sorted(given) != sorted(names):
        lacking = [name for name in names if name not in given]
        new = [name for name in given if name not in names]
        faults = [f"lacks {some(lacking)}"] * bool(lacking) + [f"adds {some(new)}"] * bool(new)
        raise InputError(
            f"The data must have the model's tags, but {' and '.join(faults) or 'repeats one'}."
        )


def require_learnable(tags: Array, names: Array) -> None:
    """Refuse tags that all say the same of every sample, and warn of those that hardly vary."""
    if len(set(names.tolist())) < len(names):
        repeated = names[pd.Index(names).duplicated()].tolist()
        raise InputError(f"Two tags have the same name: {some(repeated)}.")
    counts = tags.sum(axis=0)
    minority = np.minimum(counts, len(tags) - counts)
    if not minority.any():
        raise InputError("Every sample has the same tags, so there is nothing to learn.")
    cases = {
        "No sample has these tags, so they are never predicted": counts == 0,
        "Every sample has these tags, so they are always predicted": counts == len(tags),
        f"Fewer than {_FEWEST} samples have or lack these tags, too few to learn from": (
            (minority > 0) & (minority < _FEWEST)
        ),
    }
    for text, chosen in cases.items():
        if chosen.any():
            warn(f"{text}: {some(names[chosen].tolist())}.")


def _numbers(labels: Array) -> Array:
    """NaN where a cell is neither a number nor a word for yes or no."""
    if labels.dtype.kind in "biuf":
        return labels
    codes, cells = pd.factorize(labels.ravel(), use_na_sentinel=False)
    words = pd.Series([_WORDS.get(str(cell).strip().lower(), str(cell)) for cell in cells])
    return pd.to_numeric(words, errors="coerce").to_numpy(float)[codes].reshape(labels.shape)


def _faults(numbers: Array) -> Array:
    # Beside 0, a -1 is more likely to mean "unknown" than "no".
    return (numbers != 1) & (numbers != (0 if (numbers == 0).any() else -1))
