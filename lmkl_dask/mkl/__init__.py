"""The classical multiple kernel learning methods, as scikit-learn estimators."""

from lmkl_dask.mkl.chapelle import ChapelleMKLClassifier, ChapelleMKLRegressor
from lmkl_dask.mkl.convex import MKLClassifier, MKLRegressor
from lmkl_dask.mkl.dsrvm import DSRVMClassifier, DSRVMRegressor
from lmkl_dask.mkl.fixed import FixedMKLClassifier, FixedMKLRegressor
from lmkl_dask.mkl.gated import GatedMKLClassifier, GatedMKLRegressor
from lmkl_dask.mkl.mark import MARKClassifier, MARKRegressor
from lmkl_dask.mkl.mrvm import MultiKernelRVMClassifier, MultiKernelRVMRegressor
from lmkl_dask.mkl.product import ProductMKLClassifier, ProductMKLRegressor
from lmkl_dask.mkl.rvm import RVMClassifier, RVMRegressor

__all__ = [
    "ChapelleMKLClassifier",
    "ChapelleMKLRegressor",
    "DSRVMClassifier",
    "DSRVMRegressor",
    "FixedMKLClassifier",
    "FixedMKLRegressor",
    "GatedMKLClassifier",
    "GatedMKLRegressor",
    "MARKClassifier",
    "MARKRegressor",
    "MKLClassifier",
    "MKLRegressor",
    "MultiKernelRVMClassifier",
    "MultiKernelRVMRegressor",
    "ProductMKLClassifier",
    "ProductMKLRegressor",
    "RVMClassifier",
    "RVMRegressor",
]
