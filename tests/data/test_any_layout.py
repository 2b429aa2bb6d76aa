"""Views that real writers saved in any order, split and index give their samples, or a message."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lmkl_dask import read
from lmkl_dask.data.readers import read_like
from lmkl_dask.errors import DataWarning, InputError
from tests.data.test_shards import WRITERS

KEYS = ["id", "sample_id", "patient", "barcode", "SKU"]
SPLIT = [name for name in WRITERS if not any(w in name for w in (" by ", "hub", "names"))]


def duckdb_file(table, path):
    connection = pytest.importorskip("duckdb").connect()
    connection.register("rows", pa.Table.from_pandas(table, preserve_index=False))
    connection.execute(f"COPY rows TO '{path}'")


WHOLE = [
    lambda table, path: table.to_csv(f"{path}.csv"),
    lambda table, path: table.to_csv(f"{path}.tsv.gz", sep="\t", index=False),
    lambda table, path: table.to_parquet(f"{path}.parquet"),
    lambda table, path: pq.write_table(pa.table(table), f"{path}.parquet", row_group_size=7),
    lambda table, path: duckdb_file(table, f"{path}.csv"),
    lambda table, path: duckdb_file(table, f"{path}.parquet"),
]
INDEXES = [
    lambda table: table,
    lambda table: table.reset_index(drop=True),
    lambda table: table.reset_index(),
    lambda table: table.set_index(np.arange(len(table))[::-1]),
    lambda table: table.reset_index(drop=True).rename_axis("Unnamed: 0").reset_index(),
]


def write_study(folder, rng):
    """Every row holds its sample's number. Returns the options that name the roles."""
    number = np.arange(rng.integers(30, 70))
    key = str(rng.choice(KEYS))
    ids = [number + 1, 900 + 3 * number, [f"{n:04}" for n in number], [f"P-{n}" for n in number]]
    ids = ids[rng.integers(4)]
    views = {"rna": {"a": number + 0.25, "b": np.cos(number)}}
    if rng.random() < 0.7:
        views["meth"] = {"c": number + 0.5, "d": np.sin(number)}
    views[rng.choice(list(views))]["label"] = np.array(["p", "q", "r"])[number % 3]
    for name, columns in views.items():
        table = pd.DataFrame(columns | {key: ids}).sample(frac=1, random_state=rng)
        table = INDEXES[rng.integers(len(INDEXES))](table[rng.permutation(table.columns)])
        if rng.random() < 0.5:
            WHOLE[rng.integers(len(WHOLE))](table, folder / name)
        else:
            WRITERS[rng.choice(SPLIT)](table, folder / name, rng)
    return len(number), {"id": key, "shards": True}


def assert_is_study(data, count):
    frames = [view.to_pandas() for view in data.values()]
    table = pd.concat(frames, axis=1).assign(label=data["label"].values)
    assert set(table) in ({"a", "b", "label"}, {"a", "b", "c", "d", "label"})
    number = table["a"].to_numpy().astype(int)
    assert sorted(number) == list(range(count))
    assert table["label"].tolist() == ["pqr"[n % 3] for n in number]
    assert "c" not in table or (table["c"] == number + 0.5).all()


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(n, marks=pytest.mark.slow) for n in range(10, 150))]
)
def test_the_samples_are_the_same_or_a_message_leads_to_them(seed, tmp_path):
    count, options = write_study(tmp_path, np.random.default_rng(seed))
    with warnings.catch_warnings():
        warnings.simplefilter("error", DataWarning)
        try:
            data = read(tmp_path)
        except (DataWarning, InputError):
            warnings.simplefilter("ignore", DataWarning)
            data = read(tmp_path, **options)
    assert_is_study(data, count)


def visits(key):
    number = np.arange(36)
    keys = {"time": 100.1 + number / 8, "subject": number // 3, "visit": number % 3}
    keys = {name: keys[name] for name in key.split(",")}
    rna = pd.DataFrame(keys | {"a": number + 0.25, "b": np.cos(number)})
    meth = pd.DataFrame(keys | {"c": number + 0.5, "d": np.sin(number)})
    meth = meth.sample(frac=1, random_state=0).iloc[:, ::-1]
    return {"rna": rna.assign(label=np.resize(list("pqr"), 36)), "meth": meth}


@pytest.mark.parametrize("write", [None, *WHOLE[:3], WHOLE[4]])
@pytest.mark.parametrize("key", ["time", "subject,visit"])
def test_a_key_of_fractions_or_of_two_columns_pairs_the_rows(key, write, tmp_path):
    source = {name: table.reset_index(drop=True) for name, table in visits(key).items()}
    for name, table in source.items() if write else ():
        write(table, tmp_path / name)
    source = tmp_path if write else source
    with pytest.warns(DataWarning, match="Taken as ids: column"):
        assert_is_study(read(source), 36)
    with warnings.catch_warnings(action="error"):
        assert_is_study(read(source, id=key), 36)


@pytest.mark.filterwarnings("ignore:Taken as ids")
def test_a_few_new_rows_are_paired_by_the_key_of_training():
    tables = {name: rows.reset_index(drop=True) for name, rows in visits("subject,visit").items()}
    few = {name: rows.query("subject < 2").reset_index(drop=True) for name, rows in tables.items()}
    assert_is_study(read_like(few, read(tables).attrs["read_options"], {"rna": 2, "meth": 2}), 6)


def test_a_shared_column_in_another_order_that_is_no_key_is_refused():
    tables = {name: table.reset_index(drop=True) for name, table in visits("subject").items()}
    with pytest.raises(InputError, match="'subject' in different orders"):
        read(tables)


def test_dask_frames_that_were_shuffled_apart_are_joined_by_index():
    tables = {name: table.drop(columns="time") for name, table in visits("time").items()}
    lazy = {name: dd.from_pandas(table[::-1], 2, sort=False) for name, table in tables.items()}
    assert_is_study(read(lazy), 36)
    with pytest.raises(InputError, match="different indexes"):
        read(lazy | {"rna": dd.from_pandas(tables["rna"], 2)})


def test_arrays_that_are_named_like_shards_are_told(tmp_path):
    for at in range(2):
        np.save(tmp_path / f"part-{at}.npy", np.eye(5, 3) + at + 0.5)
    with pytest.warns(DataWarning, match="named like shards"):
        read(tmp_path)
    with warnings.catch_warnings(action="error"):
        assert len(read(tmp_path, shards=False)) == 2


def test_measurements_named_group_are_a_feature():
    data = read(pd.DataFrame({"group": np.sin(np.arange(12)), "x": 0.5, "label": [0, 1] * 6}))
    assert "group" not in data.coords
    assert data["features_feature"].values.tolist() == ["group", "x"]


@pytest.mark.parametrize("name", ["rna/data_{}.csv", "data_0b6e7e2c-5c6f-4a4e-9d7e-{:012}.csv"])
def test_duckdb_s_shards_need_no_option_and_keep_their_order(name, tmp_path):
    (tmp_path / "rna").mkdir()
    for at in range(11):
        pd.DataFrame({"a": [at + 0.5], "label": "p"}).to_csv(
            tmp_path / name.format(at), index=False
        )
    with warnings.catch_warnings(action="error"):
        assert read(tmp_path)["features"].values.ravel().tolist() == [n + 0.5 for n in range(11)]
