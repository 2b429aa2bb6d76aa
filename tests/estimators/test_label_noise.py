"""The audit's rule on scores whose true posterior is known."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.neighbors import NearestNeighbors

from lmkl_dask.diagnostics.audit.wrong_labels import judge_classes, judge_tags

COUNT = 2000


def overlapping(classes, gap=2.5):
    """The exact logits of Gaussian classes, and the true class of each sample."""
    rng, truth = np.random.default_rng(0), np.arange(COUNT) % classes
    return gap * (gap * np.eye(classes)[truth] + rng.normal(size=(COUNT, classes))), truth


def judged(logits, given):
    others = NearestNeighbors(n_neighbors=10, algorithm="brute").fit(logits).kneighbors()[1]
    return judge_classes(logits, given, given[others], np.ones(COUNT, bool))


@pytest.mark.parametrize("classes", [2, 8])
@pytest.mark.parametrize("kind", ["uniform", "pairs", "runner-up"])
@pytest.mark.parametrize("share", [0.2, 0.35])
def test_wrong_labels_of_any_kind_are_flagged_and_counted(classes, kind, share):
    (logits, truth), rng = overlapping(classes), np.random.default_rng(1)
    other = {
        "uniform": (truth + rng.integers(1, classes, COUNT)) % classes,
        "pairs": (truth + 1) % classes,
        "runner-up": (logits - 100 * np.eye(classes)[truth]).argmax(axis=1),
    }[kind]
    wrong = rng.random(COUNT) < share
    verdict = judged(logits, np.where(wrong, other, truth))
    assert verdict.share == pytest.approx(share, abs=0.07)
    assert verdict.suspect[wrong].mean() > 0.5
    assert wrong[verdict.suspect].mean() > (0.65 if kind == "runner-up" else 0.85)


@pytest.mark.parametrize(("classes", "gap"), [(2, 0.5), (2, 2), (8, 1), (8, 2.5)])
def test_overlap_is_no_wrong_label(classes, gap):
    verdict = judged(*overlapping(classes, gap))
    assert verdict.share == 0 and not verdict.suspect.any()


def test_far_errors_that_spare_the_clear_samples_are_the_models_own():
    (logits, _), rng = overlapping(8), np.random.default_rng(1)
    margins = np.diff(np.sort(logits)[:, -2:]).ravel()
    slopes = np.where(margins < np.quantile(margins, 0.7), 0.3, 1.5)[:, None]
    given = (slopes * logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert softmax(logits, axis=1)[np.arange(COUNT), given].min() < 1e-3
    assert not judged(logits, given).suspect.any()


def test_a_class_that_is_never_predicted_is_not_blamed():
    logits, given = overlapping(4, 5)
    given[:40] = 4
    assert not judged(np.column_stack([logits, np.full(COUNT, -9)]), given).suspect.any()


def test_forgotten_tags_are_found_though_none_is_added():
    rng = np.random.default_rng(0)
    logits = rng.normal(-6, 8, (COUNT, 3))
    truth = logits + rng.logistic(size=logits.shape) > 0
    given = truth & (rng.random(truth.shape) > 0.2)
    wrong, verdict = (given != truth).any(axis=1), judge_tags(logits, given, np.ones(COUNT, bool))
    assert verdict.share == pytest.approx(wrong.mean(), abs=0.03)
    assert verdict.suspect[wrong].mean() > 0.5 and wrong[verdict.suspect].mean() > 0.9
