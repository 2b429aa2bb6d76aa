"""Retraining on a schedule: versions of a model, of which one is current."""
