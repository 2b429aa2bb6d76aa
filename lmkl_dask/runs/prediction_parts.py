"""Predicts a large dataset in parts that are kept, so that a killed command continues."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd
import xarray as xr
from upath import UPath

from lmkl_dask.arrays import spans
from lmkl_dask.data.checks import scan
from lmkl_dask.data.samples import Samples
from lmkl_dask.errors import InputError, StorageError
from lmkl_dask.execution.recovery import retrying
from lmkl_dask.execution.session import current_session
from lmkl_dask.runs.folder import JobFolder
from lmkl_dask.runs.tables import write_table
from lmkl_dask.storage import tables
from lmkl_dask.storage.paths import Location, resolve_path
from lmkl_dask.storage.schema import digest

_ROWS_PER_CORE, _FEWEST_CORES = 4096, 4
"""Each part sends the model to the workers, which must not take as long as its predictions."""

Predict = Callable[[xr.Dataset], Iterable[pd.DataFrame]]


class _PartsFolder(JobFolder):
    """Its record has the `rows` of a part. A part is named by a fingerprint of all it is from."""

    kind = "prediction"


def write_in_parts(predict: Predict, dataset: xr.Dataset, out: Location, question: Any) -> int:
    """As `write_table` of `predict(dataset)`. `question` identifies the model and the options."""
    if dataset.sizes["sample"] <= _ROWS_PER_CORE * _FEWEST_CORES:
        return write_table(predict(dataset), out)
    target = resolve_path(out)
    folder = _PartsFolder(target.with_name(f".{target.name}.parts"))
    with folder.claimed():
        # All parts come first, so that a kill seldom leaves a draft of the output behind.
        files = list(_parts(predict, dataset, folder, question))
        count = write_table(map(_read_part, files), out)
        folder.discard()
    return count


def _parts(
    predict: Predict, dataset: xr.Dataset, folder: _PartsFolder, question: Any
) -> Iterator[UPath]:
    session = current_session(verbose=True)
    views = Samples.from_dataset(dataset).views
    cells = retrying(session, lambda: scan(session, views))
    cores = max(session.resources().cores, _FEWEST_CORES)
    folder.write({"rows": _ROWS_PER_CORE * cores} | folder.record())
    count = dataset.sizes["sample"]
    for rows in spans(count, folder.record()["rows"]):
        part = dataset.isel(sample=rows)
        file = folder.path / f"{digest([question, _described(part), cells.hashes[rows]])}.parquet"
        if tables.read_table(file) is not None:
            session.progress.say(f"rows up to {rows.stop:,} of {count:,} are already predicted")
        else:
            tables.write_table(file, _predicted(predict, part, rows.start))
            session.progress.say(f"{rows.stop:,} of {count:,} rows are predicted")
        yield file


def _read_part(file: UPath) -> pd.DataFrame:
    if (frame := tables.read_table(file)) is None:
        raise StorageError(f"{file} was lost or damaged. The same command makes it again.")
    return frame


def _predicted(predict: Predict, part: xr.Dataset, first: int) -> pd.DataFrame:
    try:
        return pd.concat(predict(part), ignore_index=True)
    except InputError as error:
        if not first:
            raise
        raise type(error)(f"{error} Rows are counted from row {first:,} of the data.") from None


def _described(part: xr.Dataset) -> Any:
    """All but the views' cells that has a say in the rows. Labels may change meanwhile."""
    coordinates = part.drop_vars(["label", "target"], errors="ignore").coords
    hashes = {
        str(name): pd.util.hash_array(values.to_numpy().ravel().astype(str).astype(object))
        for name, values in coordinates.items()
    }
    return [list(part.data_vars), dict(sorted(hashes.items()))]
