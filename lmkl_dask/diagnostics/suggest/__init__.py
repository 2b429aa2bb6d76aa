"""Chooses the samples to label next."""
