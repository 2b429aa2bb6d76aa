"""Thresholds for a wanted precision or recall."""

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score

from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.estimators.method import method_of
from tests.problems import blobs, classifier, tagged

SCORES = {"precision": precision_score, "recall": recall_score}
PROBLEMS = {
    "two classes": lambda count, seed: blobs(count, 2, seed, spread=1.0),
    "three classes": lambda count, seed: blobs(count, 3, seed, spread=1.0),
    "tags": lambda count, seed: tagged(count, seed, bars=(0.0, 0.4, 0.7)),
}


@pytest.mark.parametrize("problem", PROBLEMS)
def test_the_wanted_figure_is_about_met_on_new_data(problem):
    model = classifier(max_iter=0).fit(*PROBLEMS[problem](400, 0))
    views, labels = PROBLEMS[problem](2000, 1)
    truth = labels if labels.ndim == 2 else np.eye(labels.max() + 1)[labels]
    probability = model.predict_proba(views)
    for figure, score in SCORES.items():
        found = model.choose_thresholds(**{figure: 0.9})
        assert set(found["status"].values) == {"ok"} and (found[figure] >= 0.9).all()
        new = score(truth, probability >= found["threshold"].values, average=None)
        assert new.mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("figure", SCORES)
def test_the_reported_figures_are_those_of_scikit_learn(figure):
    model = classifier(max_iter=0, failure_rate=0).fit(*PROBLEMS["tags"](200, 0))
    held, found = method_of(model).leave_one_out(), model.choose_thresholds(**{figure: 0.8})
    flags = held.probability >= found["threshold"].values
    for name, score in SCORES.items():
        np.testing.assert_allclose(found[name], score(held.truth, flags, average=None))


@pytest.mark.slow
def test_thresholds_follow_what_the_fusion_does_to_the_probabilities():
    old, (views, labels) = (blobs(n, 3, n, 1.5, (6, 6, 6)) for n in (400, 3000))
    recalls = []
    for rate in (0, 0.5):
        model = classifier(max_iter=0, failure_rate=rate).fit(*old)
        found = model.choose_thresholds(recall=0.6)["threshold"].values
        flags = model.predict_proba(views) >= found
        recalls.append(recall_score(np.eye(3)[labels], flags, average="macro"))
    assert recalls[1] == pytest.approx(recalls[0], abs=0.03)


def test_a_figure_out_of_reach_or_on_few_positives_is_named():
    views, tags = tagged(200)
    tags[:, 1] = np.arange(200) % 50 == 0
    tags[:, 2] = views["a"][:, 0] > np.sort(views["a"][:, 0])[-9]
    model = classifier(max_iter=0).fit(views, tags)
    with pytest.warns(DataWarning) as caught:
        found = model.choose_thresholds(precision=0.7)
    assert found["status"].values.tolist() == ["ok", "unreachable", "uncertain"]
    assert "No threshold reaches a precision of 0.7 for '1'" in str(caught[0].message)
    assert "too few positives for '2'" in str(caught[1].message)
    assert not (model.predict_proba(views) >= found["threshold"].values)[:, 1].any()
    with pytest.warns(DataWarning, match="too few positives for '0', '1', '2'"):
        assert (model.choose_thresholds(recall=1)["recall"] == 1).all()


def test_what_has_no_threshold_is_refused():
    model = classifier(max_iter=0).fit(*blobs(30))
    for wanted in ({}, {"precision": 0.9, "recall": 0.9}, {"recall": 90}, {"precision": np.nan}):
        with pytest.raises(InputError, match=r"only one|at most 1"):
            model.choose_thresholds(**wanted)
    with pytest.raises(InputError, match="leave-one-out probabilities"):
        classifier(max_iter=0, likelihood="probit").fit(*blobs(30)).choose_thresholds(recall=0.9)
