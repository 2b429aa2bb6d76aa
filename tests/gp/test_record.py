"""The record of held-out predictions is true of the model that is served."""

import sys
from numbers import Real

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from lmkl_dask import load, monitor
from lmkl_dask.errors import DataWarning
from lmkl_dask.gp.blocks import RowCodes
from tests.problems import blobs, classifier, regressor, take, waves

QUICK = {"max_iter": 3, "scaling": "none", "failure_rate": 0}
MANY = {"classes": 40, "widths": (24, 6), "spread": 1.3}

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def refitted_without(model, groups):
    """Each held-out sample's mean from a dense solve on the samples outside its group."""
    inner = model.model_
    points = inner.posterior.in_training_order().astype(float)
    gram, y = inner.kernel.tile(points, points), inner.likelihood.encode(inner.labels.targets)
    factors, found = inner.kernel.weights.calibration.factors(y.shape[1]), []
    for row in pd.Index(inner.labels.hashes).get_indexer(inner.record.hashes):
        kept = groups != groups[row]
        systems = [gram[np.ix_(kept, kept)] + np.diag(one * points.noise[kept]) for one in factors]
        solved = [
            np.linalg.solve(one, column) for one, column in zip(systems, y[kept].T, strict=True)
        ]
        found.append(np.array(solved) @ gram[row, kept])
    return np.array(found)


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(("most", "solver"), [(500, "exact"), (30, "exact"), (30, "iterative")])
def test_the_record_is_that_of_a_fit_on_all_other_samples(most, solver, size, monkeypatch):
    monkeypatch.setattr("lmkl_dask.gp.planning.planner.EXPERT_SAMPLES", most)
    (views, y), groups = waves(90, noise=0.02), np.arange(90) // size
    noisy = y + np.random.default_rng(0).normal(size=90)
    model = regressor(solver=solver, **QUICK).fit(views, np.c_[y, noisy], groups=groups)
    record = model.model_.record
    assert record.full_size and len(record.hashes) == min(most, 90)
    assert len(set(model.model_.posterior.noise_factors)) == 2
    assert_allclose(record.joint, refitted_without(model, groups), atol=1e-5)
    assert model.model_.posterior.coefficients.shape == (90, 2)


@pytest.mark.parametrize("least_noise", [0, np.inf])
def test_a_panel_in_float32_is_held_out_as_in_float64(least_noise, monkeypatch):
    """Experts with less than the `least_noise` go back to float64."""
    monkeypatch.setattr("lmkl_dask.gp.planning.planner.EXPERT_SAMPLES", 60)
    monkeypatch.setattr("lmkl_dask.gp.learning.held_out._FLOAT32_NOISE", least_noise)
    views, y = waves(200)
    wide, narrow = (
        regressor(precision=precision, max_iter=3, scaling="none").fit(views, y)
        for precision in ("float64", "float32")
    )
    assert_allclose(narrow.loo_scores_, wide.loo_scores_, atol=1e-3)
    opinions = [one.model_.record.views.opinions for one in (narrow, wide)]
    assert_allclose(*opinions, atol=1e-2)
    assert_allclose(narrow.predict(views), wide.predict(views), atol=1e-2)


def test_samples_that_share_a_probe_are_held_out_nearly_exactly(monkeypatch):
    monkeypatch.setattr("lmkl_dask.gp.planning.planner.EXPERT_SAMPLES", 60)
    monkeypatch.setattr("lmkl_dask.gp.plan._SAMPLES_PER_PROBED", 60)
    model = regressor(**QUICK).fit(*waves(240))
    exact, record = refitted_without(model, np.arange(240)), model.model_.record
    errors = model.model_.likelihood.encode(record.answers.truth) - exact
    assert 1e-6 < np.std(record.joint - exact) < 0.15 * errors.std()


