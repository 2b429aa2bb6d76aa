"""Rescales a view's features by a chain of steps, such as "sqrt+standard"."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array, Rows, mean_squared_distance, squared_norms
from lmkl_dask.errors import unknown_name
from lmkl_dask.storage.schema import Stored

WIDE = 2048
"""Wider views are neither centred nor damped, so that sparse and dense forms give one result."""

STEPS = ("sqrt", "standard", "pareto", "damp", "unit")

_DAMPED_DIRECTIONS = 48
_DAMPED_SHARE = 0.05


@dataclass(frozen=True)
class Step(Stored, kind="scaling_step"):
    """One fitted operation on rows: shift or multiply by `values`, damp, sqrt or unit."""

    operation: Annotated[str, "operation"]
    values: Annotated[Any, "values(feature)"] = None
    directions: Annotated[Any, "directions(feature, direction)"] = None
    amounts: Annotated[Any, "amounts(direction)"] = None

    def apply(self, rows: Rows) -> Rows:
        if self.operation == "shift":
            return rows - self.values
        if self.operation == "damp":
            return rows - (rows @ self.directions * self.amounts) @ self.directions.T
        if self.operation == "sqrt":
            if sparse.issparse(rows):
                return abs(rows).sqrt().multiply(rows.sign())
            return np.copysign(np.sqrt(np.abs(rows)), rows)
        factor = self.values
        if self.operation == "unit":
            lengths = np.sqrt(squared_norms(rows))[:, None]
            factor = 1 / np.where(lengths > 0, lengths, 1)
        return sparse.csr_array(rows.multiply(factor)) if sparse.issparse(rows) else rows * factor


class Scaling(Stored, kind="scaling"):
    """Fitted on `reference`. Any chain ends centred, at a mean squared distance of 1.

    sqrt      the signed square root
    standard  each column divided by its deviation
    pareto    each column divided by the square root of its deviation
    damp      principal directions shrunk by (1 + share of variance / 0.05)^-½
    unit      each row scaled to length 1
    """

    name: Annotated[str, "name"]
    steps: Annotated[list[Step], "steps"]

    def __init__(self, name: str, reference: Rows) -> None:
        self.name = name
        self.steps = []
        wide = reference.shape[1] > WIDE
        for step in [] if name == "none" else [*split_steps(name), "spread"]:
            if step == "damp" and wide:
                continue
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


def split_steps(name: str) -> list[str]:
    steps = str(name).split("+")
    for step in steps:
        if step not in STEPS:
            raise unknown_name("scaling", step, ["auto", "none", *STEPS])
    return steps


def _fit_step(step: str, rows: Rows) -> Step:
    if step == "spread":
        return Step(
            "multiply", np.full(rows.shape[1], (mean_squared_distance(rows) or 1.0) ** -0.5)
        )
    if step in ("standard", "pareto"):
        deviation = _deviations(rows)
        return Step("multiply", deviation ** (-1.0 if step == "standard" else -0.5))
    return Step(step, None, *_damping(rows)) if step == "damp" else Step(step)


def _deviations(rows: Rows) -> Array:
    """A constant column takes the largest, so that a later odd value there stays harmless."""
    mean = rows.mean(axis=0)
    if sparse.issparse(rows):
        deviation = np.sqrt(np.maximum(rows.multiply(rows).mean(axis=0) - mean**2, 0))
    else:
        deviation = rows.std(axis=0)
    varies = deviation > 1e-12 * np.abs(mean)
    return np.where(varies, deviation, deviation.max() if varies.any() else 1.0)


def _damping(centred: Array) -> list[Array]:
    """The leading directions, and how much of each to take away."""
    tall = len(centred) >= centred.shape[1]
    values, vectors = np.linalg.eigh(centred.T @ centred if tall else centred @ centred.T)
    total = max(values.sum(), np.finfo(float).tiny)
    leading = np.flatnonzero(values > 1e-4 * total)[-_DAMPED_DIRECTIONS:]
    values, vectors = values[leading], vectors[:, leading]
    directions = vectors if tall else centred.T @ vectors / np.sqrt(values)
    return [directions, 1 - (1 + values / (_DAMPED_SHARE * total)) ** -0.5]
