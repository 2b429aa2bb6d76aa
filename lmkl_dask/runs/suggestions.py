"""The samples to label next, as a table for a spreadsheet or as tasks for Label Studio."""

import os
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
import pandas as pd
import xarray as xr

from lmkl_dask.arrays import Array
from lmkl_dask.data.corrections import KEY, row_keys
from lmkl_dask.data.label_studio import CHOICE, TYPED
from lmkl_dask.data.names import spellings
from lmkl_dask.data.reading import raw_name
from lmkl_dask.data.tags import look_like_tags
from lmkl_dask.errors import InputError
from lmkl_dask.images.records import COLUMN, view_attributes
from lmkl_dask.images.store import FOLDER

_SHOWN = "item"


class Question(NamedTuple):
    """What a person is asked: "classes", "tags" or "targets", with these names."""

    kind: str
    names: list[str]

    @classmethod
    def of(cls, found: xr.Dataset, pool: xr.Dataset) -> "Question":
        """As the model answers, or else as the pool is labelled."""
        if "probability" in found:
            kind = "tags" if found["prediction"].ndim == 2 else "classes"
            return cls(kind, list(spellings(found["class_name"].to_numpy())))
        if "prediction" in found:
            return cls("targets", _target_names(found["prediction"]))
        if "label" not in pool.variables:
            return cls("classes", [])
        labels = pool["label"].transpose("sample", ...)
        given = labels.dropna("sample").to_numpy()
        if labels.ndim == 2:
            return cls("tags" if look_like_tags(given) else "targets", _target_names(labels))
        if given.dtype.kind == "f":
            if (given % 1).any():
                return cls("targets", ["label"])
            given = given.astype(int)
        return cls("classes", sorted(filter(None, spellings(pd.unique(given)))))

    @property
    def columns(self) -> list[str]:
        return ["label"] if self.kind == "classes" else self.names


def _target_names(values: xr.DataArray) -> list[str]:
    return list(map(str, values["target"].to_numpy())) if values.ndim == 2 else ["label"]


def suggestion_table(found: xr.Dataset, pool: xr.Dataset) -> pd.DataFrame:
    """With an empty column for each label, and the photos' paths and texts that the pool has."""
    ids, titles = found["sample"].to_numpy(), Question.of(found, pool).columns
    if {"sample", KEY} & set(titles):
        raise InputError(f"A tag or target must not be named sample or {KEY}. Rename it.")
    columns: dict[str, Any] = {"sample": ids} | dict.fromkeys(titles, "")
    ours = {}
    if "prediction" in found:
        predictions = found["prediction"].to_numpy().reshape(len(ids), -1).T
        suffixes = [f"_{title}" for title in titles] if len(titles) > 1 else [""]
        ours = {f"prediction{end}": own for end, own in zip(suffixes, predictions, strict=True)}
    ours["priority"] = found["priority"].to_numpy().round(9)
    columns |= {name + "_" * (name in titles): values for name, values in ours.items()}
    columns |= {name: cells[found["row"].to_numpy()] for name, (_, cells) in _cells(pool).items()}
    return pd.DataFrame(columns | {KEY: row_keys(ids, np.full(len(ids), None), True)})


class Project(NamedTuple):
    """For Label Studio: the tasks, their labelling configuration, and the folder of the photos."""

    tasks: list[dict[str, Any]]
    config: str
    folder: Path | None


def label_studio_project(found: xr.Dataset, pool: xr.Dataset, photo_url: str | None) -> Project:
    """`photo_url` is where the folder of the photos is served; by default among local files."""
    ids, rows = found["sample"].to_numpy(), found["row"].to_numpy()
    data = pd.DataFrame({"sample": spellings(ids), "priority": found["priority"].to_numpy()})
    data[KEY] = row_keys(ids, np.full(len(ids), None), True)
    shown, folder = {}, None
    for name, (kind, cells) in _cells(pool).items():
        if kind == "text":
            shown[name], data[name] = "Text", cells[rows]
        elif folder is None and any(cells):
            folder = Path(os.path.commonpath({os.path.split(one)[0] for one in cells if one}))
            start = photo_url or f"/data/local-files/?d={quote(folder.name)}"
            paths = [Path(one or folder).relative_to(folder).as_posix() for one in cells[rows]]
            shown["image"] = "Image"
            data["image"] = [f"{start.rstrip('/')}/{quote(path)}" for path in paths]
    question = Question.of(found, pool)
    tasks: list[dict[str, Any]] = [{"data": own} for own in data.to_dict("records")]
    for at, task in enumerate(tasks if "prediction" in found else []):
        task["predictions"] = [_prediction(found.isel(sample=at), question)]
    return Project(tasks, _config(question, shown or {"sample": "Text"}), folder)


def _prediction(found: xr.Dataset, question: Question) -> dict[str, Any]:
    def result(name: str, kind: str, value: Any) -> dict[str, Any]:
        return {"from_name": name, "to_name": _SHOWN, "type": kind, "value": {kind: value}}

    if question.kind == "targets":
        pairs = zip(question.names, found["prediction"].to_numpy().ravel().tolist(), strict=True)
        return {"model_version": "lmkl", "result": [result(n, "number", one) for n, one in pairs]}
    chances = found["probability"].to_numpy()
    chosen, score = [chances.argmax()], chances.max()
    if question.kind == "tags":
        chosen, score = list(np.flatnonzero(chances > 0.5)), np.maximum(chances, 1 - chances).min()
    results = [result(CHOICE, "choices", [question.names[at] for at in chosen])] if chosen else []
    return {"model_version": "lmkl", "score": float(score), "result": results}


def _config(question: Question, shown: dict[str, str]) -> str:
    view = Element("View")
    for at, (field, tag) in enumerate(shown.items()):
        SubElement(view, tag, name=_SHOWN + str(at or ""), value=f"${field}")
    if question.kind == "targets":
        for name in question.names:
            SubElement(view, "Header", value=name)
            SubElement(
                view, "Number", name=name, toName=_SHOWN
            )  # any step would refuse some numbers
    else:
        if question.names:
            how = "multiple" if question.kind == "tags" else "single"
            choices = SubElement(view, "Choices", name=CHOICE, toName=_SHOWN, choice=how)
            for name in question.names:
                SubElement(choices, "Choice", value=name)
        SubElement(view, "TextArea", name=TYPED, toName=_SHOWN, placeholder="A new label")
    indent(view)
    return tostring(view, encoding="unicode")


def _cells(pool: xr.Dataset) -> dict[str, tuple[str, Array]]:
    """What a person looks at: by column, "photos" or "text", and each sample's path or words."""
    found = {}
    if (folder := Path(pool.attrs.get(FOLDER, ""))).is_absolute():
        paths = [f"{folder}/{name}" for name in pool["sample"].to_numpy()]
        found[raw_name("photo")] = ("photos", np.array(paths, object))
    for column in (own[COLUMN] for own in view_attributes(pool).values() if COLUMN in own):
        if column["kind"] != "categorical" and (name := raw_name(column["name"])) in pool.coords:
            found[name] = (column["kind"], pool[name].to_series().fillna("").to_numpy())
    return found
