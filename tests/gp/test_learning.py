"""What the model should learn, on data where the answer is known."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import lsq_linear, minimize_scalar, rosen, rosen_der
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, roc_auc_score

from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.data.examples import digits, four_gaussians, spoil
from lmkl_dask.errors import DataWarning
from lmkl_dask.gp import deadline
from lmkl_dask.gp.learning import optimizer, stages
from lmkl_dask.gp.learning.quasi_newton import Curvature, refine
from lmkl_dask.gp.likelihoods import Observed
from lmkl_dask.gp.likelihoods.classes import best_temperature
from lmkl_dask.gp.planning import timing
from tests.problems import blobs, classifier, regressor, take, waves


@pytest.mark.parametrize(
    ("settings", "low", "high"),
    [
        ({"recipe": "paper"}, 0.9, 1),
        ({"recipe": "paper", "clustering": "spectral"}, 0.9, 1),
        ({"recipe": "paper", "n_clusters": 1}, 0.4, 0.6),
        ({}, 0.9, 1),
    ],
)
@pytest.mark.filterwarnings("ignore:A weight reached")
def test_four_gaussians_need_local_weights(settings, low, high):
    model = classifier(**settings).fit(four_gaussians(30))
    assert low < model.score(four_gaussians(seed=1)) <= high


def test_unlabelled_samples_join_the_clustering():
    few, many = four_gaussians(3), four_gaussians(seed=1)
    clusters = classifier(max_iter=0).fit(few, unlabelled=many).posterior(many)["cluster"].values
    assert min(np.bincount(corner).max() for corner in clusters.reshape(4, -1)) > 175


@pytest.mark.parametrize("kind", ["babble", "scramble"])
def test_trust_finds_the_spoiled_views(kind):
    data, spoiled = spoil(digits().isel(sample=slice(700)), kind)
    model, unseen = (
        classifier().fit(data.isel(sample=slice(400))),
        data.isel(sample=slice(400, None)),
    )
    trust = model.view_weights(unseen).sel(view=list(data)).values
    assert roc_auc_score(spoiled[400:].ravel(), -(trust / trust.mean(axis=0)).ravel()) > 0.7
    loss = model.loo_scores_.sel(metric="log_loss")
    assert loss.sel(model="learned") < loss.sel(model="plain average")


def test_units_do_not_decide_the_weights():
    views, labels = blobs()
    plain, scaled = (
        classifier(kernels="linear").fit(views | {"a": factor * views["a"]}, labels).weights_
        for factor in (1, 1000)
    )
    np.testing.assert_allclose(scaled, plain, atol=1e-2)


def test_copies_and_the_order_of_rows_change_nothing():
    (views, labels), new = blobs(), blobs(40, seed=1)[0]
    rows = np.random.default_rng(0).permutation(180) % 90
    doubled = classifier().fit(take(views, rows), labels[rows]).predict_proba(new)
    np.testing.assert_allclose(
        doubled, classifier().fit(views, labels).predict_proba(new), atol=1e-6
    )


def test_copies_with_conflicting_labels_fit_without_noise():
    (views, labels), rows = blobs(), np.arange(270) % 90
    conflicting = np.where(np.arange(270) < 20, (labels[rows] + 1) % 3, labels[rows])
    model = classifier(noise=1e-12, failure_rate=0).fit(take(views, rows), conflicting)
    assert model.score(views, labels) == 1 and model.jitter_ <= 1e-4


def test_near_copies_draw_a_warning_unless_they_are_grouped():
    (views, labels), rows = blobs(60, spread=2.5, widths=(6, 6)), np.arange(180) % 60
    rng = np.random.default_rng(0)
    noisy = {name: view[rows] + 0.01 * rng.normal(size=(180, 6)) for name, view in views.items()}
    with pytest.warns(DataWarning, match="near-copy"):
        fooled = classifier().fit(noisy, labels[rows])
    honest = classifier().fit(noisy, labels[rows], groups=rows)
    claimed = [m.loo_scores_.sel(model="learned", metric="accuracy") for m in (fooled, honest)]
    truth = honest.score(*blobs(600, seed=1, spread=2.5, widths=(6, 6)))
    assert claimed[0] > 0.99 and abs(claimed[1] - truth) < 0.15


def test_missing_views_are_carried_by_the_others():
    train, test = (
        spoil(make_dataset(*blobs(240, seed=s, spread=0.5)), "missing", 0.5, s) for s in (0, 1)
    )
    model = classifier().fit(train[0])
    trust = model.view_weights(test[0]).sel(view=["a", "b"]).values
    assert model.score(test[0]) > 0.9 and ((trust == 0) == test[1]).all()


@pytest.mark.slow
def test_a_view_that_fails_only_at_prediction_leaves_probabilities_calibrated():
    gaps = []
    for seed in range(3):
        (views, labels), (new, truth) = (blobs(n, 3, n + seed, 2.5, (12, 12)) for n in (300, 900))
        model = classifier(allow_absent_views=True).fit(views, labels)
        found = model.predict_proba({"b": new["b"]})
        best = classifier().fit(views["b"], labels).predict_proba(new["b"])
        assert log_loss(truth, found) < log_loss(truth, best) + 0.05
        gaps.append(found.max(axis=1).mean() - np.mean(found.argmax(axis=1) == truth))
    assert np.abs(gaps).max() < 0.06


def test_a_sample_without_views_gets_the_prior():
    views, labels = blobs(100)
    model = classifier().fit(views, labels == 0)
    with pytest.warns(DataWarning, match="no view"):
        found = model.predict_proba({name: view[:1] * np.nan for name, view in views.items()})
    np.testing.assert_allclose(found, [[0.66, 0.34]])


def test_intervals_cover_several_targets():
    (views, y), (new, truth) = waves(300), waves(1000, seed=1)
    mean, deviation = regressor().fit(views, np.c_[y, 5 - 100 * y]).predict(new, return_std=True)
    covered = np.mean(np.abs(mean - np.c_[truth, 5 - 100 * truth]) < 1.645 * deviation, axis=0)
    assert ((covered > 0.85) & (covered < 0.95)).all()


@pytest.mark.slow
def test_intervals_widen_to_cover_what_a_lost_view_explained():
    covered = []
    for seed in (0, 2, 4):
        (views, y), (new, truth) = waves(300, seed), waves(1000, seed + 1)
        new["b"][:] = np.nan
        mean, deviation = regressor().fit(views, y).predict(new, return_std=True)
        covered.append(np.mean(np.abs(mean - truth) < 1.645 * deviation))
    assert min(covered) > 0.85 and np.mean(covered) < 0.95


def test_widths_by_cross_validation_find_a_fine_structure():
    x = np.random.default_rng(0).uniform(0, 1, (300, 1))
    y = np.sin(25 * x[:, 0])
    scores = [
        regressor(recipe="paper", n_clusters=1, learn_weights=False, widths=widths)
        .fit(x[:200], y[:200])
        .score(x[200:], y[200:])
        for widths in ("fixed", "cv")
    ]
    assert scores[0] < 0.5 < 0.9 < scores[1]


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.slow
def test_a_first_stage_on_a_subset_leads_to_the_same_loss_sooner(monkeypatch, precision):
    views, labels = blobs(450)
    labels[::7] = labels[::-7]
    direct = classifier(failure_rate=0).fit(views, labels)
    monkeypatch.setitem(timing._STAGED_FROM, True, 400)
    staged = classifier(failure_rate=0, precision=precision).fit(views, labels)
    assert staged.history_[0] < direct.history_[0]
    assert staged.history_[-1].item() == pytest.approx(direct.history_[-1].item(), abs=1)


@pytest.mark.filterwarnings("ignore::lmkl_dask.errors.NumericalWarning")
def test_learning_goes_on_in_float64_when_the_noise_turns_out_too_small(monkeypatch):
    used, real = [], stages.GramTensor
    monkeypatch.setattr(stages, "GramTensor", lambda *args: used.append(args[-1]) or real(*args))
    monkeypatch.setitem(timing._STAGED_FROM, True, 100)
    inputs = np.random.default_rng(0).uniform(size=(150, 2))
    model = regressor(precision="float32", scaling="standard", failure_rate=0)
    model.fit(inputs, np.sin(5 * inputs).prod(axis=1))
    assert used[0] == np.float32 and used[-1] == np.float64


@pytest.mark.parametrize("seed", range(5))
def test_refining_ends_at_the_minimum_within_bounds_from_a_wrong_curvature(seed):
    rng = np.random.default_rng(seed)
    matrix, wanted, bounds = rng.normal(size=(30, 8)), 3 * rng.normal(size=30), (-0.3, 0.5)

    def evaluate(point):
        errors = matrix @ point - wanted
        return errors @ errors / 2, errors @ matrix

    points = rng.normal(size=(4, 8))
    curvature = Curvature(points, [evaluate(point)[1] / 30 for point in points])
    found = refine(evaluate, np.zeros(8), np.tile(bounds, (8, 1)), curvature, 100, 1e-8, len)
    np.testing.assert_allclose(found.point, lsq_linear(matrix, wanted, bounds).x, atol=1e-3)
    assert found.converged and (np.diff(found.losses) < 0).all()


@pytest.mark.parametrize("knows_curvature", [False, True])
def test_no_evaluation_begins_that_would_end_past_the_deadline(monkeypatch, knows_curvature):
    losses = []

    def evaluate(point):
        losses.append(rosen(point))
        return losses[-1], rosen_der(point)

    # Each evaluation takes ten seconds of this clock.
    clock = SimpleNamespace(monotonic=lambda: 10.0 * len(losses))
    for module in (deadline, optimizer):
        monkeypatch.setattr(module, "time", clock)
    curvature = Curvature([np.zeros(4)], [np.zeros(4)]) if knows_curvature else None
    descent = optimizer.Descent(evaluate, None, deadline.Deadline(79))
    found = descent.run(np.zeros(4), np.tile([-2, 2], (4, 1)), 100, 0, dict, curvature)
    assert len(losses) == descent.evaluations == 7 and descent.out_of_time
    assert rosen(found.point) == min(losses) == pytest.approx(found.losses[-1])


def test_a_fit_without_time_skips_trials_and_learning_but_warns_of_nothing(monkeypatch):
    views, labels = blobs()
    assert not classifier().fit(views, labels).out_of_time_
    monkeypatch.setattr(deadline.Deadline, "seconds_left", -1.0)
    for trial in ("choose_scaling", "choose_shapes"):
        monkeypatch.delattr(f"lmkl_dask.gp.selection.layers.{trial}")
    model = classifier().fit(views, labels)
    assert model.out_of_time_ and model.converged_ and model.model_.summary.evaluations == 0
    assert model.score(views, labels) > 0.9


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize("signal", [-1, 0, 1, 10])
def test_the_best_temperature_is_that_of_a_plain_search(signal, scale):
    rng = np.random.default_rng(3)
    values, weights = np.eye(5)[rng.integers(5, size=80)], rng.uniform(0.5, 2, 80)
    scores = scale * (signal * values + rng.normal(size=values.shape))
    observed = Observed(values, values, weights, weights, weights, weights, np.zeros(80, bool))

    def loss(log_tau):
        return -weights @ (values * log_softmax(np.exp(log_tau) * scores, axis=1)).sum(axis=1)

    best = minimize_scalar(lambda x: loss(x) + (x - np.log(2)) ** 2 / 2, bounds=(-12, 12)).x
    expected = (np.exp(best), loss(best))
    assert best_temperature(scores, observed) == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_too_few_iterations_are_reported():
    with pytest.warns(ConvergenceWarning):
        assert not classifier(max_iter=1).fit(*blobs()).converged_


def test_a_constant_view_is_flagged_and_harmless():
    views, labels = blobs()
    with pytest.warns(DataWarning, match="'flat' is constant"):
        model = classifier().fit(views | {"flat": np.ones((90, 3))}, labels)
    assert model.weights_.sel(view="flat") == 0
    assert model.score(views | {"flat": np.ones((90, 3))}, labels) > 0.8
