"""Which plots a report shows, and what it says beneath each."""

from collections.abc import Iterator
from typing import NamedTuple

from matplotlib.figure import Figure
from sklearn.base import is_classifier

from lmkl_dask.estimators.method import has_tags
from lmkl_dask.report import score_plots, version_plots, weight_plots
from lmkl_dask.report.subject import Subject


class Section(NamedTuple):
    heading: str
    caption: str
    figure: Figure


def sections(subject: Subject) -> Iterator[Section]:
    if subject.curve:
        caption = (
            "Held-out scores with parts of the labels, under the learned kernel and without the "
            "fusion of views. The dashed line carries on their trend to twice the labels."
        )
        if subject.curve.has_pool:
            caption += " Only the last point has gained from the unlabelled samples."
        yield Section("Learning curve", caption, score_plots.draw_learning_curve(subject.curve))
    if subject.versions:
        caption = "Each version is scored on the holdout of its day, which none trains on."
        figure = version_plots.draw_versions(subject.versions)
        yield Section("Score and trust over the versions", caption, figure)
    yield from _trust_sections(subject)
    yield from _score_sections(subject)
    if len(subject.model.history_) > 1:
        caption = "A curve that is still moving at its end calls for more iterations."
        yield Section("Convergence", caption, weight_plots.plot_convergence(subject.model))


def _trust_sections(subject: Subject) -> Iterator[Section]:
    model = subject.model
    caption = "A view with a larger share has more say in which samples count as similar."
    yield Section("Trust in each view", caption, weight_plots.plot_weights(model))
    if len(weight_plots.patch_shares(model)) > 1:
        figure = weight_plots.plot_patch_weights(model, _first_photo(subject))
        yield Section("Trust in each patch", "Brighter patches weigh more.", figure)
    if weight_plots.has_clusters(model) and is_classifier(model):
        caption = "Clusters are regions of the data with their own weights, found without labels."
        what = "Tags" if has_tags(model) else "Classes"
        yield Section(f"{what} in each cluster", caption, weight_plots.plot_cluster_classes(model))


def _score_sections(subject: Subject) -> Iterator[Section]:
    outcomes = subject.outcomes
    if subject.comparison is not None:
        caption = "All methods were trained and tested on the same splits."
        yield Section("Comparison", caption, score_plots.plot_comparison(subject.comparison))
    if outcomes is None:
        return
    if outcomes.has_tags:
        caption = "Sound probabilities lie on the dashed line. Each tag of each sample counts once."
        yield Section("Calibration", caption, score_plots.draw_calibration(outcomes))
        return
    if outcomes.classes is None:
        caption = "A perfect prediction lies on the dashed line."
        yield Section("Predictions", caption, score_plots.draw_predictions(outcomes))
        return
    caption = "The numbers count samples; the shade is their share of the true class."
    yield Section("Confusion", caption, score_plots.draw_confusion(outcomes))
    if outcomes.confidence is not None:
        caption = "Dots below the dashed line are overconfident. The numbers count samples."
        yield Section("Calibration", caption, score_plots.draw_calibration(outcomes))


def _first_photo(subject: Subject) -> object:
    samples = subject.given or subject.training
    return samples and samples.photo(0)
