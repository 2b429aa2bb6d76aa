"""Awkward kernels, cells and histories of an estimator."""

import json
import sys
import types

import numpy as np
import pytest
import sklearn
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import PCA

from lmkl_dask import load, mkl, retrain, train
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.gp.learning import learn
from lmkl_dask.kernels import Gaussian, Kernel
from lmkl_dask.storage import schema
from tests.problems import blob_dataset, blobs, classifier

QUICK = {"max_iter": 0, "scaling": "standard"}
MODELS = [lambda **more: classifier(**QUICK, **more), mkl.FixedMKLClassifier]
TWIN = """
from lmkl_dask.kernels import Kernel
class Twin(Kernel):
    def tile(self, rows, cols):
        return (1 + rows @ cols.T) ** {}
"""


@pytest.mark.slow
def test_kernels_of_one_name_in_two_modules_load_as_themselves(tmp_path, monkeypatch):
    (views, labels), answers = blobs(), {}
    for degree in (1, 2):
        monkeypatch.setitem(sys.modules, name := f"twin{degree}", module := types.ModuleType(name))
        exec(TWIN.format(degree), vars(module))
        model = classifier(kernels=module.Twin(), store=tmp_path / "gram.zarr", tol=1)
        model.fit(views, labels).save(tmp_path / name)
        answers[name] = model.predict_proba(views)
    assert abs(answers["twin1"] - answers["twin2"]).max() > 0.01
    for name, expected in answers.items():
        assert_allclose(load(tmp_path / name).predict_proba(views), expected)
    monkeypatch.delitem(schema._USER_CLASSES, ("twin1", "Twin"))
    with pytest.raises(InputError, match="module twin1"):
        load(tmp_path / "twin1")


class Projected(Kernel):
    def fit(self, reference):
        self.pca_ = PCA(2).fit(reference)
        return self

    def tile(self, rows, cols):
        return self.pca_.transform(rows) @ self.pca_.transform(cols).T


@pytest.mark.parametrize("make", [classifier, mkl.FixedMKLClassifier])
def test_a_kernel_with_a_helper_object_fits_and_only_saving_refuses(tmp_path, make):
    model = make(kernels=Projected(), store=tmp_path / "gram.zarr").fit(*blobs())
    assert model.score(*blobs()) > 0.7
    with pytest.raises(InputError, match="Cannot save PCA"):
        model.save(tmp_path / "model.zarr")


def test_metadata_routing_and_verbosity_stay_with_the_fit(tmp_path, capsys):
    with sklearn.config_context(enable_metadata_routing=True):
        model = classifier(**QUICK, verbose=True).set_fit_request(groups=True)
    model.fit(*blobs()).save(tmp_path / "model.zarr")
    capsys.readouterr()
    assert load(tmp_path / "model.zarr").score(*blobs()) > 0.8
    assert not capsys.readouterr().err


@pytest.mark.parametrize("make", MODELS)
def test_a_fit_that_fails_leaves_the_earlier_model(make):
    views, labels = blobs()
    model = make().fit(views, labels)
    expected = model.decision_function(views)
    with pytest.raises(InputError, match="infinity"):
        model.fit({"other": np.full((90, 2), np.inf)}, labels + 10)
    assert_array_equal(model.decision_function(views), expected)
    assert model.classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("make", MODELS)
def test_huge_cells_are_named(make, form):
    views, labels = blobs()
    with pytest.raises(InputError, match="View 'b', row 0"):
        make().fit(views | {"b": form(views["b"] * 1e300)}, labels)
    model, views["b"][7, 1] = make().fit(views, labels), -1e300
    with pytest.raises(InputError, match="View 'b', row 7"):
        model.predict(views | {"b": form(views["b"])})


@pytest.mark.parametrize("kernel", ["rbf", "polynomial"])
def test_a_cell_that_overflows_float32_is_named(kernel):
    views, labels = blobs()
    model = classifier(**QUICK, precision="float32", kernels=kernel).fit(views, labels)
    views["a"][5, 0] = 1e30
    with pytest.raises(InputError, match="View 'a', row 5"):
        model.predict(views)


def test_learning_on_fewer_samples_than_asked_is_told(monkeypatch):
    monkeypatch.setattr("lmkl_dask.gp.training_set.LARGEST_GROUP", 20)
    monkeypatch.setattr(learn, "LARGEST_GROUP", 20)
    with pytest.warns(DataWarning, match="on 40 samples, not 90"):
        classifier(**QUICK, learn_samples="all").fit(*blobs(), groups=np.arange(90) // 45)


def test_a_run_from_before_a_parameter_was_added_is_the_same_job(tmp_path):
    data, record = blob_dataset(90), tmp_path / "run.json"
    train(data, tmp_path, **QUICK, kernels=Gaussian())
    content = json.loads(record.read_text())
    del content["settings"]["rank"], content["settings"]["intercept"]
    record.write_text(json.dumps(content))
    assert train(data, tmp_path, **QUICK, kernels=Gaussian()).score(data) > 0.8
    with pytest.raises(InputError, match="differs in rank"):
        train(data, tmp_path, **QUICK, kernels=Gaussian(), rank=2)


@pytest.mark.parametrize("new", ["a first", "z last"])
@pytest.mark.slow
def test_held_clusters_go_by_name_and_a_new_one_gets_the_average(tmp_path, new):
    def named(data, names):
        return data.assign_coords(cluster=("sample", np.resize(names, data.sizes["sample"])))

    job = {"weights": "hold", "recipe": "paper", "tol": 0.1, "tolerance": 1, "verbose": False}
    old, added = named(blob_dataset(120), ["m", "n"]), named(blob_dataset(40, 200), [new])
    retrain(old, tmp_path, **job)
    before = load(tmp_path).view_weights(old)
    with pytest.warns(DataWarning, match="average weights"):
        assert retrain(xr.concat([old, added], "sample"), tmp_path, **job)["weights"] == "held"
    model = load(tmp_path)
    assert_allclose(model.view_weights(old), before)
    with pytest.warns(DataWarning, match=new):
        trust, clusters = model.view_weights(added), model.posterior(added)["cluster"]
    assert_allclose(trust[0], model.cluster_weights_["alpha"].mean("cluster") ** 2)
    assert set(clusters.values) == {new}
