"""Turns a Dataset's raw columns into views, anew or as a model remembers them.

Each such view has the attribute `column`: plain values that say how it was made. The cells stay
in a coordinate, so that a model with another vocabulary can make its own views of them.
"""

from collections.abc import Collection, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from lmkl_dask.arrays import Array
from lmkl_dask.catalogue import text
from lmkl_dask.catalogue.categories import indicators, learn_categories
from lmkl_dask.catalogue.photos import located, photo_views
from lmkl_dask.data.checks import Scan, scan
from lmkl_dask.data.dataset import RESERVED
from lmkl_dask.data.names import spellings
from lmkl_dask.data.reading import PENDING, READING, RECORD, WORDS, raw_name, storable
from lmkl_dask.data.samples import Samples
from lmkl_dask.data.sparse_view import SparseView
from lmkl_dask.errors import InputError
from lmkl_dask.execution.session import current_session
from lmkl_dask.images.records import COLUMN, EXTRACTOR, ViewAttributes, view_attributes
from lmkl_dask.storage.paths import Location


def featurized(
    dataset: xr.Dataset,
    source: Any,
    like: ViewAttributes | None = None,
    store: Location | None = None,
) -> xr.Dataset:
    """Make views of the columns that the readers left pending in the data from `source`.

    Vocabularies are learned from the data, unless `like` has them. `store` keeps photos' features.
    """
    dataset = with_cells(dataset, source, training=like is None)
    kinds = dataset.attrs.pop(PENDING, {})
    options = dataset.attrs.get(RECORD, {})
    if like is not None:
        return as_trained(dataset, like)
    if not kinds:
        return dataset
    made = {}
    for name, view in _new_views(dataset, kinds, options, store):
        name = _free_name(name, list(map(str, dataset.variables)))
        _put(dataset, name, view)
        record = view.attrs[COLUMN]
        made[name] = f"column {record['name']!r}, as {_summary(record)}"
    every = [name for name, own in view_attributes(dataset).items() if COLUMN in own]
    dataset.attrs[RECORD] = options | {"found": options.get("found", {}) | {"made": every}}
    reading = dataset.attrs.get(READING, {})
    return dataset.assign_attrs({READING: reading | {"views": reading.get("views", {}) | made}})


def as_stored(
    dataset: xr.Dataset, source: Any, made: ViewAttributes, cells: Mapping[str, str]
) -> xr.Dataset:
    """Make the views of photos and embedded text. Words and categories stay pending.

    `made` are the store's views of columns, and `cells` the kinds of its pending columns.
    """
    dataset = with_cells(dataset, source, training=False)
    kinds = dataset.attrs.pop(PENDING, {})
    known = {name: own for name, own in made.items() if own[COLUMN]["name"] in kinds}
    dataset = as_trained(dataset, known)
    words = "text" if "text_model" in dataset.attrs.get(RECORD, {}) else WORDS
    new = {
        column: cells.get(column, words if kind == "text" else kind)
        for column, kind in kinds.items()
        if all(own[COLUMN]["name"] != column for own in known.values())
    }
    pending = {column: kind for column, kind in new.items() if kind in (WORDS, "categorical")}
    costly = {column: kind for column, kind in new.items() if column not in pending}
    dataset = featurized(dataset.assign_attrs({PENDING: costly}), source)
    return dataset.assign_attrs({PENDING: pending})


def with_cells(dataset: xr.Dataset, source: Any, training: bool) -> xr.Dataset:
    """A copy whose pending columns are text, with absolute paths for photos."""
    dataset = dataset.copy()
    for column, kind in dataset.attrs.get(PENDING, {}).items():
        cells = _cells(dataset, column)
        if training and not any(cells):
            raise InputError(f"The column {column!r} is empty. Name it under ignore.")
        if kind == "photos":
            cells = located(column, cells, source, training)
        dataset.coords[raw_name(column)] = ("sample", cells)
    return dataset


def _cells(dataset: xr.Dataset, column: str) -> Array:
    """As text, which is empty for a gap."""
    cells = spellings(dataset[raw_name(column)].to_numpy())
    return np.where(pd.isna(cells), "", cells)


