import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import balanced_accuracy_score, root_mean_squared_error
from sklearn.model_selection import GroupKFold

from lmkl_dask import LocalizedGPClassifier, LocalizedGPRegressor, compare
from lmkl_dask.cli.main import main
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.data.samples import kernels_dataset
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.execution.session import current_session
from lmkl_dask.kernels import Gaussian, Precomputed
from lmkl_dask.mkl import FixedMKLClassifier, RVMRegressor
from lmkl_dask.runs.comparison import contestants
from lmkl_dask.runs.comparison.pool import make_pool
from lmkl_dask.runs.comparison.splits import inner_folds, make_splits

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    monkeypatch.setattr(contestants, "_TREES", 10)
    monkeypatch.setattr(contestants, "_TUNING_TREES", 2)


PLAIN = ["logistic regression", "extra trees"]
QUICK = {"scaling": "standard", "max_iter": 3, "random_state": 0}
ALONE = {"n_clusters": 1, "joint_view": False, "reliability": False}
TRAIN, TEST = np.arange(60), np.arange(60, 100)


def sample_data(classes=3, groups=None):
    """`classes=0` is a regression."""
    rng = np.random.default_rng(0)
    views = {"a": rng.normal(size=(100, 2)), "b": rng.normal(size=(100, 2))}
    level = views["a"][:, 0] + 0.5 * views["b"][:, 0] + 0.2 * rng.normal(size=100)
    labels = pd.qcut(level, classes, labels=list("xyz"[:classes])).to_numpy() if classes else level
    return make_dataset(views, labels, groups=groups)


def one_split(data, **options):
    return compare(data, splits=[(TRAIN, TEST)], **QUICK | options).isel(split=0)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.slow
