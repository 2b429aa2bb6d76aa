import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from upath import UPath

from lmkl_dask.catalogue import convert, drop_views
from lmkl_dask.data.readers import read
from lmkl_dask.errors import InputError


def test_files_and_folders(bucket, table, assert_holds):
    for name in ("hog", "lbp", "label"):
        text = table.filter(regex=f"id|{name}").to_csv(index=False)
        UPath(f"{bucket}/folder/{name}.csv").write_bytes(text.encode())
    assert_holds(read(f"{bucket}/folder"), table)
    UPath(f"{bucket}/table.parquet").write_bytes(table.to_parquet())
    assert_holds(read(f"{bucket}/table.parquet"), table)
    np.savez(archive := io.BytesIO(), a=table.filter(like="hog"), y=np.arange(24) % 2)
    UPath(f"{bucket}/data.npz").write_bytes(archive.getvalue())
    assert_array_equal(read(f"{bucket}/data.npz")["a"], table.filter(like="hog"))


@pytest.mark.slow
def test_the_life_of_a_store(bucket, table, assert_holds):
    store = f"{bucket}/data.zarr"
    convert(table[5:], store)
    convert(table[:10], store, "overwrite")
    convert(table[10:], store, "append")
    assert_holds(read(store), table)
    for value in (1.5, 2.5):
        convert(table[["id"]].assign(hog_0=value, hog_1=0.0), store, "replace_views")
        convert({"s0": f"class {value}"}, store, "labels")
    drop_views(store, "lbp")
    changed = read(store)
    assert list(changed) == ["hog"] and (changed["hog"][:, 0] == 2.5).all()
    assert changed["label"][0] == "class 2.5"
    chunks = [file for file in UPath(store).rglob("c*") if file.is_file()]
    assert not any("lbp" in file.path for file in chunks)
    with pytest.raises(InputError, match="has labels that were set"):
        convert(table[:5], store, "overwrite")
    assert [path.name for path in UPath(bucket).iterdir() if "zarr" in path.name] == ["data.zarr"]


def test_what_is_not_there_is_named(bucket, table):
    with pytest.raises(InputError, match="does not exist"):
        read(f"{bucket}/nothing.csv")
    with pytest.raises(InputError, match="no-such-bucket"):
        convert(table, "s3://no-such-bucket/data.zarr")
