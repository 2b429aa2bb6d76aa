import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import cosine_similarity, rbf_kernel

from lmkl_dask.errors import InputError, NumericalWarning
from lmkl_dask.kernels import Precomputed, precomputed

FEATURES = np.random.default_rng(0).normal(size=(30, 4))
TRAINING, NEW = FEATURES[:20], FEATURES[20:]
GRAM = TRAINING @ TRAINING.T


def indefinite():
    values, vectors = np.linalg.eigh(rbf_kernel(TRAINING))
    values[0] = -0.5
    return (vectors * values) @ vectors.T, (vectors[:, 1:] * values[1:]) @ vectors[:, 1:].T


def test_rows_can_be_subset_and_reordered():
    kernel, order = Precomputed(), [7, 2, 11]
    rows = kernel.training_rows("a", GRAM)
    new = kernel.test_rows("a", NEW @ TRAINING.T, None)
    assert_allclose(kernel.tile(rows[:5], rows[order]), GRAM[:5, order])
    assert_allclose(kernel.tile(new, rows[order]), NEW @ TRAINING[order].T)
    assert_allclose(kernel.diagonal(rows[order]), np.diag(GRAM)[order])


def test_normalising_gives_cosines_and_needs_self_similarities():
    kernel = Precomputed(normalize=True)
    rows = kernel.training_rows("a", GRAM)
    new = kernel.test_rows("a", NEW @ TRAINING.T, (NEW**2).sum(axis=1))
    assert_allclose(kernel.tile(rows, rows), cosine_similarity(TRAINING))
    assert_allclose(kernel.tile(new, rows), cosine_similarity(NEW, TRAINING))
    assert_allclose(kernel.diagonal(new), 1)
    assert kernel.needs_self_similarity and not Precomputed().needs_self_similarity
    with pytest.raises(InputError, match="similarity to itself"):
        kernel.test_rows("a", NEW @ TRAINING.T, None)


def test_missing_samples_stay_missing():
    kernel, gram = Precomputed(normalize=True), GRAM.copy()
    gram[3] = gram[:, 3] = np.nan
    rows = kernel.training_rows("a", gram)
    again = kernel.test_rows("a", gram, np.diag(gram))
    assert np.isnan(rows[3]).all() and np.isnan(again[3]).all()
    assert_allclose(kernel.tile(again[4:], rows[:3]), cosine_similarity(TRAINING)[4:, :3])


@pytest.mark.parametrize("seed", range(3))
def test_float32_rounding_is_no_defect(seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(400, 3)).astype(np.float32)
    uneven = rows * (10 ** random.uniform(-3, 3, (400, 1))).astype(np.float32)
    for gram in (uneven @ uneven.T, rbf_kernel(rows, gamma=10.0**-seed)):
        kernel = Precomputed(repair=True)
        assert_allclose(kernel.training_rows("a", gram)[:, :400], gram, rtol=1e-4, atol=1e-6)
        assert kernel.discarded_mass_ == 0


def test_a_defect_is_named_even_beside_a_huge_sample():
    gram = np.pad(indefinite()[0], (0, 1))
    gram[-1, -1] = 1e8
    with pytest.raises(InputError, match=r"'shape' is not positive .* -0\.5\. .*repair"):
        Precomputed().training_rows("shape", gram)


def test_repair_clips_the_spectrum_for_old_and_new_samples():
    (broken, clipped), kernel = indefinite(), Precomputed(repair=True)
    with pytest.warns(NumericalWarning, match="'a' .* discarded"):
        rows = kernel.training_rows("a", broken)
    assert_allclose(kernel.tile(rows, rows), clipped, atol=1e-12)
    again = kernel.test_rows("a", broken, np.diag(broken))
    assert_allclose(kernel.tile(again, rows), clipped, atol=1e-12)
    new = kernel.test_rows("a", rbf_kernel(NEW, TRAINING), np.ones(len(NEW)))
    cross = kernel.tile(new, rows)
    explained = np.einsum("ij,ji->i", cross, np.linalg.pinv(clipped, 1e-10) @ cross.T)
    assert (kernel.diagonal(new) - explained > -1e-8).all()


def test_repair_symmetrises():
    skew = np.triu(np.full((20, 20), 0.1), 1)
    with pytest.warns(NumericalWarning, match="not symmetric"):
        rows = Precomputed(repair=True).training_rows("a", GRAM + skew - skew.T)
    assert_allclose(rows[:, :20], GRAM, atol=1e-12)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (GRAM[:5], r"shape \(5, 20\); training needs \(5, 5\)"),
        (GRAM + np.tri(20), "not symmetric"),
        (1 - np.eye(20), "not positive semidefinite"),
        (np.where(np.eye(20, k=-4), np.nan, GRAM), "row 4 contains NaN"),
        (GRAM * np.nan, "NaN for every sample"),
        (np.broadcast_to(1.0, (precomputed.MAX_SAMPLES + 1,) * 2), "the limit is"),
    ],
)
def test_a_faulty_training_matrix_is_named(matrix, message):
    with pytest.raises(InputError, match=f"'a'.*{message}"):
        Precomputed().training_rows("a", matrix)


def test_swapped_axes_are_refused():
    kernel = Precomputed()
    kernel.training_rows("a", GRAM)
    with pytest.raises(InputError, match=r"\(20, 10\); expected \(20, 20\)"):
        kernel.test_rows("a", TRAINING @ NEW.T, None)
