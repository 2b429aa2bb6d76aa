"""Kernels, as block functions."""

from lmkl_dask.kernels.base import ExponentialKernel, Kernel
from lmkl_dask.kernels.euclidean import Gaussian, Linear
from lmkl_dask.kernels.precomputed import Precomputed

__all__ = ["ExponentialKernel", "Gaussian", "Kernel", "Linear", "Precomputed"]
