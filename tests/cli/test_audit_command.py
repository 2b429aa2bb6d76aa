import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from lmkl_dask import convert, make_dataset, read
from lmkl_dask.cli.main import main
from lmkl_dask.data.convert import relabel
from lmkl_dask.errors import InputError
from lmkl_dask.runs.review import review_table
from lmkl_dask.runs.tables import write_table
from tests.problems import blob_dataset

CLASSES = np.array(["=1+1", "007", "owl, barn"])
QUICK = ("--set=max_iter=5", "--set=failure_rate=0", "--set=adapt_to_missing=false")


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("solver", ["exact", pytest.param("nystrom", marks=pytest.mark.slow)])
def test_from_a_run_through_a_spreadsheet_into_the_store(lmkl, solver):
    codes, ids = np.arange(90) % 3, ["007", "7", "@cmd", *(f"{at}e2" for at in range(87))]
    x = 8 * np.eye(3, 8)[codes] + np.random.default_rng(0).normal(size=(90, 8))
    wrong = CLASSES[(codes + (np.arange(90) < 3)) % 3]
    convert(make_dataset({"x": x}, wrong, ids=ids, groups=np.arange(90) // 2), "data.zarr")
    lmkl("train", "data.zarr", "--out=run", f"--set=solver={solver}", *QUICK)
    summary = lmkl("audit", "run", "--out=review.csv")
    assert summary["suspect_labels"] == 3
    assert summary["wrong_label_share"] == pytest.approx(3 / 90, abs=0.01)
    assert main(["audit", "run", "--out=review.csv"]) == 2

    table = pd.read_csv("review.csv", dtype=str, keep_default_na=False)
    assert set(table["sample"][:3]) == {"007", "7", "'@cmd"}
    assert not table.map(lambda cell: cell.startswith(("=", "@"))).any(axis=None)
    table.loc[:2, "correction"] = table["suggested"][:3]
    table.replace("007", "7").to_csv("review.csv", sep=";", index=False, encoding="utf-8-sig")
    for replaced in 3, 0:
        assert lmkl("convert", "review.csv", "--out=data.zarr", "--relabel")["replaced"] == replaced
    stored = read("data.zarr").sel(sample=ids)
    assert_array_equal(stored["label"], CLASSES[codes])
    assert_array_equal(stored["x"], x)
    assert_array_equal(stored["group"], np.arange(90) // 2)
    assert lmkl("audit", "run", "--data=data.zarr", "--out=again.parquet")["suspect_labels"] == 0


def reviewed(labels, has_classes, name="review.csv", **corrections):
    """A store without ids, and an audit file of it whose first rows are corrected."""
    shutil.rmtree("data.zarr", ignore_errors=True)
    convert(data := make_dataset({"x": np.eye(4)}, np.array(labels)), "data.zarr")
    label, zeros = data["label"].variable, ("sample", np.zeros(4))
    label = label.clip(0) if label.ndim == 2 else label  # a model has tags of 0 and 1
    audit = xr.Dataset(
        {"label": label, "prediction": label, "label_error": zeros, "outlier": zeros}
    )
    audit["suspect_label"] = audit["foreign"] = "sample", np.zeros(4, bool)
    audit["duplicate_of"] = "sample", np.full(4, None)
    table = review_table(audit, has_classes)
    for column, cells in corrections.items():
        table[column] = [*cells, *table[column][len(cells) :]]
    write_table([table], name)


def stored_labels():
    return read("data.zarr")["label"].sortby("sample").values.tolist()


@pytest.mark.parametrize(
    ("labels", "has_classes", "corrections", "message"),
    [
        ("abab", True, {"correction": ["b", "c"]}, "row 3: .*'c'"),
        (["7", "007", "a", "a"], True, {"correction": ["a", "", "7"]}, "may stand for"),
        ([1, 2, 1, 2], True, {"correction": ["2", "22"]}, "'22'"),
        ([0.5, 1, 2, 3], False, {"correction": ["1", "1,5"]}, "not a number"),
        ("abab", True, {"correction": ["b"], "key": ["k0-0"]}, "no sample"),
        ([[0, 1]] * 4, True, {"correction_0": ["1", "2"]}, "0 or 1"),
        ("abab", True, {}, "no corrections"),
    ],
)
def test_a_bad_file_changes_nothing(labels, has_classes, corrections, message):
    reviewed(list(labels), has_classes, **corrections)
    with pytest.raises(InputError, match=message):
        relabel("data.zarr", "review.csv")
    assert stored_labels() == list(labels)


def test_a_file_of_other_labels_or_another_form_is_refused():
    reviewed(list("abcc"), True, "old.csv", correction=["b"])
    reviewed(list("cbac"), True)
    with pytest.raises(InputError, match="not the one that was audited"):
        relabel("data.zarr", "old.csv")
    for content, message in (b"sample,label\n0,a", "needs the columns"), (b"PK\xff", "UTF-8"):
        Path("other.csv").write_bytes(content)
        with pytest.raises(InputError, match=message):
            relabel("data.zarr", "other.csv")


def test_a_data_file_is_not_relabelled(lmkl):
    reviewed(list("abab"), True, correction=["b"])
    np.savez("data.npz", x=np.eye(4), y=list("abab"))
    content, files = Path("data.npz").read_bytes(), set(Path().iterdir())
    error = lmkl("convert", "review.csv", "--out=data.npz", "--relabel", status=2)["error"]
    assert "data.npz is a file, and only a store can be corrected" in error
    assert Path("data.npz").read_bytes() == content and set(Path().iterdir()) == files


def test_tags_and_targets_are_corrected_by_column():
    reviewed([[-1, 1], [1, -1], [1, 1], [1, 1]], True, "review.parquet", correction_1=["0", "1"])
    relabel("data.zarr", "review.parquet")
    assert stored_labels() == [[-1, -1], [1, 1], [1, 1], [1, 1]]
    reviewed([0.5, 1, 2, 3], False, correction=["-2.5e-1"])
    relabel("data.zarr", "review.csv")
    assert stored_labels() == [-0.25, 1, 2, 3]


@pytest.mark.parametrize("last", [0, 7], ids=["known class", "new class"])
def test_after_a_rejection_its_labels_are_checked(tmp_path, monkeypatch, lmkl, last):
    monkeypatch.chdir(tmp_path)
    convert(blob_dataset(90, spread=0.4), "data.zarr")
    lmkl("retrain", "data.zarr", "--out=models")
    new = blob_dataset(24, first=90, spread=0.4)
    wrong = np.append((new["label"].values[:-1] + 1) % 3, last)
    convert(new.assign_coords(label=("sample", wrong)), "data.zarr", "append")
    night = lmkl("retrain", "data.zarr", "--out=models", status=3)
    found = lmkl("audit", "models", "--out=review.csv")
    assert found["samples"] == 114 and found["suspect_labels"] >= 20
    again = lmkl("retrain", "data.zarr", "--out=models")["reason"]
    assert "lmkl audit" in night["reason"] and night["reason"] in again
