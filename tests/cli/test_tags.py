"""Tags and thresholds, from files to tables."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import io, sparse

from lmkl_dask import load, read
from lmkl_dask.cli.main import main
from lmkl_dask.data.readers import read_like
from tests.problems import tagged

NAMES = ["sun", "=sea", "fog"]
VIEWS, TAGS = tagged(200, bars=(0, 0, 0))
TABLE = pd.concat([pd.DataFrame(v).add_prefix(f"{n}_") for n, v in VIEWS.items()], axis=1)
QUICK = ("--out=run", "--set=max_iter=0")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.join(pd.DataFrame(TAGS, columns=NAMES)).to_csv("data.csv", index=False)
    np.savez("data.npz", y=TAGS, **VIEWS)


def test_from_columns_of_a_table_to_predicted_tags(lmkl):
    job = ("data.csv", "--label=sun,=sea,fog", "--task=multilabel")
    assert lmkl("plan", *job)["solver"] == "exact"
    assert lmkl("train", *job, *QUICK)["classes"] == NAMES
    TABLE.to_csv("new.csv", index=False)
    assert lmkl("monitor", "run", "new.csv")["outcome"] == "ok"
    lmkl("predict", "run", "new.csv", "--out=out.csv")
    table = pd.read_csv("out.csv", keep_default_na=False)
    expected = load("run").predict_proba("new.csv")
    assert_allclose(table[[f"probability_{name}" for name in NAMES]], expected)
    assert_array_equal(table[[f"prediction_{name}" for name in NAMES]], expected > 0.5)
    assert {"", "fog", "sun;=sea;fog", "'=sea"} <= set(table["prediction"])

    found = lmkl("predict", "run", "new.csv", "--out=out.parquet", "--recall=0.97")["thresholds"]
    flags = pd.read_parquet("out.parquet")["prediction_fog"]
    assert_array_equal(flags, expected[:, 2] >= found["fog"]["threshold"])
    assert flags.sum() > table["prediction_fog"].sum()
    assert "classes only" in str(
        lmkl("predict", "run", "new.csv", "--out=o.csv", "--top-k=2", status=2)
    )


def test_a_threshold_flags_each_class(lmkl):
    np.savez("data.npz", y=np.array(["well", "ill"])[TAGS[:, 0]], **VIEWS)
    lmkl("train", "data.npz", *QUICK)
    found = lmkl("predict", "run", "data.npz", "--out=out.csv", "--precision=0.95")["thresholds"]
    table, expected = pd.read_csv("out.csv"), load("run").predict_proba("data.npz")
    assert_array_equal(table["is_ill"], expected[:, 0] >= found["ill"]["threshold"])
    assert 0 < table["is_ill"].sum() < (table["prediction"] == "ill").sum()


def test_without_a_task_the_columns_are_targets_and_a_hint_names_tags(capsys):
    assert main(["train", "data.npz", *QUICK]) == 0
    assert "--task multilabel" in capsys.readouterr().err
    assert type(load("run")).__name__ == "LocalizedGPRegressor"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--label=sun:fog --task=classification", "--task multilabel"),
        ("--label=sun:fog --task=multilabel --set=method=svm", "svm cannot learn tags"),
        ("--label=sun --task=multilabel", "two or more label columns"),
        ("--label=sun,a_0 --task=multilabel", "row 0 of column 'a_0'"),
        ("--label=sun,mist --task=multilabel", "Unknown label"),
    ],
)
def test_a_job_that_does_not_suit_its_labels_is_refused(lmkl, flags, message):
    assert message in lmkl("train", "data.csv", "--out=run", *flags.split(), status=2)["error"]


def test_tags_are_read_as_users_keep_them(tmp_path):
    for cells in (TAGS > 0, np.where(TAGS, "Yes", "no")):
        tags = pd.DataFrame(cells, columns=NAMES)
        TABLE.join(tags).to_csv("data.csv", index=False)
        assert_array_equal(read("data.csv", label=NAMES)["label"], TAGS)
    (tmp_path / "set").mkdir()
    TABLE.to_csv("set/x.csv", index=False)
    tags.to_csv("set/labels.csv", index=False)
    assert_array_equal(read("set", id="none")["label"], TAGS)
    io.savemat("data.mat", {"X": VIEWS["a"], "Y": sparse.csc_array(TAGS.T * 1.0)})
    assert_array_equal(read("data.mat")["label"], TAGS)


def test_new_samples_with_one_tag_each_are_not_read_as_classes():
    rows = TAGS.sum(axis=1) == 1
    np.savez("new.npz", y=TAGS[rows], a=VIEWS["a"][rows])
    np.savez("old.npz", y=TAGS, a=VIEWS["a"])
    new = read_like("new.npz", read("old.npz").attrs["read_options"], {"a": 5})
    assert_array_equal(new["label"], TAGS[rows])
