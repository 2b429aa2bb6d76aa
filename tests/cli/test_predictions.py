"""Sets, intervals and explanations as columns of `lmkl predict`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lmkl_dask import load, make_dataset, read
from lmkl_dask.runs.predictions import prediction_frames
from lmkl_dask.runs.tables import write_table
from tests.problems import blobs, classifier, regressor, tagged

NAMES = np.array(["=owl", "tit", "wren"])
QUICK = {"max_iter": 0, "scaling": "standard"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_classes(lmkl):
    for seed, name in enumerate(("train", "given", "new")):
        views, y = blobs(90, seed=seed, spread=2)
        np.savez(f"{name}.npz", y=NAMES[y], **views)
    classifier(**QUICK).fit(read("train.npz")).save("model.zarr")
    command, model = ("predict", "model.zarr", "new.npz", "--out=out.parquet"), load("model.zarr")

    lmkl(*command, "--coverage=0.95", "--explain", "--health")
    table, found = pd.read_parquet("out.parquet"), model.explain("new.npz")
    members = model.predict_set("new.npz", 0.95)
    assert table["set"].tolist() == [";".join(NAMES[row]) for row in members]
    assert_array_equal(table["set_size"], members.sum(axis=1))
    assert_allclose(table.filter(like="contribution_").sum(axis=1) + table.intercept, table.score)
    assert_allclose(table["contribution_b"], found["contribution"].sel(view="b"))
    assert_array_equal(table.filter(like="neighbour_"), found["neighbour"])
    assert_allclose(table["outlier"], model.outlier_score("new.npz"))

    lmkl(*command, "--coverage=0.8", "--conformalize=given.npz", "--drop-views=a")
    given, new = ({"b": np.load(f"{name}.npz")["b"]} for name in ("given", "new"))
    model.set_params(allow_absent_views=True).conformalize(given, NAMES[y])
    sizes = model.predict_set(new, 0.8).sum(axis=1)
    assert_array_equal(pd.read_parquet("out.parquet")["set_size"], sizes)

    for flags, message in [
        (["--coverage=0"], "above 0"),
        (["--conformalize=given.npz"], "needs --coverage"),
        (["--coverage=0.9", "--per-group"], "--coverage is for single samples"),
        (["--explain", "--per-group"], "--explain is for single samples"),
    ]:
        assert message in lmkl(*command, *flags, status=2)["error"]


@pytest.mark.slow
def test_targets_and_tags(lmkl):
    views, tags = tagged(80)
    np.savez("new.npz", **tagged(9, seed=1)[0])
    labels = pd.DataFrame(tags, columns=["sun", "sea", "fog"])
    flags = ("new.npz", "--out=out.csv", "--coverage=0.8", "--explain")

    (model := regressor(**QUICK).fit(views, labels + views["a"][:, :3])).save("targets.zarr")
    lmkl("predict", "targets.zarr", *flags)
    table, bounds = pd.read_csv("out.csv"), np.array(model.predict_interval("new.npz", 0.8))
    assert list(table.filter(like="lower_")) == ["lower_sun", "lower_sea", "lower_fog"]
    assert_allclose(table[["lower_sea", "upper_sea"]].T, bounds[..., 1])
    assert_allclose(table.filter(regex="^(contrib|inter).*_sea").sum(axis=1), table.prediction_sea)

    (model := classifier(**QUICK).fit(views, labels)).save("tags.zarr")
    lmkl("predict", "tags.zarr", *flags)
    table = pd.read_csv("out.csv")
    assert_array_equal(table["set_size"], model.predict_set("new.npz", 0.8).sum(axis=1))
    assert_allclose(table["score_fog"], model.decision_function("new.npz")[:, 2])


@pytest.mark.filterwarnings("ignore:1 samples have no view")
def test_a_row_that_could_not_be_read_stays_empty():
    model, (views, _) = classifier(**QUICK).fit(*blobs()), blobs(3, seed=1)
    views["a"][:] = views["b"][1] = np.nan
    data = make_dataset(views).assign_coords(problem=("sample", ["", "cut short", ""]))
    write_table(
        prediction_frames(model, data, health=True, coverage=0.9, explain=True), "o.parquet"
    )
    table = pd.read_parquet("o.parquet")
    assert table.iloc[1].dropna().tolist() == [1, "cut short"]
    assert (table["contribution_a"].dtype.kind, table["neighbour_1"].dtype.kind) == ("f", "i")
