"""The model of landmarks and regions, against its formula in dense NumPy."""

import dask
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from lmkl_dask import load, train
from lmkl_dask.arrays import spans
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.gp.blocks import RowCodes
from lmkl_dask.gp.solvers.regions import solver
from lmkl_dask.storage.stored_rows import StoredRows
from tests.problems import blobs, classifier, regressor, take, waves

HELD = {"max_iter": 0, "learn_samples": 100, "failure_rate": 0, "adapt_to_missing": False}
REGIONS = HELD | {"solver": "regions", "n_landmarks": 10, "tile_size": 96}
WIDE = {"widths": (12, 9), "spread": 2.0}


def dense_means(fitted, y, views, noise_factor=1.0, without=()):
    """The means in units of Y, and the coefficients, with the entries `without` left out."""
    posterior, kernel = fitted.posterior, fitted.kernel
    basis = posterior.basis.take(slice(None)).astype(float)
    new = kernel.embed(list(views.values()), RowCodes.new(np.full(len(views["a"]), -1)), float)
    whole, across = kernel.tile(basis, basis), kernel.tile(new, basis)
    marks, cuts = posterior.landmarks, spans(len(whole), posterior.region_size)
    root = np.linalg.cholesky(whole[np.ix_(marks, marks)] + 1e-10 * np.eye(len(marks)))
    own, theirs = (np.linalg.solve(root, one[:, marks].T).T for one in (whole, across))
    rest = whole - own @ own.T + np.diag(basis.noise)
    matrix = own @ own.T + block_diag(*(rest[cut, cut] for cut in cuts))
    matrix += np.diag((noise_factor - 1) * basis.noise)
    kept = ~np.isin(posterior.order, without)
    solved = np.zeros(y.shape)
    solved[kept] = np.linalg.solve(matrix[np.ix_(kept, kept)], y[posterior.order][kept])
    centres = np.array([own[cut].mean(axis=0) for cut in cuts])
    ranks = ((theirs[:, None] - centres) ** 2).sum(axis=2).argsort(axis=1).argsort(axis=1) + 1
    left = across - theirs @ own.T
    masses = [left[:, cut] @ np.linalg.inv(rest[cut, cut]).sum(axis=1) for cut in cuts]
    weights = np.maximum(masses, 1e-3) * (ranks.T <= 6)
    weights /= np.linalg.norm(weights, axis=0)
    mean = theirs @ own.T @ solved
    for cut, weight in zip(cuts, weights, strict=True):
        mean += weight[:, None] * left[:, cut] @ solved[cut]
    return mean, solved


@pytest.mark.parametrize(
    ("kept_bytes", "on_workers"),
    [(2**31, False), (0, False), pytest.param(0, True, marks=pytest.mark.slow)],
)
def test_it_equals_dense_numpy(kept_bytes, on_workers, request, monkeypatch, tmp_path):
    if on_workers:
        request.getfixturevalue("client")
        monkeypatch.setattr("lmkl_dask.storage.stored_rows.LARGE", 1)
    monkeypatch.setattr(solver, "_MOST_KEPT_BYTES", kept_bytes)
    (views, labels), new = blobs(430, **WIDE), blobs(90, seed=1, **WIDE)[0]
    views["b"][::9] = np.nan
    model = classifier(**REGIONS).fit(views, labels)
    fitted = model.model_
    assert model.plan_.kept_tiles == bool(kept_bytes)
    assert isinstance(fitted.posterior.projections, StoredRows) == on_workers
    mean, solved = dense_means(fitted, fitted.likelihood.encode(np.eye(3)[labels]), new)
    assert_allclose(fitted.posterior.coefficients[:], solved, atol=1e-6)
    expected = fitted.likelihood.decode(mean, fitted.calibration)
    assert_allclose(model.posterior(new)["latent_mean"], expected, atol=1e-6)
    model.save(tmp_path / "model")
    one = load(tmp_path / "model").posterior(take(new, [7]))
    assert_allclose(one["latent_mean"], expected[[7]], atol=1e-6)


def test_one_region_is_the_exact_model():
    (views, y), new = waves(150), waves(40, seed=1)[0]
    settings = REGIONS | {"n_landmarks": "auto"}
    near, exact = (
        regressor(**settings | {"solver": s}).fit(views, y) for s in ("regions", "exact")
    )
    assert_allclose(near.predict(new, return_std=True), exact.predict(new, True), atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_regions_close_most_of_the_gap_that_landmarks_leave(seed):
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (2000, 3))
    y = np.sin(7 * X[:, 0]) * np.cos(6 * X[:, 1]) + np.sin(5 * X[:, 2])
    errors, settings = (
        {},
        {"kernels": {"kind": "rbf", "width": 0.3}, "noise": 0.01, "scaling": "none"},
    )
    for name in ("nystrom", "regions", "exact"):
        model = regressor(**HELD | settings, solver=name, n_landmarks=50)
        model.fit(X[:1500], y[:1500])
        errors[name] = np.mean((model.predict(X[1500:]) - y[1500:]) ** 2)
    assert errors["regions"] - errors["exact"] < (errors["nystrom"] - errors["exact"]) / 3


