"""The tables of a report: the scores by view and by class, and the relevance of columns."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from lmkl_dask.estimators.method import has_tags
from lmkl_dask.report.subject import Subject
from lmkl_dask.runs.scoring.by_class import class_table

_MOST_CLASSES, _MOST_VIEWS, _MOST_COLUMNS = 30, 40, 5
_IGNORED = 0.01
"""A column of less relevance counts as ignored."""


class Table(NamedTuple):
    """`cells` are text, and the name of their index heads the first column."""

    heading: str
    caption: str
    cells: pd.DataFrame
    worded: tuple[str, ...] = ()
    """The columns that hold words, and not numbers."""


def tables(subject: Subject) -> Iterator[Table]:
    yield from _by_view(subject)
    yield from _by_class(subject)
    yield from _relevance(subject)


def _by_view(subject: Subject) -> Iterator[Table]:
    scores = getattr(subject.model, "view_scores_", None)
    if scores is None or len(table := scores.to_dataframe().dropna()) < 2:
        return
    metric = scores.attrs["metric"].replace("_", " ")
    cells = table.nlargest(_MOST_VIEWS, "loss").map(
        "{:.1%}".format if metric == "accuracy" else "{:.4g}".format
    )
    caption = (
        f"The held-out {metric} of each view alone, that of the others without it, and what is "
        "lost then. Views that repeat each other can each be left out, but not all of them."
    )
    yield Table("What each view adds", caption, cells.rename_axis("view"))


def _by_class(subject: Subject) -> Iterator[Table]:
    if not subject.by_class:
        return
    kind = "tag" if has_tags(subject.model) else "class"
    cells, remark = class_table(subject.by_class, _MOST_CLASSES)
    caption = (
        f"{'On the given data' if subject.scores else 'By leave-one-out'}. Support counts the "
        f"samples of a {kind}. A guess has an AUC of 0.5, and an average precision equal to "
        f"their share. {remark}"
    )
    yield Table(f"Scores by {kind}", caption, cells.rename_axis(kind))


def _relevance(subject: Subject) -> Iterator[Table]:
    views = getattr(subject.model, "feature_weights_", {})
    weighted = [view for view, weights in views.items() if weights.min() < 1]
    rows = {}
    for view in weighted[:_MOST_VIEWS]:
        weights = views[view].to_series()
        used = weights[weights >= _IGNORED]
        best = (f"{name} ({one:.2f})" for name, one in used.nlargest(_MOST_COLUMNS).items())
        rows[view] = f"{len(weights):,}", f"{len(weights) - len(used):,}", ", ".join(best)
    if not rows:
        return
    caption = (
        f"Relevance runs from 0 to 1, and below {_IGNORED} a column counts as ignored. Columns "
        "without names are numbered from 0. "
    )
    if len(rows) < len(weighted):
        caption += f"These are the first {len(rows)} of {len(weighted):,} weighted views."
    elif len(rows) < len(views):
        caption += "In the other views all columns count alike."
    cells = pd.DataFrame(rows, ["columns", "ignored", "most relevant"]).T.rename_axis("view")
    yield Table("Relevant columns", caption, cells, ("most relevant",))
