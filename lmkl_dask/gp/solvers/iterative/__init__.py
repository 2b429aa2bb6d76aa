"""The exact answer without the factor: conjugate gradients, with landmarks and regions."""

from lmkl_dask.gp.solvers.iterative.solver import IterativeSolver

__all__ = ["IterativeSolver"]
