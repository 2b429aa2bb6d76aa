"""Keeps a store's account of how it was read in step with its views and labels.

Later batches, and new data for a model that learned from the store, are read by that account.
"""

from collections.abc import Iterable
from typing import Any

from lmkl_dask.data.readers.options import KINDS, NONE
from lmkl_dask.data.readers.tables import matches
from lmkl_dask.data.reading import READING, RECORD, WORDS
from lmkl_dask.data.store.batch import Batch
from lmkl_dask.data.store.draft import Draft

_OF_LABELS = ("targets", "classes", "several_labels", "ticks")


def column_kinds(draft: Draft) -> dict[str, str]:
    """The option (photos, text or categorical) that names each column of a table."""
    made = [view["attributes"].get("column") for view in draft.views.values()]
    kinds = {one["name"]: one["kind"] for one in made if one} | draft.layout["cells"]
    return {column: "text" if kind == WORDS else kind for column, kind in kinds.items()}


def note_views(draft: Draft, batch: Batch, names: Iterable[str]) -> None:
    """These views of the batch, and its columns of cells, are new in the store."""
    record = draft.attributes.setdefault(RECORD, {})
    found = record.setdefault("found", {})
    given = batch.attributes.get(RECORD, {})
    origins = batch.attributes.get(READING, {}).get("views", {})
    taken = list(batch.cells)
    for name in names:
        if name in origins:
            draft.attributes.setdefault(READING, {}).setdefault("views", {})[name] = origins[name]
        if "column" in batch.view_attributes[name]:
            taken.append(batch.view_attributes[name]["column"]["name"])
            continue
        titles = given.get("found", {}).get("columns", {}).get(name, [])
        taken += [name, *titles]
        if titles:
            found.setdefault("columns", {})[name] = titles
        if fills := given.get("found", {}).get("fills", {}).get(name):
            found.setdefault("fills", {})[name] = fills
            record["impute"] = True
        if "views" in record:
            record["views"].setdefault(name, [name])
    ignored = record.get("ignore", [])
    record["ignore"] = [one for one in ignored if not any(matches(name, one) for name in taken)]
    _note_kinds(draft)


def note_dropped(draft: Draft) -> None:
    record = draft.attributes.get(RECORD, {})
    found = record.get("found", {})
    by_view: list[dict[str, Any]] = [found.get("columns", {}), found.get("fills", {})]
    by_view += [record.get("views", {}), draft.attributes.get(READING, {}).get("views", {})]
    for entries in by_view:
        for name in entries.keys() - draft.views.keys():
            del entries[name]
    _note_kinds(draft)


def _note_kinds(draft: Draft) -> None:
    record = draft.attributes.setdefault(RECORD, {})
    kinds = column_kinds(draft)
    for option in KINDS:
        record[option] = [column for column, kind in kinds.items() if kind == option]
    if "found" in record:
        record["found"].pop("made", None)
    for option, kind in (("features", "photos"), ("text_model", "text")):
        if not record[kind]:
            record.pop(option, None)
    draft.attributes[RECORD] = {key: own for key, own in record.items() if own not in ([], {})}


def note_labels(draft: Draft, attributes: dict[str, Any]) -> None:
    """The store has its first labels, or further tags, from data with these `attributes`."""
    record = draft.attributes.setdefault(RECORD, {})
    given = attributes.get(RECORD, {})
    if record.get("label") in (None, NONE):
        record.pop("label", None)
        record |= {key: given[key] for key in ("label", "tags", "keep_na") if key in given}
        if origin := attributes.get(READING, {}).get("label"):
            draft.attributes.setdefault(READING, {})["label"] = origin
    found = record.setdefault("found", {})
    found |= {key: own for key, own in given.get("found", {}).items() if key in _OF_LABELS}
    if targets := draft.column("target"):
        found["targets"] = [str(name) for name in targets.values]
