import numpy as np
import pytest
from sklearn.datasets import make_blobs, make_circles
from sklearn.metrics import adjusted_rand_score

from lmkl_dask.arrays import dense
from lmkl_dask.gp.kernel.clusters import Centroids, find_clusters


def membership(points, count, spectral=False, soft=False):
    regions = find_clusters(points, count, spectral, soft, seed=0)
    return dense(regions.membership(points, np.full(len(points), -1)))


@pytest.mark.parametrize("soft", [False, True])
def test_k_means_finds_blobs(soft):
    points, truth = make_blobs(3000, 5, centers=4, random_state=0)
    shares = membership(points, 4, soft=soft)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert adjusted_rand_score(truth, shares.argmax(axis=1)) > 0.99


def test_spectral_clusters_follow_rings_beyond_their_landmarks():
    points, truth = make_circles(3000, noise=0.04, factor=0.4, random_state=0)
    assert adjusted_rand_score(truth, membership(points, 2, spectral=True).argmax(axis=1)) > 0.99


def test_there_are_no_more_clusters_than_distinct_points():
    assert membership(np.repeat([[0.0], [1.0]], 10, axis=0), 4).shape == (20, 2)


@pytest.mark.parametrize("count", [3, 40])
def test_a_given_region_decides_and_a_new_one_shares_in_all(count):
    centres = np.arange(float(count))[:, None]
    shares = dense(Centroids(centres).membership(centres[:3] + 0.1, np.array([-1, 2, count])))
    assert np.array_equal(shares, [*np.eye(count)[[0, 2]], np.full(count, 1 / count)])
