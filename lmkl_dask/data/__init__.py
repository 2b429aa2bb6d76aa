"""The Dataset, its readers, checks and scaling."""
