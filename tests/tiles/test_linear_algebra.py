import ctypes

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from threadpoolctl import threadpool_info

from lmkl_dask.arrays import spans
from lmkl_dask.errors import InputError
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.session import ThreadSession
from lmkl_dask.tiles import blas
from lmkl_dask.tiles.blas import NotPositiveDefiniteError
from lmkl_dask.tiles.cholesky import cholesky, log_determinant
from lmkl_dask.tiles.inverse import inverse
from lmkl_dask.tiles.jitter import with_jitter
from lmkl_dask.tiles.layout import PANEL, lower_pairs
from lmkl_dask.tiles.sandwich import Pattern
from lmkl_dask.tiles.solve import multiply, solve, solve_rows

SHAPES = [(101, 32), (65, 32), (7, 32), (7, 1), (90, 8), (300, 140)]


def definite(n):
    root = np.random.default_rng(n).normal(size=(n, n))
    return root @ root.T / n + np.eye(n)


def tiled(session, matrix, size):
    cuts = spans(len(matrix), size)
    pairs = list(lower_pairs(len(cuts)))
    tiles = [matrix[cuts[i], cuts[j]].copy() for i, j in pairs]
    for tile in tiles:
        tile.flags.writeable = False
    return cuts, dict(zip(pairs, session.share(tiles), strict=True))


def assert_tiles(session, graph, tiles, cuts, expected, atol=1e-10):
    for (i, j), tile in zip(tiles, session.compute(graph, list(tiles.values())), strict=True):
        assert_allclose(tile, expected[cuts[i], cuts[j]], atol=atol)


@pytest.mark.parametrize(("n", "size"), SHAPES)
def test_factor_inverse_and_solves_match_dense(session, n, size):
    matrix, rhs = definite(n), np.random.default_rng(0).normal(size=(n, 3))
    cuts, tiles = tiled(session, matrix, size)
    blocks = session.share([rhs[cut] for cut in cuts])
    graph, lower = Graph(), np.linalg.cholesky(matrix)
    factor = cholesky(graph, tiles)

    assert_tiles(session, graph, factor, cuts, lower)
    assert_tiles(session, graph, inverse(graph, factor), cuts, np.linalg.inv(matrix))
    (log_det,) = session.compute(graph, [log_determinant(graph, factor)])
    assert log_det == pytest.approx(np.linalg.slogdet(matrix)[1], abs=1e-10)
    solved = session.compute(graph, solve(graph, factor, blocks))
    assert_allclose(np.vstack(solved), np.linalg.solve(matrix, rhs), atol=1e-10)
    product = session.compute(graph, multiply(graph, tiles, blocks))
    assert_allclose(np.vstack(product), matrix @ rhs, atol=1e-10)
    row = session.compute(graph, solve_rows(graph, factor, [rhs[cut].T for cut in cuts]))
    assert_allclose(np.hstack(row), np.linalg.solve(lower, rhs).T, atol=1e-10)


@pytest.mark.parametrize("density", [0, 0.05])
@pytest.mark.parametrize(("n", "size"), SHAPES)
def test_sandwich_matches_dense(n, size, density):
    session, graph, matrix = ThreadSession(), Graph(), definite(n)
    half = sparse.random_array((n, n), density=density, rng=0) + sparse.diags_array(matrix[0])
    middle = (half + half.T).tocoo()
    cuts, tiles = tiled(session, matrix, size)
    pattern = Pattern(session, middle.row, middle.col, cuts)

    picked = pattern.ordered(session.compute(graph, pattern.pick(graph, tiles)))
    assert_allclose(picked, matrix[middle.row, middle.col])
    product = pattern.sandwich(graph, tiles, middle.data)
    assert_tiles(session, graph, product, cuts, matrix @ middle @ matrix)


def test_single_precision_stays_single():
    session, graph, matrix = ThreadSession(), Graph(), definite(70)
    cuts, tiles = tiled(session, matrix.astype(np.float32), 16)
    factor = cholesky(graph, tiles)
    assert_tiles(session, graph, factor, cuts, np.linalg.cholesky(matrix), atol=1e-5)
    assert session.compute(graph, [factor[4, 3]])[0].dtype == np.float32


def test_inputs_per_task_do_not_grow_with_the_matrix():
    graph = Graph()
    inverse(graph, cholesky(graph, dict.fromkeys(lower_pairs(30))))
    assert max(len(task.dependencies) for task in graph.tasks.values()) <= 2 * PANEL + 2


def test_indefinite_matrix_fails_on_the_driver(session):
    matrix, graph = definite(20), Graph()
    matrix[15, 15] = -1
    factor = cholesky(graph, tiled(session, matrix, 8)[1])
    with pytest.raises(NotPositiveDefiniteError):
        session.compute(graph, list(factor.values()))


def test_jitter_is_the_least_that_works_and_is_bounded():
    def factorize(matrix):
        def attempt(jitter):
            session, graph = ThreadSession(), Graph()
            factor = cholesky(graph, tiled(session, matrix + jitter * np.eye(2), 1)[1])
            return session.compute(graph, list(factor.values()))

        return with_jitter(attempt)[1]

    assert factorize(np.eye(2)) == 0
    assert factorize(np.array([[1, 1 + 1e-7], [1 + 1e-7, 1]])) == 1e-6
    with pytest.raises(InputError, match="indefinite"):
        factorize(np.array([[1, 1.5], [1.5, 1]]))


def test_a_blas_with_64_bit_integers_gives_the_same(monkeypatch):
    """NumPy's wheels ship such a build, as some of SciPy's do."""
    paths = [one["filepath"] for one in threadpool_info() if "openblas64" in one["filepath"]]
    if not paths:
        pytest.skip("NumPy has no OpenBLAS with 64-bit integers")
    library = ctypes.CDLL(paths[0])
    monkeypatch.setattr(blas, "_routine", lambda name: getattr(library, f"scipy_{name}_64_"))
    a, square = np.random.default_rng(0).normal(size=(9, 20)), np.zeros((9, 9))
    blas.add_product(square, 1, a, a, False, True)
    blas.factorize(square)
    assert_allclose(square, np.linalg.cholesky(a @ a.T), atol=1e-12)
