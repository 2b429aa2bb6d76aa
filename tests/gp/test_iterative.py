"""The iterative solver against the Cholesky solver, on every device, and `partial_fit`."""

import pickle
from copy import deepcopy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from lmkl_dask import load, train
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.errors import InputError, NumericalWarning
from lmkl_dask.gp.solvers.iterative.conjugate_gradients import ConjugateGradients
from lmkl_dask.storage.stored_rows import StoredRows
from tests.problems import blobs, classifier, regressor, take, waves

HELD = {"max_iter": 0, "learn_samples": 100, "failure_rate": 0, "adapt_to_missing": False}
ITERATIVE = HELD | {"solver": "iterative", "tile_size": 96}
WIDE = {"widths": (12, 9), "spread": 2.0}


def dense_coefficients(model, y):
    fitted = model.model_
    basis = fitted.posterior.in_training_order().astype(float)
    matrix = fitted.kernel.tile(basis, basis) + np.diag(basis.noise)
    return np.linalg.solve(matrix, fitted.likelihood.encode(y))


def coefficients(model):
    posterior = model.model_.posterior
    return posterior.coefficients[:][np.argsort(posterior.order)]


@pytest.mark.parametrize(
    ("classes", "on_workers"),
    [(3, False), (70, False), pytest.param(3, True, marks=pytest.mark.slow)],
)
def test_in_float64_it_equals_dense_numpy(classes, on_workers, request):
    if on_workers:
        request.getfixturevalue("client")
    views, labels = blobs(280, classes, **WIDE)
    views["b"][::9] = np.nan
    model = classifier(**ITERATIVE).fit(views, labels)
    assert model.residual_ < 1e-9 and model.plan_.panel_size < 280
    assert_allclose(
        coefficients(model), dense_coefficients(model, np.eye(classes)[labels]), atol=1e-6
    )


def test_in_float32_it_reports_its_true_residual():
    views, y = waves(500)
    model = regressor(**ITERATIVE, precision="float32").fit(
        views | {"b": sparse.csr_array(views["b"])}, y
    )
    basis = model.model_.posterior.in_training_order().astype(float)
    target, solved = model.model_.likelihood.encode(y[:, None]), coefficients(model)
    rest = target - (model.model_.kernel.tile(basis, basis) + np.diag(basis.noise)) @ solved
    assert model.residual_ == pytest.approx(np.linalg.norm(rest) / np.linalg.norm(target), abs=1e-4)
    assert model.residual_ < 0.002


def test_passes_that_diverge_give_their_best_answer_and_say_so():
    X = np.random.default_rng(0).normal(size=(200, 3))
    model = regressor(**ITERATIVE, precision="float32", kernels="linear", noise=1e-9)
    with pytest.warns(NumericalWarning, match="use float64"):
        model.fit(X, X.sum(axis=1) + np.sin(5 * X[:, 0]))
    assert model.residual_ <= 1.01 and np.abs(model.predict(X)).max() < 20


def test_variances_from_the_regions_are_close(monkeypatch):
    (views, y), new = waves(600), waves(200, seed=1)[0]
    model = regressor(**ITERATIVE).fit(views, y)
    exact = model.posterior(new)
    monkeypatch.setattr("lmkl_dask.gp.solvers.regions.posterior.EXACT_UP_TO", 0)
    near = deepcopy(model).posterior(new)  # the first keeps its exact factor
    assert (exact.attrs["variance"], near.attrs["variance"]) == ("exact", "regions")
    errors = np.abs(near["latent_variance"] / exact["latent_variance"] - 1)
    assert errors.median() < 0.02 and errors.max() < 0.25


@pytest.mark.slow
def test_an_interrupted_solve_goes_on_from_its_last_pass(tmp_path, monkeypatch, capsys):
    data, step = make_dataset(*blobs(300, **WIDE)), ConjugateGradients.step

    def interrupted(self, now, guess=()):
        if now.passes == 3:
            raise KeyboardInterrupt
        return step(self, now, guess)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ConjugateGradients, "step", interrupted)
        train(data, tmp_path / "run", **ITERATIVE)
    continued = train(data, tmp_path / "run", verbose=True, **ITERATIVE)
    assert "3 passes are already made" in capsys.readouterr().err
    assert_allclose(
        coefficients(continued), coefficients(train(data, tmp_path / "b", **ITERATIVE)), 0, 1e-12
    )


