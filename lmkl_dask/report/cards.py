"""Samples as a reader can recognise them: by id, group, text and thumbnail."""

import io
from base64 import b64encode
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from PIL.Image import Image

from lmkl_dask.arrays import Array
from lmkl_dask.data.dataset import has_own_ids
from lmkl_dask.data.reading import raw_name
from lmkl_dask.images.loading import UnreadableImageError, load_image
from lmkl_dask.images.records import COLUMN, view_attributes
from lmkl_dask.images.store import FOLDER

_THUMBNAIL = (160, 160)


class Card(NamedTuple):
    """One sample. `others` names the samples of its group that are in the same list."""

    name: str
    note: str
    details: list[str]
    others: list[str]
    thumbnail: str | None


@dataclass
class Deck:
    """The samples of one Dataset, by row. It deals a card for each group at most once.

    `photos` and `texts` hold each view's paths or cells. A group without a name is a number.
    """

    names: Array
    groups: Array
    group_names: Array | None = None
    photos: dict[str, Array] = field(default_factory=dict)
    texts: dict[str, Array] = field(default_factory=dict)
    dealt: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, dataset: xr.Dataset, model: Any) -> "Deck":
        ids = dataset["sample"].to_numpy()
        names = ids.astype(str) if has_own_ids(dataset) else np.char.add("row ", ids.astype(str))
        deck = cls(names, np.arange(len(ids)))
        if "group" in dataset.variables:
            given = dataset["group"].to_series().replace("", None)
            codes = pd.factorize(given)[0]
            deck.groups = np.where(codes < 0, len(ids) + deck.groups, codes)
            deck.group_names = given.astype(object).where(given.notna(), "").to_numpy()
        folder = dataset.attrs.get(FOLDER)
        files = np.char.add(f"{folder}/", ids.astype(str)) if folder else None
        for view, attributes in view_attributes(model).items():
            column = attributes.get(COLUMN)
            if column and column["kind"] != "categorical" and raw_name(column["name"]) in dataset:
                cells = dataset[raw_name(column["name"])].to_series().fillna("").to_numpy()
                (deck.photos if column["kind"] == "photos" else deck.texts)[view] = cells
            elif files is not None and Path(str(folder)).is_dir():
                deck.photos[view] = files
        return deck

    def deal(
        self, rows: Iterable[int], note: Callable[[int], str], most: int, view: str | None = None
    ) -> list[Card]:
        """A card for the first of the `rows` in each group. Its photo is that of `view`, if any."""
        members: dict[int, list[int]] = {}
        for row in rows:
            group = int(self.groups[row])
            if group in members or (group not in self.dealt and len(members) < most):
                members.setdefault(group, []).append(row)
        self.dealt.update(members)
        return [self._card(row, rest, note(row), view) for row, *rest in members.values()]

    def photo(self, row: int, view: str | None = None) -> Image | None:
        try:
            return load_image(Path(path)) if (path := _cell(self.photos, row, view)) else None
        except UnreadableImageError:
            return None

    def _card(self, row: int, rest: list[int], note: str, view: str | None) -> Card:
        name, path = str(self.names[row]), _cell(self.photos, row, view)
        group = "" if self.group_names is None else str(self.group_names[row])
        file = "" if path.endswith(f"/{name}") else Path(path).name
        details = [group and f"group {group}", file, _cell(self.texts, row, view)]
        photo, others = self.photo(row, view), self.names[rest].tolist()
        thumbnail = _address(photo) if photo else None
        return Card(name, note, list(filter(None, details)), others, thumbnail)


def _cell(columns: dict[str, Array], row: int, view: str | None) -> str:
    """Of the view, or else the first that is not empty."""
    chosen = [columns[view]] if view in columns else columns.values()
    return next((str(cells[row]) for cells in chosen if cells[row]), "")


def _address(photo: Image) -> str:
    image = io.BytesIO()
    photo.thumbnail(_THUMBNAIL)
    photo.save(image, "JPEG", quality=70, comment=b"")
    return f"data:image/jpeg;base64,{b64encode(image.getvalue()).decode()}"
