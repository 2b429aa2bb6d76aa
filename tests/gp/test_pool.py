"""Learning from unlabelled samples."""

import json

import numpy as np
import pytest
from scipy import sparse

from lmkl_dask import load, plan, retrain, train
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.gp.likelihoods import Observed
from lmkl_dask.gp.pool.soft_labels import SoftLabeller
from tests.problems import blob_dataset, blobs, classifier, regressor, take, waves

SHAPE = {"classes": 5, "spread": 2.2, "widths": (30, 20)}
(FEW, LABELS), (POOL, HIDDEN), TEST = (
    blobs(count, seed=seed, **SHAPE) for seed, count in enumerate([10, 300, 500])
)


@pytest.fixture(scope="module")
def taught():
    return classifier().fit(FEW, LABELS, unlabelled=POOL)


@pytest.fixture(scope="module")
def alone():
    return classifier().fit(FEW, LABELS).score(*TEST)


def partly_labelled(count=150, labelled=30, **shape):
    data = blob_dataset(count, **shape)
    return data.assign_coords(label=data["label"].where(np.arange(count) < labelled))


def test_the_pool_raises_the_accuracy_and_the_model_says_so(taught, alone):
    assert taught.score(*TEST) > alone + 0.1
    assert taught.unlabelled_["soft_labels"] == taught.unlabelled_["samples"] == 300
    assert "300 got soft labels" in taught.unlabelled_["summary"]


