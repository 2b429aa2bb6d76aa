import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.preprocessing import StandardScaler

from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.execution.session import current_session
from lmkl_dask.runs.comparison import plain_models, trial
from lmkl_dask.runs.comparison.contestants import plain_baselines
from lmkl_dask.runs.comparison.pool import make_pool
from lmkl_dask.runs.comparison.splits import Split
from tests.runs.test_compare import TEST, TRAIN, few_trees, sample_data  # noqa: F401

LINEAR, TREES = 0, 1


def outcome(data, which, task="classification", train=TRAIN):
    pool = make_pool(current_session(), data, task, None)
    round_ = trial.Round(Split(train, TEST), 0, 4000)
    return trial.run_trial(pool, pool, plain_baselines(task)[which], round_)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_the_linear_model_is_scikit_learns_and_tuned_without_the_test_data(task):
    data = sample_data(3 * (task == "classification"))
    data["a"] = 1000 * data["a"] + 5
    found, y = outcome(data, LINEAR, task), data["label"].values
    x = np.hstack([data["a"], data["b"]])
    x = StandardScaler().fit(x[TRAIN]).transform(x) / np.sqrt(2)
    value = float(found.tuned.partition("=")[2])
    if task == "regression":
        predicted = Ridge(alpha=value).fit(x[TRAIN], y[TRAIN]).predict(x[TEST])
        assert found.numbers["rmse"] == pytest.approx(root_mean_squared_error(y[TEST], predicted))
        assert found.numbers["rmse"] < 0.3
    else:
        model = LogisticRegression(C=value).fit(x[TRAIN], y[TRAIN])
        assert found.numbers["accuracy"] == model.score(x[TEST], y[TEST]) > 0.7
    data["a"][TEST], y[TEST] = 1e50, y[TEST[::-1]]
    assert outcome(data, LINEAR, task).tuned == found.tuned


def test_trees_find_what_no_line_can():
    x = np.random.default_rng(0).choice([-1.0, 1.0], (100, 2))
    data = make_dataset({"a": x[:, 0], "b": x[:, 1]}, 1 * (x.prod(axis=1) > 0))
    assert outcome(data, LINEAR).numbers["accuracy"] < 0.8
    assert outcome(data, TREES).numbers["accuracy"] == 1


@pytest.mark.parametrize("which", [LINEAR, TREES])
def test_sparse_lazy_and_missing_views_are_used(which):
    labels = np.arange(100) % 3
    words, dense = np.eye(3, 500)[labels], np.eye(3)[labels]
    words[::2], dense[1::2] = np.nan, np.nan
    views = {"words": sparse.csr_array(words), "dense": dense, "lost": np.full(100, np.nan)}
    data = make_dataset(views, labels)
    data["dense"] = data["dense"].chunk(sample=50)
    found = outcome(data, which)
    assert found.numbers["accuracy"] == 1 and "missing views filled in" in found.notes[0]


def test_a_missing_view_can_tell_the_target():
    lost = np.arange(100) % 2 == 0
    data = make_dataset({"a": np.where(lost, np.nan, 1.0)}, np.c_[lost, 2 * lost])
    assert_allclose(outcome(data, LINEAR, "regression").numbers["rmse"], 0, atol=1e-4)


def test_limits_of_memory_and_of_data_are_noted(monkeypatch):
    monkeypatch.setattr(trial, "_MOST_PLAIN_CELLS", 120)
    monkeypatch.setattr(plain_models, "_FOREST_BYTES", 20_000)
    notes = outcome(sample_data(), TREES).notes
    assert notes == ["subsampled to 30 training samples", "only 3 trees fit in memory"]
    data = make_dataset({"a": np.arange(100) % 2}, np.arange(100) % 2)
    assert "not tuned" in outcome(data, LINEAR, train=np.arange(2)).notes[0]
