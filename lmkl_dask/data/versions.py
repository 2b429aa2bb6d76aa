"""The version of a stored view, which changes when its features are made in another way.

It is written SERIES.NUMBER. The series begins when a view first enters a store, and goes on in
copies of the store and in an overwrite with much the same samples. Versions of different series say
nothing of each other, so a model takes any store of new samples.
"""

from collections.abc import Mapping
from typing import Any

VERSION = "version"
"""The attribute of a view."""

OLDEST_SERIES = "0"
OLDEST = f"{OLDEST_SERIES}.1"
"""Of the views of a store that was written before views had versions."""


def split_version(version: Any) -> tuple[str, int] | None:
    """The series and the number. None for what no store wrote."""
    series, _, number = str(version).rpartition(".")
    return (series, int(number)) if series and number.isdecimal() else None


def is_other_version(known: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    """Whether these are the attributes of two versions of one view."""
    # A model without versions may have learned from a store without them.
    ours = split_version(known.get(VERSION, OLDEST))
    theirs = split_version(given.get(VERSION))
    return ours is not None and theirs is not None and ours[0] == theirs[0] and ours != theirs
