"""The final solve on all samples. Each `Solver` in this folder is found by its name."""
