"""The exact solve, by a tiled Cholesky factor. Each tile of K is made when the factor needs it."""

import shutil
import tempfile
import warnings
import weakref
from typing import Annotated, Any

import numpy as np
from upath import UPath

from lmkl_dask.arrays import Array
from lmkl_dask.errors import NumericalWarning
from lmkl_dask.execution.graph import Graph, Ref
from lmkl_dask.execution.session import Session
from lmkl_dask.gp.cache import room_of
from lmkl_dask.gp.kernel.covariance import Covariance
from lmkl_dask.gp.kernel.devices import Device
from lmkl_dask.gp.plan import Cost, Plan, ProblemSize, task_memory, triangle
from lmkl_dask.gp.solvers import variances
from lmkl_dask.gp.solvers.base import SolveOptions, Solver, Targets
from lmkl_dask.gp.solvers.posterior import Posterior
from lmkl_dask.gp.solvers.variances import (
    Variances,
    VarianceSource,
    landmark_variances,
    share_points,
)
from lmkl_dask.storage.paths import resolve_path
from lmkl_dask.tiles.blas import NotPositiveDefiniteError
from lmkl_dask.tiles.cholesky import cholesky
from lmkl_dask.tiles.factor_store import (
    DamagedTileError,
    carry_over,
    checkpoint,
    create_factor,
    read_tiles,
    usable_tiles,
)
from lmkl_dask.tiles.jitter import with_jitter
from lmkl_dask.tiles.layout import Tiles, keep_tiles, lower_pairs
from lmkl_dask.tiles.solve import solve

RESIDUAL_LIMIT = 2e-3
"""Of the targets' size. The residual Y - K a is the error of the means at the training samples."""
_CHECKED_ROWS = 128


class CholeskyPosterior(Posterior, kind="cholesky_posterior"):
    """`fingerprints` identify the factor, which lies at `factor_path` if it was kept."""

    fingerprints: Annotated[list[str], "fingerprints"]
    remake_factor: Annotated[bool, "remake_factor"] = True

    def variances(self, session: Session, kernel: Ref, device: Device) -> VarianceSource:
        places = set(lower_pairs(len(self.fingerprints)))
        path = resolve_path(self.factor_path) if self.factor_path else None
        if path and usable_tiles(path, self.fingerprints) == places:
            session.require_access(path)
            basis = share_points(session, self.basis, self.tile_size)
            if self.variance_bytes() > room_of(session):
                return Variances(
                    kernel, basis, self.precision, lambda g: [read_tiles(g, path, places)]
                )
            graph = Graph()
            root = keep_tiles(session, graph, read_tiles(graph, path, places))
            return Variances(kernel, basis, self.precision, lambda _: [root])
        if self.remake_factor or len(self.gates) <= variances.LANDMARKS:
            return super().variances(session, kernel, device)
        return landmark_variances(session, kernel, self.basis, self.tile_size)

    def variance_bytes(self) -> int:
        if not self.factor_path:
            return super().variance_bytes()
        return variances.factor_bytes(len(self.gates), self.tile_size)


class CholeskySolver(Solver):
    """Finished tiles are the checkpoint. A warm start's factor is used where it is the same."""

    name, preference, spills, has_factor = "exact", 3, True, True
    remedy = 'use solver="iterative" or "regions", or run on workers, which can spill to disk'

    def cost(self, shape: ProblemSize, plan: Plan, cores: int) -> Cost:
        count = shape.samples
        factor = plan.itemsize * triangle(shape.samples, plan.tile_size)
        memory = task_memory(shape, plan, cores) + 2 * plan.itemsize * count * shape.features
        memory += 16 * count * shape.columns
        flops = 1.15 * count**3 / 3 + count**2 * (shape.cell_flops / 2 + 4 * shape.columns)
        driver = count * (plan.itemsize * shape.features + 24 * shape.columns)
        return Cost(memory + factor, flops, factor, driver)

    def solve(self, covariance: Covariance, y: Targets, options: SolveOptions) -> Posterior:
        store = options.checkpoints and options.checkpoints / "factor.zarr"
        scratch = None
        if options.keep_factor and not (store := store or options.factor_store):
            store = resolve_path(scratch := tempfile.mkdtemp(prefix="lmkl-")) / "factor.zarr"
        earlier = options.warm_start and options.warm_start.factor_path
        attempt = _Attempt(covariance, y[:], store, resolve_path(earlier) if earlier else None)
        posterior = attempt.first_accurate(options.precisions)
        posterior.remake_factor = options.keep_factor is not False
        posterior.factor_path = str(store) if options.keep_factor else None
        if scratch:
            weakref.finalize(posterior, shutil.rmtree, scratch, ignore_errors=True)
        if posterior.jitter:
            text = f"K needed a jitter of {posterior.jitter:g} of its diagonal to factorize."
            warnings.warn(text, NumericalWarning, stacklevel=2)
        return posterior


