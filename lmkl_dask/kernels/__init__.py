"""Kernels, as block functions, and their algebra."""

from lmkl_dask.kernels.algebra import Exp, Multiple, Normalized, PolynomialOf, Power, Product, Sum
from lmkl_dask.kernels.base import ExponentialKernel, Kernel
from lmkl_dask.kernels.best_match import BestMatch
from lmkl_dask.kernels.euclidean import (
    Bilinear,
    Gaussian,
    HeavyTailed,
    Laplacian,
    Linear,
    Polynomial,
)
from lmkl_dask.kernels.histograms import AdditiveChiSquared, ChiSquared, Intersection
from lmkl_dask.kernels.maps import Mapped, OnColumns, Rescaled
from lmkl_dask.kernels.point_sets import pack_sets
from lmkl_dask.kernels.precomputed import Precomputed
from lmkl_dask.kernels.pyramid_match import PyramidMatch
from lmkl_dask.kernels.repaired import Repaired

__all__ = [
    "AdditiveChiSquared",
    "BestMatch",
    "Bilinear",
    "ChiSquared",
    "Exp",
    "ExponentialKernel",
    "Gaussian",
    "HeavyTailed",
    "Intersection",
    "Kernel",
    "Laplacian",
    "Linear",
    "Mapped",
    "Multiple",
    "Normalized",
    "OnColumns",
    "Polynomial",
    "PolynomialOf",
    "Power",
    "Precomputed",
    "Product",
    "PyramidMatch",
    "Repaired",
    "Rescaled",
    "Sum",
    "pack_sets",
]
