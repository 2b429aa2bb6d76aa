"""Tells glibc when to use freed tiles' memory again, and when to hand it back.

Dask starts workers with a setting under which glibc hands every freed array back to the system.
Faulting the pages in again then takes a quarter of a fit's time.
"""

import ctypes
import os
import platform

_TRIM, _MMAP = -1, -3
"""The numbers of mallopt's two thresholds."""
_DEFAULT, _LARGEST = 2**17, 2**25


def reuse_freed_memory(wanted: bool) -> None:
    """True gives the thresholds that glibc would reach by itself; False puts Dask's back."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdecimal() or platform.libc_ver()[0] != "glibc":
        return
    libc, mmap = ctypes.CDLL(None), int(os.environ.get("MALLOC_MMAP_THRESHOLD_", _DEFAULT))
    libc.mallopt(_MMAP, _LARGEST if wanted else mmap)
    libc.mallopt(_TRIM, 2 * _LARGEST if wanted else int(trim))
    if not wanted:
        release_freed_memory()


def release_freed_memory() -> None:
    """Each thread's heap keeps what it freed, which the arrays of another stage may not fit."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
