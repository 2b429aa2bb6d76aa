"""Every kernel against scikit-learn or its formula, and the properties that all must have."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.metrics import pairwise

from lmkl_dask import kernels as k
from lmkl_dask.arrays import with_norms
from lmkl_dask.kernels.base import accepted
from lmkl_dask.storage.schema import Encoder, decode

FEATURES = 5
WIDTHS = np.linspace(0.5, 2, FEATURES)
MATRIX = np.cov(np.random.default_rng(0).normal(size=(FEATURES, 20)))


class Cauchy(k.Kernel):
    def __init__(self, width=1.0):
        self.width = width

    def tile(self, rows, cols):
        return (1 / (1 + cdist(rows, cols, "sqeuclidean") / self.width**2)).astype(rows.dtype)


class Sines(k.Mapped):
    def features(self, rows):
        return np.sin(rows)


def histograms(seed, count, features=FEATURES):
    random = np.random.default_rng(seed)
    rows = random.random((count, features)) * (random.random((count, features)) < 0.7)
    rows[:, seed % features] += 0.1
    return rows


def shares(rows):
    return rows / rows.sum(axis=1, keepdims=True)


def chi2(x, z):
    return -pairwise.additive_chi2_kernel(shares(x), shares(z))


def rbf(x, z):
    return pairwise.rbf_kernel(x, z, gamma=1 / cdist(z, z, "sqeuclidean").mean())


def intersection(x, z):
    return np.minimum(x[:, None], z).sum(axis=2)


def norms(rows):
    return np.linalg.norm(rows, axis=1)


# Each oracle takes new rows x and the rows z that the kernel was fitted on.
CASES = [
    (k.Linear(), pairwise.linear_kernel),
    (k.Polynomial(5, 0.5, 2), lambda x, z: pairwise.polynomial_kernel(x, z, 5, 0.5, 2)),
    (k.Bilinear(MATRIX), lambda x, z: x @ MATRIX @ z.T),
    (k.Gaussian(), rbf),
    (k.Gaussian(relative_width=2), lambda x, z: np.sqrt(rbf(x, z))),
    (k.Gaussian(2), lambda x, z: pairwise.rbf_kernel(x, z, gamma=0.25)),
    (k.Gaussian(list(WIDTHS)), lambda x, z: np.exp(-(cdist(x, z, "seuclidean", V=WIDTHS**2) ** 2))),
    (
        k.Gaussian(covariance=MATRIX),
        lambda x, z: np.exp(-(cdist(x, z, "mahalanobis", VI=np.linalg.inv(MATRIX)) ** 2)),
    ),
    (
        k.Laplacian(),
        lambda x, z: pairwise.laplacian_kernel(x, z, gamma=1 / cdist(z, z, "cityblock").mean()),
    ),
    (k.Laplacian(WIDTHS), lambda x, z: np.exp(-cdist(x, z, "cityblock", w=1 / WIDTHS))),
    (k.Intersection(), intersection),
    (k.Intersection(normalize=True), lambda x, z: intersection(shares(x), shares(z))),
    (k.ChiSquared(), lambda x, z: np.exp(-chi2(x, z) / chi2(z, z).mean())),
    (k.ChiSquared(2, normalize=False), lambda x, z: pairwise.chi2_kernel(x, z, gamma=0.5)),
    (k.AdditiveChiSquared(), lambda x, z: 1 - chi2(x, z) / 2),
    (Cauchy(2), lambda x, z: 1 / (1 + cdist(x, z) ** 2 / 4)),
    (k.Gaussian() + 3 * k.Linear(), lambda x, z: rbf(x, z) + 3 * x @ z.T),
    (sum([k.Linear(), k.Linear(), 2]), lambda x, z: 2 * x @ z.T + 2),
    (k.Intersection() * Cauchy(), lambda x, z: intersection(x, z) / (1 + cdist(x, z) ** 2)),
    (k.Linear() ** 3, lambda x, z: (x @ z.T) ** 3),
    (k.Gaussian() ** 0.3, lambda x, z: rbf(x, z) ** 0.3),
    (k.Exp(k.Linear()), lambda x, z: np.exp(x @ z.T)),
    (k.PolynomialOf(k.Gaussian(), [1, 0, 2]), lambda x, z: 1 + 2 * rbf(x, z) ** 2),
    (k.Normalized(k.Linear()), pairwise.cosine_similarity),
    (k.Rescaled(k.Gaussian(), "norm"), lambda x, z: np.outer(norms(x), norms(z)) * rbf(x, z)),
    (k.Rescaled(k.Linear(), "inverse_norm"), pairwise.cosine_similarity),
    (k.Rescaled(k.Exp(2 * k.Linear()), "gaussian"), lambda x, z: np.exp(-(cdist(x, z) ** 2))),
    (k.Mapped(k.Gaussian(), "sqrt"), lambda x, z: rbf(np.sqrt(x), np.sqrt(z))),
    (k.Mapped(k.Linear(), "log1p"), lambda x, z: np.log1p(x) @ np.log1p(z).T),
    (k.Mapped(k.Linear(), "unit_length"), pairwise.cosine_similarity),
    (Sines(k.Linear()), lambda x, z: np.sin(x) @ np.sin(z).T),
    (k.OnColumns(k.Gaussian(), [3, 0]), lambda x, z: rbf(x[:, [3, 0]], z[:, [3, 0]])),
    (k.Repaired(k.Laplacian(1)), lambda x, z: pairwise.laplacian_kernel(x, z, gamma=1)),
]
KERNELS = [kernel for kernel, _ in CASES]


def name(value):
    return type(value).__name__ if isinstance(value, k.Kernel) else ""


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-10)])
@pytest.mark.parametrize(("kernel", "oracle"), CASES, ids=name)
def test_matches_its_oracle(kernel, oracle, dtype, tolerance, layout):
    new, training = histograms(1, 7), histograms(2, 12)
    x, z = layout(new.astype(dtype)), layout(training.astype(dtype))
    fitted = clone(kernel).fit(accepted(kernel, z))
    tile = fitted(x, z)
    assert type(tile) is np.ndarray
    assert tile.dtype == fitted.diagonal(fitted.prepare(accepted(kernel, x))).dtype == dtype
    assert_allclose(tile, oracle(new, training), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("kernel", KERNELS, ids=name)
def test_is_symmetric_definite_and_blockwise(kernel):
    for seed in range(5):
        rows = histograms(seed, 8 + 5 * seed)
        rows[1], rows[2] = rows[0], 0
        before = rows.copy()
        fitted = clone(kernel).fit(rows[:8])
        gram = fitted(rows)
        slack = 1e-10 * gram.max()
        assert_allclose(gram, gram.T, atol=slack)
        assert np.linalg.eigvalsh(gram)[0] > -slack
        assert_allclose(fitted.diagonal(fitted.prepare(rows)), np.diag(gram), atol=slack)
        assert_allclose(fitted(rows[4:5], rows[2:7]), gram[4:5, 2:7], atol=slack)
        assert (rows == before).all()


@pytest.mark.parametrize("kernel", KERNELS, ids=name)
def test_survives_saving_and_another_form_of_rows(kernel):
    rows, arrays = histograms(3, 9), []
    fitted = clone(kernel).fit(rows)
    text = json.dumps(
        Encoder(lambda array, *_: arrays.append(array) or len(arrays) - 1).encode(fitted)
    )
    restored = decode(json.loads(text), arrays.__getitem__)
    assert (restored(rows) == fitted(rows)).all()
    other = restored(sparse.csr_array(rows.astype(np.float32)))
    assert other.dtype == np.float32
    assert_allclose(other, fitted(rows), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kernel", KERNELS, ids=name)
def test_rows_with_kept_norms_give_the_same_values_again_and_again(kernel):
    rows = histograms(3, 9)
    fitted = clone(kernel).fit(rows)
    gram, kept = fitted(rows), with_norms(fitted.prepare(rows))
    for _ in range(2):
        assert_allclose(fitted.tile(kept, kept), gram, atol=1e-10)
        diagonal = fitted.diagonal(kept)
        assert_allclose(diagonal, np.diag(gram))
        diagonal += 1  # as a user's subclass may


def test_histogram_kernels_across_panels():
    x, z = histograms(0, 3, 300), histograms(1, 260, 300)
    assert_allclose(k.Intersection()(x, z), intersection(x, z))
    assert_allclose(k.Intersection()(x, sparse.csr_array(z)), intersection(x, z))
    assert_allclose(k.ChiSquared(1).fit(z)(x, z), np.exp(-chi2(x, z)))


@pytest.mark.parametrize("kernel", [k.Gaussian(), k.Laplacian(), k.ChiSquared()], ids=name)
def test_a_constant_view_gives_ones(kernel):
    rows = np.full((6, 3), 0.3, np.float32)
    assert_allclose(kernel.fit(rows)(rows), 1, rtol=1e-5)


def test_gaussian_keeps_its_digits_far_from_the_origin():
    rows = (histograms(0, 10) + 1e4).astype(np.float32)
    exact = rows.astype(np.float64)
    assert_allclose(k.Gaussian().fit(rows)(rows), rbf(exact, exact), atol=1e-5)


def test_widths_in_the_users_units_forbid_rescaling():
    assert k.Gaussian(relative_width=3).euclidean
    assert (k.Laplacian() + 2 * k.Linear()).euclidean
    fixed = [k.Gaussian(1), k.Gaussian(WIDTHS), k.Gaussian(covariance=MATRIX), k.Laplacian(1)]
    assert not any(kernel.euclidean for kernel in [*fixed, k.Linear() * k.ChiSquared()])


def test_repair_makes_a_kernel_of_an_indefinite_similarity():
    class Sigmoid(k.Kernel):
        def tile(self, rows, cols):
            return np.tanh(rows @ cols.T)

    rows = histograms(0, 60)
    raw = Sigmoid()(rows)
    least = np.linalg.eigvalsh(raw)[0]
    repaired = k.Repaired(Sigmoid()).fit(rows)
    assert least < -0.1 and repaired.discarded_mass_ > 0
    assert np.linalg.norm(repaired(rows) - raw, 2) <= -least * (1 + 1e-9)
    few = k.Repaired(Sigmoid(), n_landmarks=20).fit(rows)
    assert len(few.landmarks_) == 20
    assert np.linalg.eigvalsh(few(rows))[0] > -1e-10
