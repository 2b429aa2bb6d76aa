"""Learns the layers and their weights, on a subset of the samples."""
