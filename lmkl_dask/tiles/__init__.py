"""Linear algebra on the lower tiles of a matrix. Knows nothing of kernels."""
