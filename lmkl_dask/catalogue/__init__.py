"""The public ways to read and store data, which take columns of photos, text and categories."""

from lmkl_dask.catalogue.converting import convert, drop_views, relabel, remove_samples
from lmkl_dask.catalogue.reading import read

__all__ = ["convert", "drop_views", "read", "relabel", "remove_samples"]
