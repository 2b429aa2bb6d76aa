"""Images to views."""

from lmkl_dask.images.extraction import extract

__all__ = ["extract"]
