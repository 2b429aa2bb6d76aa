"""Vector loops that LLVM compiles for this processor at their first use, in milliseconds.

numba cannot ask for a processor's dot products, and takes a second to start. So these loops are
written with llvmlite, which numba is built on. Import them inside functions.
"""
