"""Means and variances of every solver, against dense NumPy and scikit-learn."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from lmkl_dask.errors import NumericalWarning
from lmkl_dask.gp.solvers import exact, posterior, variances
from lmkl_dask.kernels import Gaussian
from tests.problems import blobs, classifier, regressor, take, waves


@pytest.mark.parametrize("tile_size", [pytest.param(17, marks=pytest.mark.slow), 64])
def test_posterior_equals_dense_numpy(session, tile_size):
    (views, labels), new = blobs(65), blobs(20, seed=1)[0]
    model = classifier(recipe="paper", kernels=Gaussian(width=3), tile_size=tile_size, tol=0.1)
    found = model.fit(views, labels).posterior(new)
    alpha = model.cluster_weights_["alpha"].values

    def kernel(rows, cols):
        gates = [alpha[:, model.posterior(part)["cluster"].values] for part in (rows, cols)]
        gram = [np.exp(-cdist(rows[name], cols[name], "sqeuclidean") / 9) for name in views]
        return np.einsum("vi,vj,vij->ij", *gates, gram)

    matrix, across = kernel(views, views) + 0.01 * np.eye(65), kernel(new, views)
    mean = across @ np.linalg.solve(matrix, 2 * np.eye(3)[labels] - 1)
    covariance = kernel(new, new) - across @ np.linalg.solve(matrix, across.T)
    np.testing.assert_allclose(found["latent_mean"], mean, atol=1e-8)
    np.testing.assert_allclose(found["latent_variance"], np.diagonal(covariance), atol=1e-8)


def test_one_cluster_with_fixed_weights_is_scikit_learns_process():
    (views, y), new = waves(80), waves(30, seed=1)[0]
    model = regressor(recipe="paper", n_clusters=1, learn_weights=False, kernels=Gaussian(width=2))
    mean, deviation = model.fit(views["a"], y).predict(new["a"], return_std=True)
    theirs = GaussianProcessRegressor(RBF(2**0.5), alpha=0.01, optimizer=None, normalize_y=True)
    expected, latent = theirs.fit(views["a"], y).predict(new["a"], return_std=True)
    np.testing.assert_allclose(mean, expected, atol=1e-8)
    np.testing.assert_allclose(deviation**2, latent**2 + 0.01 * y.var(), atol=1e-8)


@pytest.mark.slow
def test_tiles_and_workers_change_only_the_rounding(request):
    (views, labels), new = blobs(101), blobs(30, seed=1)[0]
    expected = classifier().fit(views, labels).predict_proba(new)
    request.getfixturevalue("client")
    found = classifier(tile_size=40).fit(views, labels).predict_proba(new)
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_as_many_landmarks_as_samples_give_the_exact_posterior(session):
    (views, y), new = waves(90), waves(30, seed=1)[0]
    models = regressor(max_iter=0), regressor(max_iter=0, solver="nystrom", tile_size=32)
    whole, landmarks = (model.fit(views, y).predict(new, return_std=True) for model in models)
    np.testing.assert_allclose(landmarks, whole, atol=1e-4)
    assert models[1].posterior(new).attrs["variance"] == "landmarks"


@pytest.mark.slow
def test_few_landmarks_come_close():
    (views, y), (new, truth) = waves(1500), waves(300, seed=1)
    model = regressor(solver="nystrom", n_landmarks=100, learn_samples=200).fit(views, y)
    mean, deviation = model.predict(new, return_std=True)
    assert np.std(mean - truth) < 0.24
    assert 0.85 < np.mean(np.abs(mean - truth) < 1.645 * deviation) < 0.96


def test_float32_agrees_with_float64():
    views, labels = blobs(200)
    wide, narrow = (
        classifier(precision=name).fit(views, labels).predict_proba(views)
        for name in ("float64", "float32")
    )
    np.testing.assert_allclose(narrow, wide, atol=1e-3)


def test_a_large_residual_falls_back_to_float64(monkeypatch):
    monkeypatch.setattr("lmkl_dask.gp.planning.planner.FLOAT64_UP_TO", 10)
    assert classifier().fit(*blobs()).plan_.precision == "float32"
    monkeypatch.setattr(exact, "RESIDUAL_LIMIT", 1e-12)
    assert classifier().fit(*blobs()).plan_.precision == "float64"


def test_large_models_say_where_their_variances_come_from(monkeypatch):
    monkeypatch.setattr(posterior, "EXACT_UP_TO", 50)
    monkeypatch.setattr(variances, "LANDMARKS", 80)
    views, y = waves(150)
    kept, dropped = (regressor(keep_factor=k).fit(views, y).posterior(views) for k in (True, None))
    assert (kept.attrs["variance"], dropped.attrs["variance"]) == ("exact", "landmarks")
    assert abs(dropped["latent_variance"] / kept["latent_variance"] - 1).median() < 0.05


def test_variances_at_nearly_noiseless_training_rows_are_not_negative():
    x = np.linspace(0, 1, 60)[:, None]
    model = regressor(recipe="paper", noise=1e-10, n_clusters=1, learn_weights=False)
    found = model.fit(x, 3 * x[:, 0]).posterior(x)["latent_variance"]
    assert 0 <= found.min() <= found.max() < 1e-8


def test_jitter_is_bounded_and_recorded():
    views, labels = blobs(60)
    with pytest.warns(NumericalWarning, match="jitter"):
        model = classifier(recipe="paper", kernels="linear", noise=0, max_iter=0).fit(views, labels)
    assert 0 < model.jitter_ <= 1e-4


def test_probit_predicts_as_well_as_the_gaussian_likelihood():
    (views, labels), new = blobs(120), blobs(300, seed=1)
    probit = classifier(likelihood="probit").fit(views, labels)
    assert probit.score(*new) > classifier().fit(views, labels).score(*new) - 0.03
    np.testing.assert_allclose(probit.predict_proba(new[0]).sum(axis=1), 1)


def test_a_row_is_predicted_alike_in_any_company():
    model, new = classifier().fit(*blobs()), blobs(100, seed=1)[0]
    order = np.random.default_rng(0).permutation(100)
    for rows in (order, order[:1]):
        for ask in (model.predict_proba, model.view_weights):
            np.testing.assert_allclose(ask(take(new, rows)), ask(new)[rows], atol=1e-10)