def test_landmarks_are_held_out_as_their_model_is(monkeypatch):
    monkeypatch.setattr("lmkl_dask.gp.planning.planner.EXPERT_SAMPLES", 30)
    views, y = waves(90)
    inner = regressor(solver="nystrom", n_landmarks=20, **QUICK).fit(views, y).model_
    points = inner.kernel.embed(list(views.values()), RowCodes.new(np.full(90, -1)), "float64")
    basis, y = inner.posterior.basis, inner.likelihood.encode(y[:, None])
    across = inner.kernel.tile(points, basis)
    gram = across @ np.linalg.solve(inner.kernel.tile(basis, basis), across.T)
    inverse = np.linalg.inv(gram + np.diag(points.noise))
    held = y - inverse @ y / np.diagonal(inverse)[:, None]
    answers = inner.record.answers
    assert_allclose(inner.record.joint[answers.rows], held[answers.ids.values], atol=1e-4)


def test_no_fitted_step_sees_the_samples_that_a_large_model_holds_out(monkeypatch):
    monkeypatch.setattr("lmkl_dask.gp.planning.planner.EXPERT_SAMPLES", 60)
    views, y = waves(200)
    first = regressor(max_iter=3, solver="exact").fit(views, y)
    held = first.held_out()["sample"].values
    y[held] = y[held[::-1]]  # which keeps the targets' mean and deviation
    second = regressor(max_iter=3, solver="exact").fit(views, y)
    assert len(held) == 60 and second.loo_scores_[0, 0] > 3 * first.loo_scores_[0, 0]
    assert_allclose(second.weights_, first.weights_, atol=1e-9)


def test_groups_too_large_to_hold_out_are_said_to_have_a_stand_in(monkeypatch):
    monkeypatch.setattr("lmkl_dask.gp.planning.planner.EXPERT_SAMPLES", 60)
    model = regressor(**QUICK).fit(*waves(280), groups=np.arange(280) % 4)
    assert not model.model_.record.full_size
    assert list(model.loo_scores_["model"]) == ["learned", "plain average"]


def test_a_stand_in_has_each_large_group_in_its_proportion(monkeypatch):
    monkeypatch.setattr("lmkl_dask.gp.planning.planner.EXPERT_SAMPLES", 100)
    groups = np.repeat([0, 1, 2], [300, 70, 70])
    held = regressor(**QUICK).fit(*waves(440), groups=groups).held_out()
    assert np.bincount(groups[held["sample"]], minlength=3).min() >= 8


def test_an_update_past_the_panel_is_not_flattered_by_the_weights_of_columns(monkeypatch):
    monkeypatch.setattr("lmkl_dask.gp.planning.planner.EXPERT_SAMPLES", 160)
    gaps = []
    for seed in range(3):
        X = np.random.default_rng(seed).normal(size=(1170, 400))
        y = X[:, :12].sum(axis=1) > 0
        model = classifier(max_iter=3).fit(X[:150], y[:150]).partial_fit(X[150:170], y[150:170])
        assert model.held_out().sizes["sample"] == 160
        gaps.append(model.loo_scores_[0, 0] - model.score(X[170:], y[170:]))
    assert np.mean(gaps) < 0.05


def self_knowledge(model, views, labels):
    chances = model.predict_proba(views)
    right = np.mean(chances.argmax(axis=1) == labels)
    covered = model.predict_set(views, 0.9)[np.arange(len(labels)), labels].mean()
    held = model.loo_scores_.sel(model="learned", metric="accuracy")
    return chances.max(axis=1).mean() - right, float(held) - right, covered - 0.9


@pytest.mark.parametrize("how", ["fit", "partial_fit", "large"])
@pytest.mark.slow
def test_confidence_score_and_sets_are_true_of_new_samples(how, monkeypatch):
    if how == "large":
        monkeypatch.setattr("lmkl_dask.gp.planning.planner.EXPERT_SAMPLES", 200)
    found = []
    for seed in range(3):
        views, labels = blobs(520 if how == "large" else 280, seed=seed, **MANY)
        first = slice(120 if how == "partial_fit" else None)
        model = classifier(max_iter=8, learn_samples=200).fit(take(views, first), labels[first])
        if how == "partial_fit":
            model.partial_fit(take(views, slice(120, None)), labels[120:])
        found.append(self_knowledge(model, *blobs(800, seed=100 + seed, **MANY)))
    assert_allclose(np.mean(found, axis=0), 0, atol=0.045)


