"""What a trained model, or a store that is to grow, expects of new data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Expected:
    """`views` has the feature counts; the rest is known only where it was recorded.

    `columns` has the feature names of each view, `fills` its imputed values, and `widths` the
    number of columns that each table had. `targets` are the names of several label columns;
    `several_labels` stands for such columns without names. `classes` name label columns
    that each mark one class, where the classes were numbered in that order. With `ticks`, a blank
    in a label column means no. `inherits_id` says that the option id is only the recorded one.
    """

    views: Mapping[str, int]
    columns: Mapping[str, list[str]] = field(default_factory=dict)
    fills: Mapping[str, list[Any]] = field(default_factory=dict)
    widths: Mapping[str, int] = field(default_factory=dict)
    targets: list[str] = field(default_factory=list)
    allow_absent: bool = False
    several_labels: bool = False
    classes: list[str] = field(default_factory=list)
    ticks: bool = False
    inherits_id: bool = False
