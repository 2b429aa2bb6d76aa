"""Predictions and health when views fail or are missing."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from lmkl_dask import load, monitor
from lmkl_dask.data.examples import four_gaussians
from lmkl_dask.errors import InputError
from lmkl_dask.gp.blocks import RowCodes
from lmkl_dask.tiles import blas
from tests.problems import blobs, classifier, regressor, take, waves

SHAPE = {"classes": 6, "widths": (6, 6, 6), "spread": 0.7}
FAILURES = {
    "swap": lambda x: np.roll(x, 1, axis=0),
    "frozen": lambda x: np.tile(x[0], (len(x), 1)),
    "noise": lambda x: x + np.random.default_rng(0).normal(0, 3, x.shape),
    "units": lambda x: 10 * x,
}


@pytest.fixture(scope="module")
def model():
    return classifier().fit(*blobs(180, **SHAPE))


@pytest.fixture(scope="module")
def plain():
    return classifier(failure_rate=0, adapt_to_missing=False).fit(*blobs(180, **SHAPE))


@pytest.fixture(scope="module")
def unseen():
    return blobs(300, seed=1, **SHAPE)


def half_failed(views, kind):
    failed = np.arange(len(views["a"])) // 6 % 2 == 1
    return views | {"a": np.where(failed[:, None], FAILURES[kind](views["a"]), views["a"])}, failed


def sensors(count, seed):
    """Three noisy views of one cause."""
    random = np.random.default_rng(seed)
    cause = random.normal(size=(count, 2))
    mixing = np.random.default_rng(7).normal(size=(3, 2, 5))
    views = cause @ mixing + random.normal(0, 0.2, (3, count, 5))
    target = np.sin(cause[:, 0]) + cause[:, 1] + random.normal(0, 0.15, count)
    return dict(zip("abc", views, strict=True)), target


@pytest.mark.parametrize("kind", FAILURES)
def test_a_failed_view_is_found_and_costs_less(model, plain, unseen, kind):
    views, labels = unseen
    spoiled, failed = half_failed(views, kind)
    assert roc_auc_score(failed, -model.view_health(spoiled).sel(view="a")) > 0.85
    assert roc_auc_score(failed, -model.view_weights(spoiled).sel(view="a")) > 0.8
    oracle = views | {"a": np.where(failed[:, None], np.nan, views["a"])}
    fused, alone = (model.score(oracle, labels) - m.score(spoiled, labels) for m in (model, plain))
    assert fused <= max(0.7 * alone, 0.01)


def test_an_answer_does_not_depend_on_its_batch(model, unseen):
    spoiled = half_failed(unseen[0], "noise")[0]
    spoiled["b"] = np.where(np.arange(300)[:, None] % 5 == 0, np.nan, spoiled["b"])
    together = model.predict_proba(spoiled)
    for row in (0, 1, 7, 10):
        alone = model.predict_proba(take(spoiled, [row]))
        np.testing.assert_allclose(alone[0], together[row], atol=1e-9)


def test_a_missing_view_has_no_health_and_nothing_is_solved(model, unseen, monkeypatch):
    views, labels = unseen
    monkeypatch.setattr(blas, "factorize", None)
    lacking = views | {"b": np.full_like(views["b"], np.nan)}
    health = model.view_health(lacking)
    assert health.sel(view="b").isnull().all() and health.sel(view="a").mean() > 0.8
    monkeypatch.undo()
    train, known = blobs(180, **SHAPE)
    refitted = classifier().fit({name: train[name] for name in "ac"}, known)
    bar = refitted.score({name: views[name] for name in "ac"}, labels)
    monkeypatch.setattr(blas, "factorize", None)
    assert model.score(lacking, labels) > bar - 0.02


def test_a_rate_of_zero_leaves_complete_samples_to_the_joint_model(plain, unseen):
    adapting = classifier(failure_rate=0).fit(*blobs(180, **SHAPE))
    np.testing.assert_allclose(adapting.predict_proba(unseen[0]), plain.predict_proba(unseen[0]))
    with pytest.raises(InputError, match="cannot judge its views"):
        plain.view_health(unseen[0])


@pytest.mark.parametrize(
    "settings",
    [{"solver": "nystrom", "n_landmarks": 60}, {"likelihood": "probit"}, {"precision": "float32"}],
    ids=["landmarks", "probit", "float32"],
)
@pytest.mark.slow
def test_every_solver_withstands_a_frozen_view(settings, unseen, tmp_path):
    views, labels = unseen
    classifier(**settings).fit(*blobs(120, **SHAPE)).save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    assert loaded.score(half_failed(views, "frozen")[0], labels) > 0.9


def test_views_that_are_useless_alone_keep_their_accuracy():
    data = four_gaussians(seed=0)
    rows = np.random.default_rng(0).permutation(800)
    fitted = classifier().fit(data.isel(sample=rows[:80]))
    assert fitted.score(data.isel(sample=rows[80:])) > 0.9


def test_a_sample_whose_views_all_look_odd_together_is_not_given_the_prior():
    train, (views, truth) = sensors(200, 2), sensors(600, 3)
    models = regressor().fit(*train), regressor(failure_rate=0).fit(*train)
    fused, plain = (np.std(one.predict(views) - truth) for one in models)
    assert fused < 1.1 * plain


def test_in_regression_a_failure_adds_less_error_and_intervals_hold():
    train, (views, truth) = sensors(200, 0), sensors(600, 1)
    models = regressor().fit(*train), regressor(failure_rate=0).fit(*train)

    def error(fitted, given):
        return np.sqrt(np.mean((fitted.predict(given) - truth) ** 2))

    for kind in ("swap", "noise"):
        spoiled = half_failed(views, kind)[0]
        fused, plain = (error(one, spoiled) - error(models[1], views) for one in models)
        assert fused < plain / 2
        mean, deviation = models[0].predict(spoiled, return_std=True)
        assert 0.85 < np.mean(np.abs(mean - truth) < 1.645 * deviation) < 0.97


@pytest.mark.slow
def test_sound_views_that_add_up_to_the_target_pay_little():
    train, (views, truth) = waves(300), waves(1000, seed=1)
    models = regressor().fit(*train), regressor(failure_rate=0).fit(*train)
    fused, plain = (np.std(one.predict(views) - truth) for one in models)
    assert fused < 1.04 * plain


@pytest.mark.parametrize(("targets", "seed"), [(1, 0), (1, 5), (30, 0), (30, 5), (1000, 0)])
def test_unrelated_views_do_not_contradict_each_other_however_many_the_targets(targets, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(400, 16))
    y = X @ random.normal(size=(16, targets)) + random.normal(size=(400, targets))
    old, new = ({"a": X[at, :8], "b": X[at, 8:]} for at in (slice(100), slice(100, None)))
    fitted = regressor().fit(old, y[:100])
    for views in (old, new):
        assert monitor(fitted, views)["outcome"] == "ok"
        assert fitted.view_health(views).mean() > 0.75


@pytest.mark.slow
def test_a_view_that_drifts_and_is_still_right_keeps_its_say():
    def one_good_view(count, seed):
        views, labels = blobs(count, seed=seed, classes=10, widths=(20, 6, 6), spread=1.2)
        noise = np.random.default_rng(seed).normal(0, 2, (2, count, 6))
        return views | {"b": views["b"] + noise[0], "c": views["c"] + noise[1]}, labels

    seen, (views, labels) = one_good_view(200, 0), one_good_view(600, 1)
    fused, joint = (classifier(failure_rate=rate).fit(*seen) for rate in (0.3, 0))
    for gain in (0.6, 1.5):
        drifted = views | {"a": gain * views["a"] + (1 - gain) * views["a"].mean(axis=0)}
        dropped = fused.score(drifted | {"a": np.nan * views["a"]}, labels)
        whole = joint.score(drifted, labels)
        assert fused.score(drifted, labels) > whole - (whole - dropped) / 6


def test_a_sound_value_just_past_the_training_range_is_no_failure():
    X = np.random.default_rng(0).normal(size=(150, 2)).clip(-2.3, 2.3)
    fitted = regressor(views={"a": [0], "b": [1]}).fit(
        X, X.sum(axis=1) + 0.05 * np.sin(99 * X[:, 0])
    )
    new = np.array([[3.1, 0.2], [-0.3, -3.2], [80.0, 1.0]])
    np.testing.assert_allclose(fitted.predict(new), [3.3, -3.5, 1], atol=0.3)


def test_rare_large_errors_do_not_widen_every_interval():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 1400, 3))
    y, views = np.sin(2 * a[:, 0]) + b[:, 1] + 0.3 * random.standard_t(2, 1400), {"a": a, "b": b}
    mean, deviation = regressor().fit(take(views, slice(400)), y[:400]).predict(views, True)
    assert 0.86 < np.mean((np.abs(mean - y) < 1.645 * deviation)[400:]) < 0.945


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.slow
def test_weak_views_that_err_alike_do_not_outvote_a_strong_one(seed):
    random = np.random.default_rng(seed)
    y = random.integers(10, size=1300)

    def noisy(centres, deviation):
        return centres + deviation * random.normal(size=centres.shape)

    shared = noisy(random.normal(size=(10, 12))[y], 1.3)
    views = {"strong": noisy(random.normal(size=(10, 12))[y], 0.6)}
    views |= {f"weak{at}": noisy(shared, 0.3) for at in range(4)}
    train, test = ({v: views[v][at] for v in views} for at in (slice(300), slice(300, None)))
    model, plain = (classifier(failure_rate=rate).fit(train, y[:300]) for rate in (0.3, 0))
    assert model.score(test, y[300:]) > plain.score(test, y[300:]) - 0.02
    test["strong"] = test["strong"][::-1]
    assert model.score(test, y[300:]) > plain.score(test, y[300:]) + 0.2


def test_the_prediction_and_the_health_follow_the_formula(model, unseen):
    spoiled, inner = take(half_failed(unseen[0], "swap")[0], slice(24)), model.model_
    fusion, kernels = inner.fusion, inner.fusion.experts.kernels
    points = inner.kernel.embed(list(spoiled.values()), RowCodes.new(np.full(24, -1)), "float64")
    terms = inner.kernel.terms(points, inner.posterior.basis, inner.posterior.coefficients)
    evidence = fusion.evidence(inner.kernel, points, terms)
    alone, rest = (softmax(evidence.scores[:, at], 2) for at in (kernels.alone, kernels.without))
    products = alone * rest / np.exp(fusion.usual)
    lifts, prior = alone / np.exp(fusion.usual), np.exp(fusion.usual)
    others = prior * (lifts.prod(axis=1, keepdims=True) / lifts) ** fusion.agreement.slopes[:, None]
    agreement = (lifts * others).sum(axis=2) / others.sum(axis=2)
    odds = 0.3 / 0.7 / 3 * np.exp(evidence.surprise) / agreement
    joint = copy(model)
    joint.model_ = replace(inner, fusion=None)
    sound = (1 - fusion.product_share) * joint.predict_proba(spoiled)
    sound += fusion.product_share * (products / products.sum(axis=2, keepdims=True)).mean(axis=1)
    total = 1 + odds.sum(axis=1, keepdims=True)
    expected = (sound + (odds[..., None] * rest).sum(axis=1)) / total
    expected = softmax(fusion.sharpness * np.log(expected), axis=1)
    np.testing.assert_allclose(model.predict_proba(spoiled), expected, atol=1e-9)
    np.testing.assert_allclose(model.view_health(spoiled), 1 - odds / total, atol=1e-9)


@pytest.mark.slow
def test_extreme_samples_of_a_heavy_tail_pay_little():
    errors = []
    for seed in range(3):
        random = np.random.default_rng(seed)
        a, b = random.lognormal(size=(2, 1300, 2))
        y, views = 2 * a[:, 0] + b[:, 1] + 0.3 * random.normal(size=1300), {"a": a, "b": b}
        models = (
            regressor(failure_rate=rate).fit(take(views, slice(300)), y[:300]) for rate in (0.3, 0)
        )
        errors.append([np.mean(np.abs(one.predict(views) - y)[300:]) for one in models])
    fused, plain = np.mean(errors, axis=0)
    assert fused < 1.1 * plain


@pytest.mark.slow
def test_a_rare_defect_that_only_one_view_shows_is_still_found():
    def data(count, seed):
        random = np.random.default_rng(seed)
        defect, (a, b, c) = random.random(count) < 0.05, random.normal(size=(3, count, 6))
        return {"a": a + 2 * defect[:, None], "b": b, "c": c}, defect

    new, truth = data(4000, 99)
    found = [
        [
            classifier(failure_rate=rate).fit(*data(300, seed)).predict(new)[truth].mean()
            for rate in (0.3, 0)
        ]
        for seed in range(3)
    ]
    fused, plain = np.mean(found, axis=0)
    assert fused > plain - 0.015
