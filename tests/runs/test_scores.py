import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

from lmkl_dask import LocalizedGPRegressor, compare, load, retrain, train
from lmkl_dask.cli.main import main
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import Batch
from lmkl_dask.kernels import Gaussian
from lmkl_dask.runs.evaluation import evaluate
from lmkl_dask.runs.retraining.gate import decide
from lmkl_dask.runs.retraining.holdout import drawn
from lmkl_dask.runs.retraining.policy import Policy
from lmkl_dask.runs.retraining.roster import enrolled
from lmkl_dask.runs.retraining.tally import Tally
from lmkl_dask.runs.scoring import ranking
from lmkl_dask.runs.scoring.by_class import CLASS_MEANS
from lmkl_dask.runs.scoring.classes import ClassAnswers
from tests.runs.test_gate import table

ORACLES = {"auc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}
SVM = {"method": "svm", "verbose": False}


def answers(labels, values, height=37):
    spans = [slice(at, min(at + height, len(labels))) for at in range(0, len(labels), height)]
    batches = (Batch(rows, values[rows]) for rows in spans)
    return ClassAnswers.of(np.arange(values.shape[1]), labels, batches, np.arange(len(labels)))


def noisy(labels, classes, rng, signal=1.5):
    return signal * np.eye(classes)[labels] + rng.normal(size=(len(labels), classes))


def column(found, name):
    return np.array([row[name] for row in found.details()["by_class"]], float)


def rare_data(count=200, seed=0, signal=2.5):
    rng = np.random.default_rng(seed)
    rare = np.arange(count) % 5 == 0
    view = rng.normal(size=(count, 2)) + signal * rare[:, None] * [1, 0]
    return make_dataset({"a": view}, np.where(rare, "fraud", "ok"), ids=np.arange(count) + 1)


@pytest.mark.parametrize("digits", [0, 8], ids=["ties", "distinct"])
def test_the_table_and_its_means_are_scikit_learns(digits):
    rng = np.random.default_rng(0)
    labels = rng.choice(4, 300, p=[0.6, 0.3, 0.07, 0.03])
    values, chosen = noisy(labels, 4, rng).round(digits), rng.random(300) < 0.8
    found = answers(labels, values).take(chosen)
    labels, values = labels[chosen], values[chosen]
    counted = metrics.precision_recall_fscore_support(labels, values.argmax(axis=1))
    expected = dict(zip(("precision", "recall", "f1", "support"), counted, strict=True))
    for name, oracle in ORACLES.items():
        expected[name] = oracle(np.eye(4)[labels], values, average=None)
    for name, each in expected.items():
        assert_allclose(column(found, name), each)
    for name in CLASS_MEANS:
        assert found.scores()[name] == pytest.approx(expected[name].mean())
        assert found.losses(name).mean() == pytest.approx(1 - expected[name].mean())


def test_an_absent_class_has_no_say_and_an_unknown_one_is_guessed():
    labels = np.array([0, 0, 1, 1, 7])
    found = answers(labels, np.eye(3)[[0, 0, 1, 1, 0]] + 0.1 * (labels != 7)[:, None])
    *_, absent, unknown = found.details()["by_class"]
    assert set(absent.values()) == {2, 0, None}
    assert list(unknown.values()) == [7, 1, None, 0, 0, 0.5, 0.2]
    assert found.scores()["auc"] == pytest.approx((1 + 1 + 0.5) / 3)
    assert "auc" not in found.take(labels == 0).scores()


def test_many_classes_keep_few_scores_and_stay_close(monkeypatch):
    monkeypatch.setattr(ranking, "_MOST_CELLS", 40_000)
    rng = np.random.default_rng(0)
    labels = np.sort(rng.integers(40, size=8000))
    values = noisy(labels, 40, rng, 2.5)
    found = answers(labels, values, 500)
    assert len(found.ranking.cells.score) < values.size / 4
    for name, oracle in ORACLES.items():
        expected = oracle(np.eye(40)[labels], values, average=None)
        assert_allclose(column(found, name), expected, atol=0.01)
        assert found.losses(name).mean() == pytest.approx(1 - expected.mean(), abs=0.002)


@pytest.mark.parametrize("metric", CLASS_MEANS)
def test_a_samples_loss_is_how_its_weight_moves_the_score(metric):
    rng = np.random.default_rng(0)
    labels = 1 * (np.arange(30) < 8)
    values = noisy(labels, 2, rng).round()
    oracle = ORACLES.get(metric, metrics.f1_score)
    given = values[:, 1] if metric in ORACLES else values.argmax(axis=1)
    score = oracle(labels, given)
    moved = np.array([oracle(labels, given, sample_weight=1 + 1e-6 * one) for one in np.eye(30)])
    expected = 30 * ((1 - score) * labels / 8 - (moved - score) / 1e-6)
    assert_allclose(answers(labels, values).losses(metric), expected, atol=1e-4)


def night(labels, ours, theirs, metric):
    ours, theirs = answers(labels, ours, 1000), answers(labels, theirs, 1000)
    changes = table((ours.losses(metric) - theirs.losses(metric)).to_numpy())
    scores = {"candidate": ours.scores()[metric], "current": theirs.scores()[metric]}
    compared, weight = {"samples": len(labels)} | scores, ours.error_weight(metric)
    return decide(changes, compared, Tally(1, metric), Policy(metric), weight)


@pytest.mark.slow
@pytest.mark.parametrize("metric", CLASS_MEANS)
@pytest.mark.parametrize("members", [3, 20])
def test_the_gate_holds_its_level_on_a_rare_class(metric, members):
    rng, labels = np.random.default_rng(0), 1 * (np.arange(300) < members)
    pairs = ([noisy(labels, 2, rng, 2) for _ in "ab"] for _ in range(200))
    assert sum(night(labels, *pair, metric).worse for pair in pairs) <= 10


@pytest.mark.parametrize("metric", CLASS_MEANS)
def test_the_gate_sees_a_lost_rare_class_and_knows_when_it_cannot(metric):
    rng, labels = np.random.default_rng(0), 1 * (np.arange(1000) < 20)
    good, blind = noisy(labels, 2, rng, 5), noisy(0 * labels, 2, rng, 5)
    assert night(labels, blind, good, metric).worse
    assert not night(labels, good, blind, metric).worse
    assert "too small to decide" in night(labels[18:], good[18:], good[18:], metric).reason


def test_evaluate_scores_the_rarer_of_two_classes(tmp_path, lmkl, capsys):
    data, run, path = rare_data(seed=1), tmp_path / "run", tmp_path / "test.npz"
    model = train(rare_data(), run, **SVM)
    np.savez(path, a=data["a"], y=data["label"].values.astype(str))
    scores, rare = lmkl("evaluate", run, path), data["label"].values == "fraud"
    for name, oracle in ORACLES.items():
        assert scores[name] == pytest.approx(oracle(rare, -model.decision_function(data)))
    assert scores["f1"] == pytest.approx(metrics.f1_score(rare, model.predict(data) == "fraud"))
    assert main(["evaluate", str(run), str(path)]) == 0
    (line,) = (one for one in capsys.readouterr().out.splitlines() if one.startswith("fraud"))
    name, support, *shares = scores["by_class"][0].values()
    assert line.split() == [name, str(support), *(f"{share:.3f}" for share in shares)]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_targets_are_matched_by_name_and_a_constant_one_has_no_r2():
    x = np.random.default_rng(0).normal(size=(120, 2))
    y, quick = pd.DataFrame({"u": x[:, 0], "v": 10 + x[:, 1]}), {"max_iter": 2, "verbose": False}
    data = make_dataset({"a": x}, y)
    seen, test = data.isel(sample=slice(30)), data.isel(sample=slice(30, None))
    model, swapped = LocalizedGPRegressor(**quick).fit(seen), test.isel(target=[1, 0])
    error = metrics.mean_absolute_error(y[30:], model.predict(test))
    assert evaluate(model, swapped)["mae"] == pytest.approx(error, rel=1e-5)
    assert evaluate(model, test.assign_coords(target=["p", "q"])) == evaluate(model, test)
    with pytest.raises(InputError, match="the model's names"):
        evaluate(model, test.assign_coords(target=["v", "w"]))
    assert compare(seen, test=swapped, baselines=False, **quick)["rmse"].item() < 1
    assert "r2" not in evaluate(model, test.assign_coords(label=0 * test["label"] + 0.1))


@pytest.mark.filterwarnings("ignore:Kernel .a. is nearly the identity")
def test_a_folder_can_change_to_average_precision(tmp_path):
    data, settings = rare_data(), SVM | {"holdout": 0.5}
    retrain(data, tmp_path / "f", **settings)
    settings["metric"] = "average_precision"
    night = retrain(data, tmp_path / "f", **settings, kernels=Gaussian(width=0.001))
    assert night["outcome"] == "rejected" and "by_class" not in night["scores"]
    assert night["compared"]["current"] > 0.8 > night["compared"]["candidate"]
    assert retrain(data, tmp_path / "f", **settings, C=2)["outcome"] == "promoted"
    assert load(tmp_path / "f").C == 2
    held_out = drawn(enrolled(data), "regression", 0.5)
    one_sided = data.assign_coords(label=("sample", np.where(held_out, "ok", data["label"])))
    assert "all have the same label" in retrain(one_sided, tmp_path / "g", **settings)["reason"]
