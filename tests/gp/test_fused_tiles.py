"""The compiled tile against the formula in dense NumPy, and fits whose views are rounded."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

import lmkl_dask
from lmkl_dask.arrays import RoundedRows, dense
from lmkl_dask.gp.kernel import fused
from lmkl_dask.gp.kernel.covariance import Points
from lmkl_dask.gp.kernel.localized import LocalizedKernel
from lmkl_dask.gp.kernel.mixture import Mixture
from lmkl_dask.gp.planning import planner
from lmkl_dask.gram.layers import Layer
from lmkl_dask.kernels import Gaussian, HeavyTailed, Laplacian, Linear, Polynomial
from lmkl_dask.storage import stored_rows
from tests.problems import blobs, classifier, regressor, take

KERNELS = [Gaussian(), HeavyTailed(), Linear(), Laplacian(), Polynomial(2), Gaussian()]
POWERS, JOINT = np.array([2.0, 0.7, 1, 1.3, 1, 0.9, 1.6]), (0, 1, 3, 5)

pytestmark = pytest.mark.filterwarnings("ignore:The weights did not converge")


@cache
def mixed_kernel():
    rows = np.random.default_rng(0).normal(size=(30, 21))
    layers = [Layer(f"{at}", at, one, rows, normalize=True) for at, one in enumerate(KERNELS)]
    mixture = Mixture(tuple(layer.exponential for layer in layers), JOINT, POWERS, 0.5)
    return LocalizedKernel(layers, None, SimpleNamespace(mixture=mixture))


def random_points(count, rounded, rank, seed):
    """The last layer is sparse, and some gates are shut."""
    random = np.random.default_rng(seed)
    parts = list(random.normal(size=(6, count, 21)).astype(np.float32) / 6)
    parts = [RoundedRows.of(part) if at in rounded else part for at, part in enumerate(parts)]
    parts[5] = sparse.csr_array(parts[5] * (parts[5] > 0))
    gates = random.uniform(0, 1, (count, 7, rank)) * (random.random((count, 7, 1)) > 0.1)
    return Points(parts, gates, np.ones(count))


def assert_tiles_equal_the_formula(rounded, rank, counts):
    kernel = mixed_kernel()
    rows, cols = (random_points(count, rounded, rank, at) for at, count in enumerate(counts))
    x, z = ([dense(part).astype(float) for part in one.features] for one in (rows, cols))
    gram = [
        -cdist(x[0], z[0], "sqeuclidean"),
        -0.8 * (np.sqrt(cdist(x[1], z[1], "sqeuclidean") + 0.02) - np.sqrt(0.02)),
        kernel.layers[2].factor * x[2] @ z[2].T,
        -cdist(x[3], z[3], "cityblock"),
        kernel.layers[4].factor * (x[4] @ z[4].T + 1) ** 2,
        -cdist(x[5], z[5], "sqeuclidean"),
    ]
    each = [*gram, np.mean([gram[at] for at in JOINT], axis=0)]
    values = [one if at in (2, 4) else np.exp(POWERS[at] * one) for at, one in enumerate(each)]
    layers = np.einsum("ilm,jlm,lij->lij", rows.gates, cols.gates, values)
    layers = np.concatenate([layers, np.full_like(layers[:1], 0.5)])
    block = np.random.default_rng(2).normal(size=(counts[1], 3))
    np.testing.assert_allclose(kernel.gram(rows, cols), gram, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(kernel.tile(rows, cols), layers.sum(axis=0), rtol=1e-6)
    terms = (layers @ block).transpose(1, 0, 2)
    np.testing.assert_allclose(kernel.terms(rows, cols, block), terms, atol=2e-5)
    chosen = np.arange(counts[0])[::-2]
    for dtype in (np.float32, np.float64):
        tiles = kernel.term_tiles(rows.astype(dtype), cols.astype(dtype))
        np.testing.assert_allclose(tiles.times(block, chosen), terms[chosen], atol=2e-5)
    wide = kernel.tile(rows.astype(np.float64), cols.astype(np.float64))
    np.testing.assert_allclose(wide, layers.sum(axis=0), rtol=1e-7)


@pytest.mark.parametrize("counts", [(1, 1), (3, 70), (131, 67)])
@pytest.mark.parametrize(("rounded", "rank"), [((), 1), ((0, 1, 2), 1), ((1,), 2)])
def test_tiles_equal_the_formula(monkeypatch, rounded, rank, counts):
    monkeypatch.setattr(fused, "_STRIP_BYTES", 1)
    assert_tiles_equal_the_formula(rounded, rank, counts)


def test_points_of_the_wrong_shape_never_reach_the_loop():
    points = random_points(20, (0, 1, 2), 1, seed=0)
    for gates in (points.gates[:9], points.gates[:, :3], np.tile(points.gates, 2)):
        with pytest.raises(ValueError, match="do not fit"):
            mixed_kernel().tile(points, points._replace(gates=gates))


def gaussians(features):
    layer = Layer("a", 0, Gaussian(), np.eye(3))
    mixture = Mixture((True,), (), np.ones(1), 0.0)
    kernel = LocalizedKernel([layer], None, SimpleNamespace(mixture=mixture))
    return kernel, Points([features], np.ones((len(features), 1, 1)), np.ones(len(features)))


def test_the_exponential_has_the_digits_of_float32_and_no_subnormals():
    places = np.append(np.linspace(0, 7, 5000), [10, 1e15]).astype(np.float32)
    kernel, points = gaussians(places[:, None])
    (found,), exact = kernel.tile(points.take([0]), points), np.exp(-(places.astype(float) ** 2))
    assert found[0] == 1
    # The exponent's own rounding grows with its size.
    assert (abs(found[:-2] / exact[:-2] - 1) < 1.5e-7 * (1 + places[:-2] ** 2)).all()
    assert (found[-2:] < 1e-20).all() and (found[-2:] > 1e-30).all()


def test_a_rounded_kernel_is_symmetric_definite_and_the_same_in_any_batch():
    random = np.random.default_rng(0)
    near_copies = random.normal(size=(5, 50))[np.arange(75) % 5] + random.normal(size=(75, 50)) / 99
    kernel, points = gaussians(RoundedRows.of(near_copies.astype(np.float32) / 9))
    tile = kernel.tile(points, points)
    assert (tile == tile.T).all() and (np.diagonal(tile) == 1).all()
    assert np.linalg.eigvalsh(tile.astype(float))[0] > 0
    np.testing.assert_array_equal(kernel.tile(points.take([7]), points), tile[[7]])
    np.testing.assert_array_equal(kernel.tile(points, points.take([7])), tile[:, [7]])


def rounded_views(model):
    kernel = model.model_.kernel
    return [kernel.layers[at].name for at in kernel.rounded]


def wide_blobs(count, seed=0):
    return blobs(count, seed=seed, spread=3.0, widths=(40, 24, 3))


@pytest.mark.parametrize("solver", ["exact", "iterative", "nystrom"])
def test_rounded_views_give_the_answers_of_float32(solver, tmp_path):
    (views, labels), new = wide_blobs(200), wide_blobs(80, seed=1)[0]
    views["b"][::9] = np.nan
    model, floats = (
        classifier(precision=precision, solver=solver, max_iter=3, tile_size=128).fit(views, labels)
        for precision in ("int8", "float32")
    )
    assert (rounded_views(model), rounded_views(floats)) == (["a", "b"], [])
    assert model.model_.posterior.features[0].codes.dtype == np.int8
    found = model.predict_proba(new)
    np.testing.assert_allclose(found, floats.predict_proba(new), atol=0.02)
    np.testing.assert_allclose(model.predict_proba(take(new, [5])), found[[5]], atol=1e-5)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(lmkl_dask.load(tmp_path / "model").predict_proba(new), found)


@pytest.mark.slow
def test_a_device_takes_rounded_rows_as_floats():
    pytest.importorskip("torch")
    views, labels = wide_blobs(120)
    model = classifier(precision="int8", max_iter=3).fit(views, labels)
    expected = model.predict_proba(views)
    found = model.set_params(device="torch:cpu").predict_proba(views)
    assert rounded_views(model)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_rounded_model_is_updated_explained_monitored_and_audited(monkeypatch):
    monkeypatch.setattr(planner, "FLOAT64_UP_TO", 100)
    (views, labels), (new, truth) = wide_blobs(150), wide_blobs(60, seed=1)
    model = classifier(max_iter=3).fit(views, labels).partial_fit(new, truth)
    assert isinstance(model.model_.posterior.features[0], RoundedRows)
    assert len(model.model_.posterior.features[0]) == 210
    wide = classifier(max_iter=3, precision="float64").fit(views, labels).partial_fit(new, truth)
    other = wide_blobs(60, seed=2)[0]
    for name, values in model.posterior(other).data_vars.items():
        if name.startswith("latent"):
            np.testing.assert_allclose(values, wide.posterior(other)[name], atol=0.02)
    assert model.explain(other).sizes["sample"] == 60
    assert lmkl_dask.monitor(model, other) is not None
    np.testing.assert_allclose(*(one.audit()["label_error"] for one in (model, wide)), atol=0.05)


@pytest.mark.slow
def test_rounded_rows_stay_on_the_disk_of_a_clusters_driver(client, monkeypatch, tmp_path):
    monkeypatch.setattr(stored_rows, "LARGE", 1)
    views, labels = wide_blobs(200)
    model = classifier(precision="int8", solver="iterative", max_iter=3).fit(views, labels)
    model.save(tmp_path / "model")
    loaded = lmkl_dask.load(tmp_path / "model")
    for one in (model, loaded):
        assert isinstance(one.model_.posterior.features[0].codes, stored_rows.StoredRows)
    assert loaded.score(take(views, slice(20)), labels[:20]) > 0.9
    np.testing.assert_array_equal(loaded.predict_proba(views), model.predict_proba(views))


@pytest.mark.filterwarnings("error::lmkl_dask.errors.NumericalWarning")
@pytest.mark.parametrize(("noise", "expected"), [(1.0, ["a"]), (0.0, [])])
def test_a_regression_with_little_noise_is_not_rounded(noise, expected):
    random = np.random.default_rng(0)
    causes = random.normal(size=(250, 2))
    y = np.sin(causes[:, 0]) + causes[:, 1] + noise * random.normal(size=250)
    model = regressor(precision="int8", kernels=Gaussian())
    model.fit({"a": causes @ random.normal(size=(2, 30))}, y)
    assert rounded_views(model) == expected


def test_a_view_whose_rows_have_one_huge_cell_is_not_rounded():
    views, labels = blobs(200, spread=3.0, widths=(40, 2000, 40))
    views["b"][np.arange(200), labels] += 300
    kernels = {"a": Gaussian(), "b": Gaussian(), "c": Laplacian()}
    model = classifier(precision="int8", kernels=kernels, scaling="none", max_iter=3)
    assert rounded_views(model.fit(views, labels)) == ["a"]
