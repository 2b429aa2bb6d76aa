from types import SimpleNamespace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from lmkl_dask.data.readers import read
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.inputs import to_dataset


@pytest.mark.parametrize("indexed", [False, True])
def test_a_frame_reads_like_its_parquet_file(indexed, table, tmp_path, assert_holds):
    frame = table.astype({"label": "category", "lbp_0": "Int64"})
    frame = frame.set_index("id").rename_axis(None) if indexed else frame
    frame.to_parquet(tmp_path / "table.parquet")
    assert_holds(read(frame), table)
    assert_holds(read(tmp_path / "table.parquet"), table)


def test_a_dask_frame_stays_lazy(session, table, assert_holds):
    dataset = read(dd.from_pandas(table, 3).persist())
    assert isinstance(dataset["hog"].data, da.Array)
    assert_holds(dataset, table)


@pytest.mark.usefixtures("everything_is_large")
def test_the_parts_of_a_parquet_folder_keep_their_order(table, tmp_path, assert_holds):
    dd.from_pandas(table, 12).to_parquet(tmp_path / "parts")
    dataset = read(tmp_path / "parts")
    assert isinstance(dataset["hog"].data, da.Array)
    assert_holds(dataset, table)


def test_parquet_columns_of_lists_are_views(table, tmp_path, assert_holds):
    lists = {view: table.filter(like=view).to_numpy().tolist() for view in ("hog", "lbp")}
    table[["id", "label"]].assign(**lists).to_parquet(tmp_path / "table.parquet")
    assert_holds(read(tmp_path / "table.parquet"), table)


def test_read_joins_frames_by_their_index(table):
    table = table.set_index("id")
    hog, lbp = table.filter(like="hog"), table.filter(like="lbp")
    dataset = read({"hog": hog[2:], "lbp": lbp[:20][::-1], "label": table["label"][::-1]})
    ids = dataset["sample"].to_numpy()
    assert sorted(ids) == sorted(table.index)
    assert_array_equal(dataset["hog"], hog[2:].reindex(ids))
    assert_array_equal(dataset["lbp"], lbp[:20].reindex(ids))
    assert_array_equal(dataset["label"], table["label"][ids])


def test_frames_in_another_order_are_never_joined_by_row_unasked(table):
    hog, lbp = table.filter(like="hog"), table.filter(like="lbp")
    views = {"hog": hog, "lbp": lbp[::-1]}
    with pytest.raises(InputError, match="different indexes"):
        to_dataset(SimpleNamespace(), views, reset=True)
    with pytest.raises(InputError, match="different indexes"):
        read(views)


def test_an_estimator_aligns_frames_with_the_first(table):
    table = table.set_index("id")
    hog, lbp = table.filter(like="hog"), table.filter(like="lbp")
    dataset = to_dataset(SimpleNamespace(), {"hog": hog, "lbp": lbp[:0:-1]}, reset=True)
    assert np.isnan(dataset["lbp"][0]).all()
    assert_array_equal(dataset["lbp"][1:], lbp[1:])


def test_an_estimator_takes_a_dask_frame(table):
    hog = table.filter(like="hog")
    dataset = to_dataset(SimpleNamespace(), {"hog": dd.from_pandas(hog, 3)}, reset=True)
    assert isinstance(dataset["hog"].data, da.Array)
    assert_array_equal(dataset["hog"], hog)


def test_a_word_among_numbers_is_named():
    with pytest.raises(InputError, match="column 'a', data row 2: 'oops'"):
        read(pd.DataFrame({"a": [0.5, "oops", 0.7], "label": ["x", "y", "x"]}))
