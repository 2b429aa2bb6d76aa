"""Solves for targets that differ in their noise: once for each level, on one basis."""

from dataclasses import dataclass, replace

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.gp.kernel.covariance import Covariance
from lmkl_dask.gp.solvers.base import SolveOptions, Solver, Targets
from lmkl_dask.gp.solvers.posterior import Posterior

MOST_CELLS = 2**24
"""Of (sample, target). The levels are joined on the driver, so larger problems have only one."""


@dataclass(frozen=True)
class _Columns:
    targets: Targets
    columns: Array

    def __getitem__(self, rows: Array | slice) -> Array:
        return self.targets[rows][:, self.columns]


def solve_by_noise(
    solver: Solver,
    covariance: Covariance,
    y: Targets,
    options: SolveOptions,
    factors: Array,
) -> Posterior:
    """`factors` multiply the noise of each target, and some of them are 1."""
    if (factors == 1).all():
        return solver.solve(covariance, y, options)

    waiting = set(factors)

    def solve(factor: float, options: SolveOptions) -> Posterior:
        own = factors == factor
        guess = options.guess and _Columns(options.guess, own)
        options = replace(options, guess=guess, deadline=options.deadline.shared(len(waiting)))
        waiting.remove(factor)
        return solver.solve(covariance.with_noise(factor), _Columns(y, own), options)

    whole = solve(1.0, options)
    whole.make_room(factors)
    others = replace(options, keep_factor=False, warm_start=None, same_basis=whole)
    for number, factor in enumerate(np.unique(factors[factors != 1])):
        folder = options.checkpoints and options.checkpoints / f"noise{number}"
        whole.absorb(solve(factor, replace(others, checkpoints=folder)), float(factor))
    return whole
