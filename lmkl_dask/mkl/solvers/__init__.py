"""The methods as plain functions of kernels in memory.

`grams` is one C-contiguous float64 array (kernel, sample, sample). `targets` is (sample, output):
±1 for each class against the rest, or one column per regression target.
"""
