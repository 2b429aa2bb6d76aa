"""Rescales a view's features by a chain of steps, such as "sqrt+standard"."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from itertools import takewhile
from typing import Annotated, Any, Self

import numpy as np
from scipy import linalg, sparse

from lmkl_dask.arrays import Array, Rows, dense, mean_squared_distance, squared_norms
from lmkl_dask.errors import unknown_name
from lmkl_dask.storage.schema import Stored

WIDE = 2048
"""Wider views are neither centred nor damped, so that sparse and dense forms give one result."""

STEPS = ("sqrt", "standard", "pareto", "damp", "unit")

_DAMPED_DIRECTIONS = 48
_DAMPED_SHARE = 0.05
_LEAST_SHARE = 1e-4
_ROWS_PER_COLUMN = 8
_DENSE_GROWTH = 4
"""The columns that are kept of a wide view become dense, if that takes at most so much more."""
_REACH = 5.0


@dataclass(frozen=True)
class Step(Stored, kind="scaling_step"):
    """One fitted operation on rows.

    select, shift, multiply and weigh take `values`. The others are dense, damp, sqrt and unit, and
    fade, which takes rows longer than `values` to 0, reached at twice that length.
    """

    operation: Annotated[str, "operation"]
    values: Annotated[Any, "values(feature)"] = None
    directions: Annotated[Any, "directions(feature, direction)"] = None
    amounts: Annotated[Any, "amounts(direction)"] = None

    def apply(self, rows: Rows) -> Rows:
        factor = self.values
        match self.operation:
            case "select":
                return rows[:, self.values]
            case "dense":
                return dense(rows)
            case "shift":
                return rows - self.values
            case "damp":
                return rows - (rows @ self.directions * self.amounts) @ self.directions.T
            case "sqrt":
                return signed_root(rows)
            case "unit":
                lengths = np.sqrt(squared_norms(rows))[:, None]
                factor = 1 / np.where(lengths > 0, lengths, 1)
            case "fade":
                return _faded(rows, self.values)
        return sparse.csr_array(rows.multiply(factor)) if sparse.issparse(rows) else rows * factor


class Scaling(Stored, kind="scaling"):
    """Fitted on `reference`. Any chain ends centred, at a mean squared distance of 1.

    sqrt      the signed square root
    standard  each column divided by its deviation
    pareto    each column divided by the square root of its deviation
    damp      principal directions shrunk by (1 + share of variance / 0.05)^-½
    unit      each row scaled to length 1

    Columns whose `relevance` is 0 are dropped first. The others are multiplied by it once they
    have their own scale.
    """

    name: Annotated[str, "name"]
    steps: Annotated[list[Step], "steps"]

    def __init__(self, name: str, reference: Rows, relevance: Array | None = None) -> None:
        self.name, self.steps = name, []
        chain = [] if name == "none" else [*split_steps(name), "spread"]
        wide = reference.shape[1] > WIDE
        if relevance is not None:
            kept, cells = np.flatnonzero(relevance), (reference != 0).sum() / reference.shape[0]
            reference = self._append(Step("select", kept), reference)
            if wide and len(kept) <= min(WIDE, _DENSE_GROWTH * cells):
                reference, wide = self._append(Step("dense"), reference), False
            chain = chain or ["spread"]
            chain.insert(sum(step in STEPS[:3] for step in chain), "weigh")
        for step in chain:
            if step == "weigh" and relevance is not None:
                reference = self._append(Step(step, relevance[kept]), reference)
            elif not (step == "damp" and wide):
                if step in ("damp", "unit", "spread") and not wide:
                    reference = self._append(Step("shift", reference.mean(axis=0)), reference)
                reference = self._append(_fit_step(step, reference), reference)

    def _append(self, step: Step, reference: Rows) -> Rows:
        self.steps.append(step)
        return step.apply(reference)

    def apply(self, rows: Rows) -> Rows:
        for step in self.steps:
            rows = step.apply(rows)
        return rows

    @property
    def weighs(self) -> bool:
        return any(step.operation == "weigh" for step in self.steps)

    def relevance(self, width: int) -> Array:
        """Of each of the view's `width` columns."""
        given = {step.operation: step.values for step in self.steps}
        found = np.zeros(width) if "select" in given else np.ones(width)
        found[given.get("select", slice(0))] = given.get("weigh", 1)
        return found

    def refit(
        self, reference: Rows, relevance: Array | None, basis: Callable[[], Array]
    ) -> "Scaling":
        """The same steps, fitted on other rows. `basis` gives that of their labels, if needed."""
        other = Scaling(self.name, reference, relevance)
        operations = [step.operation for step in self.steps]
        # Every chain ends by multiplying, so what follows was added to it.
        added = list(takewhile(lambda name: name != "multiply", reversed(operations)))
        if "damp" in added and other.can_damp(reference.shape[1]):
            other = other.damping_nuisance(reference, basis())
        return other.fading(reference) if "fade" in added else other

    def can_damp(self, width: int) -> bool:
        return width <= WIDE or any(step.operation == "dense" for step in self.steps)

    def damping_nuisance(self, reference: Rows, basis: Array) -> Self:
        """Then damp what varies most apart from the first rows' labels, which have this `basis`."""
        scaled = self.apply(reference[: len(basis)])
        rest = scaled - scaled.mean(axis=0)
        rest -= basis @ (basis.T @ rest)
        # Directions that chance could have given would be fitted to the labels, and flatter them.
        chance = 2 * (len(rest) ** -0.5 + rest.shape[1] ** -0.5) ** 2
        tall = len(rest) >= _ROWS_PER_COLUMN * rest.shape[1]
        return self._then(Step("damp", None, *_damping(rest, _LEAST_SHARE if tall else chance)))

    def fading(self, reference: Rows) -> Self:
        """Then take rows far beyond all of `reference` to 0, or one would steer a linear term."""
        longest = float(np.sqrt(squared_norms(self.apply(reference)).max()))
        return self._then(Step("fade", _REACH * longest or 1.0))

    def _then(self, step: Step) -> Self:
        longer = copy(self)
        longer.steps = [*self.steps, step]
        return longer


