"""Regions of the data: k-means, spectral and soft clusters."""
