import json
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.svm import SVC, SVR

from lmkl_dask import mkl
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.saving import load_model
from lmkl_dask.kernels import Gaussian
from lmkl_dask.mkl.holdout import hold_out

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

VARIANTS = [(name, {}) for name in mkl.__all__] + [
    ("MKLClassifier", {"solver": "simplemkl"}),
    ("MKLRegressor", {"solver": "silp"}),
    ("MKLClassifier", {"solver": "qcqp"}),
    ("ChapelleMKLClassifier", {"criterion": "validation", "learn_widths": True}),
    ("GatedMKLClassifier", {"gate": "softmax", "gate_views": ["signal"], "penalty": 1.0}),
    ("ProductMKLRegressor", {"kernels": "linear"}),
    ("RVMRegressor", {"basis": "best"}),
    ("RVMClassifier", {"basis": "mean"}),
    ("MultiKernelRVMClassifier", {"strategy": "pruning"}),
    ("MultiKernelRVMRegressor", {"n_levels": 6}),
    ("DSRVMRegressor", {"n_init": 2}),
]


def problem(name="Classifier", count=120, seed=0):
    """Only the view `signal` matters. The first 70 samples are for training."""
    rng = np.random.default_rng(seed)
    views = {"signal": rng.normal(size=(count, 2)), "noise": rng.normal(size=(count, 3))}
    level = views["signal"] @ [1.0, 0.5] + 0.05 * rng.normal(size=count)
    classes = np.array(["low", "mid", "high"])[np.digitize(level, [-0.5, 0.5])]
    data = make_dataset(views, classes if name.endswith("Classifier") else 100 + 10 * level)
    return data.isel(sample=slice(70)), data.isel(sample=slice(70, None))


def outputs(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def gaussians(rows, cols):
    layers = [np.exp(-cdist(rows[view], cols[view], "sqeuclidean") / 4) for view in rows.data_vars]
    return np.stack(layers, axis=2)


@pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=str)
def test_finds_the_view_that_matters_and_survives_saving(name, settings, tmp_path):
    if settings.get("solver") == "qcqp":
        pytest.importorskip("clarabel")
    train, test = problem(name)
    model = getattr(mkl, name)(random_state=0, **settings).fit(train)
    assert model.score(test) > 0.7
    if not name.startswith("Fixed") and settings.get("basis") != "mean":
        assert model.weights_.sel(view="signal") > model.weights_.sel(view="noise")
    assert model.objective_ == model.history_[-1]
    assert_allclose(outputs(model, test.isel(sample=[7])), outputs(model, test)[[7]], atol=1e-8)
    model.save(tmp_path / "model.zarr")
    loaded = load_model(tmp_path / "model.zarr")
    assert_array_equal(outputs(loaded, test), outputs(model, test))
    xr.testing.assert_identical(loaded.weights_, model.weights_)


@pytest.mark.slow
def test_a_fresh_process_loads_a_model(tmp_path):
    train, test = problem()
    model = mkl.GatedMKLClassifier(random_state=0).fit(train)
    model.save(tmp_path / "model.zarr")
    np.savez(tmp_path / "new.npz", signal=test["signal"], noise=test["noise"])
    code = (
        "import json, numpy, lmkl_dask; new = dict(numpy.load('new.npz'));"
        "print(json.dumps(lmkl_dask.load('model.zarr').predict(new).tolist()))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert json.loads(printed) == model.predict(test).tolist()


def test_fixed_weights_equal_scikit_learn_on_the_weighted_sum():
    train, test = problem("Regressor")
    settings = {"kernels": Gaussian(width=2.0), "weights": {"noise": 0.2, "signal": 0.7}, "C": 3.0}
    inner, outer = gaussians(train, train) @ [0.7, 0.2], gaussians(test, train) @ [0.7, 0.2]
    y = train["label"].to_numpy()
    ours = mkl.FixedMKLRegressor(epsilon=0.5, **settings).fit(train)
    theirs = SVR(kernel="precomputed", C=3, epsilon=0.5, tol=1e-6).fit(inner, y)
    assert_allclose(ours.predict(test), theirs.predict(outer), atol=1e-3)
    ours = mkl.FixedMKLClassifier(class_weight="balanced", **settings).fit(train, y > 105)
    theirs = SVC(kernel="precomputed", C=3, class_weight="balanced", tol=1e-6).fit(inner, y > 105)
    assert_allclose(ours.decision_function(test), theirs.decision_function(outer), atol=1e-3)
    assert_array_equal(ours.support_, np.sort(theirs.support_))


def test_every_form_of_input_gives_one_model(tmp_path):
    train, test = problem()
    y, views = train["label"].to_numpy(), {"signal": slice(0, 2), "noise": [2, 3, 4]}

    def scores(form, **settings):
        model = mkl.MKLClassifier(**{"kernels": Gaussian(width=2.0), "tol": 1e-4} | settings)
        return model.fit(form(train), y).decision_function(form(test))

    def each(convert):
        return lambda data: {name: convert(data[name].to_numpy()) for name in views}

    expected = scores(lambda data: data)
    for found in (
        scores(each(sparse.csr_array)),
        scores(each(lambda rows: da.from_array(rows, 16)), tile_size=32),
        scores(each(np.array), tile_size=32, store=tmp_path / "gram.zarr"),
        scores(lambda data: np.hstack([data["signal"], data["noise"]]), views=views),
        scores(lambda data: gaussians(data, train), kernels="precomputed"),
    ):
        assert_allclose(found, expected, atol=1e-3)


@pytest.mark.slow
def test_a_cluster_gives_the_same_model(request):
    train, test = problem("Regressor")
    expected = mkl.RVMRegressor().fit(train).predict(test, return_std=True)
    request.getfixturevalue("client")
    found = mkl.RVMRegressor(tile_size=32).fit(train).predict(test, return_std=True)
    assert_allclose(found, expected, rtol=1e-5)


def test_cross_validation_slices_both_axes_of_precomputed_kernels():
    train, _ = problem()
    X, y = np.hstack([train["signal"], train["noise"]]), train["label"].to_numpy()
    features = mkl.MKLClassifier(views=[[0, 1], [2, 3, 4]], kernels=Gaussian(width=2.0), C=10)
    given = GridSearchCV(mkl.MKLClassifier(kernels="precomputed"), {"C": [1e-3, 10]}, cv=3)
    given.fit(gaussians(train, train), y)
    assert given.best_params_ == {"C": 10}
    assert given.best_score_ == pytest.approx(cross_val_score(features, X, y, cv=3).mean())


class Counting(Gaussian):
    entries = 0

    def log_tile(self, rows, cols):
        Counting.entries += rows.shape[0] * cols.shape[0]
        return super().log_tile(rows, cols)


def test_prediction_touches_only_retained_samples_and_active_kernels():
    train, test = problem("Regressor")
    model = mkl.RVMRegressor(kernels=Counting(), basis="best").fit(train)
    assert model.active_kernels_ == ["signal"] and len(model.support_) < 30
    Counting.entries = 0
    model.predict(test)
    assert Counting.entries == test.sizes["sample"] * len(model.support_)


@pytest.mark.parametrize("stem", ["RVM", "DSRVM", "MultiKernelRVM"])
def test_min_gain_keeps_out_vectors_that_fit_noise(stem):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 30)), rng.normal(size=60)
    models = [getattr(mkl, f"{stem}Regressor")(min_gain=gain).fit(X, y) for gain in (0, 8)]
    assert len(models[0].support_) > 5 and len(models[1].support_) <= 1
    assert_allclose(models[1].predict(rng.normal(size=(9, 30))), y.mean(), atol=0.5)


