"""Files as people and their programs save them, in which no row or value may be lost."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

from lmkl_dask import LocalizedGPClassifier, make_dataset
from lmkl_dask.data.readers import read, read_like
from lmkl_dask.errors import DataWarning, InputError

X = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


@pytest.mark.parametrize("name", ["id", None])
@pytest.mark.parametrize("order", [slice(None, None, -1), slice(2, None), [3, 0, 7, 5]])
def test_a_range_in_parquets_metadata_joins_files(name, order, tmp_path):
    frame = FRAME.set_axis(pd.RangeIndex(100, 124, 2, name=name))
    frame.to_parquet(tmp_path / "one.parquet")
    frame.add_suffix("2").iloc[order].to_parquet(tmp_path / "two.parquet")
    data = read(tmp_path)
    assert_array_equal(data["sample"], frame.index)
    assert_array_equal(data["two"][order], X[order])


@pytest.mark.usefixtures("everything_is_large")
def test_a_range_runs_on_through_row_groups_and_shards(tmp_path):
    frame = FRAME.set_axis(pd.RangeIndex(100, 112, name="id"))
    frame[:9].to_parquet(tmp_path / "part-0.parquet", row_group_size=2)
    frame.iloc[[11, 9, 10]].to_parquet(tmp_path / "part-1.parquet")
    assert_array_equal(read(tmp_path)["features"].sel(sample=frame.index.to_numpy()), X)


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/a", "metadata/v1.metadata.json"])
def test_a_table_with_a_log_of_deleted_files_is_refused(log, tmp_path):
    FRAME.to_parquet(tmp_path / "part-0.parquet")
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).touch()
    with pytest.raises(InputError, match="Delta, Hudi or Iceberg"):
        read(tmp_path)


@pytest.mark.parametrize(
    "odd",
    [('"so long', 'a 9" nail'), ('"so long', 'it is 9"'), ('"Go" she said', '"'), ('a, "b"', "c")],
)
@pytest.mark.parametrize("large", [False, True])
def test_quotation_marks_stay_text_in_a_file_without_quoting(odd, large, tmp_path, request):
    if large:
        request.getfixturevalue("everything_is_large")
    texts = [f"a few words {n}" for n in range(40)]
    texts[1], texts[5] = odd
    rows = "".join(f"{n % 2}\t{text}\n" for n, text in enumerate(texts))
    (path := tmp_path / "t.tsv").write_text(f"label\tnote\n{rows}")
    assert read(path, text="note")["note_raw"].values.tolist() == texts


def test_quoted_cells_keep_their_tabs_and_lines(tmp_path):
    frame = pd.DataFrame({"label": [0, 1, 0], "note": ["a\tb", "c\nd", 'e, "f"']})
    frame.to_csv(path := tmp_path / "t.tsv", sep="\t", index=False)
    assert_array_equal(read(path, text="note")["note_raw"], frame["note"])


@pytest.mark.parametrize(
    "text", ['note\nmug\n""\nboot\n', "note\nmug\n\nboot\n\n", "note,x\nmug,1\n,\nboot,2\n"]
)
def test_an_empty_row_among_rows_without_ids_keeps_its_place(text, tmp_path):
    (path := tmp_path / "new.csv").write_text(text)
    with pytest.warns(DataWarning, match="1 empty rows"):
        cells = read_like(path, {"text": ["note"]}, {})["note_raw"].to_series()
    assert cells.fillna("").tolist() == ["mug", "", "boot"]


def test_the_name_of_a_file_does_not_make_a_header(tmp_path):
    (path := tmp_path / "cat.csv").write_text("purrs,cat\nbarks,dog\nsleeps,cat\n")
    assert read(path, text=1, label=2).sizes["sample"] == 3


def test_a_gap_among_ids_names_the_column_and_the_option():
    with pytest.raises(InputError, match=r"row 2 has no id in column 'item_id'.*Set id"):
        read(FRAME[:3].assign(item_id=["a", None, "c"]))


def test_binned_and_sparse_columns():
    sparse = FRAME.astype(pd.SparseDtype(np.float32, 0))
    data = read(sparse.assign(label=pd.cut(np.arange(12), [-1, 5, 20])))
    assert_array_equal(data["features"], X)
    assert set(data["label"].values) == {"(-1, 5]", "(5, 20]"}


@pytest.mark.parametrize("columns", [[7157, 672, 1956], [0, 1, 2], [400.5, 401.0, 401.5]])
def test_columns_named_by_numbers_are_matched_by_name(columns):
    frame = FRAME.set_axis(columns, axis=1)
    model = LocalizedGPClassifier(recipe="paper", max_iter=1).fit({"a": frame}, X[:, 0] > 0)
    turned = model.predict_proba(make_dataset({"a": frame.iloc[:, ::-1]}))
    assert_allclose(turned, model.predict_proba({"a": X}), atol=1e-6)


IDS = [f"my photos/{n}, front.jpg" for n in range(12)]


@pytest.mark.parametrize("ids", ["ids.txt", "net_ids.txt", "net.ids", "filenames.json", "ids.npy"])
@pytest.mark.parametrize("matrix", ["net.npy", "net.safetensors"])
def test_embeddings_beside_a_list_of_ids_are_joined_to_labels(ids, matrix, tmp_path):
    if matrix.endswith(".npy"):
        np.save(tmp_path / matrix, X)
    else:
        safetensors.numpy.save_file({"embeddings": X}, tmp_path / matrix)
    if ids.endswith(".npy"):
        np.save(tmp_path / ids, IDS)
    else:
        (tmp_path / ids).write_text(json.dumps(IDS) if ids.endswith("json") else "\n".join(IDS))
    labels = pd.DataFrame({"id": IDS, "label": np.arange(12) % 3})
    labels[:1:-1].to_csv(tmp_path / "labels.csv", index=False)
    data = read(tmp_path)
    assert_array_equal(data["sample"], IDS)
    assert_array_equal(data["net"], X)
    assert_array_equal(data["label"], [np.nan, np.nan, *labels["label"][2:]])


def test_safetensors_with_a_vector_of_bfloat16_for_each_id(tmp_path):
    places = {name: [4 * at, 4 * at + 4] for at, name in enumerate(["b.jpg", "a.jpg"])}
    tensors = {n: {"dtype": "BF16", "shape": [2], "data_offsets": own} for n, own in places.items()}
    header = json.dumps(tensors).encode()
    numbers = bytes.fromhex("803f 00c0 003f 4040")
    (path := tmp_path / "e.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header + numbers
    )
    assert read(path)["features"].sel(sample=list(places)).values.tolist() == [[1, -2], [0.5, 3]]
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match="damaged"):
        read(path)


def test_a_file_of_pytorch_is_refused_with_the_way_to_convert_it(tmp_path):
    (tmp_path / "net.pt").touch()
    for path in (tmp_path, tmp_path / "net.pt"):
        with pytest.raises(InputError, match=r"numpy.save\('net', torch.load\('net.pt'"):
            read(path)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.csv.gz?token=a/b.c&x=1", "t.npz?dl=1"])
def test_a_url_with_a_query_on_a_server_that_sends_whole_files(name, tmp_path, monkeypatch):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    FRAME.to_csv(tmp_path / "t.csv.gz", index=False)
    FRAME.to_parquet(tmp_path / "t.parquet")
    np.savez(tmp_path / "t.npz", features=X)

    class Whole(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == f"/{name}" else 404)
            self.end_headers()
            self.wfile.write((tmp_path / name.partition("?")[0]).read_bytes())

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Whole) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            data = read(f"http://127.0.0.1:{server.server_port}/{name}")
        finally:
            server.shutdown()
    assert_allclose(data["features"], X, rtol=1e-6)


def test_a_quotation_mark_that_would_swallow_whole_rows_of_a_csv_file_is_refused(tmp_path):
    (path := tmp_path / "t.csv").write_text('label,note\n0,"so long\n1,fine\n0,it is 9"\n1,ok\n')
    with pytest.raises(InputError, match='never closed: "so long'):
        read(path, text="note")


def test_a_frame_of_numbered_columns_is_never_taken_by_position():
    model = LocalizedGPClassifier(recipe="paper", max_iter=1).fit(pd.DataFrame(X), X[:, 0] > 0)
    assert_allclose(model.predict_proba(pd.DataFrame(X).iloc[:, ::-1]), model.predict_proba(X))
    genes = pd.DataFrame(X, columns=[7157, 672, 1956])
    expected = model.fit(genes, X[:, 0] > 0).predict_proba(genes)
    assert_allclose(model.predict_proba(genes.iloc[0, ::-1]), expected[:1], atol=1e-6)
    with pytest.raises(ValueError, match="same order"):
        model.predict(genes.iloc[:, ::-1])


def embeddings(folder, ids, key="id"):
    np.save(folder / "net.npy", X)
    if ids:
        (folder / "ids.txt").write_text("\n".join(ids))
    labels = pd.DataFrame({key: IDS, "label": np.arange(12) % 3})
    labels[::-1].to_csv(folder / "labels.csv", index=False)


@pytest.mark.parametrize("named", [None, "id", "ids"])
@pytest.mark.parametrize("ids", [IDS[:-1], [*IDS, "more"]])
def test_a_list_of_ids_of_another_length_is_refused(ids, named, tmp_path):
    embeddings(tmp_path, ids)
    with pytest.raises(InputError, match=f"{len(ids)} ids, but net has 12 rows"):
        read(tmp_path, id=named)


@pytest.mark.filterwarnings("ignore:Taken as ids")
@pytest.mark.parametrize("key", ["id", "photo"])
@pytest.mark.parametrize("names_the_list", [False, True])
def test_naming_the_ids_of_one_table_keeps_those_of_the_others(key, names_the_list, tmp_path):
    embeddings(tmp_path, IDS, key)
    data = read(tmp_path, id="ids" if names_the_list else key)
    assert_array_equal(data["label"].sel(sample=IDS), np.arange(12) % 3)


def test_the_named_column_is_joined_to_a_list_of_ids(tmp_path):
    embeddings(tmp_path, IDS, "photo")
    labels = pd.read_csv(tmp_path / "labels.csv")
    labels.assign(id=IDS).to_csv(tmp_path / "labels.csv", index=False)
    assert_array_equal(read(tmp_path, id="photo")["label"].sel(sample=IDS), np.arange(12) % 3)


def test_named_ids_are_never_joined_by_row(tmp_path):
    embeddings(tmp_path, None)
    with pytest.raises(InputError, match="'net' has no ids to be joined by"):
        read(tmp_path, id="id")
    with pytest.warns(DataWarning, match="row by row"):
        recorded = read(tmp_path).attrs["read_options"]
    with pytest.warns(DataWarning, match="row by row"):
        read_like(tmp_path, recorded, {"net": X.shape[1]})
    with pytest.raises(InputError, match="has no ids to be joined by"):
        read_like(tmp_path, recorded, {"net": X.shape[1]}, id="id")
