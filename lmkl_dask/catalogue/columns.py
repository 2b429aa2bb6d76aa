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
from lmkl_dask.data.reading import PENDING, READING, RECORD, raw_name, storable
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
    kinds, options = dataset.attrs.pop(PENDING, {}), dataset.attrs.get(RECORD, {})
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
    dataset.attrs[RECORD] = options | {"found": options["found"] | {"made": list(made)}}
    reading = dataset.attrs[READING]
    return dataset.assign_attrs({READING: reading | {"views": reading["views"] | made}})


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
    cells = pd.Series(dataset[raw_name(column)].to_numpy(), dtype=object)
    return np.array([str(cell) for cell in cells.where(cells.notna(), "")], object)


def _new_views(
    dataset: xr.Dataset, kinds: dict[str, str], options: Mapping[str, Any], store: Location | None
) -> Iterator[tuple[str, xr.Variable]]:
    # Photos come last, so that a fault in another column shows before the long work.
    for column in (column for column, kind in kinds.items() if kind != "photos"):
        cells, record = _cells(dataset, column), {"name": column, "kind": kinds[column]}
        if kinds[column] == "categorical":
            record |= learn_categories(column, cells)
        elif "text_model" in options:
            record |= text.learn_model(current_session("auto"), options["text_model"])
        else:
            record |= text.learn_words(column, cells)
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
        rows = indicators(cells, record["categories"])
    elif "vocabulary" in record:
        rows = text.tf_idf(cells, record["vocabulary"], record["idf"])
    else:
        rows = text.embeddings(current_session("auto"), cells, record["model"], record["pattern"])
    values = SparseView(rows) if sparse.issparse(rows) else rows
    return xr.Variable(("sample", "feature"), values, dict(attributes))


def _put(dataset: xr.Dataset, name: str, view: xr.Variable) -> None:
    dataset[name] = (("sample", f"{name}_feature"), view.data, view.attrs)
    record = view.attrs[COLUMN]
    words = [*record["vocabulary"], text.OTHER_WORDS] if "vocabulary" in record else None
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
    if "vocabulary" in record:
        return f"TF-IDF of {len(record['vocabulary']):,} words"
    return f"the embedding of {record['model']}" if "model" in record else "photos"


def as_trained(dataset: xr.Dataset, trained: ViewAttributes) -> xr.Dataset:
    """The Dataset with its views of photos, text and categories as they were made in training."""
    given, stale = view_attributes(dataset), {}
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
