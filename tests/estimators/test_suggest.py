import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import KernelCenterer

from lmkl_dask import LocalizedGPClassifier, LocalizedGPRegressor, make_dataset, suggest
from lmkl_dask.diagnostics.suggest import choice
from lmkl_dask.diagnostics.suggest.herding import herd
from lmkl_dask.diagnostics.suggest.similarity import Similarity, embed, pool_kernel
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.mkl import MKLClassifier

pytestmark = pytest.mark.filterwarnings("ignore:Only one sample")


def blobs(sizes, seed=0, spread=0.6):
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    labels = rng.permutation(labels)
    centres = np.random.default_rng(99).normal(size=(12, 3, 20))[labels]
    rows = centres + spread * rng.normal(size=centres.shape)
    return {name: rows[:, at].copy() for at, name in enumerate("abc")}, labels


def rows_of(pool, n, model=None):
    return suggest(pool, n, model)["row"].to_numpy()


@pytest.fixture(scope="module")
def model():
    return LocalizedGPClassifier(random_state=0, max_iter=0).fit(*blobs([15] * 4, seed=1))


@pytest.mark.parametrize("seed", range(5))
def test_herding_takes_the_sample_that_raises_the_coverage_most(seed):
    rng = np.random.default_rng(seed)
    cosines = cosine_similarity(rng.normal(size=(40, 6)))
    doubt, worth = rng.random((2, 40))
    labelled, expected, gains = [0, 1], [], []

    def coverage(rows):
        return doubt @ cosines[rows].max(axis=0)

    for _ in range(12):
        known = labelled + expected
        rises = [worth[i] * (coverage([*known, i]) - coverage(known)) for i in range(40)]
        expected.append(int(np.argmax(rises)))
        gains.append(max(rises))
    chosen, found = herd(cosines, cosines[labelled].max(axis=0), doubt, worth, 0.9999, 12)
    assert chosen.tolist() == expected
    np.testing.assert_allclose(found, gains)


def test_the_similarity_is_the_cosine_of_the_centred_kernel():
    views = list(blobs([20, 20])[0].values())
    kernel = pool_kernel(views, {name: {} for name in "abc"})
    points = embed(kernel, views)
    with_origin = np.pad(kernel.tile(points, points).astype(float), (0, 1))
    centred = KernelCenterer().fit_transform(with_origin)[:-1, :-1]
    lengths = np.sqrt(np.diag(centred))
    found = Similarity(kernel, views).of(points)
    np.testing.assert_allclose(found, centred / lengths / lengths[:, None], atol=1e-4)


def test_without_labels_each_class_gets_a_sample_and_a_part_of_the_list_is_a_list():
    views, labels = blobs([100, 60, 30, 10, 6, 4])
    found = suggest(make_dataset(views, ids=[f"s{at}" for at in range(210)]), 10)
    assert set(labels[found["row"]]) == set(range(6))
    assert found["sample"].values.tolist() == [f"s{at}" for at in found["row"].values]
    assert (np.diff(found["priority"]) <= 0).all() and "prediction" not in found
    assert rows_of(views, 4).tolist() == found["row"].values[:4].tolist()


def test_labelled_rows_count_as_chosen():
    views, labels = blobs([50, 50, 50])
    known = (labels < 2) & (np.arange(150) < 30)
    rows = rows_of(make_dataset(views, np.where(known, labels, np.nan)), 120)
    assert labels[rows[0]] == 2
    assert not known[rows].any() and len(set(rows)) == 120


@pytest.mark.parametrize("how", [{}, {"precision": "int8"}, {"solver": "nystrom"}], ids=str)
def test_training_samples_and_near_copies_are_never_offered(how):
    views, labels = blobs([15] * 4)
    first = {name: rows[:20] for name, rows in views.items()}
    fitted = LocalizedGPClassifier(max_iter=0, n_landmarks=8, **how).fit(first, labels[:20])
    noise = np.random.default_rng(0).normal(0, 0.005, (180, 20))
    pool = {name: np.tile(rows, (3, 1)) + noise for name, rows in views.items()}
    with pytest.warns(DataWarning, match="Only .* near-copies"):
        originals = rows_of(pool, 100, fitted) % 60
    assert originals.min() >= 20 and len(set(originals)) == len(originals) > 35


def test_close_samples_in_one_dimension_are_no_copies():
    assert len(rows_of(np.linspace(0, 1, 100)[:, None], 60)) == 60


