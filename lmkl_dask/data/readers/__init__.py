"""Files to the Dataset."""

from lmkl_dask.data.readers.read import ReadOptions, read

__all__ = ["ReadOptions", "read"]
