import errno
import shutil

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from lmkl_dask import load, read, retrain
from lmkl_dask.data.convert import convert, remove_samples
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.errors import InputError
from lmkl_dask.kernels import Gaussian
from lmkl_dask.report import write_report
from lmkl_dask.runs.retraining.holdout import drawn
from lmkl_dask.runs.retraining.roster import enrolled, read_roster
from lmkl_dask.storage.formats import FORMATS
from tests.problems import blob_dataset, blobs, waves

QUICK = {"scaling": "standard", "learn_samples": 200, "verbose": False, "holdout": 0.3}
CLEAR = {"widths": (12, 12), "spread": 1.2}


def shuffled(data):
    labels = np.random.default_rng(0).permutation(data["label"].values)
    return data.assign_coords(label=("sample", labels))


@pytest.mark.slow
def test_a_week(tmp_path, lmkl):
    store, job, folder = tmp_path / "data.zarr", tmp_path / "job.toml", tmp_path / "job.run"
    model = '[model]\nscaling = "standard"\nlearn_samples = 300\n'
    job.write_text(f'[data]\npath = "data.zarr"\n{model}[retrain]\nholdout = 0.25\nkeep = 2\n')

    def night(batch=None, status=0):
        if batch is not None:
            convert(batch, store, "append")
        return lmkl("retrain", job, status=status)

    assert night(blob_dataset(300, **CLEAR))["outcome"] == "promoted"
    grown = night(blob_dataset(150, 300, **CLEAR))
    assert (grown["outcome"], grown["current_version"], grown["drift"]) == ("promoted", 2, [])
    assert night()["outcome"] == "unchanged"

    novel = night(blob_dataset(160, 500, classes=4, **CLEAR))
    assert novel["outcome"] == "promoted"
    assert novel["new_classes"]["classes"] == [3]
    assert novel["new_classes"]["accuracy"] > 0.7
    assert load(folder).classes_.tolist() == [0, 1, 2, 3]

    broken = blob_dataset(120, 700, classes=4, **CLEAR)
    broken["b"][...] = np.nan
    told = {(one["kind"], one["view"]) for one in night(broken)["drift"]}
    assert {("trust", "b"), ("missing", "b")} <= told
    assert ("trust", "a") not in told

    good, bad = lmkl("inspect", folder), shuffled(blob_dataset(120, 900, classes=4, **CLEAR))
    assert "labels look wrong" in night(bad, status=3)["reason"]
    assert night()["outcome"] == "unchanged"
    assert lmkl("inspect", folder) == good
    remove_samples(store, bad["sample"].values)
    assert night(blob_dataset(100, 1100, classes=4, **CLEAR))["current_version"] == 6

    listed = lmkl("versions", folder)["versions"]
    assert [one["version"] for one in listed if one["kept"]] == [4, 5, 6]
    assert sorted(child.name for child in (folder / "versions").glob("[0-9]")) == ["4", "5", "6"]
    assert "over the versions" in write_report(folder, tmp_path / "week.html").read_text()
    lmkl("versions", folder, "--rollback")
    assert lmkl("inspect", folder) == good
    assert night()["current_version"] == 4
    assert "no model of version 1" in lmkl("versions", folder, "--use=1", status=2)["error"]


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.slow
def test_shuffling_all_labels_does_not_pass_for_a_tie(tmp_path, task):
    data = blob_dataset(**CLEAR) if task == "classification" else make_dataset(*waves(300))
    retrain(data, tmp_path / "f", **QUICK)
    night = retrain(shuffled(data), tmp_path / "f", **QUICK | {"tolerance": 0.5})
    assert (night["outcome"], night["current_version"]) == ("rejected", 1)


