"""Audits, monitors and explains. These read a model, which knows nothing of them."""