def test_every_row_is_the_score_of_a_fit_made_by_hand(classes):
    data = sample_data(classes)
    train, test, truth = data.isel(sample=TRAIN), data.isel(sample=TEST), data["label"][TEST].values
    result = one_split(data, methods="svm:C=3")
    alone = [LocalizedGPClassifier(**QUICK, **ALONE).fit(train[[view]]) for view in "ab"]
    total = alone[0].decision_function(test[["a"]]) + alone[1].decision_function(test[["b"]])
    models = {
        "localized_gp": LocalizedGPClassifier(**QUICK),
        "global weights": LocalizedGPClassifier(
            **QUICK, n_clusters=1, reliability=False, failure_rate=0
        ),
        "plain average": LocalizedGPClassifier(
            **QUICK, **ALONE, learn_weights=False, failure_rate=0
        ),
        "svm:C=3": FixedMKLClassifier(C=3),
    }
    expected = {name: model.fit(train).predict(test) for name, model in models.items()}
    expected["a alone"] = alone[0].predict(test[["a"]])
    expected["b alone"] = alone[1].predict(test[["b"]])
    expected["late integration"] = alone[0].classes_[
        (total > 0) * 1 if classes == 2 else total.argmax(1)
    ]
    prior = np.unique(train["label"], return_counts=True)[1] / len(TRAIN)
    a, b = (one.predict_proba(test[[view]]) / prior for one, view in zip(alone, "ab", strict=True))
    robust = prior * (0.9 * a + 0.1) * (0.9 * b + 0.1)
    expected["robust late fusion"] = alone[0].classes_[robust.argmax(axis=1)]
    assert set(result["model"].values) == {*expected, *PLAIN}
    for name, predicted in expected.items():
        row, accuracy = result.sel(model=name), np.mean(predicted == truth)
        assert row["accuracy"] == pytest.approx(accuracy)
        assert row["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth, predicted))
        assert row["difference"] == pytest.approx(accuracy - result["accuracy"][0].item())
    assert result["vectors"].sel(model="svm:C=3") == len(models["svm:C=3"].support_)


def test_regression_is_scored_by_rmse_and_correlation():
    data = sample_data(0)
    train, test = data.isel(sample=TRAIN), data.isel(sample=TEST)
    result = one_split(data, methods=[{"method": "rvm", "basis": "best", "min_gain": 0}])
    late = [LocalizedGPRegressor(**QUICK, **ALONE).fit(train[[v]]).predict(test[[v]]) for v in "ab"]
    expected = {
        "rvm:basis=best:min_gain=0": RVMRegressor(basis="best").fit(train).predict(test),
        "late integration": np.mean(late, axis=0),
    }
    for name, predicted in expected.items():
        row = result.sel(model=name)
        assert row["rmse"] == pytest.approx(root_mean_squared_error(test["label"], predicted))
        assert row["correlation"] == pytest.approx(np.corrcoef(test["label"], predicted)[0, 1])
    assert_array_equal(
        result["weight"].sel(model="rvm:basis=best:min_gain=0", view=["a", "b"]), [1, 0]
    )


def test_tuning_never_sees_the_test_labels_and_picks_a_useful_cost():
    data = sample_data(0)
    spoiled = data.assign_coords(label=data["label"].where(data["sample"] < 60, 1e3))
    found, other = (one_split(one, methods="svm", baselines=False) for one in (data, spoiled))
    assert found["tuned"][1] == other["tuned"][1]
    assert float(found["tuned"][1].item().removeprefix("C=")) > 0.5


def test_imputation_subsampling_and_refusals_are_labelled():
    data = sample_data()
    data["b"][::4] = np.nan
    methods = "svm:C=1,svm:missing=error"
    result = one_split(data, methods=methods, max_samples=30)
    assert "subsampled to 30 training samples; missing views imputed" in result["note"][-2].item()
    assert result["vectors"][-2] <= 30
    assert result["note"][-1].item().startswith("refused: View 'b'")
    assert result["accuracy"].isnull().values.tolist() == [False] * 10 + [True]


def test_copies_across_a_split_and_samples_without_a_view_are_announced():
    data = sample_data()
    for view in "ab":
        data[view][60:80] = data[view][:20].values
        data[view][99] = np.nan
    with pytest.warns(DataWarning) as heard:
        result = one_split(data, baselines=False)
    assert result["test_samples"] == 39
    assert any("51% of the test samples have an exact copy" in str(one.message) for one in heard)


def test_precomputed_kernels_score_as_their_features_do():
    data = sample_data()
    grams = np.stack([np.exp(-cdist(data[v], data[v], "sqeuclidean") / 4) for v in "ab"], axis=2)
    given = kernels_dataset(5 * grams).assign_coords(label=data["label"])
    options = {"methods": "mkl", "splits": 1, "max_iter": 3}
    result = compare(given, kernels=Precomputed(normalize=True), **options)
    found, skipped = result.sel(model="mkl"), result.sel(model=PLAIN)
    assert skipped["accuracy"].isnull().all() and skipped["note"].str.contains("precomputed").all()
    expected = compare(data, kernels=Gaussian(width=2.0), baselines=False, **options)
    for name in ("accuracy", "vectors", "tuned"):
        assert found[name] == expected[name].sel(model="mkl")


@pytest.mark.slow
def test_a_test_set_is_one_given_split():
    data = sample_data()
    found = compare(data.isel(sample=TRAIN), test=data.isel(sample=TEST)[["b", "a"]], **QUICK)
    assert_array_equal(found["accuracy"].isel(split=0), one_split(data)["accuracy"])


@pytest.mark.slow
def test_a_cluster_gives_the_same_scores(request):
    options = {"methods": "mkl", "splits": 2, **QUICK}
    expected = compare(sample_data(0), **options)
    request.getfixturevalue("client")
    found = compare(sample_data(0).chunk(sample=30), **options)
    xr.testing.assert_allclose(found[["rmse", "weight"]], expected[["rmse", "weight"]], atol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_no_split_or_inner_fold_cuts_a_group(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(25, size=100)
    pool = make_pool(current_session(), sample_data(groups=groups), "classification", None)
    repeated, counted = make_splits(pool, 2, 0.6, None, rng), make_splits(pool, 2, None, 5, rng)
    given = make_splits(pool, GroupKFold(2), None, None, rng)
    inner = inner_folds(pool, repeated[0].train, rng)
    for train, test in repeated + counted + given + inner:
        assert len(test) and not set(groups[train]) & set(groups[test])
    assert_array_equal(np.bincount(pool.classes[counted[0].train]), [5, 5, 5])
    assert_array_equal(np.sort(np.concatenate([fold.test for fold in inner])), repeated[0].train)
    assert_allclose(len(set(groups[repeated[0].train])), 0.6 * len(set(groups)), atol=1)
    assert set(repeated[0].train) != set(repeated[1].train)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "smv"}, "Did you mean 'svm'"),
        ({"methods": "mkl:solvr=silp"}, "Did you mean 'solver'"),
        ({"methods": "mkl:C=-1"}, "C must be a number above 0"),
        ({"methods": "rvm:best"}, "KEY=VALUE"),
        ({"recipe": "papers"}, "Did you mean 'paper'"),
        ({"splits": 0}, "splits must be a whole number"),
        ({"splits": "nowhere.csv"}, "Cannot read the splits"),
        ({"splits": [(TRAIN, TRAIN)]}, "row 0 in both"),
        ({"splits": [(TRAIN[1:], TRAIN[:1])]}, "group 0 in both"),
        ({"splits": [(TRAIN, TEST + 1)]}, "from 0 to 99"),
        ({"per_class": 40}, "has only 33"),
        ({"per_class": 3, "train_fraction": 0.5}, "not both"),
        ({"train_fraction": 70}, "below 1"),
        ({"test": sample_data(), "splits": 2}, "do not apply"),
        ({"test": sample_data()[["a"]]}, "has the views"),
        ({"test": sample_data(groups=np.arange(100))}, "Group 0 is in both"),
    ],
)
def test_refusals_name_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        compare(sample_data(groups=np.arange(100) // 2), **options)


@pytest.mark.slow
def test_the_command_prints_and_exports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = sample_data()
    np.savez("data.npz", **{"=1+1": data["a"], "b": data["b"]}, y=data["label"].values.astype(str))
    sides = np.where(np.arange(100) < 60, "train", "test")
    pd.DataFrame({"sample": range(100), "one": sides, "two": sides[::-1]})[::-1].to_csv(
        "splits.csv", index=False, sep=";", encoding="utf-8-sig"
    )
    command = ["compare", "data.npz", "--splits", "splits.csv", "--set", "recipe=paper"]
    assert main([*command, "--methods", "svm:C=1", "--out", "scores.csv"]) == 0
    printed, table = capsys.readouterr().out, pd.read_csv("scores.csv").set_index("model")
    assert "'=1+1 alone" in table.index and len(table) == 2 * 10
    model = LocalizedGPClassifier(recipe="paper", random_state=0).fit(data.isel(sample=TRAIN))
    assert table.loc["localized_gp", "accuracy"].iloc[0] == model.score(data.isel(sample=TEST))
    percent = 100 * table.loc["svm:C=1", "accuracy"]
    (line,) = (line for line in printed.splitlines() if line.startswith("svm:C=1"))
    assert f"{percent.mean():.1f} ± {percent.std():.1f}" in line

    assert (
        main([*command[:4], "--set", "method=svm", "--set", "C=1", "--no-baselines", "--json"]) == 0
    )
    models = json.loads(capsys.readouterr().out)["models"]
    assert list(models) == ["localized_gp", "svm:C=1"] and models["localized_gp"]["vectors"] is None
    assert models["svm:C=1"]["accuracy"] == pytest.approx(percent.mean() / 100)
