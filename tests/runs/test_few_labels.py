"""With few labels the Gaussian process trains on all, and is judged by held-out predictions."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score

from lmkl_dask import load, make_dataset, retrain
from lmkl_dask.errors import DataWarning
from lmkl_dask.runs.retraining.versions import versions
from tests.problems import tagged, waves
from tests.runs.test_fair_gate import collection, relabelled

QUICK = {"scaling": "standard", "max_iter": 3, "verbose": False}
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def test_no_label_is_wasted_and_a_worse_view_is_rejected(tmp_path):
    first = retrain(data := collection(39), tmp_path, **QUICK)
    assert (first["samples"], first["judged_on"]) == (39, "held-out predictions")
    model = load(tmp_path)
    held_out = model.held_out()["probability"].sel(sample=data["sample"]).values
    expected = accuracy_score(data["label"], model.classes_[held_out.argmax(axis=1)])
    assert first["scores"]["accuracy"] == pytest.approx(expected)
    night = retrain(collection(70, signal=0.1, seed=1), tmp_path, **QUICK)
    assert (night["outcome"], night["compared"]["samples"]) == ("rejected", 39)
    assert "labels" not in night["reason"]
    assert night["compared"]["current"] == pytest.approx(expected)
    assert retrain(collection(50), tmp_path, **QUICK)["compared"]["samples"] == 50


def test_spoiled_labels_are_rejected_and_hard_cases_are_not(tmp_path):
    data = collection(3000, classes=2, signal=0.6)
    retrain(data.isel(sample=slice(150)), tmp_path, **QUICK)
    doubt = np.abs(load(tmp_path).predict_proba(data)[150:, 0] - 0.5)
    hard = np.r_[:150, 150 + np.argsort(doubt)[:60]]
    labels = data["label"].values.copy()
    labels[150:] = np.random.default_rng(0).permutation(labels[150:])
    spoiled = retrain(relabelled(data, labels).isel(sample=slice(210)), tmp_path, **QUICK)
    assert spoiled["outcome"] == "rejected" and "labels look wrong" in spoiled["reason"]
    assert "labels look wrong" not in retrain(data.isel(sample=hard), tmp_path, **QUICK)["reason"]


def test_near_copies_do_not_vouch_for_the_current_model(tmp_path):
    """The labels are noise, but the same in a group."""
    rng, groups = np.random.default_rng(0), np.arange(120) % 40
    features = rng.normal(size=(40, 8))[groups] + 0.01 * rng.normal(size=(120, 8))
    ids = [f"p{row}" for row in range(120)]
    data = make_dataset({"a": features}, rng.integers(4, size=40)[groups], ids=ids, groups=groups)
    job = QUICK | {"check_labels": False}
    retrain(data.isel(sample=slice(80)).drop_vars("group"), tmp_path, **job)
    night = retrain(data.isel(sample=slice(80)), tmp_path, **job)
    assert night["outcome"] == "promoted" and "without these groups" in night["reason"]
    assert retrain(data, tmp_path, **job)["compared"]["samples"] == 80


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_targets_and_tags_too(tmp_path, task):
    views, labels = waves(80) if task == "regression" else tagged(80)
    ids = [f"p{row}" for row in range(80)]
    retrain(make_dataset(views, labels, ids=ids), tmp_path, task=task, **QUICK)
    noise = {
        name: np.random.default_rng(1).permutation(view, axis=0)[::-1]
        for name, view in views.items()
    }
    night = retrain(make_dataset(noise, labels, ids=ids), tmp_path, task=task, **QUICK)
    assert (night["outcome"], night["compared"]["samples"]) == ("rejected", 80)


def test_the_probit_has_no_held_out_predictions_and_keeps_its_holdout(tmp_path):
    night = retrain(collection(160, classes=2), tmp_path, likelihood="probit", **QUICK)
    assert night["judged_on"] == "holdout"


def labelled_up_to(data, count):
    is_labelled = np.arange(data.sizes["sample"]) < count
    return relabelled(data, np.where(is_labelled, data["label"].values.astype(object), None))


@pytest.mark.filterwarnings("ignore:Only one sample")
def test_the_only_sample_of_a_class_counts_against_no_model(tmp_path):
    data = collection(60, classes=12, signal=3)
    first, second, third = (
        retrain(labelled_up_to(data, count), tmp_path, **QUICK) for count in (12, 15, 24)
    )
    assert "cannot be judged" in first["reason"]
    assert (second["scores"]["samples"], second["scores"]["accuracy"]) == (6, 1)
    assert (third["compared"]["samples"], third["compared"]["current"]) == (15, 1)


def test_test_samples_and_their_groups_get_no_soft_labels(tmp_path):
    data = collection(80).assign_coords(group=("sample", np.arange(80) // 2))
    test = data.isel(sample=slice(60, None, 2))
    retrain(labelled_up_to(data, 20), tmp_path, test=test, **QUICK)
    assert set(load(tmp_path).model_.pool.ids) == {f"p{row}" for row in range(20, 60)}


def test_a_removed_or_renamed_unlabelled_sample_leaves_the_model(tmp_path):
    data, job = labelled_up_to(collection(60), 20), QUICK | {"weights": "hold"}
    retrain(data.isel(sample=slice(50)), tmp_path, **job)
    assert retrain(data, tmp_path, **job)["weights"] == "held"
    renamed = data.assign_coords(sample=[*data["sample"].values[:-1], "other"])
    night = retrain(renamed, tmp_path, **job)
    assert (night["outcome"], night["weights"]) == ("promoted", "learned")
    assert [one["removed"] for one in versions(tmp_path)] == [0, 1, 0]


@pytest.mark.parametrize("reason", ["many labels", "targets"])
def test_a_pool_that_cannot_teach_may_grow_without_a_new_version(tmp_path, monkeypatch, reason):
    data = labelled_up_to(collection(80), 30)
    if reason == "targets":
        data = relabelled(data, np.where(data["label"].isnull(), np.nan, data["a"][:, 0]))
    else:
        retrain(data.isel(sample=slice(10, 70)), tmp_path, **QUICK)
        monkeypatch.setattr("lmkl_dask.runs.job.EXPERT_SAMPLES", 25)
    with pytest.warns(DataWarning, match="unlabelled samples are not used"):
        retrain(data.isel(sample=slice(70)), tmp_path, **QUICK)
        assert retrain(data, tmp_path, **QUICK)["outcome"] == "unchanged"
    assert not any(one["removed"] for one in versions(tmp_path))
