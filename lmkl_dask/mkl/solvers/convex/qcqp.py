"""The cone program of Lanckriet, Cristianini, Bartlett, El Ghaoui and Jordan (2004).

max ℓ(a) - ½ρ² subject to |L_kᵀa| ≤ ρ, where G_k = L_k L_kᵀ. The weights are the multipliers.
"""

from typing import Any

import numpy as np
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError
from lmkl_dask.mkl.solvers.convex.point import ConvexSolution, Point
from lmkl_dask.mkl.solvers.simplex import snap
from lmkl_dask.mkl.solvers.solution import Stopping
from lmkl_dask.mkl.solvers.stack import uniform_weights
from lmkl_dask.mkl.solvers.svm import SvmProblem

MAX_CONE_ENTRIES = 5_000_000
_RANK_TOLERANCE = 1e-10
_INTERIOR = 1e-6
"""An interior point method leaves unused kernels with weights below this, never with 0."""


def fit_qcqp(grams: Array, problem: SvmProblem, stopping: Stopping) -> ConvexSolution:
    """Solves to full precision; `tol` only judges the result."""
    try:
        import clarabel
    except ImportError:
        raise InputError("solver='qcqp' needs Clarabel: pip install 'lmkl-dask[qcqp]'.") from None
    factors = _factors(grams, problem.targets.shape[1])
    history: list[float] = []
    start = Point(grams, problem, uniform_weights(grams))
    stopping.record(history, start.objective)
    if start.gap() == 0:
        return start.solution(history, stopping.tol)

    cone_sizes = [1 + len(factor) * problem.targets.shape[1] for factor in factors]
    cones = [
        clarabel.ZeroConeT(problem.targets.shape[1]),
        clarabel.NonnegativeConeT(2 * problem.targets.size * (1 if problem.epsilon is None else 2)),
        *map(clarabel.SecondOrderConeT, cone_sizes),
    ]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.max_iter, settings.max_threads = False, stopping.max_iter, 1
    result = clarabel.DefaultSolver(*_program(factors, problem), cones, settings).solve()

    multipliers = np.array(result.z)[-np.cumsum(cone_sizes[::-1])[::-1]]
    point = Point(grams, problem, snap(multipliers / multipliers.sum(), _INTERIOR))
    stopping.record(history, point.objective)
    solved = result.status in (clarabel.SolverStatus.Solved, clarabel.SolverStatus.AlmostSolved)
    return point.solution(history, stopping.tol, -result.obj_val if solved else -np.inf)


def _factors(grams: Array, n_outputs: int) -> list[Array]:
    """Each L_kᵀ. From eigenvectors, since a Cholesky factorization fails on a singular kernel."""
    factors, entries = [], 0
    for gram in grams:
        values, vectors = np.linalg.eigh(gram)
        kept = values > _RANK_TOLERANCE * values[-1]
        factors.append((vectors[:, kept] * np.sqrt(values[kept])).T)
        entries += factors[-1].size * n_outputs
        if entries > MAX_CONE_ENTRIES:
            raise InputError(
                f"solver='qcqp' is a reference for a few hundred samples: samples × outputs × the "
                f"summed ranks of the kernels may be {MAX_CONE_ENTRIES:,}, and is at least "
                f"{entries:,}. solver='auto' finds the same optimum."
            )
    return factors


def _program(factors: list[Array], problem: SvmProblem) -> tuple[Any, Array, Any, Array]:
    """min ½xᵀPx + qᵀx with b - Ax in the cones, as (P, q, A, b). x is (parts, ρ), parts ≥ 0."""
    n_samples, n_outputs = problem.targets.shape
    targets, each_output = problem.targets.T.ravel(), sparse.eye_array(n_outputs)
    if problem.epsilon is None:
        to_duals = sparse.diags_array(targets)
    else:
        to_duals = sparse.hstack([sparse.eye_array(len(targets)), -sparse.eye_array(len(targets))])
    n_parts = to_duals.shape[1]
    parts = sparse.eye_array(n_parts)
    rows = [
        [sparse.kron(each_output, np.ones((1, n_samples))) @ to_duals, None],
        [parts, None],
        [-parts, None],
    ]
    for factor in factors:
        rows.append([None, sparse.coo_array([[-1.0]])])
        rows.append([sparse.kron(each_output, -factor, "csr") @ to_duals, None])
    constraints = sparse.block_array(rows, format="csc")
    limits = np.zeros(constraints.shape[0])
    limits[n_outputs : n_outputs + n_parts] = np.resize(problem.costs, n_parts)
    quadratic = sparse.diags_array(np.append(np.zeros(n_parts), 1.0), format="csc")
    linear = np.append((problem.epsilon or 0.0) - to_duals.T @ targets, 0.0)
    return quadratic, linear, constraints, limits