def test_the_scale_of_a_kernel_does_not_decide_its_weight():
    train, _ = problem()
    grams, y = gaussians(train, train), train["label"].to_numpy()
    model = mkl.MKLClassifier(kernels="precomputed", tol=1e-4)
    assert_allclose(
        model.fit(grams * [1, 1000], y).weights_, model.fit(grams, y).weights_, atol=1e-3
    )


@pytest.mark.parametrize("stored", [False, True])
def test_a_missing_view_is_refused_or_on_request_filled_with_its_mean(stored, tmp_path):
    train, test = problem()
    train["noise"][3] = np.nan
    with pytest.raises(InputError, match=r"'noise', row 3 is missing.*missing='mean'"):
        mkl.FixedMKLClassifier().fit(train)
    settings = {"kernels": Gaussian(width=2.0), "store": tmp_path / "gram.zarr" if stored else None}
    found = mkl.FixedMKLClassifier(missing="mean", **settings).fit(train).decision_function(test)
    train["noise"][3] = train["noise"].mean("sample")
    expected = mkl.FixedMKLClassifier(**settings).fit(train).decision_function(test)
    assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["RVMClassifier", "MultiKernelRVMClassifier"])
def test_probabilities_sum_to_one_and_agree_with_the_prediction(name):
    train, test = problem()
    model = getattr(mkl, name)().fit(train)
    probabilities = model.predict_proba(test)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(model.classes_[probabilities.argmax(axis=1)], model.predict(test))


def test_softmax_gates_of_a_sample_sum_to_one():
    train, test = problem()
    trust = mkl.GatedMKLClassifier(gate="softmax", random_state=0).fit(train).view_weights(test)
    assert_allclose(np.sqrt(trust).sum("view"), 1)
    assert_array_equal(trust["sample"], test["sample"])


@pytest.mark.parametrize("name", [one for one in mkl.__all__ if not one.startswith("Fixed")])
def test_too_few_iterations_are_announced(name):
    with pytest.warns(ConvergenceWarning, match="without converging"):
        model = getattr(mkl, name)(max_iter=1, tol=0, random_state=0).fit(problem(name, seed=1)[0])
    assert not model.converged_


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (mkl.MKLClassifier(memory_budget="100kB"), "one process.*at most 39 samples"),
        (mkl.MKLClassifier(memory_budget="lots"), "memory_budget"),
        (mkl.MKLClassifier(solver="slip"), "Did you mean 'silp'"),
        (mkl.MKLClassifier(C=0), "C must be a number above 0"),
        (mkl.MKLClassifier(class_weight={"lo": 2}), "Did you mean 'low'"),
        (mkl.FixedMKLClassifier(weights=[1]), "for each of the kernels"),
        (mkl.GatedMKLClassifier(gate_views=["signl"]), "Did you mean 'signal'"),
        (mkl.ChapelleMKLClassifier(kernels="linear", learn_widths=True), "exponential"),
    ],
)
def test_refusals_name_the_cause(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(problem()[0])


@pytest.mark.parametrize("seed", range(10))
def test_held_out_samples_are_stratified_or_in_whole_groups(seed):
    rng = np.random.default_rng(seed)
    classes, groups = rng.integers(4, size=90), rng.integers(12, size=90)
    held = hold_out(classes, None, 0.3, rng)
    assert held.sum() == 27
    assert_allclose(np.bincount(classes, held), 0.3 * np.bincount(classes), atol=1)
    held = hold_out(classes, groups, 0.3, rng)
    assert held.any() and not set(groups[held]) & set(groups[~held])
    assert set(classes[~held]) == set(classes)
