import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from lmkl_dask import LocalizedGPClassifier, compare, load, retrain, train
from lmkl_dask.cli.main import main
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import current_session
from lmkl_dask.report import plot_calibration, plot_comparison, plot_confusion, write_report
from lmkl_dask.runs.comparison.pool import make_pool
from lmkl_dask.runs.comparison.results import as_text
from lmkl_dask.runs.comparison.splits import make_splits
from lmkl_dask.runs.evaluation import evaluate
from tests.runs.test_compare import few_trees  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

QUICK = {"scaling": "standard", "max_iter": 3, "random_state": 0, "verbose": False}
TAGS = QUICK | {"task": "multilabel"}
NAMES = ["<b>sad</b>", "loud", "rare"]


def tagged(count=120, seed=0, **columns):
    x = np.random.default_rng(seed).normal(size=(count, 4))
    tags = pd.DataFrame(1 * (x[:, :3] > [0, 0.3, 1.1]), np.arange(count) + 1, NAMES)
    tags = tags.assign(**columns)
    return make_dataset({"a": x[:, :2], "b": x[:, 2:]}, tags, ids=tags.index.to_numpy())


@pytest.fixture(scope="module")
def model():
    return LocalizedGPClassifier(**QUICK).fit(tagged())


def test_the_scores_are_scikit_learns_in_any_order_of_the_columns(model):
    data = tagged(seed=1)
    truth, chances, marks = data["label"].values, model.predict_proba(data), model.predict(data)
    scores = evaluate(model, data.isel(target=[2, 0, 1]))
    expected = {
        "auc": metrics.roc_auc_score(truth, chances),
        "average_precision": metrics.average_precision_score(truth, chances),
        "f1": metrics.f1_score(truth, marks, average="macro"),
        "accuracy": metrics.accuracy_score(truth, marks),
        "hamming_loss": metrics.hamming_loss(truth, marks),
        "log_loss": metrics.log_loss(truth.ravel(), chances.ravel().astype(float)),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    listed = [(row["class"], row["support"]) for row in scores["by_class"]]
    assert listed == list(zip(NAMES, truth.sum(axis=0), strict=True))


def test_other_labels_than_the_models_tags_are_refused(model):
    data = tagged()
    cases = {
        "lacks 'rare'": data.isel(target=[0, 1]),
        "3 tags, and the data 2": data.isel(target=[0, 1]).drop_vars("target"),
        "one column": data.isel(target=0, drop=True),
        "0 or 1": data.assign_coords(label=2 * data["label"]),
    }
    for message, other in cases.items():
        with pytest.raises(InputError, match=message):
            evaluate(model, other)


def test_a_table_that_lacks_a_tag_is_told_which(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(40, 3))
    table = pd.DataFrame(x, columns=list("abc")).join(pd.DataFrame(1 * (x > 0), columns=NAMES))
    table.to_csv("train.csv", index=False)
    table.drop(columns="loud").to_csv("test.csv", index=False)
    train("train.csv", "run", read_options={"label": ",".join(NAMES)}, **TAGS)
    assert main(["evaluate", "run", "test.csv"]) == 2
    assert "tags, but lacks 'loud'" in capsys.readouterr().err
    assert main(["predict", "run", "test.csv", "--out", "tags.csv"]) == 0


def test_compare_scores_every_baseline_by_its_probabilities(model):
    test = tagged(seed=1)
    result = compare(tagged(), test=test.isel(target=[1, 2, 0]), **TAGS)
    found = result["average_precision"].isel(split=0).to_series()
    assert found["localized_gp"] == pytest.approx(evaluate(model, test)["average_precision"])
    assert found[["logistic regression", "extra trees", "late integration"]].min() > 0.85
    assert found["a alone"] < 0.8
    assert f"{100 * found['extra trees']:.1f}" in as_text(result)
    assert plot_comparison(result).axes[0].get_xlabel() == "average precision"
    for options, message in [({"per_class": 3}, "tags use"), ({"methods": "svm"}, "cannot learn")]:
        with pytest.raises(InputError, match=message):
            compare(tagged(), **TAGS, **options)


def test_a_rare_tag_is_on_both_sides_of_every_split():
    data = tagged(rare=1 * (np.arange(120) < 4))
    pool = make_pool(current_session(), data, "multilabel", None)
    for split in make_splits(pool, 20, 0.7, None, np.random.default_rng(0)):
        assert all(pool.labels[rows].any(axis=0).all() for rows in split)


@pytest.mark.slow
def test_retraining_follows_the_tags_by_name(tmp_path):
    data, folder, settings = tagged(300), tmp_path / "f", TAGS | {"holdout": 0.3}
    first = retrain(data.isel(sample=slice(200), target=[1, 0]), folder, **settings)
    assert first["metric"] == "average_precision"
    grown = retrain(data, folder, **settings)
    assert grown["outcome"] == "promoted" and grown["compared"]["samples"] > 50
    assert grown["compared"]["current"] > 0.9
    assert grown["new_classes"]["classes"] == ["rare"] and grown["new_classes"]["auc"] > 0.9
    hard = {f"luck{at}": np.random.default_rng(at).integers(2, size=300) for at in range(6)}
    assert retrain(tagged(300, **hard), folder, **settings)["outcome"] == "promoted"
    fewer = retrain(data.isel(target=[2, 0]), tmp_path / "f", **settings)
    assert fewer["outcome"] == "promoted" and fewer["compared"]["current"] > 0.85
    poor = retrain(data, folder, **settings, solver="nystrom", n_landmarks=1, failure_rate=0)
    assert poor["outcome"] == "rejected" and poor["compared"]["p_value"] < 0.001
    shuffled = np.random.default_rng(0).permutation(data["label"].values)
    wrong = retrain(data.assign_coords(label=(data["label"].dims, shuffled)), folder, **settings)
    assert "labels look wrong" in wrong["reason"]
    assert "Scores by tag" in write_report(folder, tmp_path / "page.html").read_text()
    with pytest.raises(InputError, match="does not hold models for classification"):
        retrain(data.isel(target=0, drop=True), folder, **QUICK)


@pytest.mark.slow
def test_the_names_of_the_tags_are_part_of_the_data(tmp_path):
    data, settings = tagged(), TAGS | {"holdout": 0.25}
    retrain(data, tmp_path, **settings)
    night = retrain(data.assign_coords(target=["sad", "loud", "rare"]), tmp_path, **settings)
    assert night["outcome"] == "promoted" and night["new_classes"]["classes"] == ["sad"]
    assert load(tmp_path).classes_.tolist() == ["sad", "loud", "rare"]
    night = retrain(data.drop_vars("target"), tmp_path, **settings)
    assert night["new_classes"] is None and night["compared"]["samples"] > 0


def test_the_report_names_the_tags_as_text(model, tmp_path):
    data = tagged(seed=1, loud=np.arange(120) % 2)
    page = write_report(model, tmp_path / "page.html", data=data).read_text()
    assert "3 tags" in page and "&lt;b&gt;sad" in page and "<b>" not in page
    assert "than by a guess: “loud”" in page and "Confusion" not in page


def test_calibration_counts_every_tag_of_every_sample(model):
    counts = [int(text.get_text()) for text in plot_calibration(model).axes[0].texts]
    assert sum(counts) == 3 * 120
    with pytest.raises(InputError, match="Tags do not exclude"):
        plot_confusion(model)
