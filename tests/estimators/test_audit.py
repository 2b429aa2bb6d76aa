from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel

from lmkl_dask import LocalizedGPClassifier, LocalizedGPRegressor, load, make_dataset
from lmkl_dask.diagnostics.audit import neighbourhoods
from lmkl_dask.diagnostics.audit.outliers import metric_of
from lmkl_dask.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUICK = {"max_iter": 3, "failure_rate": 0, "adapt_to_missing": False, "random_state": 0}


def blobs(count=240, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 4
    return {name: 6 * np.eye(10)[labels] + rng.normal(size=(count, 10)) for name in "ab"}, labels


def flagged(found, name):
    return np.flatnonzero(found[name]).tolist()


@pytest.fixture(scope="module")
def faulty():
    """Rows 0 to 4 have wrong labels, 10 to 24 are foreign and alike, and 30 to 32 are copies."""
    views, labels = blobs()
    labels[:5] = (labels[:5] + 1) % 4
    for view in views.values():
        view[10:25] = view[10:25] / 8 - 7
        view[31], view[32] = view[30], view[30] + 0.01
    labels[32] = labels[30]
    views["a"][40] = views["b"][40] = views["b"][41:60] = np.nan
    return make_dataset(views, np.array(list("wxyz"))[labels], ids=[f"s{i}" for i in range(240)])


@pytest.mark.filterwarnings("ignore:1 samples have no view")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "iterative"},
        pytest.param({"solver": "nystrom", "n_landmarks": 60}, marks=pytest.mark.slow),
        pytest.param({"likelihood": "probit"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_planted_faults_are_found(faulty, options, tmp_path):
    model = LocalizedGPClassifier(**QUICK, **options).fit(faulty)
    if not options:
        model.save(tmp_path / "model.zarr")
        model = load(tmp_path / "model.zarr")
        xr.testing.assert_allclose(
            *(x.drop_vars("duplicate_of") for x in (model.audit(), model.audit(faulty))), atol=1e-3
        )
    if "n_landmarks" in options:
        with pytest.raises(InputError, match=r"landmarks.*audit\(X, y\)"):
            model.audit()
    found = model.audit(faulty) if "n_landmarks" in options else model.audit()
    assert_array_equal(found["sample"], faulty["sample"])
    assert_array_equal(found["label"], faulty["label"])
    wrong, suspects = {0, 1, 2, 3, 4, 31}, set(flagged(found, "suspect_label"))
    assert suspects <= wrong and len(suspects) >= 5
    errors = found["label_error"].where(~found["foreign"]).fillna(0).values
    assert set(np.argsort(errors)[-6:]) == wrong
    assert found["prediction"].values[:5].tolist() == list("wxyzw")
    assert flagged(found, "foreign") == list(range(10, 25))
    assert found["duplicate_of"].values.tolist() == [None] * 31 + ["s30"] * 2 + [None] * 207
    assert np.flatnonzero(found["outlier"].isnull()).tolist() == [40]

    new, _ = blobs(40, seed=1)
    for view in new.values():
        view[:10] = np.roll(view[:10], 5, axis=1)
        view[-1] = np.nan
    scores = model.outlier_score(new).values
    assert scores[:10].min() > scores[10:-1].max()
    assert abs(np.median(scores[10:-1])) < 1.5
    assert np.isnan(scores[-1])


def test_groups_are_left_out_as_a_dense_refit_would():
    rng = np.random.default_rng(0)
    x, groups = rng.normal(size=(90, 3)), rng.integers(0, 20, 90)
    y = np.column_stack([np.sin(x[:, 0]), x[:, 1] + rng.normal(size=90)])
    model = LocalizedGPRegressor(random_state=0, scaling="none")
    model.fit(x, y, rng.uniform(1, 3, 90), groups=groups)
    inner, found = model.model_, model.audit()
    basis, factors = inner.posterior.basis, inner.posterior.noise_factors
    assert factors[0] != factors[1]
    matrix, encoded = inner.kernel.tile(basis, basis), inner.likelihood.encode(y)
    expected = np.empty_like(y)
    for group in np.unique(groups):
        out, kept = groups == group, groups != group
        for at, factor in enumerate(factors):
            noisy = matrix[kept][:, kept] + np.diag(basis.noise[kept] * factor)
            expected[out, at] = matrix[out][:, kept] @ np.linalg.solve(noisy, encoded[kept, at])
    expected = expected * inner.likelihood.scale + inner.likelihood.centre
    assert_allclose(found["prediction"], expected, atol=1e-4)
    assert found.attrs == {"leave_one_out": "exact"}


@pytest.mark.parametrize(
    "session", ["threads", pytest.param("processes", marks=pytest.mark.slow)], indirect=True
)
def test_neighbourhoods_find_the_same_and_never_see_the_own_group(monkeypatch, session):
    views, labels = blobs(400)
    groups = np.arange(400) % 100
    labels[groups == 7] = 0
    for view in views.values():
        view[groups == 7] = view[7] + np.random.default_rng(0).normal(size=(4, 10)) / 50
    model = LocalizedGPClassifier(**QUICK).fit(views, labels, groups=groups)
    exact = model.audit()
    for name, size in {"EXACT_UP_TO": 100, "MEMBERS": 70, "GUESTS": 30}.items():
        monkeypatch.setattr(neighbourhoods, name, size)
    found = model.audit()
    assert found.attrs["leave_one_out"] == "approximate"
    assert found.attrs["wrong_label_share"] == pytest.approx(4 / 400, abs=0.002)
    assert flagged(found, "suspect_label") == [7, 107, 207, 307]
    assert found["duplicate_of"].values[[107, 207, 307]].tolist() == [7, 7, 7]
    assert_array_equal(found["prediction"], exact["prediction"])


def test_wrong_tags_and_targets_are_found():
    views, labels = blobs()
    tags = np.column_stack([labels < 2, labels % 2]).astype(int)
    tags[:3, 0] = 1 - tags[:3, 0]
    found = LocalizedGPClassifier(**QUICK).fit(views, tags).audit()
    assert flagged(found, "suspect_label") == [0, 1, 2]
    assert np.argwhere(found["prediction"].values != tags).tolist() == [[0, 0], [1, 0], [2, 0]]
    targets = labels + np.random.default_rng(0).normal(size=240) / 10
    targets[[5, 9]] += 2
    found = LocalizedGPRegressor(**QUICK).fit(views, targets).audit()
    assert flagged(found, "suspect_label") == [5, 9]
    x = np.random.default_rng(0).normal(size=(80, 5))
    assert not LocalizedGPRegressor(**QUICK).fit(x, x[:, 0]).audit()["suspect_label"].any()


@pytest.mark.parametrize("width", [1, 2, 12])
def test_overlapping_classes_are_no_fault(width):
    labels = np.arange(300) % 2
    x = np.random.default_rng(width).normal(size=(300, width))
    x[:, 0] += 2 * labels
    found = LocalizedGPClassifier(**QUICK).fit(x, labels).audit()
    assert (found["prediction"] != labels).mean() > 0.1
    assert not (found["suspect_label"] | found["foreign"] | found["duplicate_of"].notnull()).any()


def test_added_samples_and_classes_are_audited():
    views, labels = blobs(120)
    data, early = make_dataset(views, labels), labels > 0
    model = LocalizedGPClassifier(**QUICK).fit(
        {k: v[early] for k, v in views.items()}, labels[early]
    )
    model.partial_fit({k: v[[*range(0, 120, 4), 1]] for k, v in views.items()}, [0] * 31)
    found = model.audit()
    assert_array_equal(found["sample"], np.arange(121))
    assert found["label"].values.tolist() == [*labels[early], *[0] * 31]
    assert (found["duplicate_of"].item(120), found["prediction"].item(120)) == (0, 1)
    with pytest.raises(InputError, match="no class 4"):
        model.audit(data, labels + 1)


def test_precomputed_kernels_are_audited():
    views, labels = blobs(130)
    views["a"][120:125] += 5
    labels[0] = 1
    whole = rbf_kernel(views["a"], gamma=0.02)[:, :120, None]
    model = LocalizedGPClassifier(kernels="precomputed", **QUICK).fit(whole[:120], labels[:120])
    for found in model.audit(), model.audit(whole[:120], labels[:120]):
        assert found["label_error"].argmax("sample") == 0
    own = {"self_similarity": (("sample", "view"), np.ones((10, 1)))}
    new = xr.DataArray(whole[120:], own, ("sample", "other", "view"))
    assert roc_auc_score(np.arange(10) < 5, model.outlier_score(new)) == 1
    with pytest.raises(InputError, match="similarity to itself"):
        model.outlier_score(whole[120:])


def test_a_near_clump_with_scrambled_labels_is_foreign():
    views, labels = blobs(400)
    for view in views.values():
        view[:24] += 6 * (np.eye(10)[0] - np.eye(10)[labels[:24]]) + np.eye(10)[1] * 6
    found = LocalizedGPClassifier(**QUICK).fit(views, labels).audit()
    assert len(flagged(found, "foreign")) >= 20
    assert max(flagged(found, "foreign")) < 24
    assert roc_auc_score(np.arange(400) < 24, found["outlier"]) > 0.99


def test_a_model_without_its_rows_needs_them_given():
    views, labels = blobs(60)
    model = LocalizedGPClassifier(**QUICK).fit(views, labels)
    model.model_ = replace(model.model_, labels=replace(model.model_.labels, given=None))
    assert model.partial_fit(*blobs(8, seed=1)).model_.basis_ids is None
    with pytest.raises(InputError, match="earlier version"):
        model.audit()
    assert_array_equal(model.audit(views, labels)["prediction"], labels)


def test_a_price_counts_for_little_beyond_its_trust_unless_it_is_wild():
    views, labels = blobs()
    price = np.random.default_rng(0).lognormal(size=(240, 1))
    model = LocalizedGPClassifier(**QUICK).fit(views | {"price": price}, labels)
    unearned = metric_of(model.model_)._weights - model.model_.summary.trust[:3]
    assert_allclose(unearned / unearned[0], [1, 1, 1 / 9])
    price[1] = 30_000
    assert flagged(model.audit(views | {"price": price}, labels), "foreign") == [1]


def test_given_targets_are_matched_by_name():
    views = blobs(40)[0]
    y = pd.DataFrame({"low": views["a"][:, 0], "high": 100 + views["b"][:, 1]})
    model = LocalizedGPRegressor(**QUICK).fit(views, y)
    found = model.audit(views, y[["high", "low"]])
    assert_allclose(found["label"], y)
    assert_allclose(found["prediction"], model.audit()["prediction"], atol=1e-3)
