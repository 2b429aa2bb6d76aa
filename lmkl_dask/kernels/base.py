"""What a kernel is: one method for a block of similarities, and defaults for the rest."""

from typing import ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from lmkl_dask.arrays import Array, Rows, spans
from lmkl_dask.storage.state import Stored


class Kernel(Stored, BaseEstimator):
    """Subclass this and write `tile`. Settings are arguments of `__init__`, as in scikit-learn.

    A kernel is saved with the model as its class name and attributes, which may be numbers,
    text, arrays and other kernels.
    """

    euclidean: ClassVar[bool] = False
    """Whether features may be rescaled, centred and compared by their distance."""

    accepts_sparse: ClassVar[bool] = False
    """Otherwise sparse rows are made dense, a block at a time, before they reach the kernel."""

    def fit(self, reference: Rows) -> Self:
        """Settle whatever depends on the data, from a bounded sample of training rows."""
        return self

    def prepare(self, rows: Rows) -> Rows:
        """Work done once per sample. `tile` and `diagonal` get only prepared rows."""
        return rows

    def tile(self, rows: Rows, cols: Rows) -> Array:
        """A new array with the similarity of each of `rows` to each of `cols`, in their dtype."""
        raise NotImplementedError

    def diagonal(self, rows: Rows) -> Array:
        """Each row's similarity to itself."""
        parts = [np.diag(self.tile(rows[span], rows[span])) for span in spans(rows.shape[0], 64)]
        return np.concatenate(parts)


class ExponentialKernel(Kernel):
    """exp(-distance), with every positive power a kernel too.

    Such kernels have their width learned, and take part in the joint view.
    """

    def log_tile(self, rows: Rows, cols: Rows) -> Array:
        """Minus the distance, as a new array."""
        raise NotImplementedError

    def tile(self, rows: Rows, cols: Rows) -> Array:
        logarithm = self.log_tile(rows, cols)
        return np.exp(logarithm, out=logarithm)

    def diagonal(self, rows: Rows) -> Array:
        return np.ones(rows.shape[0], rows.dtype)
