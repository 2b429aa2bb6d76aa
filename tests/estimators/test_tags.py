"""Tags through the classifier."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, average_precision_score, log_loss
from sklearn.model_selection import cross_val_predict, cross_val_score

from lmkl_dask import load, make_dataset, monitor
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.estimators.method import has_tags, method_of
from lmkl_dask.mkl import FixedMKLClassifier
from tests.problems import classifier, tagged, take

NAMES = ["sun", "=sea", "fog"]
VIEWS, TAGS = tagged()
NEW, TRUTH = tagged(1000, seed=1)
QUICK = {"max_iter": 0}


@pytest.fixture(scope="module")
def model():
    return classifier().fit(VIEWS, pd.DataFrame(TAGS, columns=NAMES))


def loss(probability, truth=TRUTH):
    return log_loss(truth.ravel(), probability.ravel())


def linear_loss(names, seen=VIEWS, tags=TAGS):
    """Of logistic regression on these views, which is about the best that this data allows."""
    old, new = (np.hstack([views[name] for name in names]) for views in (seen, NEW))
    found = [LogisticRegression().fit(old, tag).predict_proba(new)[:, 1] for tag in tags.T]
    return loss(np.column_stack(found))


@pytest.mark.slow
def test_the_loss_is_near_the_least_that_the_data_allows():
    ratios = [
        loss(classifier().fit(*data).predict_proba(NEW)) / linear_loss("abc", *data)
        for data in (tagged(seed=seed) for seed in (0, 2, 3))
    ]
    assert np.mean(ratios) < 1.1


def test_probabilities_are_calibrated_and_the_methods_agree(model):
    found = model.predict_proba(NEW)
    assert model.classes_.tolist() == NAMES
    np.testing.assert_allclose(found.mean(axis=0), TRUTH.mean(axis=0), atol=0.04)
    np.testing.assert_allclose(expit(model.decision_function(NEW)), found, atol=1e-9)
    np.testing.assert_array_equal(model.predict(NEW), found > 0.5)
    turned = pd.DataFrame(TRUTH, columns=NAMES).iloc[:, ::-1]
    assert model.score(NEW, turned) == accuracy_score(TRUTH, found > 0.5)


def test_leave_one_out_scores_are_those_of_scikit_learn(model):
    truth, probability = TAGS, model.held_out()["probability"].values
    expected = [average_precision_score(truth, probability), loss(probability, truth)]
    assert method_of(model).leave_one_out().truth.sum() == TAGS.sum()
    np.testing.assert_allclose(model.loo_scores_.sel(model="learned"), expected, atol=1e-5)


@pytest.mark.slow
def test_every_form_of_tags_gives_one_model():
    expected = classifier(**QUICK).fit(VIEWS, TAGS).predict_proba(VIEWS)
    forms = [TAGS > 0, 2.0 * TAGS - 1, sparse.csr_matrix(TAGS), np.where(TAGS, "Yes", "no")]
    for given in [*((VIEWS, form) for form in forms), (make_dataset(VIEWS, TAGS),)]:
        found = classifier(**QUICK).fit(*given)
        np.testing.assert_allclose(found.predict_proba(VIEWS), expected)
    assert found.score(VIEWS, forms[2]) == found.score(VIEWS, forms[1]) == found.score(given[0])
    assert not has_tags(found.fit(VIEWS, TAGS[:, 0])) and found.predict(VIEWS).ndim == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "iterative"},
        {"solver": "nystrom", "n_landmarks": 80},
        {"objective": "likelihood", "center_targets": False},
    ],
)
def test_other_solvers_and_objectives_do_about_as_well(model, settings):
    found = classifier(**settings).fit(VIEWS, TAGS).predict_proba(NEW)
    assert loss(found) < 1.1 * loss(model.predict_proba(NEW))


def test_a_weight_of_two_is_a_copy_and_one_of_zero_leaves_the_sample_out():
    weights = np.arange(len(TAGS)) % 3
    rows = np.repeat(np.arange(len(TAGS)), weights)
    weighted = classifier(**QUICK).fit(VIEWS, TAGS, weights).predict_proba(VIEWS)
    copied = classifier(**QUICK).fit(take(VIEWS, rows), TAGS[rows]).predict_proba(VIEWS)
    np.testing.assert_allclose(weighted, copied, atol=1e-7)


def test_groups_are_left_out_together_and_predicted_together():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(50), 3)
    views = {"a": rng.normal(size=(50, 6))[groups] + 0.1 * rng.normal(size=(150, 6))}
    model = classifier(**QUICK).fit(views, rng.integers(0, 2, (50, 3))[groups], groups=groups)
    assert model.loo_scores_.sel(model="learned", metric="log_loss") > 0.6
    pooled, means = model.predict_groups(views, groups), model.predict_proba(views)
    np.testing.assert_allclose(pooled["probability"], means.reshape(50, 3, 3).mean(axis=1))
    np.testing.assert_array_equal(pooled["prediction"], pooled["probability"] > 0.5)


def test_a_missing_or_failed_view_is_made_up_for(model):
    for spoiled in (np.full_like(NEW["a"], np.nan), NEW["a"] * 30):
        assert loss(model.predict_proba(NEW | {"a": spoiled})) < 1.15 * linear_loss("bc")
    swapped = NEW | {"a": NEW["a"][::-1]}
    assert model.view_health(swapped).mean("sample").idxmin().item() == "a"
    statuses = [view["status"] for view in monitor(model, swapped)["views"].values()]
    assert statuses == ["faulty", "ok", "ok"]
    with pytest.warns(DataWarning, match="no view"):
        blind = model.predict_proba({name: np.full((1, 5), np.nan) for name in NEW})
    np.testing.assert_allclose(blind[0], TAGS.mean(axis=0), atol=0.005)


def test_another_mix_of_tags_is_no_fault(model):
    assert monitor(model, NEW)["notes"] == []
    found = monitor(model, take(NEW, TRUTH[:, 2] == 1))
    assert found["outcome"] == "ok" and "mix of tags" in found["notes"][0]


def test_tags_that_hardly_vary_are_named_and_keep_their_rates():
    odd = np.column_stack([TAGS, np.zeros(150), np.ones(150), np.arange(150) == 7])
    with pytest.warns(DataWarning) as caught:
        model = classifier().fit(VIEWS, odd)
    assert [str(one.message)[-4:] for one in caught] == ["'3'.", "'4'.", "'5'."]
    for views in (NEW, NEW | {"a": np.full_like(NEW["a"], np.nan)}):
        found = model.predict_proba(views)
        assert found[:, 3].max() < 0.01 < 0.99 < found[:, 4].min() and found[:, 5].mean() < 0.02
        assert loss(found[:, :3]) < 1.15 * linear_loss("bc")


def test_partial_fit_matches_tags_by_name_and_learns_one_that_was_never_set():
    first = pd.DataFrame(TAGS, columns=NAMES)[TAGS[:, 2] == 0]
    with pytest.warns(DataWarning, match="fog"):
        model = classifier().fit(take(VIEWS, first.index), first.reset_index(drop=True))
    views, tags = tagged(300, seed=2)
    more = pd.DataFrame(tags, columns=NAMES).iloc[:, ::-1]
    assert loss(model.partial_fit(views, more).predict_proba(NEW)) < 1.15 * linear_loss("abc")
    with pytest.raises(InputError, match="lacks 'fog'"):
        model.partial_fit(views, more.rename(columns={"fog": "mist"}))
    with pytest.raises(InputError, match="3 tags, and the data 2"):
        model.partial_fit(views, tags[:, :2])


def test_a_saved_model_gives_the_same_answers(model, tmp_path):
    model.save(tmp_path / "model.zarr")
    loaded, views = load(tmp_path / "model.zarr"), NEW | {"a": NEW["a"][::-1]}
    np.testing.assert_array_equal(loaded.predict_proba(views), model.predict_proba(views))
    assert loaded.classes_.tolist() == NAMES and monitor(loaded, views) == monitor(model, views)


def test_scikit_learn_cross_validates_tags():
    given = (classifier(**QUICK), VIEWS["a"], TAGS)
    found = cross_val_predict(*given, cv=2, method="predict_proba")
    expected = [average_precision_score(TAGS[at], found[at]) for at in (slice(75), slice(75, None))]
    np.testing.assert_allclose(cross_val_score(*given, cv=2, scoring="average_precision"), expected)


@pytest.mark.parametrize(
    ("estimator", "tags", "message"),
    [
        (classifier(likelihood="probit"), TAGS, "probit"),
        (classifier(class_weight="balanced"), TAGS, "class_weight"),
        (FixedMKLClassifier(), TAGS, "Only the localized"),
        (classifier(), TAGS * [1, 2, 1], "has 2 in row .* of column 1"),
        (classifier(), TAGS * [1, 1, -1], "has -1 in row"),
        (classifier(), np.where(TAGS, np.nan, 0), "has nan in row"),
        (classifier(), 0 * TAGS, "same tags"),
        (classifier(), pd.DataFrame(TAGS, columns=list("xyx")), "same name: 'x'"),
    ],
)
def test_what_cannot_be_learned_is_refused(estimator, tags, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(VIEWS, tags)
