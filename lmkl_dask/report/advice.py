"""One entry under "What to do next" or "What to fix"."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lmkl_dask.arrays import Array
from lmkl_dask.report.cards import Card


class Advice(NamedTuple):
    """One that is not `alarming` claims no fault. A `folded` one shows its cards on a click."""

    heading: str
    sentences: list[str]
    remedy: str = ""
    cards: Sequence[Card] = ()
    alarming: bool = True
    folded: bool = False


def worst_first(chosen: ArrayLike, scores: ArrayLike) -> Array:
    rows = np.flatnonzero(chosen)
    return rows[np.argsort(-np.asarray(scores)[rows], kind="stable")]
