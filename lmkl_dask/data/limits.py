"""The limits of size, which are checked before memory is taken."""

from collections.abc import Sequence

from lmkl_dask.errors import InputError

MAX_LENGTH = 50_000_000
"""Of any axis: samples or features."""
MAX_COLUMNS = 500_000
"""Of a text table, a Parquet file or a frame."""
MAX_ON_ONE_LINE = 50_000
"""The columns of a text file that has a single line."""
MAX_LINE = 2**24
MAX_CLASSES = 50_000
BYTES_PER_ROW = 64
"""What a row or column costs to read, even if it holds nothing."""

_BEST_PACKING = 1100
"""Deflate packs nothing tighter than 1,032 to 1."""
_HARMLESS_BYTES = 2**27


def require_size(what: str, shape: Sequence[int]) -> None:
    if max(shape, default=0) > MAX_LENGTH:
        raise InputError(
            f"{what} declares the shape {' x '.join(f'{length:,}' for length in shape)}, but the "
            f"limit is {MAX_LENGTH:,} rows or columns."
        )


def require_stored(what: str, declared: int, stored: int) -> None:
    """Refuse a file that declares more bytes than it can hold, however it is compressed."""
    if declared > max(_HARMLESS_BYTES, _BEST_PACKING * stored):
        raise InputError(
            f"{what} declares {declared / 1e9:,.1f} GB of values in {stored:,} bytes, but the "
            f"limit is {_BEST_PACKING:,} to 1. It is cut short, or was never filled."
        )


def require_columns(what: str, count: int, one_line: bool = False) -> None:
    if count > (most := MAX_ON_ONE_LINE if one_line else MAX_COLUMNS):
        raise InputError(
            f"{what} has {count:,} columns, but the limit is {most:,}. If its line ends "
            "were lost, save it again. Save a wider matrix as .npy or HDF5."
        )


def require_classes(count: int) -> None:
    if count > MAX_CLASSES:
        raise InputError(
            f"The labels have {count:,} different values, but the limit is {MAX_CLASSES:,} "
            "classes. If they name samples, set id to them and label to another column. If they "
            "are quantities, use regression."
        )