def split_steps(name: str) -> list[str]:
    steps = str(name).split("+")
    for step in steps:
        if step not in STEPS:
            raise unknown_name("scaling", step, ["auto", "none", *STEPS])
    return steps


def signed_root(rows: Rows) -> Rows:
    if sparse.issparse(rows):
        return abs(rows).sqrt().multiply(rows.sign())
    return np.copysign(np.sqrt(np.abs(rows)), rows)


def _faded(rows: Rows, reach: float) -> Rows:
    """What a row loses goes to one more column, which the data has not pinned down.

    A linear kernel thus predicts the mean there, and with a large variance.
    """
    lost = (np.sqrt(squared_norms(rows))[:, None] / reach - 1).clip(0, 1)
    if sparse.issparse(rows):
        return sparse.hstack([rows.multiply(1 - lost), sparse.csr_array(lost * reach)], "csr")
    return np.hstack([rows * (1 - lost), lost * reach])


def _fit_step(step: str, rows: Rows) -> Step:
    if step == "spread":
        return Step(
            "multiply", np.full(rows.shape[1], (mean_squared_distance(rows) or 1.0) ** -0.5)
        )
    if step in ("standard", "pareto"):
        deviation = _deviations(rows)
        return Step("multiply", deviation ** (-1.0 if step == "standard" else -0.5))
    return Step(step, None, *_damping(rows, _LEAST_SHARE)) if step == "damp" else Step(step)


def _deviations(rows: Rows) -> Array:
    """A constant column takes the largest, so that a later odd value there stays harmless."""
    mean = rows.mean(axis=0)
    if sparse.issparse(rows):
        # Centred cell by cell, or the rounding of a constant column would pass for its spread.
        cells = sparse.coo_array(rows, copy=True)
        cells.sum_duplicates()
        (count, width), columns = rows.shape, cells.col
        squares = np.bincount(columns, (cells.data - mean[columns]) ** 2, width)
        zeros = count - np.bincount(columns, minlength=width)
        deviation = np.sqrt((squares + zeros * mean**2) / count)
    else:
        deviation = rows.std(axis=0)
    varies = deviation > 1e-12 * np.abs(mean)
    return np.where(varies, deviation, deviation.max() if varies.any() else 1.0)


def _damping(centred: Array, least_share: float) -> list[Array]:
    """The leading directions, and how much of each to take away."""
    tall = len(centred) >= centred.shape[1]
    products = centred.T @ centred if tall else centred @ centred.T
    total, count = max(np.trace(products), np.finfo(float).tiny), len(products)
    most = [max(count - _DAMPED_DIRECTIONS, 0), count - 1]
    values, vectors = linalg.eigh(products, subset_by_index=most)
    values, vectors = values[leading := values > least_share * total], vectors[:, leading]
    directions = vectors if tall else centred.T @ vectors / np.sqrt(values)
    return [directions, 1 - (1 + values / (_DAMPED_SHARE * total)) ** -0.5]
