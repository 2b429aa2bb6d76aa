"""The estimators in scikit-learn's own tools."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from lmkl_dask import LocalizedGPClassifier, LocalizedGPRegressor
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.kernels import Gaussian
from tests.problems import blobs, classifier, take

COLUMNS = {"a": slice(0, 4), "b": [4, 5, 6]}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("make", [LocalizedGPClassifier, LocalizedGPRegressor])
@pytest.mark.slow
def test_check_estimator(make):
    results = check_estimator(make(), on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


def test_the_three_forms_of_input_give_one_model():
    views, labels = blobs()
    table = np.hstack(list(views.values()))
    expected = classifier().fit(views, labels).predict_proba(views)
    data = make_dataset(views, labels).chunk(sample=25)
    np.testing.assert_allclose(classifier().fit(data).predict_proba(data), expected, atol=1e-9)
    found = classifier(views=COLUMNS).fit(table, labels).predict_proba(table)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_grid_search_tunes_a_kernel_inside_a_pipeline():
    views, labels = blobs()
    model = classifier(views=COLUMNS, kernels=Gaussian(), recipe="paper", n_clusters=1, noise=0.5)
    grid = {"localizedgpclassifier__kernels__relative_width": [1e-5, 1]}
    with pytest.warns(DataWarning, match="nearly the identity"):
        search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=3)
        search.fit(np.hstack(list(views.values())), labels)
    assert search.best_index_ == 1 and search.best_score_ > 0.8


def test_precomputed_kernels_cross_validate_like_folds_made_by_hand():
    views, labels = blobs()
    tensor, folds = np.dstack([rbf_kernel(view) for view in views.values()]), KFold(3)
    model = classifier(kernels="precomputed")
    by_hand = [
        model.fit(tensor[seen][:, seen], labels[seen]).score(tensor[rest][:, seen], labels[rest])
        for seen, rest in folds.split(labels)
    ]
    assert cross_val_score(model, tensor, labels, cv=folds).tolist() == by_hand


@pytest.mark.parametrize(
    "names",
    [["x", "ünï", "=1+1"], [101, 102, 103], [-1, 1], [False, True], pd.array([3, 7], "Int64")],
)
def test_labels_come_back_as_they_were_given(names):
    views, codes = blobs(classes=len(names), spread=0.1)
    labels = pd.Series(names).take(codes)
    assert classifier().fit(views, labels).predict(views).tolist() == labels.tolist()


def test_a_class_of_one_sample_is_named_and_keeps_its_column():
    views, labels = blobs(100, classes=2)
    labels[0] = 7
    with pytest.warns(DataWarning, match="7"):
        found = classifier().fit(views, labels).predict_proba(views)
    assert found.shape == (100, 3) and np.allclose(found.sum(axis=1), 1)


def test_class_weights_help_a_rare_class():
    (views, labels), (new, truth) = (blobs(n, 2, n, 3, (12, 12)) for n in (570, 1000))
    rows = (labels == 0) | (np.arange(570) < 30)
    plain, balanced = (
        classifier(class_weight=weight).fit(take(views, rows), labels[rows]).predict(new)
        for weight in (None, "balanced")
    )
    assert balanced_accuracy_score(truth, balanced) > balanced_accuracy_score(truth, plain) + 0.05


def test_a_wide_sparse_view_gives_the_dense_result():
    matrix = sparse.random_array((60, 5000), density=0.01, rng=0, format="csr")
    found, expected = (
        classifier().fit(X, np.arange(60) % 2).predict_proba(X) for X in (matrix, matrix.toarray())
    )
    np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_cell_is_named_in_fitting_and_in_prediction(bad):
    views, labels = blobs()
    model = classifier().fit(views, labels)
    views["b"][17, 1] = bad
    for call in (lambda: model.predict(views), lambda: model.fit(views, labels)):
        with pytest.raises(InputError, match="View 'b', row 17"):
            call()


def test_other_faults_at_the_door():
    views, labels = blobs()
    model = classifier().fit(views, labels)
    faults = {
        "'b' has 89 rows": lambda: classifier().fit(views | {"b": views["b"][1:]}, labels),
        "one class": lambda: classifier().fit(views, np.ones(90)),
        "[Rr]ow 4": lambda: classifier().fit(
            views, pd.Series(labels, dtype="Int64").mask(lambda s: s.index == 4)
        ),
        "'b'": lambda: model.predict({"a": views["a"]}),
        "'a'.* 2 ": lambda: model.predict(views | {"a": views["a"][:, :2]}),
        "spectral": lambda: classifier(clustering="spectal").fit(views, labels),
    }
    for message, call in faults.items():
        with pytest.raises(InputError, match=message):
            call()
