"""One table gives one Dataset, however it is ordered, split into files and indexed."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from numpy.testing import assert_array_equal

from lmkl_dask import read
from lmkl_dask.errors import DataWarning, InputError

FEATURES = ["length", "mass", "count"]


def random_table(rng):
    rows = int(rng.integers(24, 60))
    table = pd.DataFrame(rng.normal(size=(rows, 2)).round(6), columns=FEATURES[:2])
    table = table.assign(count=rng.integers(0, 5, rows), label=np.resize(["a b", "c", "d"], rows))
    table["id"] = [f"s{n}" for n in range(rows)] if rng.random() < 0.5 else 500 + np.arange(rows)
    return table.sample(frac=1, random_state=rng)[rng.permutation(table.columns)]


def by_hand(name, write):
    def save(table, folder, rng):
        cuts = [0, *np.sort(rng.integers(0, len(table), 2)), len(table)]
        for at in range(3):
            (path := folder / name.format(at)).parent.mkdir(parents=True, exist_ok=True)
            rows = table.iloc[cuts[at] : cuts[at + 1]]
            write(rows[rng.permutation(table.columns)], path)
        (folder / "_SUCCESS").touch()

    return save


def by_duckdb(options):
    def save(table, folder, rng):
        connection = pytest.importorskip("duckdb").connect()
        connection.register("rows", pa.Table.from_pandas(table, preserve_index=False))
        connection.execute(f"COPY rows TO '{folder}' ({options})")

    return save


def by_arrow(**options):
    return lambda table, folder, rng: ds.write_dataset(pa.table(table), folder, **options)


def split(table):
    return dd.from_pandas(table, 3, sort=False)


def restarting_index(rows, path):
    rows.reset_index(drop=True).to_csv(path)


CAPPED = {"max_rows_per_file": 3, "max_rows_per_group": 3}
BY_LABEL = {"partitioning": ["label"], "partitioning_flavor": "hive"}
WRITERS = {
    "dask": lambda t, folder, rng: split(t).to_parquet(folder),
    "dask by label": lambda t, folder, rng: split(t).to_parquet(folder, partition_on=["label"]),
    "dask csv": lambda t, folder, rng: split(t).to_csv(str(folder)),
    "dask csv pattern": lambda t, folder, rng: split(t).to_csv(f"{folder}/out-*.csv", index=False),
    "dask csv, one header": lambda t, folder, rng: split(t).to_csv(
        f"{folder}/part-*.csv", header_first_partition_only=True
    ),
    "pandas by two": lambda t, folder, rng: t.to_parquet(folder, partition_cols=["label", "count"]),
    "arrow": by_arrow(format="parquet", **CAPPED),
    "arrow csv by label": by_arrow(format="csv", **BY_LABEL),
    "duckdb by label": by_duckdb("FORMAT parquet, PARTITION_BY (label)"),
    "duckdb csv by count": by_duckdb("FORMAT csv, PARTITION_BY (count)"),
    "duckdb's names": by_hand("data_{}.parquet", pd.DataFrame.to_parquet),
    "spark": by_hand("part-0000{}-9f3a-c000.snappy.parquet", pd.DataFrame.to_parquet),
    "spark csv": by_hand("part-0000{}-9f3a-c000.csv.gz", restarting_index),
    "hub": by_hand("data/train-0000{}-of-00003.parquet", pd.DataFrame.to_parquet),
    "hub, converted": by_hand("default/train/000{}.parquet", pd.DataFrame.to_parquet),
    "any names": by_hand("day {} of May.csv", restarting_index),
}


@pytest.mark.filterwarnings("ignore:.*have the same columns")
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
@pytest.mark.parametrize("writer", WRITERS)
def test_every_writer_gives_the_same_dataset(writer, seed, tmp_path):
    rng = np.random.default_rng([seed, len(writer)])
    table = random_table(rng)
    WRITERS[writer](table, tmp_path / "table", rng)
    data = read(tmp_path / "table")
    assert list(data) == ["features"]
    assert data["features"].shape == (len(table), 3)
    found = data.sel(sample=table["id"].to_numpy(), features_feature=FEATURES)
    assert_array_equal(found["features"], table[FEATURES])
    assert found["label"].values.tolist() == table["label"].tolist()


def save_shards(table, folder, name):
    for at in range(2):
        table[12 * at : 12 * at + 12].to_parquet(folder / name.format(at), index=False)


@pytest.mark.usefixtures("everything_is_large")
def test_views_and_parts_may_each_be_sharded(table, tmp_path, assert_holds):
    for part, rows in (("train", table), ("test", table[::-1])):
        hog = rows[["id", "hog_0", "hog_1", "label"]]
        save_shards(hog, tmp_path, f"hog_{part}-0000{{}}-of-00002.parquet")
        (tmp_path / f"lbp_{part}").mkdir()
        save_shards(rows[["lbp_0", "lbp_1", "id"]][::-1], tmp_path / f"lbp_{part}", "part-{}.pq")
    with pytest.raises(InputError, match="--part"):
        read(tmp_path)
    data = read(tmp_path, part="train")
    assert isinstance(data["hog"].data, da.Array)
    assert_holds(data, table)


def test_files_that_may_be_views_or_shards_are_told_and_settled(table, tmp_path):
    rows = table[["hog_0", "hog_1"]].assign(label=np.arange(24) % 2)
    save_shards(rows, tmp_path, "view{}.parquet")
    with pytest.warns(DataWarning, match="views of the same samples.*--shards"):
        assert dict(read(tmp_path, id="none").sizes)["sample"] == 12
    assert_array_equal(read(tmp_path, shards=True)["features"], rows[["hog_0", "hog_1"]])


def test_files_of_the_same_columns_and_ids_are_views(table, tmp_path):
    for at in range(2):
        table[["id", "hog_0", "hog_1", "label"]].to_csv(tmp_path / f"data_{at}.csv", index=False)
    assert list(read(tmp_path)) == ["data_0", "data_1"]


def test_a_fault_in_a_shard_is_located_and_a_lost_shard_is_told(table, tmp_path):
    rows = table.astype({"hog_0": object})
    rows.loc[14, "hog_0"] = "oops"
    rows[:12].to_csv(tmp_path / "all-00000-of-00003.csv", index=False)
    rows[12:].to_csv(tmp_path / "all-00002-of-00003.csv", index=False)
    where = r"all-00002-of-00003.csv, column 'hog_0', data row 3"
    with pytest.warns(DataWarning, match="2 of the 3"), pytest.raises(InputError, match=where):
        read(tmp_path)