@pytest.mark.slow
def test_the_scores_of_views_are_those_of_models_on_them():
    shape = {"classes": 5, "widths": (8, 2, 2), "spread": 1.2}
    (views, labels), (new, truth) = blobs(300, **shape), blobs(1500, seed=1, **shape)
    scores = classifier(max_iter=5).fit(views, labels).view_scores_
    for names, claimed in (("a", scores["alone"].values[0]), ("bc", scores["without"].values[0])):
        own = classifier(max_iter=5).fit({name: views[name] for name in names}, labels)
        assert own.score({name: new[name] for name in names}, truth) == pytest.approx(
            claimed, abs=0.06
        )
    assert scores["loss"].idxmax() == "a" and scores.attrs["metric"] == "accuracy"


@pytest.mark.parametrize("seed", range(3))
def test_without_its_only_view_a_model_scores_chance(seed):
    views, labels = blobs(60, seed=seed)
    scores = classifier(max_iter=2).fit(views["a"], labels).view_scores_
    assert scores["without"].item() == pytest.approx(1 / 3)


@pytest.mark.parametrize("seed", range(3))
def test_one_label_a_class_leans_to_the_embedding_and_says_that_nothing_was_tested(seed):
    def data(count, seed):
        views, labels = blobs(count, seed=seed, classes=30, widths=(100, 3, 3), spread=1.2)
        noise = np.random.default_rng(seed).normal(0, 3, (2, count, 3))
        return views | {"b": views["b"] + noise[0], "c": views["c"] + noise[1]}, labels

    (views, labels), (new, truth) = data(30, seed), data(600, 50)
    with pytest.warns(DataWarning) as warned:
        model, alone = classifier().fit(views, labels), classifier().fit(views["a"], labels)
    assert any("nothing could test" in str(one.message) for one in warned)
    assert model.score(new, truth) > alone.score(new["a"], truth) - 0.1
    assert model.loo_scores_.isnull().all()
    assert model.audit()["label_error"].isnull().all()
    assert monitor(model, new | {"a": new["a"][::-1]})["notes"]


def test_a_stored_model_holds_every_number_that_its_predictions_use(tmp_path, monkeypatch):
    views, labels = blobs(90, widths=(4, 3, 3))
    classifier(max_iter=3).fit(views, labels).save(tmp_path / "model.zarr")
    new = blobs(40, seed=1, widths=(4, 3, 3))[0]
    new["a"][::2] *= 3
    new["b"][::3] = np.nan
    before, changed = load(tmp_path / "model.zarr").predict_proba(new), 0
    for module in [one for name, one in sys.modules.items() if name.startswith("lmkl_dask.gp")]:
        for name, value in list(vars(module).items()):
            if name.isupper() and name != "MISSING" and isinstance(value, Real | np.ndarray):
                monkeypatch.setattr(module, name, value * 2)
                changed += 1
    assert changed > 50
    assert_allclose(load(tmp_path / "model.zarr").predict_proba(new), before, atol=1e-12)


def test_what_the_user_sets_holds_on_nearly_linear_data():
    random = np.random.default_rng(0)
    X, new = random.normal(size=(2, 120, 8))
    slopes = random.normal(size=8)
    views = {"a": slice(0, 4), "b": slice(4, 8)}
    model = regressor(views=views, reliability=True, n_clusters=4)
    model.fit(X, X @ slopes + 0.01 * random.normal(size=120))
    assert model.cluster_weights_.sizes["cluster"] == 4
    assert any(hasattr(term, "bin_trust") for term in model.model_.kernel.weights.terms)
    assert np.std(model.predict(new) - new @ slopes) < 0.02


def test_the_units_of_a_view_do_not_matter():
    (views, labels), new = blobs(120, widths=(20, 3)), blobs(200, seed=1, widths=(20, 3))[0]

    def chances(factor):
        model = classifier().fit(views | {"a": factor * views["a"]}, labels)
        return model.predict_proba(new | {"a": factor * new["a"]})

    usual = chances(1)
    for factor in (1000, 0.001):
        assert np.abs(chances(factor) - usual).mean() < 0.002
