"""Contributions add up to the score that decides, and neighbours are the most similar samples."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from lmkl_dask import make_dataset
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.kernels import Gaussian
from tests.problems import blob_dataset, blobs, classifier, regressor, tagged

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUICK, SHAPE = {"max_iter": 3, "scaling": "standard"}, {"widths": (6, 6, 6), "spread": 0.7}


def troubled(views):
    """Rows 0 to 9 lack view a, and rows 10 to 29 have a wild view b."""
    views = {name: np.array(views[name]) for name in views}
    views["a"][:10] = np.nan
    views["b"][10:30] = 8 * np.random.default_rng(0).normal(size=views["b"][10:30].shape)
    return views


def total(found):
    return found["contribution"].sum("view") + found["intercept"]


@pytest.fixture(scope="module")
def model():
    return classifier(tile_size=16, **QUICK).fit(blob_dataset(150, **SHAPE))


def test_the_plain_model_is_split_as_dense_algebra_says():
    (views, y), (new, _) = blobs(70), blobs(9, seed=1)
    plain = {"recipe": "paper", "n_clusters": 1, "learn_weights": False, "normalize_kernels": False}
    model = regressor(kernels=Gaussian(2.0), noise=0.1, tile_size=6, precision="float64", **plain)
    found = model.fit(make_dataset(views, 1.0 * y, ids=np.arange(70) * 2)).explain(new, k=8)
    trust = model.view_weights(new).values[0, 0]
    own, across = (
        [trust * rbf_kernel(X[v], views[v], gamma=0.25) for v in "ab"] for X in (views, new)
    )
    solved = np.linalg.solve(sum(own) + 0.1 * np.eye(70), y - found["intercept"].values[0])
    assert_allclose(found["contribution"].T, across @ solved, atol=1e-8)
    assert_array_equal(found["neighbour"], 2 * np.argsort(-sum(across), axis=1)[:, :8])


@pytest.mark.slow
def test_a_cluster_gives_the_same_explanation(model, request):
    X = troubled(blob_dataset(600, first=500, **SHAPE))
    here = model.explain(X)
    request.getfixturevalue("client")
    there = model.explain(X)
    assert_allclose(there["contribution"], here["contribution"], atol=1e-6)
    assert_array_equal(there["neighbour"], here["neighbour"])


def test_a_missing_or_failed_view_contributes_nothing(model):
    X = troubled(blob_dataset(60, first=500, **SHAPE))
    found = model.explain(X)
    assert_allclose(total(found), model.decision_function(X).max(axis=1), atol=1e-6)
    assert_allclose(total(found), found["score"], atol=1e-10)
    assert_array_equal(found["prediction"], model.predict(X))
    shares = abs(found["contribution"]) / found["score"]
    assert shares.sel(view="a")[:10].max() < 1e-9
    assert shares.sel(view="b")[10:30].median() < 0.02 < 0.15 < shares.sel(view="b")[30:].median()


def test_neighbours_go_by_the_sound_views(model):
    train = blob_dataset(150, **SHAPE).isel(sample=slice(40))
    X = {name: train[name].values.copy() for name in train}
    X["b"][:20] = train["b"].values[1:21]  # of another class
    found = model.explain(X, k=200)["neighbour"]
    itself = (found[:, 0] == train["sample"].values).values
    assert itself[:20].mean() >= 0.85 and itself[20:].all()
    assert len(set(found.values[0])) == found.sizes["rank"] == 150


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "iterative"},
        {"solver": "nystrom", "n_landmarks": 40},
        {"failure_rate": 0, "rank": 2},
        {"kernels": {"a": ["rbf", "linear"], "b": "rbf", "c": "linear"}},
    ],
    ids=str,
)
def test_other_models_add_up_and_name_their_samples(settings):
    train = blob_dataset(90, classes=2, **SHAPE)
    model = classifier(**QUICK | settings).fit(train)
    X = troubled(train)
    found = model.explain(X, k=1)
    assert_allclose(total(found), model.posterior(X)["latent_mean"].max("class_name"), atol=1e-6)
    labels = train["label"].sel(sample=found["neighbour"].values[:, 0])
    assert np.mean(labels.values == train["label"].values) > 0.95


@pytest.mark.slow
def test_the_probit_explains_its_latent_mean():
    model = classifier(likelihood="probit", failure_rate=0, **QUICK).fit(*blobs(60, **SHAPE))
    X = blobs(40, seed=1, **SHAPE)[0]
    found, means = model.explain(X), model.posterior(X)["latent_mean"].values
    assert_allclose(total(found), means[np.arange(40), model.predict(X)], atol=1e-6)


def test_each_tag_and_each_target_has_its_own_contributions():
    (views, tags), X = tagged(150), troubled(tagged(50, seed=1)[0])
    model = classifier(**QUICK).fit(views, tags)
    found = model.explain(X)
    assert_allclose(total(found), model.decision_function(X), atol=1e-6)
    assert_array_equal(found["prediction"], model.predict(X))

    model = regressor(**QUICK).fit(views, tags * [1, 10, 100] + views["c"][:, :3])
    found = model.explain(X)
    assert found["contribution"].dims == ("sample", "view", "target")
    assert_allclose(total(found), model.predict(X), atol=1e-5)
    assert_allclose(found["contribution"].sel(view="a")[:10], 0, atol=1e-9)
    wild = abs(found["contribution"].sel(view="b"))
    assert (wild[10:30].median("sample") <= 0.05 * wild[30:].median("sample")).all()


@pytest.mark.slow
def test_sparse_views_and_precomputed_kernels():
    views, y = blobs(60)
    gram = {name: rbf_kernel(view, gamma=0.1) for name, view in views.items()}
    for X, kernels in ((gram, "precomputed"), (views | {"a": sparse.csr_array(views["a"])}, None)):
        model = classifier(kernels=kernels, max_iter=0).fit(X, y)
        found = model.explain(X, k=1)
        assert_allclose(total(found), model.decision_function(X).max(axis=1), atol=1e-6)
        assert_array_equal(found["neighbour"][:, 0], np.arange(60))


def test_a_sample_without_views_has_only_an_intercept(model):
    X = blobs(2, **SHAPE)[0]
    for view in X.values():
        view[0] = np.nan
    found = model.explain(X, k=2)
    assert not found["contribution"][0].any()
    assert found["neighbour"].isnull().values.tolist() == [[True, True], [False, False]]


def test_a_model_without_ids_says_so(model):
    older, X = copy(model), blobs(2, **SHAPE)[0]
    older.model_ = replace(model.model_, labels=None)
    with pytest.warns(DataWarning, match="cannot name neighbours"):
        assert older.explain(X).identical(model.explain(X, k=0))


@pytest.mark.parametrize("k", [-1, 2.5, None, True])
def test_k_is_a_count(model, k):
    with pytest.raises(InputError, match="whole number"):
        model.explain({}, k)
