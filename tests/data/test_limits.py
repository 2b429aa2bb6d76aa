"""A file past a limit is refused before its declared size is allocated."""

import gzip
import tracemalloc
import zipfile

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import zarr
from numpy.lib import format as npy
from scipy import sparse

from lmkl_dask import read
from lmkl_dask.errors import InputError

BILLION = 10**9


def mtx(sizes, layout="coordinate"):
    return lambda path: path.write_text(
        f"%%MatrixMarket matrix {layout} real general\n{sizes}\n1 1 1\n"
    )


def npy_header(stream, shape):
    npy.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": shape})


def bare_npy(*shape):
    def save(path):
        with path.open("wb") as stream:
            npy_header(stream, shape)

    return save


def bare_npz(path):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("x.npy", "w") as f,
    ):
        npy_header(f, (40_000, 25_000))


def hdf5(fill):
    def save(path):
        with h5py.File(path, "w") as file:
            fill(file)

    return save


def unfilled(shape, dtype="f8"):
    return hdf5(lambda file: file.create_dataset("x", shape, dtype, chunks=True))


def linked_to_itself(file):
    group = file.create_group("views")
    group["again"] = group


def wide():
    return sparse.csr_array(([1.0], ([0], [0])), (3, BILLION))


def distinct(column, count):
    words = pd.Categorical([f"c{n}" for n in range(count)])
    return pd.DataFrame({"x": 0.5, "label": np.arange(count) % 2} | {column: words})


def many_rows(path):
    part = pa.table({"x": np.zeros(10**6, bool)})
    with pq.ParquetWriter(path, part.schema) as writer:
        for _ in range(51):
            writer.write_table(part)


def unfilled_store(path):
    group = zarr.create_group(path)
    group.create_array("x", shape=(BILLION, 3), dtype="f8", dimension_names=("sample", "feature"))
    group.create_array("sample", shape=(BILLION,), dtype="i8", dimension_names=("sample",))


FILES = {
    "rows.mtx": mtx(f"{BILLION} 3 1"),
    "columns.mtx": mtx(f"3 {BILLION} 1"),
    "entries.mtx": mtx(f"40000 40000 {BILLION}"),
    "empty rows.mtx": mtx("16000000 3 1"),
    "empty rows.npz": lambda path: sparse.save_npz(path, sparse.csc_array((40_000_000, 3))),
    "dense.mtx": mtx("40000 25000", "array"),
    "rows.npy": bare_npy(BILLION, 3),
    "entries.npy": bare_npy(40_000, 25_000),
    "entries.npz": bare_npz,
    "columns.npz": lambda path: sparse.save_npz(path, wide()),
    "rows.mat": lambda path: scipy.io.savemat(path, {"x": wide().T}),
    "rows.h5": unfilled((BILLION, 3)),
    "entries.h5": unfilled((40_000, 25_000)),
    "bytes.h5": unfilled((40_000_000, 3), "i1"),
    "texts.h5": unfilled((40_000_000,), h5py.string_dtype()),
    "loop.h5": hdf5(linked_to_itself),
    "line.csv": lambda path: path.write_text("0.5," * 5_000_000),
    "line.csv.gz": lambda path: path.write_bytes(
        gzip.compress(b"1,2\n" * 300 + b"0" * 10**8 * 2, 1)
    ),
    "columns.csv": lambda path: path.write_text(("1," * 600_000 + "\n") * 2),
    "long lines.csv.gz": lambda path: path.write_bytes(
        gzip.compress(b"0.5," * 4_000_000 + b"\n", 1) * 20
    ),
    "row.csv": lambda path: path.write_text("0.5," * 60_000),
    "labels.parquet": lambda path: pd.DataFrame(
        {"x": 0.5, "label": [f"c{n}" for n in range(50_001)]}
    ).to_parquet(path),
    "labels.csv": lambda path: distinct("label", 100_000).to_csv(path, index=False),
    "categories.parquet": lambda path: distinct("brand", 50_001).to_parquet(path),
    "rows.parquet": many_rows,
    "rows.zarr": unfilled_store,
}
SLOW = ("line.csv.gz", "columns.csv", "labels.parquet", "labels.csv", "categories.parquet")
SLOW += ("rows.parquet", "long lines.csv.gz")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in FILES]
)
def test_a_file_past_a_limit_is_refused_in_little_memory(name, tmp_path):
    FILES[name](tmp_path / name)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"the limit|linked to itself"):
            read(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 500e6
    finally:
        tracemalloc.stop()
