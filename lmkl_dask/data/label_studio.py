"""Reads the labels in an export of Label Studio, as JSON or JSON_MIN. Predictions never count."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from lmkl_dask.data.reading import some, warn
from lmkl_dask.errors import InputError
from lmkl_dask.storage.paths import Location, existing, is_location

CHOICE, TYPED = "label", "new_label"
"""The names of our controls: the known classes or tags, and a box for others."""

Answer = dict[str, list[Any]]
"""One annotation: its "choices", its "text", and each number under the name of its control."""


def is_export(table: Any) -> bool:
    return is_location(table) and existing(table).suffix.lower() == ".json"


def exported_labels(path: Location, id_field: str, has_tags: bool) -> pd.DataFrame:
    """The column `sample`, and `label` or one for each target. Tags are listed as in Python.

    Ground truth overrules the other annotations. Among several, the majority or median counts.
    """
    votes: dict[str, dict[bool, list[Answer]]] = {}
    try:
        for task in json.loads(existing(path).read_text(encoding="utf-8-sig")):
            for is_truth, answer in _annotations(task):
                sample = str(task.get("data", task)[id_field])
                votes.setdefault(sample, {}).setdefault(is_truth, []).append(answer)
    except (ValueError, TypeError, AttributeError, KeyError) as error:
        raise InputError(
            f"{path} is no JSON export of Label Studio whose tasks have the field {id_field!r}. "
            f"({type(error).__name__}: {error})"
        ) from None
    agreed = {sample: _agreed(own[max(own)], has_tags) for sample, own in votes.items()}
    if split := [sample for sample, labels in agreed.items() if labels is None]:
        warn(f"The annotators are split on {len(split):,} samples, left as they are: {some(split)}")
    rows = [{"sample": sample} | labels for sample, labels in agreed.items() if labels]
    if not rows:
        raise InputError(f"{path} has no annotation that gives a label. Predictions do not count.")
    return pd.DataFrame(rows)


def _annotations(task: dict[str, Any]) -> Iterator[tuple[bool, Answer]]:
    """Those that were not skipped, and whether each is marked as ground truth."""
    if task.get("annotation_id") is not None:  # JSON_MIN has a flat record for each
        values = [
            (name, {"choices" if name == CHOICE else "text": [one]} if type(one) is str else one)
            for name, cell in task.items()
            if name in (CHOICE, TYPED) or isinstance(cell, list)
            for one in (cell if isinstance(cell, list) else [cell])
        ]
        yield False, _answer([(name, one) for name, one in values if isinstance(one, dict)])
    for one in task.get("annotations") or []:
        if not (one.get("was_cancelled") or one.get("skipped")):
            values = [(part.get("from_name"), part.get("value", {})) for part in one["result"]]
            yield bool(one.get("ground_truth")), _answer(values)


def _answer(values: list[tuple[str, dict[str, Any]]]) -> Answer:
    answer: Answer = {"choices": [], "text": []}
    for name, value in values:
        answer["choices"] += value.get("choices", [])
        if name == TYPED:  # another box may hold remarks
            answer["text"] += filter(None, map(str.strip, value.get("text", [])))
        if value.get("number") is not None:
            answer[f"={name}"] = [float(value["number"])]
    return answer


def _agreed(answers: list[Answer], has_tags: bool) -> dict[str, Any] | None:
    """One sample's labels by column, or None for a tie."""
    numbers = [{name[1:]: own[0] for name, own in one.items() if name[0] == "="} for one in answers]
    if any(numbers):
        return {str(name): value for name, value in pd.DataFrame(numbers).median().items()}
    if has_tags:
        counts = Counter(tag for one in answers for tag in {*one["choices"], *one["text"]})
        tags = sorted(tag for tag, count in counts.items() if 2 * count > len(answers))
        is_tied = len(answers) / 2 in counts.values()
        return None if is_tied else {"label": json.dumps(tags, ensure_ascii=False)}
    # A typed class overrules the choice, which may be our prediction left standing.
    given = [own for one in answers if (own := one["text"] or one["choices"])]
    for several in (own for own in given if len(own) > 1):
        raise InputError(f"An annotation has the classes {some(several)}. For tags, give --tags.")
    for label, count in Counter(own[0] for own in given).most_common(1):
        return {"label": label} if 2 * count > len(given) else None
    return {}
