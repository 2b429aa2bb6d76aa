"""What to fix: each fault with the samples that show it, and what to do about it."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from lmkl_dask.estimators.method import has_tags
from lmkl_dask.report import sample_advice
from lmkl_dask.report.advice import Advice, worst_first
from lmkl_dask.report.cards import Card
from lmkl_dask.report.model_checks import model_faults
from lmkl_dask.report.subject import Subject
from lmkl_dask.report.wording import NAMED, listed, quoted, ranked_names

_EXAMPLES, _EXAMPLES_OF_CLASS = 6, 2
_MOST_CLASSES, _FEWEST_TO_JUDGE = 3, 5
_WEAK_AUC, _DEVIATIONS = 0.6, 3
_DROP = "Until then, predictions lean on the other views."
_REMEDIES = {
    "missing": "Find out why its source delivers nothing. The model predicts from the other views.",
    "repeated": f"Look for a stuck source, or a placeholder that stands for a gap. {_DROP}",
    "units": f"Convert it to the units of training. {_DROP}",
    "unusual": f"Find out what changed at its source, and retrain if that is to stay. {_DROP}",
    "disagreement": f"Check that its rows are joined to the right samples. {_DROP}",
    "undecided": "Check how these views were joined, and name the wrong one in `--drop-views`.",
}


def what_to_fix(subject: Subject) -> list[Advice]:
    """The faults first. A group that is in several lists gets its card in the earliest."""
    for deck in filter(None, (subject.training, subject.given)):
        deck.dealt.clear()
    found = [*sample_advice.wrong_labels(subject), *sample_advice.foreign(subject)]
    # Where there are clear faults, there are likely to be others just below the bar.
    folded = not any(entry.alarming for entry in found)
    found += _failing_views(subject)
    found += _weak_tags(subject) if has_tags(subject.model) else _worst_classes(subject)
    found += sample_advice.borderline_samples(subject, folded)
    if others := list(model_faults(subject)):
        found.append(Advice("Other faults", others))
    return sorted(found, key=lambda entry: (not entry.alarming, entry.folded))


def _failing_views(subject: Subject) -> Iterator[Advice]:
    if subject.views is None or subject.given is None:
        return
    for kind, reasons, samples in subject.views.failures:
        found = [
            f"In the given data, view {quoted(view)} is faulty. {reason}"
            for view, reason in list(reasons.items())[:NAMED]
        ]
        view = next(iter(reasons))
        cards = subject.given.deal(samples.index, samples.__getitem__, _EXAMPLES, view)
        heading = f"Failing view{'s' * (len(reasons) > 1)} {listed(map(quoted, reasons))}"
        yield Advice(heading, found, _REMEDIES[kind], cards)


def _worst_classes(subject: Subject) -> Iterator[Advice]:
    if (outcomes := subject.outcomes) is None or outcomes.classes is None:
        return
    counts = outcomes.confusion().to_numpy()
    sizes, errors = counts.sum(axis=1), counts - np.diag(counts.diagonal())
    missed = np.where(sizes >= _FEWEST_TO_JUDGE, errors.sum(axis=1) / sizes.clip(1), 0)
    if not missed.any():
        return
    sentences, cards = [], []
    for code in worst_first(missed > 0, missed)[:_MOST_CLASSES]:
        name, rival = outcomes.classes[code], outcomes.classes[errors[code].argmax()]
        sentences.append(
            f"{quoted(name)} is missed in {errors[code].sum():,} of {sizes[code]:,} samples "
            f"({missed[code]:.0%}), and taken for {quoted(rival)} in {errors[code].max():,}."
        )
        cards += _misses(subject, code)
    # A small class may be unlucky.
    lost = outcomes.classes[missed > 0.5 + _DEVIATIONS * 0.5 / np.sqrt(sizes.clip(1))]
    if names := listed(map(quoted, lost)):
        sentences.append(f"These are clearly missed more often than found: {names}.")
    remedy = (
        "Add samples of these classes, or a view that tells them from their rivals. Merge classes "
        "that mean the same."
    )
    if subject.scores and subject.views and subject.views.failures:
        remedy = "Mend the failing views first, since they may be the cause."
    source = "on the given data" if subject.scores else "by leave-one-out"
    yield Advice(f"The weakest classes, {source}", sentences, remedy, cards, bool(names))


def _misses(subject: Subject, code: int) -> list[Card]:
    """The samples of a class that are most surely taken for another."""
    outcomes, name = subject.outcomes, subject.model.classes_[code]
    if outcomes and outcomes.rows is not None and (deck := subject.given):
        missed = (outcomes.truth == code) & (outcomes.predicted != code)
        places = worst_first(
            missed, missed * 1 if outcomes.confidence is None else outcomes.confidence
        )
        rows, taken = outcomes.rows[places], subject.model.classes_[outcomes.predicted[places]]
    elif (audit := subject.audit) is not None and (deck := subject.training):
        predictions = audit["prediction"].to_numpy()
        missed = (audit["label"].to_numpy() == name) & (predictions != name)
        rows = worst_first(missed, audit["label_error"].to_numpy())
        taken = predictions[rows]
    else:
        return []
    notes = {
        row: f"{quoted(name)}, taken for {quoted(one)}"
        for row, one in zip(rows, taken, strict=True)
    }
    return deck.deal(rows, notes.__getitem__, _EXAMPLES_OF_CLASS)


def _weak_tags(subject: Subject) -> Iterator[Advice]:
    judged = [one for one in subject.by_class or [] if one["support"] >= _FEWEST_TO_JUDGE]
    areas = pd.Series({one["class"]: one["auc"] for one in judged}, dtype=float)
    if names := ranked_names(areas[areas < _WEAK_AUC], "{name} (AUC {value:.2f})"):
        found = f"Some tags are hardly told better than by a guess: {names}."
        yield Advice("Weak tags", [found], "Check their labels, or add a view that shows them.")
    if names := listed(quoted(one["class"]) for one in judged if one["precision"] is None):
        found = f"Some tags are never predicted, as no probability is high enough: {names}."
        remedy = "Lower their thresholds with `choose_thresholds`, or add samples that have them."
        yield Advice("Tags that are never predicted", [found], remedy)
