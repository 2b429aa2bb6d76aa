"""Labels by id, whole views, and batches that differ from the first."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from scipy import sparse

from lmkl_dask import LocalizedGPClassifier, convert, load, make_dataset, read, remove_samples
from lmkl_dask.catalogue import drop_views
from lmkl_dask.data.corrections import row_keys
from lmkl_dask.errors import BusyError, DataWarning, InputError

STORE = "data.zarr"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store_of(ids, labels=None, **views):
    views = views or {"a": np.arange(2.0 * len(ids)).reshape(-1, 2)}
    convert(make_dataset(views, labels, ids=ids), STORE, "overwrite")


def label_from(text, **options):
    Path("labels.csv").write_text(text, encoding="utf-8")
    return convert("labels.csv", STORE, "labels", **options)


def labels():
    found = read(STORE)["label"].to_numpy().astype(object)
    return np.where(pd.isna(found), None, found).tolist()


def files(*names):
    """Each file of these arrays, with what shows that it was written."""
    found = (file for name in names for file in Path(STORE, name).rglob("*") if file.is_file())
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in found}


def test_an_unlabelled_store_takes_labels_and_then_new_classes():
    store_of(list("pqrs"))
    before = files("a", "sample")
    change = label_from("id,species\nr,owl\np,wren\nq,\nunknown,\n")
    assert (change["labelled"], change["unlabelled"]) == (2, 2)
    change = label_from("sample;label\nr;\np;fox\nq;owl\nq;owl\n")
    assert (change["labelled"], change["new_classes"]) == (2, ["fox"])
    assert labels() == ["fox", "owl", "owl", None]
    assert files("a", "sample") == before
    assert xr.open_zarr(STORE)["label"].values.tolist() == ["fox", "owl", "owl", ""]


@pytest.mark.parametrize(
    "table",
    [
        {"q": 7, "p": 8},
        pd.Series([7, 8], ["q", "p"]),
        pd.DataFrame({"name": ["q", "p"], "kind": [7, 8]}),
        pd.DataFrame({"note": ["x", "y"], "class": [7.0, 8.0]}, pd.Index(["q", "p"], name="file")),
        {"id": np.array(["q", "p"]), "y": np.array([7, 8])},
        xr.Dataset(coords={"sample": ["q", "p"], "label": ("sample", [7, 8])}),
    ],
)
def test_labels_come_in_any_form(table):
    store_of(["p", "q"])
    convert(table, STORE, "labels")
    assert read(STORE)["label"].values.tolist() == [8, 7]
    assert read(STORE)["label"].dtype == np.int64


@pytest.mark.parametrize(
    ("first", "text", "expected"),
    [
        (["007", "a"], "q,7", ["007", "007"]),
        (["7", "a"], "q,007", ["7", "007"]),
        (["1.1", "a"], "q,1.10", ["1.1", "1.10"]),
        (["NA", "a"], "q,NA", ["NA", "NA"]),
        (["=x", "a"], "q,'=x", ["=x", "=x"]),
        ([True, False], "q,TRUE", [True, True]),
        ([1, 2], "q,2.5", [1, 2.5]),
    ],
)
def test_a_class_is_known_however_a_spreadsheet_wrote_it(first, text, expected):
    store_of(["p", "q"], np.array(first))
    label_from(f"id,label\n{text}\n")
    assert labels() == expected


def test_a_word_among_numbers_is_told_and_can_be_taken_back():
    store_of(["p", "q"], [1.5, 2.0])
    with pytest.warns(DataWarning, match="numbers, but for '1o'"):
        label_from("id,label\nq,1o\n")
    label_from("id,label\nq,10\n")
    assert read(STORE)["label"].values.tolist() == [1.5, 10.0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\np,b\nz,b\n", "lacks 1 of these ids: 'z'"),
        ("id,label\np,b\np,c\n", "'p' has two labels"),
        ("id,label\np,b\n,c\n", "row 2 has a label, but no id"),
        ("sample,priority,prediction\np,0.9,b\nq,0.8,b\n", "holds the labels"),
        ("id,label\np,\n", "no label"),
    ],
)
def test_a_bad_table_of_labels_changes_nothing(text, message):
    store_of(["p", "q"], ["a", "a"])
    with pytest.raises(InputError, match=message):
        label_from(text)
    assert labels() == ["a", "a"]


def test_a_file_without_a_header_loses_no_label():
    store_of(["p", "q", "r"])
    label_from("p,owl\nq,fox\nr,owl\n")
    assert labels() == ["owl", "fox", "owl"]


def test_a_reviewed_audit_file_gives_its_corrections_and_not_its_old_labels():
    ids, old = np.array(["007", "q"]), np.array(["a", "b"])
    store_of(ids, old)
    table = {"sample": [7, "q"], "label": old, "correction": ["new", ""]}
    change = label_from(pd.DataFrame(table | {"key": row_keys(ids, old, True)}).to_csv(index=False))
    assert (labels(), change["new_classes"]) == (["new", "b"], ["new"])


def test_tags_and_targets_go_by_name():
    tags = pd.DataFrame({"sun": [1, 1], "sea": [1, 0]}, pd.Index(["p", "q"], name="id"))
    store_of(["p", "q"], tags)
    more = pd.DataFrame({"sea": [1], "sun": [0]}, pd.Index(["r"], name="id"))
    convert(make_dataset({"a": [[0, 0]]}, more, ids=["r"]), STORE, "append")
    label_from("id,sea\np,no\n")
    assert labels() == [[1, 0], [1, 0], [0, 1]]
    renamed = more.rename(columns={"sun": "rain"}, index={"r": "s"})
    with pytest.raises(InputError, match="the data also 'rain'"):
        convert(make_dataset({"a": [[0, 0]]}, renamed, ids=["s"]), STORE, "append")
    assert label_from("id,rain\nr,1\nq,0\np,0\n")["new_classes"] == ["rain"]
    assert labels() == [[1, 0, 0], [1, 0, 0], [0, 1, 1]]
    assert read(STORE)["target"].values.tolist() == ["sun", "sea", "rain"]


def test_a_list_of_tags_may_bring_new_ones():
    store_of(list("pqrs"))
    label_from("id,tags\np,sun;sea\nq,sun\n", tags=True)
    label_from("id,tags\nr,fog\n")
    Path("more.csv").write_text("id,a_0,a_1,tags\nt,1,2,ice;sun\n")
    convert("more.csv", STORE, "append")
    stored = read(STORE)["label"].to_pandas()
    found = {name: sorted(row.index[row.eq(True)]) for name, row in stored.dropna().iterrows()}
    assert found == {"p": ["sea", "sun"], "q": ["sun"], "r": ["fog"], "t": ["ice", "sun"]}


def test_adding_a_view_writes_only_that_view(table):
    convert(table, STORE)
    remove_samples(STORE, ["s0"])
    before = files("hog", "lbp", "sample", "label")
    rows = table[["id", "label"]].assign(e0=np.arange(24.0) / 2, e1=0.5)[::-1][1:]
    with pytest.warns(DataWarning, match="lacks the samples 's0'"):
        change = convert(rows, STORE, "add_views", views={"deep": "*"})
    assert (change["views_added"], change["samples"]) == (["deep"], 23)
    assert files("hog", "lbp", "sample", "label") == before
    assert_array_equal(read(STORE)["deep"][:, 0], [*np.arange(1, 23) / 2, np.nan])

    # Later batches bring it in their own columns.
    convert(table[:1].assign(e1=3.0, e0=2.0), STORE, "append")
    assert_array_equal(read(STORE)["deep"][-1], [2, 3])
    drop_views(STORE, "deep")
    assert list(read(STORE)) == ["hog", "lbp"]
    assert not Path(STORE, "deep").exists() and not Path(STORE, "deep_feature").exists()


def test_a_table_of_one_view_is_known_by_its_columns(table):
    convert(table, STORE)
    rows = table[["id", "hog_0", "hog_1"]][2:].assign(hog_2=0.5)
    change = convert(rows, STORE, "replace_views")
    assert (change["views_replaced"], change["lacking"]) == (["hog"], 2)
    assert convert(rows.rename(columns=lambda name: name.replace("hog", "v2")), STORE, "add_views")[
        "views_added"
    ] == ["v2"]
    assert {name: view.shape[1] for name, view in read(STORE).items()} == {
        "hog": 3,
        "lbp": 2,
        "v2": 3,
    }


def test_refused_changes_of_views_lose_nothing(table, assert_holds):
    convert(table, STORE)
    ids = table["id"].to_numpy(str)
    for data, mode, message in [
        ({"hog": np.ones((24, 2)), "id": ids}, "add_views", "already has the view 'hog'"),
        ({"hug": np.ones((24, 2)), "id": ids}, "replace_views", "no view 'hug'"),
        ({"hog": np.ones((24, 2))}, "replace_views", "has none"),
        ({"hog": np.ones((2, 3)), "id": np.array(["x", "y"])}, "replace_views", "none of these"),
        ({"hog": [[1, 2], [3, np.inf]], "id": ids[[9, 5]]}, "replace_views", "row 1 contains inf"),
    ]:
        with pytest.raises(InputError, match=message):
            convert(data, STORE, mode)
    for views, message in ((["hog", "lbp"], "at least one view"), (["hog", "lpb"], "'lbp'")):
        with pytest.raises(InputError, match=message):
            drop_views(STORE, views)
    assert_holds(read(STORE), table)


def test_a_batch_may_lack_a_view_or_labels_and_bring_a_further_view(table):
    convert(table[:10], STORE)
    convert(table[10:12].drop(columns=["lbp_0", "lbp_1", "label"]), STORE, "append")
    rows = table[8:].drop(columns=["hog_0", "hog_1"]).assign(new_0=1.0, new_1=2.0)
    rows.loc[8, "label"] = None
    with pytest.warns(DataWarning, match="lacks the views 'hog', and has the new ones 'new'"):
        change = convert(rows, STORE, "update")
    assert (change["replaced"], change["views_added"], change["unused"]) == (4, ["new"], [])
    stored = read(STORE).sel(sample=table["id"].to_numpy(str))
    assert_array_equal(stored["hog"][:12], table.filter(like="hog")[:12])
    assert stored["hog"][12:].isnull().all()
    assert_array_equal(stored["lbp"], table.filter(like="lbp"))
    assert_array_equal(stored["new"][:, 1], [np.nan] * 8 + [2] * 16)
    assert_array_equal(stored["label"], table["label"])


@pytest.mark.parametrize("views", ["ac", "abc", "b", "c"])
def test_a_file_of_arrays_may_have_any_of_the_views(views):
    np.savez("first.npz", id=["p", "q"], y=[0, 1], a=np.ones((2, 3)), b=np.ones((2, 4)))
    convert("first.npz", STORE)
    widths = {"a": 3, "b": 4, "c": 5}
    arrays = {name: np.full((2, widths[name]), 2.0) for name in views}
    np.savez("next.npz", id=["q", "r"], **arrays)
    if views == "c":
        with pytest.raises(InputError, match="has none of the store's views"):
            convert("next.npz", STORE, "update")
        return
    convert("next.npz", STORE, "update")
    for name, view in read(STORE).items():
        first = np.nan if name == "c" else 1
        assert_array_equal(view[:, 0], [first, 2, 2] if name in views else [1, 1, np.nan])
    assert set(read(STORE)) == {"a", "b", *views}


def test_stray_columns_become_no_view(table):
    convert(table[:10].rename(columns={"label": "kind"}), STORE, label="kind")
    change = convert(table[10:].drop(columns="label").assign(sort=3, note="x"), STORE, "append")
    assert (change["views_added"], change["unlabelled"]) == ([], 14)
    assert "sort" in change["unused"][0]


def test_features_in_another_order_go_by_name():
    frame = pd.DataFrame({"x": [1.0], "z": [2.0]}, pd.Index(["p"], name="id"))
    convert(make_dataset({"a": frame}), STORE)
    convert(make_dataset({"a": frame[["z", "x"]].rename({"p": "q"})}), STORE, "append")
    assert_array_equal(read(STORE)["a"], [[1, 2], [1, 2]])


def test_a_reader_keeps_its_state_or_is_told():
    ones = np.ones((2, 2), np.float32)
    store_of(["p", "q"], ["x", "y"], a=ones, b=ones, c=ones)
    reader = read(STORE)
    convert(make_dataset({"a": [[0.1, 0.2]]}, ids=["r"]), STORE, "append")
    assert read(STORE)["a"].dtype == np.float64
    # The second time, the new chunks have the names of the reader's.
    for value in (2, 3):
        convert(make_dataset({"b": value * ones}, ids=["p", "q"]), STORE, "replace_views")
    drop_views(STORE, ["c"])
    xr.testing.assert_equal(reader["a"], reader["a"].copy(data=ones))
    for view, word in (("b", "replaced"), ("c", "dropped")):
        with pytest.raises(BusyError, match=word):
            reader[view].to_numpy()


def test_a_model_refuses_only_another_version_of_its_view():
    rng, y = np.random.default_rng(0), np.arange(30) % 2
    ids = [f"s{row}" for row in range(30)]
    first, second = ({"a": rng.normal(3 * y[:, None], size=(30, 2))} for _ in range(2))
    store_of(ids, y, **first)
    model = LocalizedGPClassifier(max_iter=0).fit(read(STORE))
    convert(make_dataset({"a": [[0.0, 0.0]]}, ids=["new"]), STORE, "append")
    convert(make_dataset({"b": np.ones((30, 2))}, ids=ids), STORE, "add_views")
    convert(make_dataset(second, y), "other.zarr")
    with pytest.warns(DataWarning, match="no label"):
        assert model.score(STORE) > 0.9
    assert model.score("other.zarr") > 0.9

    drop_views(STORE, "a")
    change = convert(make_dataset(second, ids=ids), STORE, "add_views")
    assert change["views"]["a"] == model.view_attributes_["a"]["version"].replace(".1", ".2")
    assert (
        convert(make_dataset(second, ids=ids), STORE, "replace_views")["views"] == change["views"]
    )
    convert(STORE, "copy.zarr")
    for data in (STORE, "copy.zarr", read(STORE)[["a"]]):
        with pytest.raises(InputError, match=r"'a' has been replaced.*Train again"):
            model.predict(data)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The store lacks")
@pytest.mark.parametrize("release", sorted(Path(__file__).parents[1].glob("formats/*.tar.xz")))
def test_the_stores_of_earlier_releases_take_every_change(release):
    with tarfile.open(release) as archive:
        archive.extractall(".", filter="data")
    old = read(STORE).compute()
    model = load("run")
    convert(make_dataset({"c": old["a"].to_pandas()[::-1]}), STORE, "add_views")
    convert(make_dataset({"a": [[1, 2, 3]]}, ids=[99]), STORE, "append")
    convert({"99": "new", "s0": "fox"}, STORE, "labels")
    remove_samples(STORE, ["s1"])
    assert len(model.predict(STORE)) == 60
    convert(make_dataset({"b": 2 * old["b"].to_pandas()}), STORE, "replace_views")
    drop_views(STORE, "a")
    now, kept = read(STORE), old.drop_sel(sample="s1")
    assert labels() == ["fox", *kept["label"].values[1:], "new"]
    assert_array_equal(now["b"][:-1], 2 * kept["b"])
    assert_array_equal(now["c"][:-1], kept["a"])
    with pytest.raises(InputError, match="'b' has been replaced"):
        model.predict(STORE)


def test_a_copy_holds_no_trace_of_a_removed_sample():
    store_of(["p", "private"], ["x", "secret"], a=np.array([[1.0], [123.456]]))
    remove_samples(STORE, "private")
    convert(STORE, "copy.zarr")
    for store, has_traces in ((STORE, True), ("copy.zarr", False)):
        content = b"".join(file.read_bytes() for file in Path(store).rglob("*") if file.is_file())
        for trace in (b"private", b"secret", np.float64(123.456).tobytes()):
            assert (trace in content) == has_traces


def test_an_overwrite_loses_no_label_that_was_set_by_id():
    store_of(ids := ["p", "q", "r"])
    convert({"p": "owl", "q": "tit"}, STORE, "labels")
    convert(STORE, "copy.zarr")
    view = {"b": np.ones((3, 2))}
    for given, count in ((None, 2), (["owl", "wren", "wren"], 1)):
        for store in (STORE, "copy.zarr"):
            with pytest.raises(InputError, match=f"lose or change {count}, .* --add-views"):
                convert(make_dataset(view, given, ids=ids), store, "overwrite")
    assert labels() == ["owl", "tit", None] and list(read(STORE)) == ["a"]
    store_of(ids[::-1], ["wren", "tit", "owl"], **view)
    assert list(read(STORE)) == ["b"]


def test_an_overwrite_tells_of_the_corrections_and_removals_that_it_undoes():
    store_of(["p", "q", "r"], ["owl", "tit", "tit"])
    with pytest.warns(DataWarning, match="changes the labels of 1 samples: 'q'"):
        store_of(["p", "q"], ["owl", "owl"])
    remove_samples(STORE, ["q"])
    with pytest.warns(DataWarning, match="brings back 1 samples that were removed: 'q'"):
        store_of(["p", "q"], ["owl", "owl"])


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_an_update_of_nearly_all_features_is_another_version(kind):
    old, new, other = np.random.default_rng(0).normal(size=(3, 500, 4))
    ids = np.array([f"p{row}" for row in range(500)])
    store_of(ids, a=kind(old), b=other)

    def numbers(values, rows=slice(None)):
        batch = make_dataset({"a": kind(values[rows]), "b": other[rows]}, ids=ids[rows])
        return [own[-1] for own in convert(batch, STORE, "update")["views"].values()]

    assert numbers(old.astype(np.float16).astype(float), slice(None, None, -1)) == ["1", "1"]
    assert numbers(np.r_[new[:300], old[300:]]) == ["1", "1"]
    assert numbers(old, slice(300)) == ["1", "1"]
    assert numbers(new) == ["2", "1"]
    assert read(STORE)["a"].attrs["version"].endswith(".2")


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_updates_in_parts_add_up_to_another_version(kind):
    old, new, newer = np.random.default_rng(0).normal(size=(3, 300, 4))
    ids = np.array([f"p{row}" for row in range(300)])
    store_of(ids, a=kind(old))

    def numbers(values):
        parts = np.split(np.random.default_rng(1).permutation(300), 3)
        batches = (make_dataset({"a": kind(values[rows])}, ids=ids[rows]) for rows in parts)
        return "".join(convert(batch, STORE, "update")["views"]["a"][-1] for batch in batches)

    assert [numbers(values) for values in (old, new, new, newer)] == ["111", "112", "222", "223"]


def test_an_overwrite_carries_on_the_versions_of_the_same_samples():
    ids = pd.Index([f"p{row}" for row in range(30)], name="id")
    noise = np.random.default_rng(0).normal(size=(2, 30, 2))
    old, new = (pd.DataFrame(values, ids, ["x", "z"]) for values in noise)

    def version(data):
        data = make_dataset({"a": data}) if isinstance(data, pd.DataFrame) else data
        return convert(data, STORE, "overwrite")["views"].get("a")

    series = version(old[:20]).removesuffix(".1")
    convert(STORE, "copy.zarr")
    assert version(old[::-1][["z", "x"]]) == f"{series}.1"
    assert version(new) == version(new[5:]) == f"{series}.2"
    assert version("copy.zarr") == f"{series}.1"
    assert version(make_dataset({"b": old})) is None
    assert version(2 * new) == f"{series}.3"
    assert version(make_dataset({"a": np.ones((30, 5))}, ids=ids.to_numpy())) == f"{series}.4"
    Path(STORE, "a/c/0/0").unlink()
    assert version(make_dataset({"a": np.ones((30, 5))}, ids=ids.to_numpy())) == f"{series}.4"
    assert not version(old.rename(index=str.upper)).startswith(series)
