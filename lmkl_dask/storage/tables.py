"""The tables that a job keeps for itself: Parquet, with checksums."""

import pandas as pd
from upath import UPath

from lmkl_dask.storage.faults import require_no_fault
from lmkl_dask.storage.files import writing


def write_table(path: UPath, table: pd.DataFrame) -> None:
    with writing(path) as draft:
        table.to_parquet(draft, write_page_checksum=True)


def read_table(path: UPath) -> pd.DataFrame | None:
    """None if it is lost or damaged."""
    try:
        with path.open("rb") as file:
            return pd.read_parquet(file, page_checksum_verification=True)
    except (OSError, ValueError) as error:
        require_no_fault(error, path)
        return None
