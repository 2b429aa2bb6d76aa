import json
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from lmkl_dask import (
    LocalizedGPClassifier,
    LocalizedGPRegressor,
    convert,
    load,
    make_dataset,
    read,
    remove_samples,
)
from lmkl_dask.errors import DataWarning, InputError
from tests.catalogue.shop import shop_rows

IDS = ["=1+1", "7", *(f"{at:03}" for at in range(2, 40))]
X = np.random.default_rng(0).normal(size=(40, 3))
LABELS = {
    "classes": pd.Series(np.where(X[:, 0] > 0, "owl", "01"), name="priority"),
    "tags": pd.DataFrame({"priority": X[:, 0] > 0, "@sea, calm": X[:, 1] > 0}),
    "targets": pd.DataFrame({"mass": X[:, 0], "span": X[:, 1]}),
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store_and_model(task):
    """The last 20 samples have labels."""
    convert(make_dataset({"x": X}, ids=IDS), "data.zarr")
    labels = pd.DataFrame(LABELS[task]).set_axis(pd.Index(IDS, name="id"))[20:]
    convert(labels.reset_index(), "data.zarr", "labels", label=f"2:{labels.shape[1] + 1}")
    kind = LocalizedGPRegressor if task == "targets" else LocalizedGPClassifier
    kind(max_iter=0).fit(read("data.zarr").isel(sample=slice(20, None))).save("model.zarr")


def stored(sample):
    return read("data.zarr")["label"].sel(sample=sample).values.tolist()


def as_text(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_a_first_batch_goes_through_a_spreadsheet_and_back(lmkl):
    convert(make_dataset({"x": X}, ids=IDS), "data.zarr")
    remove_samples("data.zarr", ["003"])
    command = ("suggest", "data.zarr", "-n", 39, "--out", "batch.csv")
    assert lmkl(*command)["samples"] == 39
    table = as_text("batch.csv")
    assert list(table) == ["sample", "label", "priority", "key"]
    assert set(table["sample"]) == {"'=1+1", *IDS[1:]} - {"003"}
    table["label"] = table["sample"].map({"007": "owl", "'=1+1": "wren"})
    table["sample"] = table["sample"].str.lstrip("0")
    table.to_csv("batch.csv", index=False)
    assert "--overwrite" in lmkl(*command, status=2)["error"]
    assert lmkl("convert", "batch.csv", "--out", "data.zarr", "--labels")["labelled"] == 2
    assert stored(["007", "=1+1"]) == ["owl", "wren"]
    assert "only 37" in lmkl(*command, "--overwrite", status=2)["error"]


@pytest.mark.parametrize(
    ("task", "typed", "expected"),
    [("classes", ["01"], "01"), ("tags", ["0", "1"], [0, 1]), ("targets", ["2.5", "1"], [2.5, 1])],
)
def test_only_what_is_typed_becomes_a_label(lmkl, task, typed, expected):
    store_and_model(task)
    lmkl("suggest", "data.zarr", "-n", 5, "--model", "model.zarr", "--out", "batch.csv")
    back = ("convert", "batch.csv", "--out", "data.zarr", "--labels")
    assert "no label" in lmkl(*back, status=2)["error"]
    table = as_text("batch.csv")
    assert (table.filter(like="prediction") != "").sum().tolist() == [5] * len(typed)
    table.iloc[0, 1 : 1 + len(typed)] = typed
    table.to_csv("batch.csv", index=False)
    assert lmkl(*back)["labelled"] == 1
    assert stored(table["sample"][0].lstrip("'")) == expected


@pytest.mark.parametrize("task", LABELS)
def test_predictions_in_label_studio_count_once_a_person_submits_them(lmkl, task):
    store_and_model(task)
    lmkl("suggest", "data.zarr", "-n", 8, "--model", "model.zarr", "--out", "tasks.json")
    back = ("convert", "tasks.json", "--out", "data.zarr", "--labels")
    assert "Predictions do not count" in lmkl(*back, status=2)["error"]
    tasks = json.loads(Path("tasks.json").read_text())
    tags = {one.get("name"): one for one in ElementTree.parse("tasks.xml").getroot()}
    for one in tasks:
        results = one["predictions"][0]["result"]
        assert all(tags[part["from_name"]].tag.lower() == part["type"] for part in results)
        assert all(tags[part["to_name"]].get("value")[1:] in one["data"] for part in results)
        one["annotations"] = [{"result": results, "was_cancelled": False}]
    Path("tasks.json").write_text(json.dumps(tasks))
    assert lmkl(*back)["labelled"] == 8
    ids = [one["data"]["sample"] for one in tasks]
    expected = load("model.zarr").predict(read("data.zarr").sel(sample=ids))
    assert stored(ids) == (pytest.approx(expected) if task == "targets" else expected.tolist())


def annotation(choice=None, typed=None, **marks):
    parts = [("label", "choices", choice), ("new_label", "text", typed)]
    result = [{"from_name": name, "value": {kind: [one]}} for name, kind, one in parts if one]
    return {"result": result} | marks


def test_annotators_are_outvoted_overruled_or_passed_over():
    convert(make_dataset({"x": X}, ids=IDS), "data.zarr")
    owl, wren = annotation("owl"), annotation("wren")
    cases = {
        "002": [wren, owl, owl],
        "003": [owl, owl, annotation("wren", ground_truth=True)],
        "004": [annotation("owl", typed=" lark ")],
        "007": [annotation("owl", was_cancelled=True), wren, annotation()],
        "008": [annotation("owl", was_cancelled=True)],
        "009": [owl, wren],
        "010": [],
    }
    others = {"predictions": [owl], "drafts": [owl]}
    tasks = [{"data": {"sample": one}, "annotations": own} | others for one, own in cases.items()]
    Path("export.json").write_text(json.dumps(tasks))
    with pytest.warns(DataWarning, match="split on 1 samples.*009"):
        assert convert("export.json", "data.zarr", "labels")["labelled"] == 4
    assert stored(list(cases)[:4]) == ["owl", "wren", "lark", "wren"]
    flat = [
        {"sample": "011", "id": 1, "label": "owl", "annotation_id": 5, "annotator": 1},
        {"sample": "012", "id": 2, "annotation_id": None, "annotator": None},
    ]
    Path("export.json").write_text(json.dumps(flat))
    assert convert("export.json", "data.zarr", "labels")["labelled"] == 1
    Path("export.json").write_text('{"011": "owl"}')
    with pytest.raises(InputError, match="no JSON export"):
        convert("export.json", "data.zarr", "labels")
    pd.DataFrame(flat).assign(key="k", priority=1).to_csv("export.csv", index=False)
    with pytest.raises(InputError, match="Export as JSON"):
        convert("export.csv", "data.zarr", "labels")


@pytest.mark.parametrize("source", ["folder", "table"])
def test_tasks_show_their_photos(lmkl, source):
    rows = shop_rows(Path("my shop"), 4)
    if source == "folder":
        lmkl("features", "my shop/photos", "--out", "data.zarr", "--features", "colour")
    else:
        rows[["photo", "title"]].to_csv("my shop/shop.csv", index=False)
        options = {"photos": ["photo"], "text": ["title"], "features": "colour", "label": "none"}
        convert("my shop/shop.csv", "data.zarr", **options)
    lmkl("suggest", "data.zarr", "-n", 3, "--out", "tasks.json")
    for task in json.loads(Path("tasks.json").read_text()):
        start, _, path = task["data"]["image"].partition("=")
        assert start == "/data/local-files/?d" and Path("my shop", unquote(path)).is_file()
    assert 'value="$image"' in Path("tasks.xml").read_text()
    lmkl("suggest", "data.zarr", "-n", 3, "--out", "batch.csv")
    table = as_text("batch.csv")
    assert all(Path(one).is_file() for one in table["photo_raw"])
    table.drop(columns="label").to_csv("batch.csv", index=False)
    lmkl("convert", "batch.csv", "--out", "data.zarr", "--labels", status=2)
