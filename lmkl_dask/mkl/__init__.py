"""The classical multiple kernel learning methods."""
