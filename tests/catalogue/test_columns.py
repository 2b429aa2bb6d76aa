import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from lmkl_dask import convert, read
from lmkl_dask.catalogue import drop_views
from lmkl_dask.catalogue.columns import as_trained
from lmkl_dask.errors import DataWarning, InputError
from lmkl_dask.images import extract
from lmkl_dask.images.records import view_attributes


def values(view):
    return np.asarray(view.data)


def test_each_column_becomes_the_views_that_an_oracle_gives(shop, options):
    path, rows = shop()
    data = read(path, **options)
    assert sorted(data) == ["brand", "features", "photo_colour", "title"]
    assert_array_equal(data["features"], rows[["price"]])
    assert_array_equal(data["brand"], pd.get_dummies(rows["brand"]))
    photos = extract([path.parent / name for name in rows["photo"]], features="colour")
    assert_array_equal(data["photo_colour"], photos["colour"])

    titled = (rows["title"] != "").to_numpy()
    words = rows["title"][titled].str.lower().str.replace(",", "").str.get_dummies(" ")
    found = pd.DataFrame(values(data["title"])[titled], columns=data["title_feature"].values)
    assert_array_equal(found[words.columns] > 0, words)
    assert np.isnan(values(data["title"])[~titled]).all()
    json.dumps(view_attributes(data))


def test_new_rows_get_the_training_vocabulary(shop, options):
    trained = read(shop()[0], **options)
    path, rows = shop("new.csv", 2, first=31)
    rows["title"] = ["FINE boot unheard", "unheard", "", "boot fine"]
    rows["brand"] = ["BrandM", "Other", "", "BrandL"]
    rows.to_csv(path, index=False)
    data = as_trained(read(path, **options), view_attributes(trained))
    assert_array_equal(data["brand"], [[0, 1, 0], [np.nan] * 3, [np.nan] * 3, [1, 0, 0]])
    title = values(data["title"])
    assert_array_equal(data["title_feature"], trained["title_feature"])
    assert data["title_feature"].values[title[3] > 0][:2].tolist() == ["boot", "fine"]
    assert np.isnan(title).all(axis=1).tolist() == [False, False, True, False]


def test_an_empty_or_broken_photo_is_a_missing_view_of_a_row_that_stays(shop, options):
    path, rows = shop()
    rows.loc[:3, "photo"] = ["", "photos/lost.png", "photos\\2a.png", "photos/2a.png"]
    rows.to_csv(path, index=False)
    with pytest.warns(DataWarning, match="lost.png"):
        colour = values(read(path, **options)["photo_colour"])
    assert np.isnan(colour[:2]).all()
    assert np.isfinite(colour[2:]).all()
    assert_array_equal(colour[2], colour[3])


def test_photos_that_are_not_where_the_table_says_are_refused(shop, options, tmp_path):
    shop()[1].to_csv(tmp_path / "moved.csv", index=False)
    with pytest.raises(InputError, match="None of the photos in column 'photo' exists"):
        read(tmp_path / "moved.csv", **options)


@pytest.mark.parametrize("in_file", [False, True])
def test_the_category_type_needs_no_option(in_file, tmp_path):
    rows = pd.DataFrame(
        {"size": [38, 40, None, 38], "x": [0.1, 0.2, 0.3, 0.4], "label": [0, 1] * 2}
    )
    rows = rows.assign(group=["NA", "EU", "EU", "NA"]).astype({"size": "Int64"})
    rows = rows.astype({"size": "str", "group": "category"}).astype({"size": "category"})
    rows.to_parquet(tmp_path / "table.parquet")
    data = read(tmp_path / "table.parquet" if in_file else rows, group="none")
    assert_array_equal(data["size"], [[1, 0], [0, 1], [np.nan] * 2, [1, 0]])
    assert data["group__feature"].values.tolist() == ["EU", "NA"]


def test_a_lone_column_of_prices_with_units_is_not_lost():
    rows = pd.DataFrame({"title": ["mug", "boot"], "price": ["$12", "$89"], "label": [0, 1]})
    with pytest.raises(InputError, match=r"column 'price', data row 1: '\$12' is not a number"):
        read(rows[["label", "title", "price"]], text="title")


def test_a_table_of_text_alone_with_delimiters_in_it(tmp_path):
    titles = [f"Mug | blue; size {n}" for n in range(6)]
    pd.DataFrame({"title": titles, "kind": list("abcdef")}).to_csv(tmp_path / "t.csv", index=False)
    data = read(tmp_path / "t.csv", text="title", label="kind")
    assert data["title_raw"].values.tolist() == titles


def test_a_column_without_any_known_category_is_told():
    rows = pd.DataFrame({"quarter": ["200", "201"] * 10, "label": [0, 1] * 10})
    trained = view_attributes(read(rows, categorical="quarter", label="label"))
    new = read(rows.assign(quarter="2020Q1"), categorical="quarter")
    with pytest.warns(DataWarning, match="'quarter' has '2020Q1'.*none of the categories"):
        as_trained(new, trained)


def test_a_category_in_two_spellings_is_told():
    rows = pd.DataFrame({"brand": ["Acme", "ACME", "Other"], "label": [0, 1, 0]})
    with pytest.warns(DataWarning, match="'brand', 'ACME' and 'Acme'"):
        read(rows, categorical="brand")


def test_a_store_learns_words_and_categories_from_all_its_rows(shop, options, tmp_path):
    store = tmp_path / "shop.zarr"
    first, rows = shop()
    second, more = shop("new.csv", 3, first=40)
    more = more.assign(brand="Unheard", title="novel words")
    more.to_csv(second, index=False)
    pd.concat([rows, more]).to_csv(both := first.with_name("both.csv"), index=False)
    convert(first, store, **options)
    assert convert(second, store, "append")["samples"] == 42
    stored, expected = read(store), read(both, **options)
    assert sorted(stored) == sorted(expected)
    for name, view in expected.items():
        assert_array_equal(values(stored[name]), values(view))
    assert "title" not in read(store, ignore="title")


def test_columns_of_text_and_photos_are_added_replaced_and_dropped(shop, tmp_path):
    store = tmp_path / "shop.zarr"
    path, rows = shop()
    rows["id"] = [f"s{row}" for row in range(len(rows))]
    convert(read(rows[["id", "kind", "brand"]], label="kind", categorical="brand"), store)
    rows[["id", "title", "photo"]][::-1].to_csv(path, index=False)
    convert(path, store, "add_views", text="title", photos="photo", features="colour")
    convert(rows[["id"]].assign(brand=["A", "B"] * 18), store, "replace_views", categorical="brand")
    drop_views(store, "title")
    rows[:1].assign(id="new", brand="C").to_csv(path, index=False)
    convert(path, store, "append")
    stored = read(store)
    assert sorted(stored) == ["brand", "photo_colour"]
    assert "title_raw" not in stored.coords
    assert_array_equal(stored["brand"].argmax("brand_feature"), [0, 1] * 18 + [2])
    paths = [path.parent / name for name in [*rows["photo"], rows["photo"][0]]]
    assert_array_equal(stored["photo_colour"], extract(paths, features="colour")["colour"])


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"text": "titel"}, "Did you mean 'title'"),
        ({"text": ["title", "brand"]}, "'brand' is named twice"),
        ({"categorical": ["brand", "kind"]}, "holds the labels"),
        ({"features": "color"}, "Did you mean 'colour'"),
        ({"photos": None, "ignore": "photo"}, "features needs a column"),
    ],
)
def test_a_wrong_option_is_refused(wrong, message, shop, options):
    with pytest.raises(InputError, match=message):
        read(shop(products=3)[0], **options | wrong)
