"""Job files, run folders and comparisons."""