@pytest.mark.parametrize("guided", [False, True])
def test_failed_views_are_not_offered_but_a_new_class_is(model, guided):
    views, labels = blobs([60, 60, 60, 60, 6])
    rng, spoiled = np.random.default_rng(0), np.flatnonzero(labels < 4)[:30]
    views["a"][spoiled[:10]] = rng.normal(0, 4, (10, 20))
    views["b"][spoiled[10:18]] = 0
    views["c"][spoiled[18:26]] = 3.0
    views["a"][spoiled[26], 0] = np.inf
    for rows in views.values():
        rows[spoiled[27:]] = np.nan
    with pytest.warns(DataWarning, match="failed view"):
        rows = rows_of(views, len(labels), model if guided else None)
    # Without a model, a failed view may agree with the others by chance.
    assert np.isin(spoiled, rows).sum() <= (0 if guided else 2) and len(rows) > 205
    assert not np.isin(spoiled, rows[:50]).any()
    assert np.isin(np.flatnonzero(labels == 4), rows).all() and 4 in labels[rows[:5]]


def test_samples_that_lack_a_view_come_later():
    views, _ = blobs([40, 40, 40])
    views["a"][:40] = np.nan
    views["b"] = sparse.csr_array(views["b"])
    rows = rows_of(views, 100)
    assert rows[:3].min() >= 40 > rows.min()


@pytest.mark.parametrize("task", ["classes", "tags", "targets"])
def test_the_models_doubt_guides_the_choice(task, monkeypatch):
    x, pool = np.random.default_rng(0).uniform(-1, 1, (2, 150, 2))
    if task == "targets":
        x = x[x[:, 0] < 0]
        fitted = LocalizedGPRegressor(max_iter=0).fit(x, np.sin(3 * x))
    else:
        y = x[:, 0] > 0 if task == "classes" else x[:, [0, 0]] > [0, 0.05]
        fitted = LocalizedGPClassifier(max_iter=0).fit(x, y)
    found = suggest(pool, 8, fitted)
    chosen = pool[found["row"]]
    np.testing.assert_allclose(found["prediction"], fitted.predict(chosen), atol=1e-6)
    monkeypatch.setattr(choice, "_LEAST_DOUBT", 1e9)
    plain = pool[rows_of(pool, 8, fitted)]
    sureness = np.negative if task == "targets" else np.abs
    assert sureness(chosen[:, 0]).mean() < sureness(plain[:, 0]).mean()


def test_a_large_pool_yields_classes_that_a_random_draw_would_miss(monkeypatch):
    monkeypatch.setattr(choice, "RANDOM", 500)
    monkeypatch.setattr(choice, "PER_ROUND", 30)
    views, labels = blobs([6000, 6000, 6000, 8, 8, 8])
    rows = rows_of(views, 70)
    assert set(labels[rows[:30]]) == set(range(6)) and len(set(rows)) == 70


@pytest.mark.slow
@pytest.mark.parametrize("guided", [False, True])
def test_a_cluster_gives_the_same_list_from_lazy_views(request, model, guided):
    views, labels = blobs([1500] * 4)
    pool = make_dataset(views, np.where(np.arange(6000) < 50, labels, np.nan))
    here = rows_of(pool, 20, model if guided else None)
    request.getfixturevalue("client")
    assert rows_of(pool.chunk(sample=700), 20, model if guided else None).tolist() == here.tolist()


def test_refusals_say_what_is_wrong(model):
    views, labels = blobs([10, 10])
    kernels = make_dataset({"k": np.eye(5)})
    kernels["k"].attrs["kernel"] = "precomputed"
    for arguments, message in [
        ((views, 0), "whole number of 1 or more"),
        ((views, 21), "only 20 samples"),
        ((make_dataset(views, labels), 1), "All 20 samples have a label"),
        ((views, 1, MKLClassifier()), "not MKLClassifier"),
        ((kernels, 1), "precomputed"),
        ((blobs([15] * 4, seed=1)[0], 1, model), "nothing to suggest"),
        (({"a": np.full((5, 2), np.nan)}, 1), "Every view is missing"),
    ]:
        with pytest.raises(InputError, match=message):
            suggest(*arguments)
    assert rows_of({name: rows[:1] for name, rows in views.items()}, 1, model).tolist() == [0]
    assert rows_of({name: rows[:1] for name, rows in views.items()}, 1).tolist() == [0]
