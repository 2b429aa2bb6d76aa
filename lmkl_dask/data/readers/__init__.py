"""Files to the Dataset."""

from lmkl_dask.data.readers.options import ReadOptions
from lmkl_dask.data.readers.read import read, read_ids, read_like

__all__ = ["ReadOptions", "read", "read_ids", "read_like"]
