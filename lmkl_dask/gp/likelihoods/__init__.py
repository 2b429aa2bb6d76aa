"""How labels become the process's targets Y, their loss, and how scores become predictions."""

from lmkl_dask.gp.likelihoods.base import Calibration, Likelihood, Observed, Outputs
from lmkl_dask.gp.likelihoods.classes import Classes, Probit
from lmkl_dask.gp.likelihoods.regression import Regression
from lmkl_dask.gp.likelihoods.tags import Tags

__all__ = [
    "Calibration",
    "Classes",
    "Likelihood",
    "Observed",
    "Outputs",
    "Probit",
    "Regression",
    "Tags",
]
