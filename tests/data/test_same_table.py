"""One table gives one Dataset from CSV, Parquet and a frame, and one answer from a model."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from lmkl_dask import LocalizedGPClassifier, read
from lmkl_dask.data import readers
from lmkl_dask.data.names import names
from lmkl_dask.errors import DataWarning

pytestmark = pytest.mark.filterwarnings("ignore::lmkl_dask.errors.DataWarning")

DAYS = pd.date_range("2020-01-01", periods=4)
KINDS = {
    "words": pd.Series(["café", "red fox", "红", "None"]),
    "punctuation": pd.Series(['a, "b"', '"c', "d\ne", "=f;g"]),
    "gap words": pd.Series(["EU", "NA", "null", "?"]),
    "postcodes": pd.Series(["01234", "1234", "00", "99999"]),
    "numbers and words": pd.Series(["1", "2", "2b", "-3"]),
    "whole numbers": pd.Series([0, -1, 7, 10**6]),
    "nullable": pd.Series([1, 2, 3, 4], dtype="Int8"),
    "whole floats": pd.Series([1.0, 2.0, -3.0, 1e6]),
    "long numbers": pd.Series([2**53 + 1, 2**53 + 2, -(2**62), 5], dtype="Int64"),
    "unsigned": pd.Series([2**64 - 1, 2**64 - 2, 2**63, 5], dtype="UInt64"),
    "longer numbers": pd.Series([Decimal(10**30 + n) for n in range(4)]),
    "booleans": pd.Series([True, False], dtype="boolean"),
    "dates": pd.Series([datetime.date(2020, 1, n) for n in range(1, 5)]),
    "times": pd.Series(DAYS + pd.to_timedelta([0, 1000, 1500, 3], "ms")),
    "zoned times": pd.Series(DAYS.tz_localize("Europe/Oslo")),
    "durations": pd.Series(pd.to_timedelta([0, 24, 36, -48], "h")),
    "periods": pd.Series(pd.period_range("2020Q1", periods=4, freq="Q")),
    "intervals": pd.Series(pd.interval_range(0.5, periods=4)),
    "categories": pd.Series([38, 40, 42, 44], dtype="category"),
    "uuids": pd.Series([uuid.UUID(int=2**127 + n) for n in range(4)]).map(str),
}
QUICK = ["postcodes", "long numbers", "booleans", "periods", "gap words"]
SEEDED = settings(max_examples=6, derandomize=True, database=None, deadline=None)


def column(kind, places):
    """-1 is a gap."""
    return KINDS[kind].reindex(places).reset_index(drop=True)


def forms(frame, folder):
    frame.to_csv(folder / "t.csv", index=False)
    frame.to_parquet(folder / "t.parquet", index=False)
    return frame, folder / "t.csv", folder / "t.parquet"


@pytest.mark.parametrize(
    "kind",
    [kind if kind in QUICK else pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS],
)
@SEEDED
@given(st.data())
def test_every_form_gives_the_same_dataset(tmp_path_factory, kind, data):
    count = len(KINDS[kind])
    ids = data.draw(st.lists(st.integers(0, count - 1), min_size=1, unique=True))
    some = st.lists(st.integers(-1, count - 1), min_size=len(ids), max_size=len(ids))
    places = {"id": ids} | {name: data.draw(some) for name in ("label", "group", "brand")}
    frame = pd.DataFrame({name: column(kind, own) for name, own in places.items()})
    frame["x"] = np.arange(len(ids)) + 0.5
    frame = frame[data.draw(st.permutations(list(frame)))]
    options = {"label": "label", "group": "group", "categorical": "brand", "keep_na": True}
    sources = forms(frame, tmp_path_factory.mktemp("table"))
    first, *others = (readers.read(source, **options) for source in sources)
    for other in others:
        xr.testing.assert_equal(first.drop_vars("brand_raw"), other.drop_vars("brand_raw"))
        for name in first.drop_vars("brand_raw").coords:
            assert first[name].dtype == other[name].dtype
    # Whatever stands beside a value, it has the name that it has in the whole column.
    whole = np.append(names(KINDS[kind]), None)
    assert len(set(whole)) == count + 1
    for dataset in (first, *others):
        for name, key in {"id": "sample", "brand": "brand_raw"}.items():
            assert_array_equal(names(dataset[key].values), whole[places[name]])
        for name in (name for name in ("label", "group") if max(places[name]) >= 0):
            assert_array_equal(names(dataset[name].values), whole[places[name]])


@pytest.mark.parametrize("kind", QUICK)
def test_a_model_from_one_form_answers_the_same_on_the_others(kind, tmp_path):
    rng = np.random.default_rng(list(KINDS).index(kind))
    places = rng.permutation(24) % len(KINDS[kind])
    frame = pd.DataFrame({name: column(kind, places) for name in ("label", "brand")})
    frame["brand"] = frame["brand"].mask(rng.random(24) < 0.2)
    frame["x"] = places + rng.normal(scale=0.1, size=24)
    source = forms(frame, tmp_path)[rng.integers(3)]
    with pytest.warns(DataWarning, match="repeats the labels"):
        data = read(source, categorical="brand", keep_na=True)
    model = LocalizedGPClassifier(recipe="paper", max_iter=1, random_state=0).fit(data)
    whole = model.predict_proba(data)
    for rows in (rng.permutation(24), rng.permutation(24)[:2], np.flatnonzero(places == 1)):
        for new in forms(frame.iloc[rows, ::-1], tmp_path):
            assert_allclose(model.predict_proba(new), whole[rows], atol=1e-6)
            assert model.score(new) == model.score(data.isel(sample=rows))


def test_na_is_a_class_where_the_format_has_nulls_and_in_text_on_request(tmp_path):
    frame = pd.DataFrame({"x": np.arange(6) / 4, "label": ["EU", "NA", "AS"] * 2})
    frame, csv, parquet = forms(frame, tmp_path)
    for source in (frame, parquet):
        assert_array_equal(read(source)["label"], frame["label"])
    with pytest.warns(DataWarning, match="'NA' is taken as a gap. Set keep_na"):
        assert read(csv)["label"].isnull().sum() == 2
    later = readers.read_like(csv, read(frame).attrs["read_options"], {"features": 1})
    assert_array_equal(later["label"], frame["label"])
