"""What a user can say about a file, and the error that asks for it."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from lmkl_dask.errors import InputError, unknown_name

NONE = "none"
"""As the value of `label`, `id` or `group`: the data has no such thing."""


def _option(text: str) -> Any:
    return field(default=None, metadata={"help": text})


@dataclass(frozen=True)
class ReadOptions:
    """Each field is a keyword of `read`, a key under [data] in a job file and a flag."""

    label: str | None = _option(
        "the column, variable or file of the labels: a name, a column number from 1, last or none"
    )
    id: str | None = _option("the column, variable or files of the sample ids, or none")
    group: str | None = _option("the column, variable or file that ties related samples, or none")
    views: Mapping[str, Sequence[str]] | None = _option(
        "each view's columns, variables or files: names, patterns (hog_*) or ranges (3:10)"
    )
    ignore: Sequence[str] | None = _option("columns, variables or files to leave out")
    part: str | None = _option("read only the files or variables with this in their name: train")
    samples_in: str | None = _option("rows or columns")
    precomputed: bool | None = _option("whether square matrices are kernels, not features")
    missing_value: float | None = _option("a row that holds only this number is a missing view")
    impute: bool | None = _option("fill scattered NaN cells with the column's training mean")
    header: bool | None = _option("whether a text table starts with a row of column names")
    skip_rows: int | None = _option("how many lines stand above a text table and its header")
    delimiter: str | None = _option("what separates the cells: one character, tab or space")
    decimal: str | None = _option("the decimal mark, . or ,; the other then groups thousands")
    encoding: str | None = _option("the encoding of text files, by default UTF-8")


class UnsettledError(InputError):
    """The file can be read in more than one way, and `option` says which."""

    def __init__(self, question: str, option: str = "", choices: str = "") -> None:
        flag = option.replace("_", "-")
        advice = f" Set {option} (--{flag}, or under [data] in the job file) {choices}."
        super().__init__(question + advice if option else question)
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
        case "ignore", _:
            return _patterns(name, value)
        case "views", Mapping():
            return {str(view): _patterns(name, patterns) for view, patterns in value.items()}
        case ("precomputed" | "impute" | "header", bool()) | ("decimal", "." | ","):
            return value
        case "samples_in", "rows" | "columns":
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
