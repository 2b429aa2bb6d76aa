"""Added samples are matched by name, keep their groups, and renew what the model says of itself."""

import warnings
from copy import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from lmkl_dask import make_dataset, monitor
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.estimators.method import method_of
from tests.problems import blob_dataset, blobs, classifier, regressor, tagged, take, waves

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUICK = {"max_iter": 2, "scaling": "standard"}


def two_targets(seed):
    views, y = waves(40, seed)
    return views, pd.DataFrame({"low": y, "high": y + 100})


@pytest.fixture(scope="module")
def model():
    return regressor(**QUICK).fit(*two_targets(0))


def test_added_targets_are_matched_by_name(model):
    X, y = two_targets(1)
    assert_allclose(copy(model).partial_fit(X, y[["high", "low"]]).predict(X), y, atol=1.5)
    with pytest.raises(InputError, match="has the targets"):
        copy(model).partial_fit(X, y.rename(columns={"high": "other"}))


def test_weights_are_not_held_for_targets_that_changed_places(model):
    X, y = two_targets(1)
    method = method_of(regressor(**QUICK))
    assert method.holding(make_dataset(X, y), model)[1] == []
    assert method.holding(make_dataset(X, y[["high", "low"]]), model)[1] == ["classes"]


def test_samples_without_a_group_stay_alone():
    model = regressor(**QUICK).fit(*waves(30), groups=[None] * 25 + ["g"] * 5)
    model.partial_fit(*waves(10, 1), groups=[None] * 6 + ["g", "g", "h", "h"])
    model.partial_fit(*waves(10, 2))
    groups = model.model_.labels.groups
    assert sorted(np.unique(groups[groups >= 0], return_counts=True)[1]) == [2, 7]
    assert np.count_nonzero(groups < 0) == 41


@pytest.mark.parametrize("later", [int, float, str])
def test_a_group_that_had_one_sample_keeps_later_copies_from_vouching(later):
    random = np.random.default_rng(0)
    things, labels, groups = random.normal(size=(50, 8)), random.integers(2, size=50), np.arange(50)
    first, second = things + 0.01 * random.normal(size=(2, 50, 8))
    model = classifier(**QUICK).fit(first, labels, groups=groups)
    model.partial_fit(second, labels, groups=groups.astype(later))
    audit = model.audit()
    assert (audit["label"] == audit["prediction"]).mean() < 0.75
    assert model.loo_scores_[0, 0] < 0.75


def test_a_known_id_is_replaced_as_if_it_had_always_been_so():
    data = blob_dataset(60)
    wrong = data.assign_coords(label=data["label"].where(np.arange(60) >= 3, 2))
    mended = classifier(**QUICK).fit(wrong).partial_fit(data.isel(sample=slice(3)))
    audit = mended.audit().sel(sample=data["sample"].values)
    assert audit.sizes["sample"] == 60 and (audit["label"] == data["label"]).all()
    assert_allclose(mended.model_.labels.weights, 1)
    moved = data.isel(sample=[5]).map(lambda view: view + 1, keep_attrs=True)
    assert len(mended.partial_fit(moved).model_.labels.hashes) == 60


@pytest.mark.parametrize("ids", [np.arange(40), np.char.add("s", np.arange(40).astype(str))])
def test_ids_replace_samples_whatever_they_look_like_and_whatever_came_between(ids):
    data = make_dataset(*waves(40)).assign_coords(sample=ids).assign_attrs(own_ids=True)
    model = regressor(**QUICK).fit(data).partial_fit(*waves(10, 1))
    model.partial_fit(make_dataset(*waves(2, 2), ids=ids[5:7]))
    assert len(model.model_.labels.hashes) == 50


@pytest.mark.parametrize("solver", ["exact", "iterative", "regions"])
@pytest.mark.parametrize("right", ["ant", "ape"])
def test_a_class_that_loses_its_only_sample_is_dropped(right, solver):
    views, codes = blobs(45, spread=0.3)
    labels = np.array(["ant", "cat", "dog"])[codes]
    labels[0] = "bnt"
    data = make_dataset(views, labels, ids=[f"s{row}" for row in range(45)])
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        model = classifier(solver=solver, **QUICK).fit(data)
        model.partial_fit(data.isel(sample=[0]), [right])
    assert model.classes_.tolist() == sorted({"ant", "cat", "dog", right})
    assert model.held_out()["probability"].shape == (45, len(model.classes_))
    assert np.mean(model.predict(data)[1:] == labels[1:]) > 0.95


def test_corrections_must_leave_two_classes():
    data = blob_dataset(20, classes=2)
    model = classifier(**QUICK).fit(data)
    with pytest.raises(InputError, match="only one class"):
        model.partial_fit(data, np.zeros(20, int))
    assert model.classes_.tolist() == [0, 1]


def test_rows_that_are_only_counted_replace_nothing():
    model = regressor(**QUICK).fit(*waves(30)).partial_fit(*waves(10, 1))
    other = make_dataset(*waves(10, 2)).isel(sample=[3, 4])
    assert len(model.partial_fit(other).model_.labels.hashes) == 42


def test_new_classes_get_thresholds_and_new_tags_are_learned():
    views, labels = blobs(240, classes=4, spread=0.4)
    old = labels < 3
    model = classifier(**QUICK).fit(take(views, old), labels[old])
    model.partial_fit(take(views, ~old), labels[~old])
    assert (model.choose_thresholds(recall=0.8)["status"] == "ok").all()

    views, tags = tagged(300)
    table = pd.DataFrame(tags, columns=["sun", "sea", "sand"])
    before = np.flatnonzero(tags[:, 2] == 0)[:60]
    model = classifier(**QUICK).fit(
        take(views, before), table.iloc[before, :2].reset_index(drop=True)
    )
    after = table.drop(before)[["sand", "sun", "sea"]]
    with pytest.warns(DataWarning, match="tags 'sand' are new"):
        model.partial_fit(take(views, after.index), after.reset_index(drop=True))
    new, truth = tagged(300, seed=1)
    assert model.classes_.tolist() == ["sun", "sea", "sand"]
    assert roc_auc_score(truth, model.predict_proba(new), average=None).min() > 0.85


def test_added_samples_are_what_monitor_then_expects():
    random = np.random.default_rng(0)

    def batch(low, high):
        place = random.uniform(low, high, 120)
        views = {"a": np.c_[place, random.normal(size=120)], "b": random.normal(size=(120, 2))}
        return views, 3 * place + 0.1 * random.normal(size=120)

    model = regressor(**QUICK).fit(*batch(0, 2))
    assert monitor(model, batch(5, 12)[0])["outcome"] == "faulty"
    assert monitor(model.partial_fit(*batch(2, 12)), batch(5, 12)[0])["outcome"] == "ok"
