from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from lmkl_dask.errors import InputError
from lmkl_dask.kernels import BestMatch, PyramidMatch, Repaired, pack_sets


def random_sets(seed, count=9):
    random = np.random.default_rng(seed)
    return [random.normal(size=(random.integers(1, 25), 4)) for _ in range(count)]


def naive_pyramid_match(kernel, x, z):
    """Counts the matches that are new at each level, as the paper does."""
    total = 0
    for origin in kernel.origins_:
        matches = [0]
        for level in range(kernel.levels):
            side = kernel.finest_side_ * 2**level
            first, second = (Counter(map(tuple, (points - origin) // side)) for points in (x, z))
            matches.append((first & second).total())
        new = np.diff([*matches, min(len(x), len(z))])
        total += new @ 0.5 ** np.arange(len(new))
    return total / len(kernel.origins_) / np.sqrt(len(x) * len(z))


def naive_best_match(x, z, distortion):
    costs = cdist(x[:, :2], z[:, :2], "sqeuclidean") + distortion * cdist(x[:, 2:], z[:, 2:])
    return costs.min(axis=0).mean() + costs.min(axis=1).mean()


@pytest.mark.parametrize("seed", range(3))
def test_pyramid_match_agrees_with_counting(seed):
    sets = random_sets(seed)
    rows = pack_sets(sets)
    kernel = PyramidMatch(4).fit(rows[:4])
    expected = np.array([[naive_pyramid_match(kernel, x, z) for z in sets] for x in sets])
    assert_allclose(kernel(rows), expected)
    assert_allclose(kernel(pack_sets([x[::-1] for x in sets]), rows[2:5]), expected[:, 2:5])
    assert_allclose(kernel.diagonal(rows), np.diag(expected))
    assert np.linalg.eigvalsh(kernel(rows))[0] > -1e-12


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("distortion", [0, 0.3])
def test_best_match_agrees_with_its_formula(distortion, dtype):
    sets = random_sets(0)
    rows = pack_sets(sets, capacity=200).astype(dtype)
    distances = np.array([[naive_best_match(x, z, distortion) for z in sets] for x in sets])
    expected = np.exp(-distances / distances.mean())
    kernel = BestMatch(4, distortion).fit(rows)
    assert kernel(rows).dtype == dtype
    assert_allclose(kernel(rows), expected, atol=1e-5)
    assert_allclose(kernel(rows[:4], rows[2:]), expected[:4, 2:], atol=1e-5)


def test_repaired_best_match_is_definite_beyond_its_landmarks():
    rows = pack_sets(random_sets(1, 60))
    assert np.linalg.eigvalsh(BestMatch(4).fit(rows)(rows))[0] < -0.01
    assert np.linalg.eigvalsh(Repaired(BestMatch(4), 20).fit(rows)(rows))[0] > -1e-12


@pytest.mark.parametrize("seed", range(3))
def test_repair_treats_landmarks_and_other_rows_by_one_formula(seed):
    rows = pack_sets(random_sets(seed, 12))
    kernel = Repaired(BestMatch(4), 6).fit(rows)
    values, vectors = np.linalg.eigh(kernel.kernel_(rows[::2]))
    kept = values > max(-values[0], 1e-12)
    features = kernel.kernel_(rows, rows[::2]) @ vectors[:, kept] / np.sqrt(values[kept])
    assert_allclose(kernel(rows), features @ features.T, atol=1e-9)


def test_packing_marks_empty_sets_and_refuses_what_does_not_fit():
    assert_allclose(pack_sets([[[1, 2]], []], capacity=2), [[1, 1, 2, 0, 0], [np.nan] * 5])
    with pytest.raises(InputError, match="more than the capacity"):
        pack_sets([np.ones((3, 2))], capacity=2)
    with pytest.raises(InputError, match="one dimension"):
        pack_sets([np.ones((3, 2)), np.ones((3, 4))])
