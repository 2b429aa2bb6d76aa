"""A model learns from a catalogue, and takes its raw rows."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lmkl_dask import LocalizedGPClassifier, load, read
from lmkl_dask.errors import InputError
from lmkl_dask.images import features

QUICK = {"max_iter": 0, "random_state": 0}


@pytest.fixture
def flags(options):
    return [*(f"--{name}={value}" for name, value in options.items()), "--set=max_iter=3"]


def test_one_command_trains_and_one_labels_new_rows(shop, flags, lmkl, tmp_path):
    run, out = tmp_path / "run", tmp_path / "labels.csv"
    told = lmkl("train", shop()[0], *flags, "--out", run)["reading"]
    assert told["label"] == "column 'kind' of shop.csv"
    assert json.loads((run / "metrics.json").read_text())["reading"] == told

    path, rows = shop("new.csv", 9, first=50)
    rows.drop(columns="kind").iloc[:, ::-1].to_csv(path, index=False)
    lmkl("predict", run, path, "--out", out)
    assert (pd.read_csv(out)["prediction"] == rows["kind"]).mean() > 0.8

    lmkl("predict", run, path, "--out", out, "--per-group")
    model, table = load(run), pd.read_csv(out, index_col="group")
    each = pd.DataFrame(model.predict_proba(path), columns=model.classes_)
    expected = each.groupby(rows["product"]).mean()
    assert table["prediction"].to_dict() == expected.idxmax(axis=1).to_dict()
    assert_allclose(table["probability"], expected.max(axis=1), 1e-6)
    assert_allclose(model.predict_groups(path)["probability"], expected, 1e-6)


def test_a_saved_model_takes_raw_rows_in_any_form(shop, options, tmp_path, monkeypatch):
    LocalizedGPClassifier(**QUICK).fit(read(shop()[0], **options)).save(tmp_path / "model")
    model, (path, rows) = load(tmp_path / "model"), shop("new.csv", 4, first=50)
    rows.loc[2, ["brand", "title"]] = ["Unheard", ""]
    rows.to_csv(path, index=False)
    monkeypatch.chdir(path.parent)
    expected = model.predict_proba(read(path, **options))
    for X in (path, rows, pd.read_csv(path).drop(columns="kind"), dd.from_pandas(rows, 2)):
        assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    for at in ([0], [2], [5, 5, 1]):
        assert_allclose(model.predict_proba(rows.iloc[at]), expected[at], atol=1e-6)
    assert model.score(rows) == np.mean(model.classes_[expected.argmax(axis=1)] == rows["kind"])
    assert (model.view_weights(rows).sel(sample=2, view=["brand", "title"]) == 0).all()
    with pytest.raises(InputError, match="'title'"):
        model.predict(rows.drop(columns="title"))


def test_new_titles_with_serial_numbers_of_their_own_look_sound(shop, options):
    columns = options | {"photos": None, "features": None, "ignore": "photo"}
    model = LocalizedGPClassifier(**QUICK).fit(read(shop(products=45)[0], **columns))
    health = model.view_health(shop("new.csv", 9, first=50)[0])
    assert health.sel(view="title").median() > 0.8


def test_a_model_needs_only_the_columns_of_its_views(shop, options):
    path, rows = shop()
    data = read(path, **options)[["title", "brand"]]
    model = LocalizedGPClassifier(**QUICK).fit(data)
    assert_allclose(model.predict_proba(rows[["brand", "title"]]), model.predict_proba(data))


def test_fit_makes_indicators_of_the_category_type(shop):
    rows = shop()[1]
    X, y = rows[["brand", "price"]].astype({"brand": "category"}), rows["kind"]
    by_hand = {"features": X[["price"]], "brand": pd.get_dummies(X["brand"], dtype="float32")}
    expected = LocalizedGPClassifier(**QUICK).fit(by_hand, y).predict_proba(by_hand)
    model = LocalizedGPClassifier(**QUICK).fit(X, y)
    assert_array_equal(model.predict_proba(rows), expected)
    with pytest.raises(InputError, match=r"not numbers: 'title'.*read"):
        model.fit(rows[["title", "price"]], y)


@pytest.mark.slow
def test_retrain_extracts_only_new_photos(shop, flags, lmkl, tmp_path, monkeypatch):
    loaded, load_image = [], features.load_image
    monkeypatch.setattr(
        features, "load_image", lambda path: loaded.append(path) or load_image(path)
    )
    job = ("retrain", shop(products=30)[0], *flags, "--set=holdout=0.3", "--out", tmp_path / "out")
    first = lmkl(*job)
    assert len(loaded) == 60
    shop(products=36)[1][::-1].to_csv(job[1], index=False)
    second = lmkl(*job)
    assert sorted(int(path.name[:2]) for path in loaded[60:]) == sorted([*range(30, 36)] * 2)
    # The first model was scored on the same rows, through its own smaller vocabulary.
    assert (
        second["compared"]["samples"] == second["scores"]["samples"] >= first["scores"]["samples"]
    )
    assert second["compared"]["current"] > 0.7
    assert lmkl(*job)["outcome"] == "unchanged"
    assert len(loaded) == 72
