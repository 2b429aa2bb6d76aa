"""What to fix among the samples: wrong labels, foreign samples, and borderline ones."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import is_classifier

from lmkl_dask.arrays import Array
from lmkl_dask.estimators.method import has_tags
from lmkl_dask.report.advice import Advice, worst_first
from lmkl_dask.report.cards import Card, Deck
from lmkl_dask.report.subject import Subject
from lmkl_dask.report.wording import counted, listed, quoted

_MOST_CARDS, _BORDERLINE = 120, 18
_FEW, _RARE, _FAR_OUT = 3, 0.005, 10
"""Long tails give a few foreign groups in sound data, but not many, and none so far out."""
_NO_CLAIM = "None of these is marked as a fault, and sound data has such samples too."


def wrong_labels(subject: Subject) -> Iterator[Advice]:
    audit, deck = subject.audit, subject.training
    if audit is None or deck is None or not audit["suspect_label"].any():
        return
    rows = worst_first(audit["suspect_label"], audit["label_error"])
    cards = deck.deal(rows, partial(_contrast, subject.model, audit), _MOST_CARDS)
    found = (
        f"The other training samples speak against the label of {_size(deck, rows)}. "
        "The clearest cases come first."
    )
    remedy = (
        "Look at each, correct the labels that are wrong, and train again. Some may only be hard "
        "cases. `lmkl audit RUN --out audit.csv` lists them all for review in a spreadsheet."
    )
    yield Advice("Likely wrong labels", [found, *_unshown(rows, cards)], remedy, cards)


def foreign(subject: Subject) -> Iterator[Advice]:
    audit, deck = subject.audit, subject.training
    if audit is None or deck is None or not audit["foreign"].any():
        return
    rows = worst_first(audit["foreign"], audit["outlier"])
    cards = deck.deal(rows, partial(_label, subject.model, audit), _MOST_CARDS)
    found = f"Little else in the training data looks like {_size(deck, rows)}."
    remedy = (
        "Remove or replace those that do not belong, and train again. If one is of a rare kind "
        "that matters, add more like it."
    )
    sentences = [found, *_unshown(rows, cards)]
    many = len(np.unique(deck.groups[rows])) > _FEW + _RARE * len(np.unique(deck.groups))
    alarming = bool(many or audit["outlier"][rows[0]] > _FAR_OUT)
    if not alarming:
        sentences.append("That need not be a fault: a very high price, say, has the same effect.")
    yield Advice("Samples that look foreign", sentences, remedy, cards, alarming)


def borderline_samples(subject: Subject, folded: bool) -> Iterator[Advice]:
    """The audit marks only clear cases. These lists go on where it stops."""
    model, audit, deck = subject.model, subject.audit, subject.training
    if audit is not None and deck is not None:
        rest = ~(audit["suspect_label"] | audit["foreign"]) & audit["outlier"].notnull()
        missed = np.reshape(audit["label"].values != audit["prediction"].values, (len(rest), -1))
        doubted = rest & missed.any(axis=1) & audit["label_error"].notnull()
        contrast = partial(_contrast, model, audit)
        if is_classifier(model):
            odd = _beyond_group(audit["label_error"].to_numpy(), deck.groups)
            heading, rows = (
                "Samples that differ from their group",
                worst_first(doubted & (odd > 1), odd),
            )
            found = "The label fits the rest of the group far better, as when a photo is misplaced."
            yield from _borderline(heading, found, deck, rows, contrast, folded)
        rows = worst_first(doubted, audit["label_error"])
        found = "The other training samples predict something else."
        yield from _borderline("Doubtful labels", found, deck, rows, contrast, folded)
        rows, note = worst_first(rest, audit["outlier"]), partial(_label, model, audit)
        found = "They lie farthest from the other training samples."
        yield from _borderline("Unusual training samples", found, deck, rows, note, True)
    if (scores := subject.outliers) is not None and subject.given is not None:
        rows = scores.dropna().sort_values(ascending=False).index.to_numpy()
        notes = scores.map("Outlier score {:.1f}".format)
        found = "They lie farthest from the training samples, among which a usual score is 0."
        yield from _borderline("Unusual given samples", found, subject.given, rows, notes.get, True)


def _borderline(
    heading: str, found: str, deck: Deck, rows: Array, note: Callable[[int], str], folded: bool
) -> Iterator[Advice]:
    # Far down the ranking, a sample is not worth naming beside another of its group.
    if cards := deck.deal(rows[: 5 * _BORDERLINE], note, _BORDERLINE):
        yield Advice(heading, [f"{found} {_NO_CLAIM}"], "", cards, alarming=False, folded=folded)


def _beyond_group(errors: Array, groups: Array) -> Array:
    """In nats, how much less likely a label is for a sample than for any other of its group."""
    surprise = pd.Series(-np.log1p(-errors.clip(0, 1 - 1e-6)))
    is_second = surprise.groupby(groups).rank(method="first", ascending=False) == 2
    return (surprise - surprise.where(is_second).groupby(groups).transform("max")).to_numpy()


def _label(model: Any, audit: xr.Dataset, row: int) -> str:
    label = audit["label"].to_numpy()[row]
    if has_tags(model):
        return f"Tagged {listed(map(quoted, model.classes_[label == 1])) or 'with nothing'}"
    return f"Labelled {quoted(label) if is_classifier(model) else _numbers(label)}"


def _contrast(model: Any, audit: xr.Dataset, row: int) -> str:
    label, prediction = (audit[name].to_numpy()[row] for name in ("label", "prediction"))
    if has_tags(model):
        doubts = {"Should not have": label > prediction, "Should have": label < prediction}
        names = {lead: listed(map(quoted, model.classes_[at])) for lead, at in doubts.items()}
        return " ".join(f"{lead} {tags}." for lead, tags in names.items() if tags)
    if is_classifier(model):
        return f"Labelled {quoted(label)}, looks like {quoted(prediction)}"
    return f"Labelled {_numbers(label)}, expected {_numbers(prediction)}"


def _numbers(values: Array) -> str:
    return ", ".join(map("{:.4g}".format, np.ravel(values)))


def _size(deck: Deck, rows: Array) -> str:
    groups = len(np.unique(deck.groups[rows]))
    text = f"{len(rows):,} of the {len(deck.names):,} samples"
    return text + f", in {counted(groups, 'group')}" * (groups < len(rows))


def _unshown(rows: Array, cards: list[Card]) -> list[str]:
    left = len(rows) - sum(1 + len(card.others) for card in cards)
    cause = "for lack of room" if len(cards) == _MOST_CARDS else "as their group is shown above"
    return [f"This list leaves out {left:,}, {cause}."] if left else []