def _new_views(
    dataset: xr.Dataset, kinds: dict[str, str], options: Mapping[str, Any], store: Location | None
) -> Iterator[tuple[str, xr.Variable]]:
    # Photos come last, so that a fault in another column shows before the long work.
    for column in (column for column, kind in kinds.items() if kind != "photos"):
        cells = _cells(dataset, column)
        if kinds[column] == "categorical":
            record = {"name": column, "kind": "categorical"} | learn_categories(column, cells)
        else:
            model = None if kinds[column] == WORDS else options.get("text_model")
            record = {"name": column, "kind": "text"} | text.learn(column, cells, model)
        # Rescaled columns would blow up the words that one training text alone has.
        scaling = {"scaling": "none"} if "vocabulary" in record else {}
        yield column, _view(cells, {COLUMN: record} | scaling)
    photos = {column: _cells(dataset, column) for column in kinds if kinds[column] == "photos"}
    found = photo_views(photos, store, features=options.get("features")) if photos else {}
    for column, views in found.items():
        for name, view in views.items():
            view.attrs = view.attrs | {COLUMN: {"name": column, "kind": "photos", "view": name}}
            yield f"{column}_{name}", view


def _view(cells: Array, attributes: Mapping[str, Any]) -> xr.Variable:
    record = attributes[COLUMN]
    if "categories" in record:
        rows = indicators(record["name"], cells, record["categories"])
    else:
        rows = text.features(cells, record)
    values = SparseView(rows) if sparse.issparse(rows) else rows
    return xr.Variable(("sample", "feature"), values, dict(attributes))


def _put(dataset: xr.Dataset, name: str, view: xr.Variable) -> None:
    dataset[name] = (("sample", f"{name}_feature"), view.data, view.attrs)
    record = view.attrs[COLUMN]
    words = text.feature_names(record) if record["kind"] == "text" else None
    if titles := record.get("categories", words):
        dataset.coords[f"{name}_feature"] = np.array(titles, object)


def _free_name(wanted: str, taken: Collection[str]) -> str:
    name = storable(wanted)
    while {name, f"{name}_feature", name.removesuffix("_feature")} & {*taken, *RESERVED}:
        name += "_"
    return name


def _summary(record: Mapping[str, Any]) -> str:
    if "categories" in record:
        return f"indicators of {len(record['categories']):,} categories"
    return text.summary(record) if record["kind"] == "text" else "photos"


def as_trained(dataset: xr.Dataset, trained: ViewAttributes) -> xr.Dataset:
    """The Dataset with its views of photos, text and categories as they were made in training."""
    given = view_attributes(dataset)
    stale = {}
    for name, attributes in trained.items():
        if COLUMN not in attributes or all(
            given.get(name, {}).get(key) == attributes.get(key) for key in (COLUMN, EXTRACTOR)
        ):
            continue
        if raw_name(attributes[COLUMN]["name"]) in dataset.coords:
            stale[name] = attributes
        elif COLUMN in given.get(name, {}):
            raise InputError(
                f"View {name!r} was made with another vocabulary than in training, and the "
                "Dataset has lost its cells. Give the table itself."
            )
    if not stale:
        return dataset
    records = {name: attributes[COLUMN] for name, attributes in stale.items()}
    old = [key for name in stale for key in (name, f"{name}_feature")]
    old += [
        name
        for name, own in given.items()
        if name not in trained and own.get(COLUMN, {}).get("kind") == "photos"
    ]
    dataset = dataset.drop_vars(old, errors="ignore")
    cells = {record["name"]: _cells(dataset, record["name"]) for record in records.values()}
    photos = {one["name"]: cells[one["name"]] for one in records.values() if "view" in one}
    lent = {records[name]["view"]: stale[name] for name in stale if "view" in records[name]}
    bare = {view: {EXTRACTOR: attributes[EXTRACTOR]} for view, attributes in lent.items()}
    found = photo_views(photos, None, like=SimpleNamespace(view_attributes_=bare)) if lent else {}
    for name, record in records.items():
        if "view" in record:
            view = found[record["name"]][record["view"]]
            view.attrs = dict(stale[name])
        else:
            view = _view(cells[record["name"]], stale[name])
        _put(dataset, name, view)
    return dataset


def content_hashes(dataset: xr.Dataset, cells: Scan) -> Array:
    """A hash of each sample that stays the same when a longer table changes the vocabularies."""
    records = {name: own.get(COLUMN) for name, own in view_attributes(dataset).items()}
    learned = {n: one["name"] for n, one in records.items() if one and one["kind"] != "photos"}
    if not learned or any(raw_name(column) not in dataset.coords for column in learned.values()):
        return cells.hashes
    table = pd.DataFrame({name: _cells(dataset, learned[name]) for name in sorted(learned)})
    views = Samples.from_dataset(dataset).views
    if others := {name: view for name, view in views.items() if name not in learned}:
        table[""] = scan(current_session(), others).hashes
    return pd.util.hash_pandas_object(table, index=False).to_numpy()
