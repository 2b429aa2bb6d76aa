"""Gathers the labels and groups from the tables that hold them, as classes, tags or targets."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from lmkl_dask.arrays import Array
from lmkl_dask.data import tag_forms
from lmkl_dask.data.gaps import ABSENT
from lmkl_dask.data.names import names, spellings, typed
from lmkl_dask.data.readers.expected import Expected
from lmkl_dask.data.readers.join import Alignment
from lmkl_dask.data.readers.options import ReadOptions, UnsettledError
from lmkl_dask.data.readers.selection import Sheet
from lmkl_dask.data.readers.tables import whole_if_possible
from lmkl_dask.data.reading import advice, some, warn
from lmkl_dask.errors import InputError

_TAKEN_AS = {
    "yes": "lists of tags",
    "perhaps": "classes, though they may list tags",
    "decimals": "decimal numbers, though they may list tags",
}


@dataclass
class Labelling:
    """Reads the roles of `sheets`. `settled` and `found` gather what new data must be read by."""

    sheets: list[Sheet]
    alignment: Alignment
    options: ReadOptions
    expected: Expected | None
    settled: dict[str, Any] = field(default_factory=dict)
    found: dict[str, Any] = field(default_factory=dict)

    def groups(self) -> Array | None:
        cells = self._merged("group", as_written=True)
        return None if cells is None else typed(cells[:, 0])

    def labels(self) -> Array | None:
        """One column of classes or targets, or (sample, target), with the names in `found`."""
        if (cells := self._merged("label")) is None:
            return None
        sheet = next(sheet for sheet in self.sheets if sheet.roles.get("label"))
        if cells.shape[1] > 1:
            return self._from_columns(sheet, cells)
        if not self._lists_tags(sheet):
            return (whole_if_possible if cells.dtype.kind == "f" else typed)(cells[:, 0])
        written = spellings(self._merged("label", as_written=True)[:, 0])
        known = self.expected.targets if self.expected else []
        tags, self.found["targets"] = tag_forms.from_lists(written, known)
        self.settled["tags"] = True
        return tags

    def _lists_tags(self, sheet: Sheet) -> bool:
        if self.options.tags is not None or self.expected:
            return bool(self.options.tags)
        (at,) = sheet.roles["label"]
        cells, origin = sheet.table.values(at, verbatim=True), sheet.origin([at])
        if cells.dtype != object:
            return False
        answer: str = tag_forms.lists_tags(spellings(cells), sheet.table.title(at))
        if sheet.table.has_decimal_commas(at):
            answer = {"yes": "or decimals", "or decimals": "decimals"}.get(answer, "no")
        if answer == "or decimals":
            question = f"The commas in {origin} may mark decimals, or separate tags."
            raise UnsettledError(question, "tags", "to true for tags, or to false")
        if answer in _TAKEN_AS:
            settle = advice("tags", "to true for tags (the task multilabel), or to false")
            warn(f"Taken as {_TAKEN_AS[answer]}: {origin}. {settle}")
        return answer == "yes"

    def _from_columns(self, sheet: Sheet, cells: Array) -> Array:
        table, expected = sheet.table, self.expected
        titles = [*map(table.title, sheet.roles["label"])] if table.header else []
        ticks = expected.ticks if expected else tag_forms.has_only_ticks(cells)
        marks = tag_forms.from_ticks(cells, self.alignment.rows[table.name] != ABSENT, ticks)
        if marks is None and cells.dtype == object:
            raise InputError(
                "Several label columns must be numbers, or for tags yes, no and ticks; classes "
                "take a single column."
            )
        if ticks and not expected:
            self.found["ticks"] = True
            warn(f"In {sheet.origin(sheet.roles['label'])}, a blank is taken as no.")
        numbers = cells if marks is None else marks
        # In a small batch, every sample may happen to have exactly one tag.
        several = self.options.tags or (expected and (expected.several_labels or expected.targets))
        if not several and (codes := tag_forms.one_hot_codes(numbers)) is not None:
            unnamed = not titles or table.arrays.keys() & {titles[0].removesuffix("_0")}
            numbered = unnamed or (expected and expected.classes)
            classes = [*map(str, range(cells.shape[1]))] if numbered else titles
            return typed(np.array([*classes, None], object)[codes])
        self.found |= {"targets": titles} if titles else {"several_labels": True}
        tagged = marks is not None and (ticks or self.options.tags or cells.dtype.kind in "Ob")
        return tag_forms.as_tags(numbers) if tagged else whole_if_possible(numbers)

    def _merged(self, role: str, as_written: bool = False) -> Any:
        """The cells (sample, column) of a role, or None. Tables that hold it must agree."""
        merged, source = None, ""
        for sheet in (sheet for sheet in self.sheets if sheet.roles.get(role)):
            name, columns = sheet.table.name, sheet.roles[role]
            cells = [self._cells(sheet, at, len(columns) == 1, as_written) for at in columns]
            own = pd.DataFrame(dict(enumerate(cells))).to_numpy()
            if merged is None:
                merged, source = own, name
                continue
            if own.shape != merged.shape:
                raise InputError(f"{source} and {name} have different numbers of {role} columns.")
            differ = (names(own.ravel()) != names(merged.ravel())).reshape(own.shape)
            for row, at in np.argwhere(differ & pd.notna(own) & pd.notna(merged))[:1]:
                sample = row + 1 if self.alignment.ids is None else self.alignment.ids[row]
                raise UnsettledError(
                    f"Sample {sample} has the {role} {merged[row, at]} in {source}, but "
                    f"{own[row, at]} in {name}.",
                    role,
                    "to the one that is right, as TABLE or TABLE/COLUMN",
                )
            merged = np.where(pd.isna(merged), own, merged)
        return None if merged is None or pd.isna(merged).all() else merged

    def _cells(self, sheet: Sheet, at: int, alone: bool, as_written: bool) -> pd.Series:
        """NA and the like are gaps in a text file, and names in a format that has nulls."""
        values, written = (self.alignment.column(sheet, at, one) for one in (False, True))
        words = sorted(set(written[values.isna()].dropna())) if alone else []
        keep = not sheet.table.is_text if self.options.keep_na is None else self.options.keep_na
        doubt = words and (keep or (values.dtype == object and words != ["?"]))
        if doubt and self.options.keep_na is None and not self.expected:
            settle = advice("keep_na", "to true for a name, or to false for a gap")
            taken = "a name" if keep else "a gap"
            warn(f"In {sheet.origin([at])}, {some(words)} is taken as {taken}. {settle}")
        if words and keep:
            self.settled["keep_na"] = True
            return written
        return written.where(values.notna()) if as_written else values