class _Attempt:
    def __init__(
        self, covariance: Covariance, y: Array, store: UPath | None, earlier: UPath | None
    ) -> None:
        self._covariance, self._session, self._y = covariance, covariance.session, y
        self._store, self._earlier = store, earlier

    def first_accurate(self, precisions: tuple[str, ...]) -> CholeskyPosterior:
        """Solve in the first precision that passes the residual check, or else in the last."""
        for precision in precisions[:-1]:
            try:
                if self._residual(posterior := self._solve(precision, 0.0)) <= RESIDUAL_LIMIT:
                    return posterior
            except NotPositiveDefiniteError:
                pass
            self._session.progress.say(f"{precision} is too coarse for this matrix")
        posterior, _ = with_jitter(lambda jitter: self._solve(precisions[-1], jitter))
        if (residual := self._residual(posterior)) > RESIDUAL_LIMIT:
            text = f"The {precisions[-1]} solve has a relative residual of {residual:.1e}."
            warnings.warn(f"{text} Raise noise, or use float64.", NumericalWarning, stacklevel=2)
        return posterior

    def _solve(self, precision: str, jitter: float) -> CholeskyPosterior:
        covariance = self._covariance
        damaged = set[tuple[int, int]]()
        marks = covariance.fingerprints(precision, jitter) if self._store or self._earlier else []
        while True:
            try:
                factor = self._factorize(precision, jitter, marks, damaged)
                break
            except DamagedTileError as error:
                damaged.add(error.args[1])
        graph = Graph()
        basis = covariance.basis(precision)
        solved = self._session.compute(graph, solve(graph, factor, covariance.share(self._y)))
        posterior = CholeskyPosterior(
            basis, np.concatenate(solved, dtype=float), covariance.tile_size, jitter
        )
        posterior.fingerprints = marks
        return posterior

    def _factorize(self, precision: str, jitter: float, marks: list[str], damaged: Any) -> Tiles:
        graph = Graph()
        store = None
        covariance = self._covariance
        if self._store:
            shape = (len(covariance), covariance.tile_size, precision)
            store = create_factor(self._store, marks, *shape)
            self._session.require_access(self._store)

        def finish(tile: Ref, i: int, j: int) -> Ref:
            return graph.add(checkpoint, tile, store, i, j) if store else tile

        known: Tiles = {}
        if self._earlier:
            known = read_tiles(graph, self._earlier, usable_tiles(self._earlier, marks) - damaged)
        if self._store:
            for at, tile in known.items():
                known[at] = graph.add(carry_over, tile, store, *at, self._earlier)
            known |= read_tiles(graph, self._store, usable_tiles(self._store, marks) - damaged)
        if known:
            self._session.progress.say(f"{len(known)} tiles of the factor are already made")
        matrix = covariance.tiles(graph, precision, jitter)
        return keep_tiles(self._session, graph, cholesky(graph, matrix, known, finish), "factorize")

    def _residual(self, posterior: Posterior) -> float:
        """The relative residual of a float32 solve, on evenly spaced rows of K in float64."""
        if posterior.precision != "float32":
            return 0.0
        y, solved = self._y, posterior.coefficients
        rows = np.unique(np.linspace(0, len(y) - 1, _CHECKED_ROWS).astype(int))
        fitted = self._covariance.matmul(solved, posterior.basis.take(rows), posterior.precision)
        error = y[rows] - fitted - posterior.noise[rows, None] * solved[rows]
        return float(np.sqrt(np.mean(error**2) / max(np.mean(y**2), 1e-300)))