@pytest.mark.parametrize("kind", ["long-tailed", "foreign", "one class"])
def test_a_pool_unlike_the_labels_does_no_harm(kind, alone):
    pools = {
        "long-tailed": take(POOL, np.arange(300) // 5 < 60 / 2.0**HIDDEN),
        "foreign": blobs(300, seed=1, **SHAPE | {"classes": 8})[0],
        "one class": blobs(300, seed=1, **SHAPE | {"classes": 1})[0],
    }
    assert classifier().fit(FEW, LABELS, unlabelled=pools[kind]).score(*TEST) > alone - 0.02


def test_the_mean_is_that_of_one_process_on_given_and_soft_labels():
    settings = {"unlabelled_weight": 1, "precision": "float64"}
    model = classifier(**settings).fit(FEW, LABELS, unlabelled=POOL).model_
    term, likelihood = model.pool.term, model.likelihood
    coefficients = term.coefficients.copy()
    # The term has the labelled samples in the order of the record.
    order = [list(model.labels.hashes).index(one) for one in model.record.hashes]
    coefficients[:10] += model.posterior.coefficients[order]
    matrix = model.kernel.tile(term.basis, term.basis)
    noise = term.noise + (np.diagonal(matrix).mean() - matrix.mean()) * (np.arange(310) >= 10)
    targets = (matrix + np.diag(noise)) @ coefficients * likelihood.scale + likelihood.centre
    np.testing.assert_allclose(targets[:10], np.eye(5)[LABELS[order]], atol=1e-8)
    np.testing.assert_allclose(targets[10:].mean(axis=0), 0.2)
    assert targets.min() > -1e-8
    assert np.mean(targets[10:].argmax(axis=1) == HIDDEN[model.pool.ids]) > 0.8


def test_soft_labels_know_nothing_of_a_label_that_is_held_out(taught):
    model = taught.model_
    labelled, pool = model.posterior.basis, model.pool.term.basis.take(slice(10, None))
    labeller = SoftLabeller.of(model.kernel, labelled, pool)
    known = np.arange(10) >= 5

    def coefficients(labels, known):
        values, ones = np.eye(5)[labels], np.ones(10)
        observed = Observed(model.likelihood.encode(values), values, ones, ones, ones, -ones, ones)
        return labeller.coefficients(model.likelihood, observed, known)

    others, everything = np.where(known, LABELS, 0), np.ones(10, bool)
    np.testing.assert_array_equal(coefficients(others, known), coefficients(LABELS, known))
    assert np.abs(coefficients(others, everything) - coefficients(LABELS, everything)).max() > 0.1


def test_a_label_with_next_to_no_weight_teaches_the_pool_nothing():
    def soft_labels(last):
        model = classifier(unlabelled_weight=1, precision="float64", scaling="none", max_iter=0)
        weights = np.append(np.ones(9), 1e-9)
        model.fit(FEW, np.append(LABELS[:9], last), weights, unlabelled=POOL)
        return model.model_.pool.term.coefficients[10:]

    np.testing.assert_allclose(soft_labels(0), soft_labels(1), atol=1e-5)


@pytest.mark.parametrize("placeholder", [-99999, 3.4e38])
def test_placeholders_among_labelled_unlabelled_and_new_samples(placeholder):
    def spoiled(views, rows, value=placeholder):
        views = {"a": views["a"].copy(), "b": views["b"]}
        views["a"][rows, 3] = value
        return views

    clean = classifier(scaling="none").fit(FEW, LABELS, unlabelled=POOL)
    assert clean.model_.pool.term.precision == "float32"
    assert np.isfinite(clean.predict_proba(spoiled(TEST[0], [0], 1e60))).all()
    for few, pool in (spoiled(FEW, [0]), POOL), (FEW, spoiled(POOL, slice(20))):
        without = classifier(scaling="none").fit(few, LABELS)
        model = classifier(scaling="none").fit(few, LABELS, unlabelled=pool)
        assert model.score(*TEST) > without.score(*TEST) + 0.1


def test_the_pool_may_lack_a_view_where_new_data_may():
    model = classifier(allow_absent_views=True).fit(FEW, LABELS, unlabelled={"a": POOL["a"]})
    assert model.unlabelled_["soft_labels"] == 300


@pytest.mark.slow
def test_a_cluster_gives_the_same_model(taught, client):
    found = classifier().fit(FEW, LABELS, unlabelled=POOL).predict_proba(TEST[0])
    np.testing.assert_allclose(found, taught.predict_proba(TEST[0]), atol=1e-4)


def test_random_labels_are_held_out_at_chance_and_soft_labels_are_not_scored():
    views, labels = blobs(60, seed=3, **SHAPE)
    model = classifier().fit(views, np.random.default_rng(0).permutation(labels), unlabelled=POOL)
    assert model.loo_scores_.sel(model="learned", metric="accuracy") < 0.35
    assert model.held_out().sizes["sample"] == model.audit().sizes["sample"] == 60


def test_rows_without_a_label_are_the_pool_in_any_order_and_with_copies():
    data = partly_labelled()
    labelled, pool = data.isel(sample=slice(30)), data.isel(sample=slice(30, None))
    expected = classifier().fit(data).predict_proba(data)
    again = pool.isel(sample=np.arange(200)[::-1] % 120).drop_vars("sample")
    found = classifier().fit(labelled, unlabelled=again).predict_proba(data)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    both = classifier().fit(
        data.isel(sample=slice(90)), unlabelled=pool.isel(sample=slice(50, None))
    )
    np.testing.assert_allclose(both.predict_proba(data), expected, atol=1e-4)


def test_a_weight_of_zero_turns_it_off():
    off = classifier(unlabelled_weight=0, n_clusters=1).fit(FEW, LABELS, unlabelled=POOL)
    expected = classifier(n_clusters=1).fit(FEW, LABELS).predict_proba(POOL)
    np.testing.assert_array_equal(off.predict_proba(POOL), expected)
    with pytest.raises(InputError, match="unlabelled_weight is at most 1"):
        classifier(unlabelled_weight=2).fit(FEW, LABELS)


def test_it_is_saved_explained_and_the_same_in_any_batch(taught, tmp_path):
    expected = taught.predict_proba(TEST[0])
    taught.save(tmp_path / "model.zarr")
    loaded = load(tmp_path / "model.zarr")
    np.testing.assert_allclose(loaded.predict_proba(take(TEST[0], [7])), expected[[7]], atol=1e-4)
    assert loaded.unlabelled_ == taught.unlabelled_
    explained = loaded.explain(TEST[0])
    np.testing.assert_array_equal(explained["prediction"], expected.argmax(axis=1))
    assert explained["neighbour"].max() < 10


def test_partial_fit_keeps_the_pool_but_for_those_that_get_a_label(alone):
    model = classifier().fit(FEW, LABELS, unlabelled=POOL)
    model.partial_fit(take(POOL, slice(6)), [0, 1, 2, 3, 4, 5])
    assert model.unlabelled_["soft_labels"] == model.unlabelled_["samples"] == 294
    assert model.score(*TEST) > alone


def test_sparse_missing_and_faulty_rows(alone):
    pool = {"a": POOL["a"].copy(), "b": POOL["b"].copy()}
    pool["a"][:50], pool["b"][:5], pool["b"][60, 3] = np.nan, np.nan, np.inf
    few = FEW | {"a": sparse.csr_array(FEW["a"])}
    with pytest.warns(DataWarning, match="1 unlabelled samples have cells that are not finite"):
        model = classifier().fit(few, LABELS, unlabelled=pool)
    assert model.unlabelled_["soft_labels"] == 294 and model.score(*TEST) > alone + 0.05


def test_targets_are_not_harmed_and_the_summary_says_why():
    (views, y), pool, test = waves(60), waves(300, seed=1)[0], waves(300, seed=2)
    model = regressor().fit(views, y, unlabelled=pool)
    assert model.score(*test) == regressor().fit(views, y).score(*test)
    assert "cannot help with targets" in model.unlabelled_["summary"]


def test_views_that_share_neighbours_outweigh_noise_at_one_label_a_class():
    views, labels = blobs(405, classes=5, widths=(20, 20))
    views["noise"] = np.random.default_rng(7).normal(size=(405, 20))
    with pytest.warns(DataWarning):
        model = classifier().fit(take(views, slice(5)), labels[:5], unlabelled=views)
    assert model.weights_.sel(view="noise") < 0.1


def test_a_tight_memory_takes_fewer_soft_labels():
    data = partly_labelled(6000)
    assert plan(data).soft_labels == 5000
    assert 0 < plan(data, memory_budget="100MB").soft_labels < 3000


def test_train_learns_from_the_pool_and_notices_when_it_changes(tmp_path):
    data = partly_labelled()
    assert train(data, tmp_path).unlabelled_["soft_labels"] == 120
    with pytest.raises(InputError, match="unlabelled samples have changed"):
        train(data.isel(sample=slice(140)), tmp_path)


def test_retrain_follows_the_pool_and_counts_its_removed_samples(tmp_path):
    data = partly_labelled(200, 90)
    first = retrain(data, tmp_path, max_iter=0)
    assert first["samples"] <= 90 and load(tmp_path).unlabelled_["soft_labels"] == 110
    assert retrain(data, tmp_path, max_iter=0)["outcome"] == "unchanged"
    assert retrain(data.isel(sample=slice(193)), tmp_path, max_iter=0)["outcome"] == "promoted"
    assert json.loads((tmp_path / "retraining.json").read_text())["versions"][0]["removed"] == 7
