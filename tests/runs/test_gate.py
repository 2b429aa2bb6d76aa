import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score

from lmkl_dask.runs.retraining.gate import decide
from lmkl_dask.runs.retraining.paired import paired_test
from lmkl_dask.runs.retraining.policy import Policy
from lmkl_dask.runs.retraining.tally import Tally


def table(change, first=0, **columns):
    names = first + np.arange(len(change))
    return pd.DataFrame({"sample": names, "label": 0, "group": names, "change": change} | columns)


def night(ours, theirs, metric="accuracy", tally=None, first=0, **policy):
    """From each sample's loss under the candidate and the current model."""
    ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
    scores = [
        1 - one.mean() if metric == "accuracy" else one.mean() ** 0.5 for one in (ours, theirs)
    ]
    compared = {"samples": len(ours), "candidate": scores[0], "current": scores[1]}
    changes = table(ours - theirs, first)
    return decide(changes, compared, tally or Tally(1, metric), Policy(metric, **policy))


def rejections(losses, metric, moving=False, **policy):
    """Of a row of nights. With `moving`, each night has other samples."""
    current, tally, found = losses[0], None, []
    for number, ours in enumerate(losses[1:]):
        decision = night(ours, current, metric, tally, moving * number * len(ours), **policy)
        found.append(decision)
        if not decision.worse:
            current, tally = ours, decision.tally
    return found


@pytest.mark.parametrize("seed", range(5))
def test_the_p_values_are_scipys(seed):
    rng = np.random.default_rng(seed)
    ours, theirs = rng.gamma(2, size=(2, 60))
    groups, labels = rng.permutation(60) % 12, rng.choice(3, 60, p=[0.6, 0.3, 0.1])
    found = paired_test(table(ours - theirs))
    for p, side in ((found.p_worse, "greater"), (found.p_better, "less")):
        assert p == pytest.approx(stats.ttest_rel(ours, theirs, alternative=side).pvalue)
    sums = [np.bincount(groups, one) for one in (ours, theirs)]
    expected = stats.ttest_rel(*sums, alternative="greater").pvalue
    assert paired_test(table(ours - theirs, group=groups)).p_worse == pytest.approx(expected)

    change = 1.0 * (ours > 2) - (theirs > 2)
    counts = int((change > 0).sum()), int((change != 0).sum())
    found = paired_test(table(change))
    for p, side in ((found.p_worse, "greater"), (found.p_better, "less")):
        assert p == pytest.approx(stats.binomtest(*counts, alternative=side).pvalue)
    new, old = (balanced_accuracy_score(labels, (labels + (one > 2)) % 3) for one in (ours, theirs))
    assert paired_test(table(change, label=labels), True).total / 60 == pytest.approx(old - new)


def test_one_sample_of_44_is_noise_unless_the_user_says_otherwise():
    ours, theirs = np.arange(44) < 3, np.arange(44) < 2
    found = night(ours, theirs)
    assert not found.worse and not found.compared["decided"]
    assert "too small to decide" in found.reason
    assert [night(ours, theirs, tolerance=one).worse for one in (0, 0.01, 0.03)] == [1, 1, 0]
    assert not night(np.ones(44), theirs, tolerance=1).worse
    assert night(np.arange(1000) < 3, np.arange(1000) < 2).compared["decided"]


def test_a_ruined_model_is_rejected_on_the_smallest_holdout_and_a_trifle_on_none():
    assert night(np.ones(10), np.zeros(10)).worse
    assert night(np.full(10, np.nan), np.ones(10), "rmse").worse
    assert paired_test(table(np.ones(30), group=np.arange(30) % 2)).p_worse < 1e-6
    assert not night(np.arange(10000) < 90, np.zeros(10000)).worse


@pytest.mark.parametrize("metric", ["accuracy", "rmse"])
def test_noise_rejects_at_most_one_night_in_twenty(metric):
    """Models that err independently are the noisiest."""
    draws = np.random.default_rng(0).normal(size=(201, 50))
    nights = rejections(draws > 1 if metric == "accuracy" else draws**2, metric)
    assert sum(one.worse for one in nights) <= 10


def test_five_points_show_on_1000_samples():
    """A fifth of the answers differ."""
    changes = np.random.default_rng(0).choice([1, -1, 0], (200, 1000), p=[0.125, 0.075, 0.8])
    assert sum(night(one > 0, one < 0).worse for one in changes) >= 190


@pytest.mark.parametrize("moving", [False, True])
@pytest.mark.parametrize("tolerance", [None, 0.01])
def test_small_losses_do_not_add_up_unseen(tolerance, moving):
    losses = np.arange(1000) < 50 + 3 * np.arange(8)[:, None]
    nights = rejections(losses, "accuracy", moving, tolerance=tolerance)
    assert ["added up" in one.reason for one in nights[:4]] == [0, 0, 0, 1]
    assert "Since version 1, losses have added up to 1.2 points" in nights[3].reason
    assert [one.worse for one in nights] == [False] * 3 + [tolerance is None] * 4


def test_a_clear_gain_is_no_credit_for_later_losses():
    losses = np.arange(1000) < np.array([200, 50, 50, 54, 58, 62])[:, None]
    assert [one.worse for one in rejections(losses, "accuracy")] == [0, 0, 0, 0, 1]
