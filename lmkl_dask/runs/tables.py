"""Writes result tables as CSV or Parquet, a part at a time."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lmkl_dask.data.reading import warn
from lmkl_dask.errors import InputError
from lmkl_dask.storage.files import writing
from lmkl_dask.storage.paths import Location, resolve_path

_FORMULA = r"^(?![+-]\d+(?:\.\d+)?$|[+-]+$)(?=[=+\-@\t\r])"
"""Where a spreadsheet would start to compute. Signed numbers and signs alone are harmless."""


def require_table_name(path: Location) -> None:
    target = resolve_path(path)
    if target.suffix.lower() not in (".csv", ".parquet") or target.is_dir():
        raise InputError(f"{path} must be a file name that ends in .csv or .parquet.")


def write_table(frames: Iterable[pd.DataFrame], path: Location) -> int:
    """The file appears only when it is whole. Returns the number of rows."""
    require_table_name(path)
    write = _write_csv if resolve_path(path).suffix.lower() == ".csv" else _write_parquet
    with writing(resolve_path(path)) as draft:
        return write(frames, draft)


def _write_csv(frames: Iterable[pd.DataFrame], path: Path) -> int:
    rows, changed = 0, list[str]()
    with path.open("w", encoding="utf-8", newline="") as file:
        for frame in frames:
            inert = _inert(frame, changed)
            inert.to_csv(file, index=False, header=not rows, lineterminator="\r\n")
            rows += len(frame)
    if changed:
        warn(
            f"Text such as {changed[0]!r} is written with an apostrophe before it, since a "
            "spreadsheet would run it as a formula. A .parquet file keeps it as it is."
        )
    return rows


def _inert(frame: pd.DataFrame, changed: list[str]) -> pd.DataFrame:
    """Text that looks like a formula gets a leading apostrophe. Examples are added to `changed`."""

    def quoted(texts: pd.Series) -> pd.Series:
        guarded = texts.astype(object).replace(_FORMULA, "'", regex=True)
        changed.extend(texts[texts.notna() & (guarded.astype(str) != texts.astype(str))][:1])
        return guarded

    frame = frame.apply(lambda column: quoted(column) if column.dtype.kind in "OUT" else column)
    return frame.set_axis(quoted(frame.columns.to_series()), axis="columns")


def _write_parquet(frames: Iterable[pd.DataFrame], path: Path) -> int:
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables)
    rows = len(first)
    with path.open("wb") as file, pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table.cast(first.schema))
            rows += len(table)
    return rows