def test_a_worse_candidate_and_a_failed_night_leave_the_model(tmp_path):
    data, folder = blob_dataset(**CLEAR), tmp_path / "f"
    retrain(data, folder, **QUICK)
    before = load(folder).predict_proba(data)
    poor = {"solver": "nystrom", "n_landmarks": 1, "failure_rate": 0}
    night = retrain(data, folder, **QUICK | poor)
    assert night["outcome"] == "rejected"
    assert "solver" in [one["kind"] for one in night["drift"]]
    with pytest.raises(InputError, match="one class"):
        retrain(data.assign_coords(label=data["label"] * 0), folder, **QUICK)
    assert_array_equal(load(folder).predict_proba(data), before)


def test_several_targets_are_compared_sample_by_sample(tmp_path):
    x = np.random.default_rng(0).normal(size=(80, 2))
    data, settings = make_dataset({"a": x}, x * [1, 2]), SVM | {"method": "localized_gp"}
    retrain(data.isel(sample=slice(70)), tmp_path / "f", **settings, recipe="paper")
    night = retrain(data, tmp_path / "f", **settings, recipe="paper")
    assert night["compared"]["samples"] == night["scores"]["samples"]


SVM = {"method": "svm", "holdout": 0.3, "verbose": False}


def cut(path):
    path.write_bytes(path.read_bytes()[:-5])


@pytest.mark.parametrize(
    "damage",
    [
        lambda model: cut(next(model.glob("**/coefficients/c/0/0"))),
        lambda model: next(model.glob("**/coefficients/c/0/0")).unlink(),
        lambda model: cut(model / "zarr.json"),
        lambda model: shutil.rmtree(model.parent),
    ],
)
@pytest.mark.slow
def test_a_damaged_model_is_trained_anew_from_the_same_data(tmp_path, lmkl, damage):
    data = blob_dataset(60, **CLEAR)
    retrain(data, tmp_path, **SVM)
    before = load(tmp_path).decision_function(data)
    damage(tmp_path / "versions/1/model.zarr")
    night = retrain(data, tmp_path, **SVM)
    assert night["outcome"] == "promoted"
    assert "Version 1 is damaged" in night["reason"] and "model.zarr" in night["damage"]
    assert_array_equal(load(tmp_path).decision_function(data), before)
    assert "before this one" in lmkl("versions", tmp_path, "--rollback", status=2)["error"]


def test_only_damage_gives_up_a_model(tmp_path, monkeypatch):
    """Not its lost records, a failing disk or a newer format."""

    def fail(*_, **__):
        raise OSError(errno.EIO, "Input/output error")

    data = blob_dataset(90, **CLEAR)
    retrain(data, tmp_path, **SVM)
    for name in ("samples.parquet", "tally.parquet", "run.json"):
        cut(tmp_path / "versions/1" / name)
    night = retrain(data, tmp_path, **SVM, C=2.0)
    assert night["compared"]["samples"] and not night["damage"]
    monkeypatch.setattr("zarr.open_array", fail)
    with pytest.raises(OSError, match="Once it works"):
        retrain(data, tmp_path, **SVM)
    monkeypatch.setitem(FORMATS, "model", 0)
    with pytest.raises(InputError, match="Upgrade"):
        retrain(data, tmp_path, **SVM)


@pytest.mark.filterwarnings("ignore:Kernel")
@pytest.mark.slow
def test_the_reference_outlives_its_model_and_follows_a_choice(tmp_path, lmkl):
    def night(count, **own):
        found = retrain(blob_dataset(count, **CLEAR), tmp_path, **SVM | {"keep": 1} | own)
        return found["outcome"], found["compared"] and found["compared"]["reference"]["version"]

    assert [night(count) for count in (90, 96, 99)] == [("promoted", n) for n in (None, 1, 1)]
    assert not (tmp_path / "versions/1").exists()
    assert night(99, kernels=Gaussian(relative_width=1e-9)) == ("rejected", 1)
    lmkl("versions", tmp_path, "--use=4")
    assert night(102) == ("promoted", 4)


