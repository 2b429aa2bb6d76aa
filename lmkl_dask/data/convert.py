"""The released import path of the functions that change a store."""

from lmkl_dask.catalogue import convert, relabel, remove_samples

__all__ = ["convert", "relabel", "remove_samples"]
