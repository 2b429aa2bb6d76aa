"""Small batches run with no scheduler, on factors that are made once, and give the same answers."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from threading import Barrier

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import sparse

from lmkl_dask.execution.cluster import ClusterSession
from lmkl_dask.execution.session import ThreadSession
from lmkl_dask.gp import predict
from lmkl_dask.gp.cache import ModelCache
from lmkl_dask.gp.solvers import exact
from lmkl_dask.gp.solvers.posterior import Posterior
from lmkl_dask.gp.solvers.regions import posterior as regions
from tests.problems import blobs, classifier, regressor, tagged, take, waves

QUICK = {"max_iter": 0, "tile_size": 32}


@pytest.fixture
def made(monkeypatch):
    """Has an entry for each time that the factors of the variances were made."""
    calls, original = [], Posterior.column_variances
    monkeypatch.setattr(
        Posterior, "column_variances", lambda *given: calls.append(1) or original(*given)
    )
    return calls


@pytest.fixture(scope="module")
def pickled():
    return pickle.dumps(regressor(**QUICK).fit(*waves(70)))


@pytest.fixture
def model(pickled):
    return pickle.loads(pickled)


def refuse(*_):
    raise AssertionError("A scheduler was used.")


@pytest.mark.parametrize(
    ("make", "data", "settings"),
    [
        (classifier, blobs, {}),
        (classifier, blobs, {"likelihood": "probit"}),
        (classifier, blobs, {"solver": "nystrom", "n_landmarks": 40}),
        (classifier, blobs, {"solver": "iterative"}),
        (classifier, blobs, {"solver": "regions"}),
        (classifier, tagged, {"keep_factor": True}),
        (regressor, waves, {"rank": 2}),
    ],
)
def test_a_sample_alone_gets_what_it_gets_among_many(make, data, settings, monkeypatch):
    monkeypatch.setattr(regions, "EXACT_UP_TO", 0)
    model, views = make(**QUICK, **settings).fit(*data(70)), data(80, seed=1)[0]
    views["a"][1] = np.nan
    expected, health = model.posterior(views), model.view_health(views)
    monkeypatch.setattr(ThreadSession, "_run", refuse)
    for rows in ([0], [1], list(range(20))):
        found = model.posterior(take(views, rows))
        xr.testing.assert_allclose(found, expected.isel(sample=rows).assign_coords(found.coords))
        assert found.attrs == expected.attrs
        assert_allclose(model.view_health(take(views, rows)), health[rows], atol=1e-9)


def test_wide_sparse_views_get_the_same_alone():
    rows = sparse.random_array((140, 3000), density=0.02, rng=0, format="csr")
    model = regressor(**QUICK).fit({"words": rows[:60]}, rows[:60, :1500].sum(axis=1))
    expected = np.array(model.predict({"words": rows[60:]}, return_std=True))
    assert_allclose(model.predict({"words": rows[63]}, return_std=True), expected[:, [3]])


def test_threads_share_one_factorization_from_the_first_call(model, made):
    views, start = waves(80, seed=1)[0], Barrier(8)

    def answer(row):
        start.wait()
        return np.ravel(model.predict(take(views, [row]), return_std=True))

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(answer, range(80)))
    assert_allclose(np.transpose(found), model.predict(views, return_std=True))
    assert len(made) == 1


def test_factors_are_not_stored_and_go_with_their_model(model):
    one, before = take(waves()[0], [0]), len(pickle.dumps(model))
    model.predict(one, return_std=True)
    assert len(pickle.dumps(model)) == before
    for more in (model.partial_fit, model.fit):
        old = weakref.ref(model.model_.posterior.gates)
        expected = deepcopy(more(*waves(40, seed=2))).predict(one, return_std=True)
        assert_allclose(model.predict(one, return_std=True), expected)
        gc.collect()
        assert old() is None


def test_factors_without_room_are_not_kept(made, monkeypatch):
    model, one = regressor(**QUICK, keep_factor=True).fit(*waves(70)), take(waves()[0], [0])
    with monkeypatch.context() as patch:
        for module in (predict, exact):
            patch.setattr(module, "room_of", lambda _: 1000)
        found = [model.predict(one, return_std=True) for _ in range(2)]
    assert len(made) == 2
    assert_allclose(found[0], model.predict(one, return_std=True))


def test_a_large_fit_drops_the_factors_of_other_models(model, made):
    one, session = take(waves()[0], [0]), ThreadSession()
    for needed, count in ((0, 1), (0, 1), (session.resources().memory, 2)):
        predict.make_room(session, replace(model.plan_, peak_memory=needed))
        model.predict(one, return_std=True)
        assert len(made) == count


def test_the_longest_unused_value_gives_way():
    kept, owners, made = ModelCache(), [set() for _ in range(3)], []
    for at in (0, 1, 0, 2, 0, 1):
        assert kept.get(owners[at], lambda at=at: made.append(at) or [at], size=4, room=9) == [at]
    assert made == [0, 1, 2, 1]


@pytest.mark.slow
def test_a_small_batch_passes_over_the_client(model, client, monkeypatch):
    monkeypatch.setattr(ClusterSession, "check_workers", refuse)
    one = take(waves()[0], [0])
    model.predict(one, return_std=True)
    monkeypatch.setattr(predict, "_ON_DRIVER", 1000)
    with pytest.raises(AssertionError, match="scheduler"):
        model.predict(one, return_std=True)


@pytest.mark.slow
def test_workers_keep_factors_until_they_lose_them(model, client, made):
    views = waves(100, seed=1)[0]
    first, second = (model.predict(views, return_std=True) for _ in range(2))
    assert len(made) == 1
    client.restart()
    assert_allclose([second, model.predict(views, return_std=True)], [first, first])
    assert len(made) == 2


def test_a_polynomial_kernel_predicts_one_sample():
    views, labels = blobs(45)
    model = classifier(kernels="polynomial", **QUICK).fit(views, labels)
    assert_allclose(model.predict_proba(take(views, [3])), model.predict_proba(views)[[3]])