@pytest.mark.parametrize(("gone", "outcome"), [("noise", "promoted"), ("a", "rejected")])
def test_without_a_view_the_kept_answers_are_the_bar(tmp_path, gone, outcome):
    data = blob_dataset(150, widths=(12,))
    data["noise"] = ("sample", "noise_feature"), np.random.default_rng(0).normal(size=(150, 2))
    retrain(data, tmp_path, **SVM)
    night = retrain(data.drop_vars(gone), tmp_path, **SVM)
    assert (night["outcome"], night["compared"]["samples"]) == (outcome, night["scores"]["samples"])


@pytest.mark.slow
def test_held_weights_extend_the_factor_to_the_exact_answer(tmp_path, capsys):
    settings = QUICK | {"weights": "hold", "tile_size": 64, "tolerance": 1, "verbose": True}
    old, folder = blob_dataset(), tmp_path / "f"
    both = xr.concat([old, blob_dataset(60, 300)], "sample")
    retrain(old, folder, **settings)
    assert retrain(both, folder, **settings)["weights"] == "held"
    assert "6 tiles of the factor are already made" in capsys.readouterr().err
    model, first = load(folder), load(folder / "versions" / "1")
    assert_array_equal(model.cluster_weights_["alpha"], first.cluster_weights_["alpha"])
    fitted, seen = model.model_, ~read_roster(folder / "versions" / "2").held_out
    basis, targets = fitted.posterior.basis, fitted.likelihood
    matrix = fitted.kernel.tile(basis, basis) + np.diag(basis.noise)
    y = (np.eye(3)[both["label"].values[seen]] - targets.centre) / targets.scale
    assert_allclose(fitted.posterior.coefficients, np.linalg.solve(matrix, y), atol=1e-8)
    more = xr.concat([both, blob_dataset(40, 400, classes=4)], "sample")
    assert retrain(more, folder, **settings)["weights"] == "held"
    assert load(folder).classes_.tolist() == [0, 1, 2, 3]


def test_the_holdout_is_stable_and_keeps_groups_whole():
    def held(ids, groups=None):
        data = make_dataset({"a": np.ones(len(ids))}, np.zeros(len(ids)), ids=ids, groups=groups)
        return drawn(enrolled(data), "classification", 0.2)

    ids, order = np.arange(1, 2001), np.random.default_rng(0).permutation(2000)[:500]
    assert 0.17 < held(ids).mean() < 0.23
    for form in (ids[order], ids[order].astype(str), ids[order].astype(float)):
        assert_array_equal(held(form), held(ids)[order])
    assert set(held(ids, (ids - 1) // 4).reshape(-1, 4).sum(axis=1)) == {0, 4}


@pytest.mark.slow
def test_no_model_is_scored_on_what_it_trained_on(tmp_path):
    """Not when rows without ids move, and not when the holdout grows."""
    data, folder = make_dataset(*blobs(300, **CLEAR)), tmp_path / "f"
    first = retrain(data, folder, **SVM | {"holdout": 0.1})
    turned = data.isel(sample=slice(None, None, -1)).assign_coords(sample=np.arange(300))
    second = retrain(turned, folder, **SVM)
    assert second["scores"]["samples"] > second["compared"]["samples"] == first["scores"]["samples"]


@pytest.mark.slow
def test_a_classical_method_on_object_storage(bucket):
    store, folder = f"{bucket}/nightly.zarr", f"{bucket}/nights"
    convert(blob_dataset(100, **CLEAR), store)
    settings = {"method": "svm", "holdout": 0.3, "tolerance": 0.2}
    retrain(store, folder, **settings)
    convert(blob_dataset(30, 90, **CLEAR), store, "update")
    assert retrain(store, folder, **settings)["current_version"] == 2
    assert load(folder).score(read(store)) > 0.9


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ({"holdout": 10}, "a share"),
        ({"test": 0.2}, "the path of labelled data"),
        ({"test": "nowhere.csv"}, "test cannot be used.*does not exist"),
        ({"metric": "rmse"}, "metric for classification"),
        ({"weights": "hold", "method": "svm"}, "localized_gp only"),
    ],
)
def test_bad_keys(tmp_path, key, message):
    with pytest.raises(InputError, match=message):
        retrain(blob_dataset(), tmp_path / "f", **key)
