import shutil

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from scipy import sparse

from lmkl_dask import convert, read, remove_samples
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.data.lazy import DiskMatrix
from lmkl_dask.data.sparse_view import SparseView
from lmkl_dask.errors import InputError
from lmkl_dask.storage.leases import claimed
from lmkl_dask.storage.paths import resolve_path


@pytest.fixture
def store(tmp_path):
    return tmp_path / "data.zarr"


def test_everything_in_a_dataset_survives(store):
    rng = np.random.default_rng(0)
    dense, counts = rng.normal(size=(5, 3)).astype(np.float32), rng.poisson(0.5, (5, 9)) * 1.0
    dense[1] = np.nan
    views = {"z": dense, "a": sparse.csr_array(counts)}
    ids = ["a", "b", "größer als zuvor", "007", "e"]
    dataset = make_dataset(views, [True, False] * 2 + [True], ids=ids, groups=[1, 1, 2, 2, 3])
    dataset["z"].attrs = {"kernel": "chi2", "extractor": {"bins": [8, 8]}}
    dataset.coords["problem"] = ("sample", ["", "unreadable", "", "", ""])
    dataset.coords["z_feature"] = ["r", "g", "b"]
    convert(dataset, store)
    back = read(store)
    assert list(back.data_vars) == ["z", "a"]
    assert isinstance(back["a"].data, SparseView)
    assert_array_equal(back["a"].data.matrix.toarray(), counts)
    del back["z"].attrs["version"]
    xr.testing.assert_identical(back["z"], dataset["z"])
    assert (back["z"].dtype, back["label"].dtype) == (np.float32, bool)
    assert_array_equal(xr.open_zarr(store)["z"], dense)


@pytest.mark.usefixtures("everything_is_large")
def test_a_large_file_is_streamed(session, table, tmp_path, store, monkeypatch, assert_holds):
    monkeypatch.setattr("lmkl_dask.data.store.rows.block_size", lambda views: 16)
    table.to_csv(tmp_path / "table.csv", index=False)
    convert(tmp_path / "table.csv", store)
    assert_holds(read(store), table)


def test_a_view_on_disk_in_another_order_is_read_once(store, monkeypatch):
    def fetch(key):
        fetched.append(key)
        return values[key]

    fetched, values = [], np.random.default_rng(0).normal(size=(400, 2))
    ids = np.random.default_rng(1).permutation(400)
    convert(make_dataset({"a": np.zeros(401)}, ids=np.arange(401)), store)
    monkeypatch.setattr("lmkl_dask.data.store.rows.block_size", lambda views: 25)
    view = DiskMatrix(fetch, values.shape, values.dtype).to_dask(50)
    convert(make_dataset({"b": view}, ids=ids), store, "add_views")
    assert len(fetched) == 8
    assert_array_equal(read(store)["b"], [*values[np.argsort(ids)], [np.nan] * 2])


def test_a_reader_keeps_its_state(table, store, assert_holds):
    convert(table[:10], store)
    before = read(store)
    convert(table[5:].assign(hog_0=0.5), store, "update")
    assert_holds(before, table[:10])
    convert(table, store, "overwrite")
    with pytest.raises(InputError, match="overwritten"):
        before["hog"].to_numpy()


def test_refused_changes_leave_the_store_as_it_was(table, store, assert_holds):
    convert(table[:10], store)
    new = table[10:]
    for message, data, mode in [
        ("exists", new, "create"),
        ("already has 1 of these ids, such as 's9'", table[9:], "append"),
        ("'lbp_1'", new.drop(columns="lbp_1"), "append"),
        ("no ids", new.drop(columns="id"), "append"),
        ("'hog', row 0 contains NaN", new.assign(hog_1=np.nan), "append"),
        ("infinity", new.assign(hog_1=np.inf), "overwrite"),
    ]:
        with pytest.raises(InputError, match=message):
            convert(data, store, mode)
    with pytest.raises(InputError, match="'s77'"):
        remove_samples(store, ["s1", "s77"])
    assert_holds(read(store), table[:10])
    convert(new, store, "append")
    assert_holds(read(store), table)


def test_samples_without_ids_are_not_appended_twice(table, store):
    rows = table.drop(columns="id")
    convert(rows[:10], store)
    convert(rows[10:], store, "append")
    with pytest.raises(InputError, match="exactly these samples"):
        convert(rows[10:], store, "append")
    assert_array_equal(read(store)["sample"], np.arange(24))


def test_a_sparse_view_grows_with_its_missing_rows(store):
    counts = np.random.default_rng(0).poisson(0.5, (8, 6)) * 1.0
    counts[6] = np.nan
    convert(make_dataset({"a": sparse.csr_array(counts[:5])}), store)
    convert(make_dataset({"a": counts[5:]}), store, "append")
    assert_array_equal(np.asarray(read(store)["a"].data), counts)


def test_neither_the_input_nor_a_foreign_folder_is_written_over(table, tmp_path, store):
    convert(table, store)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "mine.txt").write_text("keep")
    for out in (store, store / "hog", tmp_path, tmp_path / "notes", tmp_path / "notes/mine.txt"):
        with pytest.raises(InputError, match=r"would harm|left as it is"):
            convert(store, out, "overwrite")
    assert (tmp_path / "notes" / "mine.txt").read_text() == "keep"
    assert read(store).sizes["sample"] == 24


@pytest.mark.parametrize("harm", ["lost", "flipped"])
def test_a_damaged_chunk_is_not_read_as_missing_views(harm, table, store):
    convert(table, store)
    chunk = store / "hog" / "c" / "0" / "0"
    if harm == "lost":
        shutil.rmtree(chunk.parent)
    else:
        chunk.write_bytes(b"\x01\x02" + chunk.read_bytes()[2:])
    with pytest.raises(InputError, match="damaged in 'hog'"):
        read(store)["hog"].to_numpy()


def test_a_second_writer_is_refused(table, store):
    with claimed(resolve_path(store)), pytest.raises(InputError, match="Another job"):
        convert(table, store)


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_that_xarray_wrote(version, store):
    values = np.arange(12.0).reshape(3, 4)
    dataset = xr.Dataset({"a": (("feature", "sample"), values), "y": ("sample", [0, 1, 0, 1])})
    dataset.to_zarr(store, zarr_format=version, consolidated=False)
    convert(store, store.with_name("ours.zarr"))
    back = read(store.with_name("ours.zarr"))
    assert_array_equal(back["a"], values.T)
    assert_array_equal(back["label"], [0, 1, 0, 1])


def test_numbers_beside_a_gap_keep_their_spelling_among_text(store):
    convert(make_dataset({"x": [[1], [2]]}, ["1", "2b"], groups=["7", "p"]), store)
    convert(make_dataset({"x": [[3], [4]]}, [1, np.nan], groups=[np.nan, 7]), store, "append")
    assert read(store)["label"].to_series().fillna("").tolist() == ["1", "2b", "1", ""]
    assert read(store)["group"].to_series().fillna("").tolist() == ["7", "p", "", "7"]
