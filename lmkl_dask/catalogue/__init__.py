"""Tables with columns of photos, text and categories."""

from lmkl_dask.catalogue.reading import convert, read

__all__ = ["convert", "read"]
