"""Finds where a text table starts and how it is written, from its first lines."""

import csv
import io
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import product

import numpy as np

from lmkl_dask.data.limits import require_columns
from lmkl_dask.data.readers.cells import GAPS, Notation, looks_numeric
from lmkl_dask.data.readers.options import ReadOptions, UnsettledError
from lmkl_dask.data.vocabulary import is_role_name
from lmkl_dask.errors import InputError

Row = list[str]

_TITLE_LINES = 10


@dataclass(frozen=True)
class Layout:
    """`start` counts the lines above the first row of data."""

    delimiter: str
    width: int
    start: int
    header: list[str] | None
    notation: Notation
    quote: str = '"'
    label: str | None = None


def find_layout(file: str, lines: list[str], options: ReadOptions) -> Layout:
    if any(line.strip().lower() == "@data" for line in lines):
        return _declared_layout(file, lines)
    skipped = options.skip_rows or 0
    asked = {name for name in options.names if not looks_numeric(name)}
    delimiter = options.delimiter or _find_delimiter(lines[skipped:], asked)
    rows, ends = _split(lines[skipped:], delimiter)
    if not rows:
        raise InputError(f"{file} has no rows of data.")
    width = _usual_width(rows)
    require_columns(file, width, one_line=len(rows) == 1)
    first = 0 if options.skip_rows is not None else _count_titles(rows, width)
    top, body = rows[first], [row for row in rows[first + 1 :] if len(row) == width]
    if len(top) == width - 1 and not any(map(looks_numeric, top)):
        top = _above_row_names(file, top, body)
    named = options.header
    if named is None:
        named = not asked.isdisjoint(top) or _has_header(file, top, body)
    if named and len(top) != width and not any(top[width:]) and body:
        top = (top + [""] * width)[:width] if not any(r[-1] for r in body) else top[:width]
    if named and len(top) != width:
        raise InputError(f"{file} has {len(top)} column names, but rows of {width} cells.")
    if first and not named:
        _require_plain_titles(file, rows[first - 1], rows[first:], delimiter, options)
    above = first + named
    names = [unicodedata.normalize("NFC", name.removeprefix("#").strip()) for name in top]
    return Layout(
        delimiter,
        width,
        start=skipped + (ends[above - 1] if above else 0),
        header=names if named else None,
        notation=_find_notation(file, rows[above:], delimiter, options),
    )


def _split(lines: list[str], delimiter: str) -> tuple[list[Row], list[int]]:
    """The rows with something in them, and for each the number of lines up to its end."""
    if delimiter == " ":
        lines = [single_spaced(line) for line in lines]
    elif delimiter == "\t":
        width = max((line.count(delimiter) for line in lines), default=0) + 1
        lines = io.StringIO(requoted("".join(lines), delimiter, width)).readlines()
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, ends = [], []
    for row in reader:
        if any(cell.strip() for cell in row):
            rows.append([cell.strip() for cell in row])
            ends.append(reader.line_num)
    return rows, ends


def requoted(text: str, delimiter: str, width: int, quote: str = '"', file: str = "") -> str:
    """A quotation mark that starts a cell and does not end it becomes a part of its text.

    Tab-separated files are often written without quoting. In another `file`, it is an error.
    """
    if quote not in text:
        return text
    # Where every line is a whole row, no cell runs over several.
    rows = width > 1 and all(one.count(delimiter) == width - 1 for one in text.split("\n") if one)
    inside = f"[^{quote}\n]" if rows else f"[^{quote}]"
    plain = f"[^{re.escape(delimiter)}\n]"
    closed = f"{quote}(?:{inside}++|{quote}{quote})*+{quote} *(?!{plain})"

    def cell(match: re.Match[str]) -> str:
        stray = match[2] or ""
        if file and delimiter != "\t" and stray.count('"') % 2:
            raise InputError(f"{file} has a quotation mark that is never closed: {stray[:40]}")
        return match[1] or quote + stray.replace(quote, 2 * quote) + quote

    return re.sub(f"(?<!{plain}) *(?:({closed})|({quote}{plain}*))", cell, text)