def test_a_run_that_is_interrupted_after_its_passes_makes_no_tile_again(tmp_path, capsys):
    data, job = make_dataset(*blobs(200, **WIDE)), ITERATIVE | {"precision": "float32"}

    def interrupted(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("lmkl_dask.gp.condition.assess", interrupted)
        train(data, tmp_path / "run", verbose=True, **job)
    first = capsys.readouterr().err
    continued = train(data, tmp_path / "run", verbose=True, **job)
    second = capsys.readouterr().err
    for stage in ("] precondition", "] tiles"):
        assert stage in first and stage not in second
    assert_allclose(coefficients(continued), coefficients(train(data, tmp_path / "b", **job)))


@pytest.mark.slow
def test_on_a_cluster_large_arrays_stay_on_disk(client, tmp_path, monkeypatch):
    monkeypatch.setattr("lmkl_dask.storage.stored_rows.LARGE", 1)
    (views, labels), path = blobs(200, **WIDE), tmp_path / "model.zarr"
    model = classifier(**ITERATIVE | {"precision": "float32"}).fit(views, labels)
    expected = model.predict_proba(views)
    model.save(path)
    loaded, stale = load(path), load(path)
    for one in (model, loaded):
        assert isinstance(one.model_.posterior.coefficients, StoredRows)
    loaded.set_params(tol=1).save(path)
    assert_allclose(loaded.predict_proba(views), expected)
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(views), expected)
    with pytest.raises(InputError, match="was replaced"):
        stale.predict(views)


@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_partial_fit_equals_a_fresh_solve_with_those_weights(solver, tmp_path):
    views, codes = blobs(320, 4)
    labels, first = (
        np.array(["owl", "fox", "wren", "ant"])[codes],
        (codes < 3) & (np.arange(320) < 240),
    )
    classifier(solver=solver, max_iter=3).fit(take(views, first), labels[first]).save(
        tmp_path / "m"
    )
    model = load(tmp_path / "m")
    weights = model.weights_
    model.partial_fit(take(views, ~first), labels[~first])
    assert model.classes_.tolist() == ["ant", "fox", "owl", "wren"]
    assert_allclose(model.weights_, weights)
    y = labels[np.argsort(~first, kind="stable")][:, None] == model.classes_
    found = coefficients(model) if solver == "iterative" else model.model_.posterior.coefficients
    assert_allclose(found, dense_coefficients(model, y), atol=1e-6)
    new, truth = blobs(400, 4, seed=1)
    fresh = classifier().fit(views, codes).score(new, truth)
    assert model.score(new, np.array(["owl", "fox", "wren", "ant"])[truth]) > fresh - 0.03


def test_a_warm_start_saves_passes():
    views, labels = blobs(630, **WIDE)
    settings = ITERATIVE | {"precision": "float32"}
    model = classifier(**settings).fit(views, labels)
    model.partial_fit(take(views, slice(5)), labels[:5], sample_weight=1e-3)
    assert len(model.model_.posterior.gates) == 630 and model.model_.posterior.passes == 1


def test_partial_fit_keeps_weights_and_noise_in_regression():
    (views, y), weights = waves(160), np.random.default_rng(0).uniform(0.5, 2, 160)
    model = regressor(max_iter=3, kernels="rbf").fit(
        take(views, slice(120)), y[:120], weights[:120]
    )
    before = model.model_.posterior.noise
    model.partial_fit(take(views, slice(120, None)), y[120:], sample_weight=weights[120:])
    assert_allclose(model.model_.posterior.noise[:120], before)
    assert_allclose(
        model.model_.posterior.coefficients, dense_coefficients(model, y[:, None]), atol=1e-8
    )


def test_what_partial_fit_cannot_do_is_refused_and_leaves_the_model():
    views, labels = blobs()
    model = classifier(**HELD, solver="nystrom", n_landmarks=20).fit(views, labels)
    with pytest.raises(InputError, match="does not keep its training samples"):
        model.partial_fit(views, labels + 1)
    with pytest.raises(InputError, match="not of the kind of the classes"):
        model.partial_fit(views, np.array(["a", "b", "c"])[labels])
    assert model.classes_.tolist() == [0, 1, 2]
