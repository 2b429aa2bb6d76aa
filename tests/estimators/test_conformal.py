"""Label sets and intervals cover what they say, and agree with the textbook's split method."""

from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel

from lmkl_dask import load
from lmkl_dask.errors import DataWarning, InputError
from tests.problems import blobs, classifier, regressor, tagged, waves

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUICK = {"max_iter": 5, "scaling": "standard"}


def overlapping(count, seed):
    return blobs(count, classes=5, seed=seed, spread=1.8)


def two_targets(count, seed):
    """One is clean, and the other is large, with heavy-tailed noise."""
    views, y = waves(count, seed, noise=0.05)
    noise = np.random.default_rng(seed + 50).standard_t(2, count)
    return views, pd.DataFrame({"clean": y, "wild": 100 * (views["b"][:, 0] + noise)})


@pytest.fixture(scope="module")
def classes():
    return classifier(**QUICK).fit(*overlapping(400, 0))


@pytest.fixture(scope="module")
def targets():
    return regressor(**QUICK).fit(*two_targets(400, 0))


def test_sets_from_leave_one_out_cover_new_samples(classes):
    X, y = overlapping(2000, 1)
    smaller = np.zeros((2000, 5), bool)
    for coverage in (0.8, 0.9, 0.97):
        members = classes.predict_set(X, coverage)
        assert members[np.arange(2000), y].mean() == pytest.approx(coverage, abs=0.035)
        assert (members >= smaller).all()
        smaller = members


def test_a_likely_label_is_always_in_the_set_and_a_sample_like_no_class_gets_none():
    model, (X, _) = classifier(**QUICK).fit(*blobs(spread=0.3)), blobs(60, seed=1, spread=0.3)
    X["a"][0] = X["b"][0] = np.nan
    with pytest.warns(DataWarning, match="no view"):
        members, predicted = model.predict_set(X), model.predict(X)
    assert not members[0].any()
    assert_array_equal(members[1:], np.eye(3, dtype=bool)[predicted[1:]])


@pytest.mark.slow
def test_given_samples_make_split_sets_that_are_saved_until_the_next_solve(classes, tmp_path):
    (given, y), (X, _) = overlapping(99, 2), overlapping(200, 3)
    least = np.sort(classes.predict_proba(given)[np.arange(99), y])[9]
    model = copy(classes).conformalize(given, y)
    model.save(tmp_path / "model.zarr")
    model = load(tmp_path / "model.zarr")
    assert_array_equal(model.predict_set(X), classes.predict_proba(X) >= least)
    assert model.predict_set(given)[np.arange(99), y].sum() == 90
    assert model.partial_fit(given, y).model_.conformal is None


def test_a_set_of_tags_holds_all_tags_of_its_sample():
    model, (X, tags) = classifier(**QUICK).fit(*tagged(300)), tagged(1500, seed=1)
    assert (model.predict_set(X) >= tags).all(axis=1).mean() == pytest.approx(0.9, abs=0.04)
    given, tags = tagged(99, seed=2)
    assert (model.conformalize(given, tags).predict_set(given) >= tags).all(axis=1).sum() == 90


def test_intervals_cover_each_target_also_in_heavy_tails(targets):
    X, y = two_targets(2000, 1)
    for coverage, tolerance in ((0.5, 0.07), (0.9, 0.04), (0.99, 0.012)):
        lower, upper = targets.predict_interval(X, coverage)
        assert_allclose(((lower <= y) & (y <= upper)).mean(), coverage, atol=tolerance)


@pytest.mark.parametrize(("offset", "heavy"), [(1e8, 1), (0, 100)])
def test_intervals_cover_targets_far_from_zero_and_under_uneven_weights(offset, heavy):
    (views, y), (X, truth) = waves(200), waves(1000, 1)
    model = regressor(**QUICK).fit(views, y + offset, np.where(np.arange(200) < 10, heavy, 1))
    lower, upper = np.array(model.predict_interval(X)) - offset
    assert np.mean((lower <= truth) & (truth <= upper)) == pytest.approx(0.91, abs=0.05)


def test_given_targets_are_matched_by_name_and_scale_the_deviations(targets):
    (given, y), (X, _) = two_targets(99, 2), two_targets(20, 3)
    mean, std = targets.predict(given, return_std=True)
    factors = np.sort(np.abs(y.to_numpy() - mean) / std, axis=0)[89]
    mean, std = targets.predict(X, return_std=True)
    found = copy(targets).conformalize(given, y[["wild", "clean"]]).predict_interval(X)
    assert_allclose(found, [mean - factors * std, mean + factors * std])
    with pytest.raises(InputError, match="has the targets"):
        copy(targets).conformalize(given, y.rename(columns={"wild": "tame"}))
    with pytest.raises(InputError, match="2 targets, and the data 1"):
        copy(targets).conformalize(given, y["wild"].to_numpy())


def test_without_variances_all_intervals_have_the_width_of_the_held_out_errors(targets):
    older, record = copy(targets), targets.model_.record
    held = replace(record.answers, deviation=record.answers.deviation[:, :0])
    older.model_ = replace(older.model_, record=replace(record, answers=held))
    lower, upper = older.predict_interval(two_targets(5, 1)[0])
    half = np.sort(np.abs(held.values - held.truth), axis=0)[366]  # 91.5% of 401
    assert_allclose(upper - lower, np.tile(2 * half, (5, 1)), rtol=1e-6)

    views, y = waves(700)
    gram = rbf_kernel(np.hstack(list(views.values())), gamma=0.1)[:, :200]
    model = regressor(kernels="precomputed", max_iter=5).fit(gram[:200], y[:200])
    lower, upper = model.predict_interval(gram[200:])
    assert np.mean((lower <= y[200:]) & (y[200:] <= upper)) == pytest.approx(0.9, abs=0.05)


@pytest.mark.slow
def test_the_probit_needs_given_samples():
    model = classifier(likelihood="probit", **QUICK).fit(*overlapping(60, 0))
    X, y = overlapping(99, 1)
    with pytest.raises(InputError, match="conformalize"):
        model.predict_set(X)
    assert model.conformalize(X, y).predict_set(X)[np.arange(99), y].sum() == 90


def test_too_few_samples_rule_nothing_out(classes, targets):
    with pytest.warns(DataWarning, match="needs 999 held-out samples, and there are 400"):
        assert classes.predict_set(overlapping(9, 1)[0], 0.999).all()
    with pytest.warns(DataWarning, match="needs 999"):
        assert np.isinf(targets.predict_interval(two_targets(9, 1)[0], 0.999)).all()


def test_samples_that_would_void_the_guarantee_are_named(classes):
    X, y = overlapping(50, 1)
    with pytest.warns(DataWarning, match="400 of these 400 samples are also in the training"):
        copy(classes).conformalize(*overlapping(400, 0))
    with pytest.warns(DataWarning, match="their 10 samples"):
        assert copy(classes).conformalize(X, y + 1).predict_set(X).all()
    with pytest.raises(InputError, match="lacks the classes 'c0'"):
        copy(classes).conformalize(X, np.char.add("c", y.astype(str)))
    with pytest.raises(InputError, match="need labels"):
        copy(classes).conformalize(X)


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "0.9", None, True])
def test_a_coverage_is_a_share(classes, targets, coverage):
    for method in (classes.predict_set, targets.predict_interval):
        with pytest.raises(InputError, match="above 0 and below 1"):
            method({}, coverage)


def test_a_fit_comes_first():
    for method in (classifier().predict_set, regressor().predict_interval, regressor().explain):
        with pytest.raises(NotFittedError):
            method(waves()[0])
