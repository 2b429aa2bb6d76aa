"""What a kernel is: one method for a block of similarities, and defaults for the rest."""

from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from lmkl_dask.arrays import Array, Rows, dense, spans
from lmkl_dask.storage.schema import KINDS, Stored


class Kernel(Stored, BaseEstimator):
    """Subclass this and write `tile`. Settings are arguments of `__init__`, as in scikit-learn.

    Your kernel is saved with the model as its module, class name and attributes, which may be
    numbers, text, arrays and other kernels.
    """

    @property
    def euclidean(self) -> bool:
        """Whether features may be rescaled, centred and compared by their distance."""
        return False

    @property
    def accepts_sparse(self) -> bool:
        """Otherwise sparse rows are made dense, a block at a time, before they reach the kernel."""
        return False

    def fit(self, reference: Rows) -> Self:
        """Settle whatever depends on the data, from a bounded sample of training rows."""
        return self

    def prepare(self, rows: Rows) -> Rows:
        """Work done once per sample. `tile` and `diagonal` get only prepared rows."""
        return rows

    def tile(self, rows: Rows, cols: Rows) -> Array:
        """A new array with the similarity of each of `rows` to each of `cols`, in their dtype."""
        raise NotImplementedError(f"{type(self).__name__} needs a method tile(rows, cols).")

    def diagonal(self, rows: Rows) -> Array:
        """Each row's similarity to itself."""
        parts = [np.diag(self.tile(rows[span], rows[span])) for span in spans(rows.shape[0], 64)]
        return np.concatenate([np.empty(0, rows.dtype), *parts])

    def __call__(self, rows: Any, cols: Any = None) -> Array:
        """The Gram matrix of a fitted kernel, in memory."""
        left = self.prepare(accepted(self, rows))
        return self.tile(left, left if cols is None else self.prepare(accepted(self, cols)))

    # The algebra builds on this class, so the operators find it by its kinds.

    def __add__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Kernel):
            return kernel_classes()["sum"](self, other)
        if not isinstance(other, Real):
            return NotImplemented
        return self if other == 0 else kernel_classes()["polynomial_of"](self, (float(other), 1.0))

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        if isinstance(other, Kernel):
            return kernel_classes()["product"](self, other)
        if not isinstance(other, Real):
            return NotImplemented
        return kernel_classes()["multiple"](self, float(other))

    def __pow__(self, exponent: float) -> "Kernel":
        return kernel_classes()["power"](self, exponent)

    __radd__ = __add__
    __rmul__ = __mul__


class ExponentialKernel(Kernel):
    """exp(-distance), with every positive power a kernel too.

    Such kernels have their width learned, and take part in the joint view.
    """

    def log_tile(self, rows: Rows, cols: Rows) -> Array:
        """Minus the distance, as a new array."""
        raise NotImplementedError(f"{type(self).__name__} needs a method log_tile(rows, cols).")

    def tile(self, rows: Rows, cols: Rows) -> Array:
        logarithm = self.log_tile(rows, cols)
        return np.exp(logarithm, out=logarithm)

    def diagonal(self, rows: Rows) -> Array:
        return np.ones(rows.shape[0], rows.dtype)


def kernel_classes() -> dict[str, Any]:
    """The built-in kernels, by the `kind` that job files and saved models give them."""
    found = {kind: cls for kind, cls in KINDS.items() if issubclass(cls, Kernel)}
    return found | {"gaussian": found["rbf"]}


def accepted(kernel: Kernel, rows: Any) -> Rows:
    """Rows in a form that `kernel` takes: floating point, and dense unless it accepts sparse."""
    rows = sparse.csr_array(rows) if sparse.issparse(rows) else np.asarray(rows)
    if rows.dtype not in (np.float32, np.float64):
        rows = rows.astype(np.float64)
    return rows if kernel.accepts_sparse else dense(rows)
