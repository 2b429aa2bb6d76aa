"""What to do next: mend labels, add labels, or weigh the classes."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from lmkl_dask.diagnostics.learning_curve import LearningCurve
from lmkl_dask.estimators.method import has_tags, method_of
from lmkl_dask.report.advice import Advice
from lmkl_dask.report.subject import Subject
from lmkl_dask.report.wording import NAMED, counted, listed, quoted
from lmkl_dask.runs.review import wrong_share_sentence

_LABELS_PAY, _WEIGHTS_PAY = 0.01, 0.02
"""The least gains in a share, such as the accuracy, for which each step is advised."""
_LABELS_LOWER_ERROR = 0.03
_UNEVEN = 2
"""The ratio of the largest class to the smallest from which class weights are considered."""
_SUGGEST = "`lmkl suggest DATA -n 200 --model RUN --out FILE`"


def next_steps(subject: Subject) -> list[Advice]:
    return [*_mend_labels(subject), *_add_labels(subject.curve), *_weigh_classes(subject)]


def _mend_labels(subject: Subject) -> Iterator[Advice]:
    if subject.audit is None or not (count := int(subject.audit["suspect_label"].sum())):
        return
    found = (
        f"{counted(count, 'label looks', 'labels look')} wrong, and the next section shows them."
    )
    remedy = "Review them in a spreadsheet, from `lmkl audit RUN --out audit.csv`."
    yield Advice("Check the labels", [f"{found} {wrong_share_sentence(subject.audit)}"], remedy)


def _add_labels(curve: LearningCurve | None) -> Iterator[Advice]:
    if curve is None:
        return
    now, then, size = curve.scores[-1], curve.doubled(), int(curve.sizes[-1])
    if curve.metric == "rmse":
        change = f"lower the error by about {1 - then / now if now else 0:.0%}"
        pays = then < (1 - _LABELS_LOWER_ERROR) * now
    else:
        name = curve.metric.replace("_", " ")
        change = f"add about {100 * (then - now):.1f} points of {name}"
        pays = then - now >= _LABELS_PAY
    found = f"By the learning curve below, going from {size:,} labels to {2 * size:,} may {change}."
    if pays:
        heading = "More labels would pay"
        remedy = f"Label the samples that {_SUGGEST} chooses, and train again."
    else:
        heading = "More labels would add little"
        remedy = f"If you need a better model, try a better view, or the samples of {_SUGGEST}."
    yield Advice(heading, [found], remedy, alarming=False)


def _weigh_classes(subject: Subject) -> Iterator[Advice]:
    model, counts = subject.model, subject.class_counts
    if counts is None or has_tags(model) or counts.max() < _UNEVEN * counts.min():
        return
    small = counts[_UNEVEN * counts <= counts.max()].iloc[:NAMED]
    rarest = listed(f"{quoted(name)} has {count:,}" for name, count in small.items())
    found = [f"The largest class has {counts.max():,} training samples, while {rarest}."]
    remedy = "Label more samples of the small classes."
    if (scores := balancing_scores(model)) is not None:
        now, then = scores["now"], scores["balanced"]
        found.append(
            f'With class_weight="balanced", the accuracy when all classes count alike may go from '
            f"{now['by class']:.0%} to about {then['by class']:.0%}, and the plain accuracy from "
            f"{now['plain']:.0%} to about {then['plain']:.0%}. That is a rough estimate."
        )
        if then["by class"] - now["by class"] >= _WEIGHTS_PAY:
            remedy = (
                "If the small classes matter as much as the large ones, train again with "
                "`--set class_weight=balanced`, and label more samples of them."
            )
    yield Advice("The classes are uneven", found, remedy, alarming=False)


def balancing_scores(model: Any) -> pd.DataFrame | None:
    """The held-out accuracy, "plain" and "by class": "now", and were the classes "balanced".

    Weighing the classes alike divides each one's probability by its share of the training data.
    """
    held = method_of(model).leave_one_out()
    if held is None or held.probability is None or model.class_weight is not None:
        return None
    truth, shares = held.truth.argmax(axis=1), model.model_.likelihood.prior
    cases = {"now": held.probability, "balanced": held.probability / shares.clip(1e-12)}
    right = pd.DataFrame({name: one.argmax(axis=1) == truth for name, one in cases.items()})
    return pd.DataFrame({"plain": right.mean(), "by class": right.groupby(truth).mean().mean()}).T
