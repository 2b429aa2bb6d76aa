import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from lmkl_dask import LocalizedGPClassifier, LocalizedGPRegressor
from lmkl_dask.diagnostics.learning_curve import LearningCurve, learning_curve
from lmkl_dask.execution.session import current_session
from lmkl_dask.report.next_steps import balancing_scores, next_steps
from lmkl_dask.report.subject import Subject, gather

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUICK = {"max_iter": 5, "failure_rate": 0, "adapt_to_missing": False, "random_state": 0}


def uneven(sizes, seed):
    labels = np.repeat(np.arange(3), sizes)
    return 2 * np.eye(3)[labels] + np.random.default_rng(seed).normal(size=(len(labels), 3)), labels


def test_uneven_classes_are_counted_and_the_gain_of_weights_is_that_of_a_refit():
    given, (new, truth) = uneven([400, 40, 50], 0), uneven(500, 1)
    plain = LocalizedGPClassifier(**QUICK).fit(*given)
    weighed = LocalizedGPClassifier(**QUICK, class_weight="balanced").fit(*given)
    now, then = (balanced_accuracy_score(truth, one.predict(new)) for one in (plain, weighed))
    scores = balancing_scores(plain).loc["by class"]
    assert then - now > 0.05
    assert scores["balanced"] - scores["now"] == pytest.approx(then - now, abs=0.06)
    assert balancing_scores(weighed) is None
    subject = gather(plain, None, {}, None)
    assert list(subject.class_counts.items()) == [(1, 40), (2, 50), (0, 400)]
    assert "class_weight=balanced" in next_steps(subject)[-1].remedy


def test_the_curve_is_that_of_refits_on_fewer_samples():
    x = np.random.default_rng(0).uniform(-2, 2, (1240, 4))
    y = np.sin(2 * x[:, 0]) * x[:, 1] + np.cos(x[:, 2] * x[:, 3])
    model = LocalizedGPRegressor(**QUICK).fit(x[:240], y[:240])
    curve = learning_curve(current_session(), model.model_)
    assert curve.sizes.tolist() == [45, 90, 180, 240] and (np.diff(curve.scores) < 0).all()
    fewer = LocalizedGPRegressor(**QUICK).fit(x[:90], y[:90])
    error = np.sqrt(np.mean((fewer.predict(x[240:]) - y[240:]) ** 2))
    assert curve.scores[1] == pytest.approx(error, rel=0.25)


def test_near_copies_in_a_group_do_not_flatter_the_curve():
    rng, groups = np.random.default_rng(0), np.arange(180) // 3
    x = rng.normal(size=(60, 8))[groups] + rng.normal(0, 0.01, (180, 8))
    model = LocalizedGPClassifier(**QUICK).fit(x, groups % 3, groups=groups)
    assert learning_curve(current_session(), model.model_).scores.max() < 0.55


@pytest.mark.parametrize(("power", "heading"), [(-0.5, "would pay"), (-0.02, "would add little")])
def test_labels_are_advised_while_the_error_falls(power, heading):
    sizes = np.array([20, 40, 80, 100])
    curve = LearningCurve("accuracy", sizes, 1 - 0.2 * (sizes / 100) ** power)
    assert curve.doubled() == pytest.approx(1 - 0.2 * 2**power)
    lifted = curve._replace(scores=np.append(curve.scores[:-1], 0.9), has_pool=True)
    assert lifted.doubled() == pytest.approx(1 - 0.1 * 2**power)
    (step,) = next_steps(Subject("run", None, curve=curve))
    assert heading in step.heading and "lmkl suggest" in step.remedy
