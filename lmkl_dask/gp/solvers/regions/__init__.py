"""Landmarks and regions of neighbours: a model in time linear in N, and a preconditioner."""

from lmkl_dask.gp.solvers.regions.solver import RegionSolver

__all__ = ["RegionSolver"]