def test_the_record_is_that_of_the_same_regions_without_each_sample(monkeypatch):
    monkeypatch.setattr("lmkl_dask.gp.planning.planner.EXPERT_SAMPLES", 20)
    views, y = waves(300)
    fitted = regressor(**REGIONS).fit(views, y).model_
    target = fitted.likelihood.encode(y[:, None])
    for hashed, held in zip(fitted.record.hashes[:5], fitted.record.joint, strict=False):
        entry = np.flatnonzero(fitted.labels.hashes == hashed)
        assert_allclose(held, dense_means(fitted, target, take(views, entry), 1, entry)[0][0], 1e-4)


def test_targets_with_other_noise_each_get_their_own_solve():
    (views, y), new = waves(260, noise=0.01), waves(30, seed=1)[0]
    y = np.column_stack([y, y + np.random.default_rng(1).normal(0, 1, len(y))])
    model = regressor(**REGIONS | {"max_iter": 5, "learn_samples": "all"}).fit(views, y)
    fitted = model.model_
    assert len(set(fitted.posterior.noise_factors)) == 2
    for at, factor in enumerate(fitted.posterior.noise_factors):
        mean = dense_means(fitted, fitted.likelihood.encode(y), new, factor)[0]
        expected = fitted.likelihood.decode(mean, fitted.calibration)
        assert_allclose(model.predict(new)[:, at], expected[:, at], atol=1e-4)


@pytest.mark.parametrize(("most_bytes", "source"), [(2**32, "regions"), (0, "landmarks")])
@pytest.mark.slow
def test_variances_come_from_the_regions_while_their_factors_fit(most_bytes, source, monkeypatch):
    (views, y), new = waves(400), waves(100, seed=1)[0]
    exact = regressor(**HELD).fit(views, y).posterior(new)["latent_variance"]
    for module in ("posterior", "regions.posterior"):
        monkeypatch.setattr(f"lmkl_dask.gp.solvers.{module}.EXACT_UP_TO", 0)
    monkeypatch.setattr("lmkl_dask.gp.solvers.regions.posterior._MOST_FACTOR_BYTES", most_bytes)
    near = regressor(**REGIONS | {"n_landmarks": 80}).fit(views, y).posterior(new)
    assert near.attrs["variance"] == source
    assert np.abs(near["latent_variance"] / exact - 1).median() < 0.05


def test_it_takes_more_samples_and_explains_itself():
    (views, codes), (new, truth) = blobs(400, 4), blobs(300, 4, seed=1)
    first = (codes < 3) & (np.arange(400) < 300)
    model = classifier(solver="regions", n_landmarks=25, max_iter=3)
    model.fit(take(views, first), codes[first]).partial_fit(take(views, ~first), codes[~first])
    assert model.plan_.solver == "regions" and len(model.model_.posterior.gates) == 400
    assert (
        model.score(new, truth) > classifier(max_iter=3).fit(views, codes).score(new, truth) - 0.04
    )
    assert (model.explain(new)["prediction"] == model.predict(new)).all()
    assert model.audit()["suspect_label"].sum() < 5


@pytest.mark.parametrize("share", [0.4, 0.9])
def test_an_interrupted_solve_repeats_only_what_it_had_not_finished(share, tmp_path, monkeypatch):
    monkeypatch.setattr(solver, "_MOST_KEPT_BYTES", 0)
    monkeypatch.setattr("lmkl_dask.storage.checkpoints.LEAST_SECONDS", 0)
    monkeypatch.setattr("lmkl_dask.storage.checkpoints._WORK_PER_WRITE", 0)
    data, calls, task = make_dataset(*blobs(400, **WIDE)), [], solver.regions_of

    def counted(*arguments):
        calls.append(None)
        if len(calls) == fails_at:
            raise KeyboardInterrupt
        return task(*arguments)

    monkeypatch.setattr(solver, "regions_of", counted)
    with dask.config.set(num_workers=1):
        fails_at = 0
        whole = train(data, tmp_path / "whole", **REGIONS)
        needed = len(calls)
        fails_at = needed + int(share * needed)
        with pytest.raises(KeyboardInterrupt):
            train(data, tmp_path / "run", **REGIONS)
        continued = train(data, tmp_path / "run", **REGIONS)
    assert len(calls) - 2 * needed <= 2 and needed == 20
    assert_allclose(continued.predict_proba(data), whole.predict_proba(data), atol=1e-9)


def test_pytorch_equals_numpy():
    pytest.importorskip("torch")
    views, labels = blobs(200, **WIDE)
    models = [classifier(**REGIONS, device=at).fit(views, labels) for at in ("cpu", "torch:cpu")]
    assert_allclose(*(model.predict_proba(views) for model in models), atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_regions_of_equal_size_find_clusters_of_equal_size_in_any_order_of_rows(seed):
    views, labels = blobs(360, classes=9, seed=seed, spread=0.3, widths=(12, 9))
    rows = np.random.default_rng(seed).permutation(360)
    found = [
        order[classifier(**REGIONS).fit(take(views, order), labels[order]).model_.posterior.order]
        for order in (np.arange(360), rows)
    ]
    assert np.array_equal(*found)
    regions = labels[found[0]].reshape(9, 40)
    assert np.mean(regions == np.median(regions, axis=1, keepdims=True)) > 0.9
