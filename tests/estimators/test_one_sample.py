"""One raw sample gets the answer that it gets as a row of a batch, or a message."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import sparse

from lmkl_dask import make_dataset, read
from lmkl_dask.errors import InputError
from tests.catalogue.shop import shop_rows
from tests.problems import blobs, classifier

VIEWS, LABELS = blobs(45, widths=(4, 3, 1))
TABLE = pd.DataFrame(np.hstack(list(VIEWS.values())), columns=[*"pqrstuv", "c"])
ONE = {name: view[5] for name, view in VIEWS.items()}


@pytest.fixture(scope="module")
def model():
    return classifier(max_iter=0, allow_absent_views=True).fit(VIEWS, LABELS)


@pytest.fixture(scope="module")
def on_table():
    views = {"a": list("pqrs"), "b": list("tuv"), "c": "c"}
    return classifier(max_iter=0, views=views).fit(TABLE, LABELS)


def test_a_dict_of_vectors(model):
    lists = {name: row.tolist() for name, row in ONE.items()}
    mixed = {"a": pd.Series(ONE["a"]), "b": xr.DataArray(ONE["b"]), "c": ONE["c"][0]}
    for X in (ONE, lists, mixed, pd.Series(ONE), ONE | {"a": VIEWS["a"][5:6]}):
        assert_allclose(model.predict_proba(X), model.predict_proba(VIEWS)[[5]])
    without = model.predict_proba(VIEWS | {"a": VIEWS["a"] * np.nan})[[5]]
    for X in (ONE | {"a": None}, {"b": ONE["b"], "c": ONE["c"]}):
        assert_allclose(model.predict_proba(X), without)


def test_a_vector_for_a_view_of_one_feature_is_still_a_batch(model):
    assert model.predict({"c": VIEWS["c"][:4, 0]}).shape == (4,)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (ONE | {"c": np.zeros(4)}, "'a' holds one sample, but view 'c' holds 4"),
        (ONE | {"b": np.zeros((4, 3))}, "'a' holds one sample, but view 'b' holds 4"),
        (ONE | {"a": np.zeros(8)}, "'a' has 8 features, but had 4"),
        (ONE | {"a": 1.0}, "'a' has 1 features, but had 4"),
        (ONE | {"a": "red"}, "'a' holds .* not real numbers"),
        (ONE | {"a": [1, None, 2, 3]}, "NaN in some cells"),
        (ONE | {"d": [1.0]}, "'d' is new"),
        (TABLE.iloc[0, :3], "no names of columns"),
        ({}, "no view"),
    ],
)
def test_what_is_unclear_is_refused(model, X, message):
    with pytest.raises(InputError, match=message):
        model.predict(X)


def test_a_dataset_with_a_scalar_sample(model):
    rows = VIEWS["a"].copy()
    rows[1] = np.nan
    marked = sparse.csr_array(np.where(np.isnan(rows), [np.nan, 0, 0, 0], rows))
    data = make_dataset(VIEWS | {"a": marked}, LABELS, ids=[f"s{row}" for row in range(45)])
    for name in ("s0", "s1"):
        expected = model.posterior(data).sel(sample=[name])
        xr.testing.assert_allclose(model.posterior(data.sel(sample=name)), expected)
        assert model.score(data.sel(sample=name)) == model.score(data.sel(sample=[name]))


def test_a_row_of_a_table(on_table):
    row, expected = TABLE.iloc[5], on_table.predict_proba(TABLE)[[5]]
    by_view = {"a": row[list("srqp")], "b": ONE["b"], "c": row["c"]}
    for X in (row, row[::-1], row[::-1].to_dict(), by_view):
        assert_allclose(on_table.predict_proba(X), expected)
    with pytest.raises(ValueError, match=r"missing:\s+- q"):
        on_table.predict(row.drop("q"))
    with pytest.raises(ValueError, match="Reshape your data"), pytest.warns(match="feature names"):
        on_table.predict(row.to_numpy())


def test_a_name_of_a_view_and_of_another_column_is_refused():
    model = classifier(max_iter=0, views={"p": "q", "q": "p"}).fit(TABLE[["p", "q"]], LABELS)
    with pytest.raises(InputError, match="both a view and a column"):
        model.predict({"p": 1.0, "q": 2.0})


def test_a_row_of_a_catalogue(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, columns = shop_rows(tmp_path, 12), {"text": "title", "categorical": "brand"}
    data = read(rows, photos="photo", label="kind", group="product", features="colour", **columns)
    model = classifier(max_iter=0).fit(data)
    expected, cells = model.predict_proba(rows), rows.drop(columns=["kind", "product"])
    for X in (rows.iloc[2], cells.iloc[2].to_dict(), data.isel(sample=2)):
        assert_allclose(model.predict_proba(X), expected[[2]])
    assert_allclose(model.predict_proba(cells.iloc[0].to_dict() | {"title": None}), expected[[0]])
    with pytest.raises(InputError, match="'title' takes one value"):
        model.predict(cells.iloc[0].to_dict() | {"title": ["Fine mug", "Fine lamp"]})