def single_spaced(text: str) -> str:
    return re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text))


def _usual_width(rows: list[Row]) -> int:
    """Rows with numbers decide, as there may be more lines of title than of data."""
    numeric = [row for row in rows if any(map(looks_numeric, row))]
    return Counter(map(len, reversed(numeric or rows))).most_common(1)[0][0]


def _find_delimiter(lines: list[str], asked: set[str]) -> str:
    """The comma comes late, since it also occurs inside numbers."""
    lines = [line for line in lines if line.strip()]
    for at, delimiter in product(range(min(len(lines), _TITLE_LINES)), "\t;|,"):
        # The header shows it best, since cells of text and tags hold any of these.
        for row in _split([lines[at][:50_000]], delimiter)[0]:
            named = asked.intersection(row) or (
                len(row) > 1 and ("tags" in row or any(map(is_role_name, row)))
            )
            below = lines[-1].count(delimiter) >= len(row) - 1 > 0
            if named and (below or (at == 0 and (len(row) > 1 or delimiter == ","))):
                return delimiter
    lines = lines[len(lines) // 2 :][:20]
    for delimiter in "\t;|, ":
        if not any(delimiter in line for line in lines):
            continue
        rows, _ = _split(lines, delimiter)
        if sum(len(row) > 1 for row in rows) <= len(rows) / 2:
            continue
        if delimiter != " " or 2 * sum(map(looks_numeric, rows[-1])) > len(rows[-1]):
            return delimiter
    return ","


def _count_titles(rows: list[Row], width: int) -> int:
    """A title is a few words: a row of another width, or one that a spreadsheet padded."""
    used = max(sum(map(bool, row)) for row in rows)
    for count, row in enumerate(rows[:-1]):
        filled = [cell for cell in row if cell]
        remark = row[0].startswith("#") and len(row) != width
        sparse = len(filled) < used and len(filled) <= max(1, min(used // 2, 3))
        sparse &= bool(row[0]) or not all(row[1:])  # pandas gives its index no name
        short = len(row) < width - 1 and not looks_numeric(filled[0])
        if not (remark or short or (sparse and not looks_numeric(filled[0]))):
            return count
    return len(rows) - 1


def _require_plain_titles(
    file: str, title: Row, body: list[Row], delimiter: str, options: ReadOptions
) -> None:
    """With no header below it, a title might be a sample, or the header itself."""
    if len(title) == len(body[0]) and not looks_numeric(body[0][0]):
        raise UnsettledError(
            f"In {file}, the row {title[0]!r} may be a title or a sample without values.",
            "skip_rows",
            "to the number of lines of title",
        )
    halves = len(body[0]) == 2 and all(row[-1].isdigit() for row in body)
    if halves and delimiter == "," and options.delimiter is None:
        raise UnsettledError(
            f"In {file}, {','.join(body[0])!r} may be two numbers, or one with a decimal comma.",
            "delimiter",
            "to ',' for two or ';' for one",
        )


def _above_row_names(file: str, top: Row, body: list[Row]) -> Row:
    """R writes no name above the column of row names."""
    names = [row[0] for row in body]
    counted = names == [str(number + 1) for number in range(len(names))]
    if counted or (len(set(names)) == len(names) and not any(map(looks_numeric, names))):
        return ["", *top]
    if not any(row[-1] for row in body):
        return [*top, ""]
    raise UnsettledError(
        f"{file} starts with {len(top)} names above rows of {len(top) + 1} cells. Add the "
        "missing name, unless that line is a title.",
        "skip_rows",
        "to the number of lines of title",
    )


def _has_header(file: str, top: Row, body: list[Row]) -> bool:
    if any(map(is_role_name, top)) and not _recurs(top, body):
        return True
    numeric = [
        at
        for at in range(len(top))
        if 2 * sum(looks_numeric(row[at]) for row in body if at < len(row))
        > sum(row[at] not in GAPS for row in body if at < len(row))
    ]
    if not numeric:
        if any(map(looks_numeric, top)):
            return False
        repeats = len({row[-1] for row in body}) < len(body)
        return (repeats or top[-1] == file.partition(".")[0]) and not _recurs(top, body)
    words = [top[at] for at in numeric if top[at] not in GAPS and not looks_numeric(top[at])]
    if 2 * len(words) >= len(numeric):
        return True
    counts = _counts_up(top) and not any(map(_counts_up, body[:10]))
    if top[0] == "" and top[1:] == [str(number) for number in range(len(top) - 1)]:
        return True
    if words or counts or (top == ["0", "1"] and not any(row[0].isdigit() for row in body)):
        raise UnsettledError(
            f"The first row of {file} ({', '.join(top[:4])}, ...) may be a header of numbers "
            "or a sample.",
            "header",
            "to true or false",
        )
    return False


def _recurs(top: Row, body: list[Row]) -> bool:
    """A word that comes again below itself is a value, unless the whole header is repeated."""
    return any(
        cell and cell == below and not looks_numeric(cell)
        for row in body
        if row != top or len(top) == 1
        for cell, below in zip(top, row, strict=False)
    )


def _counts_up(row: Row) -> bool:
    """Column numbers, years or wavelengths, perhaps with an id before or a label after."""
    numbers = [float(c) for c in (c.replace(",", ".") for c in row) if re.fullmatch(_PLAIN, c)]
    for run in (numbers, numbers[:-1], numbers[1:]):
        steps = np.diff(run)
        even = len(run) >= 3 and steps[0] != 0 and np.allclose(steps, steps[0])
        if (even and run[0] % 1 == 0) or (len(run) >= 8 and abs(np.sign(steps).mean()) == 1):
            return True
    restarts = all(b in (0, a + 1) for a, b in zip([-1.0, *numbers], numbers, strict=False))
    return restarts and max(numbers, default=0) >= 2


_PLAIN = r"\d+(\.\d*)?"


def _find_notation(file: str, rows: list[Row], delimiter: str, options: ReadOptions) -> Notation:
    if options.decimal:
        return Notation(options.decimal, grouped=True)
    numbers = [cell for row in rows for cell in row if "," in cell or delimiter == ";"]
    columns = {
        mark: {at for row in rows for at, cell in enumerate(row) if _has_mark(cell, mark)}
        for mark in ",."
    }
    for mark, other in (",.", ".,"):
        both = rf"-?[1-9]\d{{0,2}}([{other} \xa0\u202f']\d{{3}})+[{mark}]\d+"
        if any(re.fullmatch(both, cell) for cell in numbers):
            return Notation(mark, grouped=True)
    # Beside columns of decimal points, a comma may separate tags.
    mark = "," if len(columns[","]) > len(columns["."] - columns[","]) else "."
    marked = [cell for cell in numbers if mark in cell and looks_numeric(cell)]
    if marked and all(re.fullmatch(rf"-?[1-9]\d{{0,2}}[{mark}]\d{{3}}", c) for c in marked):
        question = f"In {file}, the {mark!r} in {marked[0]} may mark decimals or thousands."
        raise UnsettledError(question, "decimal", "to the decimal mark, '.' or ','")
    return Notation(mark, in_one_column=len(columns[mark]) == 1)


def _has_mark(cell: str, mark: str) -> bool:
    return cell.count(mark) == 1 and looks_numeric(cell)


def _declared_layout(file: str, lines: list[str]) -> Layout:
    """ARFF and KEEL list their columns above the line @data."""
    start = [line.strip().lower() for line in lines].index("@data") + 1
    preamble = "".join(lines[:start])
    names = re.findall(r"""(?im)^\s*@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)""", preamble)
    output = re.search(r"(?im)^\s*@outputs?\s+([^\s,]+)\s*$", preamble)
    if not names or any(line.startswith("{") for line in lines[start:]):
        raise InputError(f"{file} is not a dense ARFF or KEEL table with @attribute lines.")
    quote = "'" if any("'" in line for line in lines[start:] if line[0] != "%") else '"'
    header = [name.strip("'\"") for name in names]
    return Layout(",", len(names), start, header, Notation(), quote, output and output[1])
