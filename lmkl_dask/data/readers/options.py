"""What a user can say about a file, and the error that asks for it."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import chain
from os import PathLike
from typing import Any

from lmkl_dask.data.reading import advice
from lmkl_dask.errors import InputError, unknown_name

NONE = "none"
"""As the value of `label`, `id` or `group`: the data has no such thing."""

ROLES = ("label", "id", "group")
KINDS = ("photos", "text", "categorical")


def _option(text: str) -> Any:
    return field(default=None, metadata={"help": text})


@dataclass(frozen=True)
class ReadOptions:
    """Each field is a keyword of `read`, a key under [data] in a job file and a flag."""

    label: str | None = _option(
        "the column, variable or file of the labels: a name, a column number from 1, last or none; "
        "for tags or targets several columns, as sun,sea or tag_*"
    )
    tags: bool | None = _option("whether the labels are tags, which one column may list: sun;sea")
    id: str | None = _option("the column, variable or files of the sample ids, or none")
    group: str | None = _option("the column, variable or file that ties related samples, or none")
    views: Mapping[str, Sequence[str]] | None = _option(
        "each view's columns, variables or files: names, patterns (hog_*) or ranges (3:10)"
    )
    photos: Sequence[str] | None = _option("columns of photo paths, relative to the table")
    text: Sequence[str] | None = _option("columns of free text; each becomes a view")
    categorical: Sequence[str] | None = _option("columns of categories; each becomes a view")
    features: Sequence[Any] | None = _option("the extractors for photos, as in lmkl features")
    text_model: str | None = _option("a pretrained model that embeds text, in place of TF-IDF")
    ignore: Sequence[str] | None = _option("columns, variables or files to leave out")
    part: str | None = _option("read only the files or variables with this in their name: train")
    shards: bool | None = _option("whether files of the same columns are one table, not views")
    samples_in: str | None = _option("rows or columns")
    precomputed: bool | None = _option("whether square matrices are kernels, not features")
    missing_value: float | None = _option("a row that holds only this number is a missing view")
    impute: bool | None = _option("fill scattered NaN cells with the column's training mean")
    keep_na: bool | None = _option("whether NA, ? and the like name a class or group, not a gap")
    header: bool | None = _option("whether a text table starts with a row of column names")
    skip_rows: int | None = _option("how many lines stand above a text table and its header")
    delimiter: str | None = _option("what separates the cells: one character, tab or space")
    decimal: str | None = _option("the decimal mark, . or ,; the other then groups thousands")
    encoding: str | None = _option("the encoding of text files, by default UTF-8")

    @property
    def names(self) -> list[str]:
        """The columns, variables and files that are asked for, with TABLE/COLUMN as both."""
        lists = [*(self.views or {}).values(), *(getattr(self, kind) or [] for kind in KINDS)]
        asked = [*(getattr(self, role) for role in ROLES), *chain(*lists)]
        if self.label and "," in self.label:
            asked += [name.strip() for name in self.label.split(",")]
        return [part for name in asked if name not in (None, NONE, "*") for part in name.split("/")]


class UnsettledError(InputError):
    """The file can be read in more than one way, and `option` says which."""

    def __init__(self, question: str, option: str = "", choices: str = "") -> None:
        super().__init__(f"{question} {advice(option, choices)}" if option else question)
        self.option = option


def parse_options(given: Mapping[str, Any]) -> ReadOptions:
    known = [option.name for option in fields(ReadOptions)]
    for name in given:
        if name not in known:
            raise unknown_name("data option", name, known)
    return ReadOptions(
        **{name: _checked(name, value) for name, value in given.items() if value is not None}
    )


def _checked(name: str, value: Any) -> Any:
    match name, value:
        case "label" | "id" | "group" | "part", str() | int() if str(value) not in ("", "True"):
            return str(value)
        case "label", list() | tuple() if value:
            return ",".join(_patterns(name, value))
        case "features", _:
            return value
        case "text_model", str() | PathLike():
            return str(value)
        case "ignore" | "photos" | "text" | "categorical", _:
            return _patterns(name, value)
        case "views", Mapping():
            return {str(view): _patterns(name, patterns) for view, patterns in value.items()}
        case "precomputed" | "impute" | "header" | "shards" | "tags" | "keep_na", bool():
            return value
        case ("samples_in", "rows" | "columns") | ("decimal", "." | ","):
            return value
        case "missing_value", int() | float() if not isinstance(value, bool):
            return float(value)
        case "skip_rows", int() if value >= 0:
            return value
        case "delimiter", str() if value in _DELIMITERS or (len(value) == 1 and value.isascii()):
            return _DELIMITERS.get(value, value)
        case "encoding", str():
            try:
                return codecs.lookup(value).name
            except LookupError:
                raise InputError(f"Unknown encoding {value!r}.") from None
    meaning = ReadOptions.__dataclass_fields__[name].metadata["help"]
    raise InputError(f"The data option {name} cannot be {value!r}. It says: {meaning}.")


_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}


def _patterns(name: str, value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | int) for item in items):
        raise InputError(f"The data option {name} takes names or column numbers, not {value!r}.")
    return [str(item) for item in items]
