"""Bayesian localized multiple kernel learning on Dask."""
