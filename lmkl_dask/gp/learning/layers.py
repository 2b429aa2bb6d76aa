"""Fits a layer for each kernel on each view, with the scaling and the shape that suit it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.data.scaling import Scaling
from lmkl_dask.errors import DataWarning
from lmkl_dask.execution.graph import Graph
from lmkl_dask.gp.learning.reference import Drawn
from lmkl_dask.gp.learning.scalings import FOLDS, Choice, Examples, choose_scaling
from lmkl_dask.gp.learning.shapes import Shapes, choose_shapes, linear_scaling
from lmkl_dask.gp.likelihoods import Likelihood
from lmkl_dask.gp.planner import has_room_for_linear_terms
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gp.training_set import TrainingSet
from lmkl_dask.gp.weights import Levels
from lmkl_dask.gram.layers import LINEAR, Layer, as_trained, fit_layers, scalings_by_view
from lmkl_dask.kernels import Kernel


class Chosen(NamedTuple):
    """The fields of `Shapes`, and then `unseen`.

    Where columns are weighed, `unseen` has the layers once more for each fold, with weights that
    have not seen its labels.
    """

    layers: list[Layer]
    levels: Levels | None
    steep: bool
    unseen: list[list[Layer]]


def choose_layers(problem: Problem, drawn: Drawn) -> Chosen:
    """Fit every kernel on the reference set. A view that is absent or constant is left out."""
    settings, session, graph, tasks = problem.settings, problem.session, Graph(), {}
    scalings = scalings_by_view(settings.scaling, problem.data.views)
    observed, folds = problem.observed(drawn.entries), folds_of(problem.data, drawn.entries)
    for at, view in enumerate(problem.data.views):
        if not problem.data.present[:, at].any():
            _warn(f"View {view!r} is missing in every training sample, and gets no weight.")
            continue
        own = tuple((name, one) for name, (of, one) in problem.inputs.kernels.items() if of == view)
        if scalings[view] == "auto":
            scalings[view] = problem.inputs.samples.attributes.get(view, {}).get("scaling", "auto")
        choices = (scalings[view], settings.normalize_kernels, problem.likelihood)
        (examples,) = session.share([Examples(drawn.rows[at], observed, folds)])
        tasks[at] = graph.add(_view_layers, at, own, examples, drawn.size, *choices)
    found = dict(zip(tasks, session.compute(graph, list(tasks.values()), "scale"), strict=True))
    layers = [layer for own, _ in found.values() for layer in own]
    free = {view for view in problem.inputs.unnamed if scalings[view] == "auto"}
    shapes = _shaped(problem, _varying(layers) or layers, free, drawn)
    unseen = tuple((at, one.unseen) for at, (_, one) in found.items() if one and one.unseen)
    if not unseen:
        return Chosen(*shapes, [])
    given = [tuple(shapes.layers), tuple(drawn.reference()[1]), unseen, problem.likelihood]
    graph, shared = Graph(), session.share(given)
    others = [graph.add(_without_fold, *shared, fold) for fold in range(FOLDS)]
    return Chosen(*shapes, session.compute(graph, others))


def _shaped(problem: Problem, layers: list[Layer], views: set[str], drawn: Drawn) -> Shapes:
    settings, session, graph = problem.settings, problem.session, Graph()
    free = tuple(at for at, layer in enumerate(layers) if layer.name in views)
    if not (free and settings.widths == "learned" and settings.noise == "learned"):
        return Shapes(layers)
    room = has_room_for_linear_terms(problem.inputs.shape, settings, session, problem.plan)
    entries, rows = drawn.reference()
    given = [tuple(layers), free, tuple(rows), problem.likelihood, problem.observed(entries)]
    task = graph.add(choose_shapes, *session.share(given), len(problem.data), room)
    return session.compute(graph, [task], "shape")[0]


def folds_of(data: TrainingSet, entries: Array) -> Array:
    """By content, so that the order of the rows does not matter; a group stays together."""
    groups = data.groups[entries]
    return np.where(groups >= 0, groups % FOLDS, (data.hashes[entries] % FOLDS).astype(int))


def _without_fold(
    layers: Sequence[Layer],
    views: Sequence[Rows],
    unseen: Sequence[tuple[int, list[Scaling]]],
    likelihood: Likelihood,
    fold: int,
) -> list[Layer]:
    def rescaled(layer: Layer) -> Layer:
        scaling, raw = dict(unseen)[layer.position][fold], views[layer.position]
        if layer.name.endswith(LINEAR):
            scaling = linear_scaling(scaling, raw, likelihood, weighed=True)
        return layer.rescaled(scaling, raw)

    return [rescaled(layer) if layer.scaling.weighs else layer for layer in layers]


def _varying(layers: list[Layer]) -> list[Layer]:
    kept = []
    for layer in layers:
        if layer.variance <= 1e-12 * layer.diagonal_mean:
            _warn(f"View {layer.name!r} is constant, and gets no weight.")
            continue
        kept.append(layer)
        if layer.exponential and layer.variance < 1e-3:
            _warn(f"The Gram matrix of {layer.name!r} is nearly constant; its width is too large.")
        if layer.exponential and layer.similarity < 1e-3:
            _warn(
                f"The Gram matrix of {layer.name!r} is nearly the identity; its width is too small."
            )
    return kept


def _warn(text: str) -> None:
    warnings.warn(text, DataWarning, stacklevel=2)


def _view_layers(
    position: int,
    kernels: Sequence[tuple[str, Kernel]],
    examples: Examples,
    count: int,
    scaling: str,
    normalize: bool,
    likelihood: Likelihood,
) -> tuple[list[Layer], Choice | None]:
    """Also the choice of the scaling, if there was one."""
    # A scaling that was given is meant for the first kernel on Euclidean features, and its like.
    first = next((at for at, (_, kernel) in enumerate(kernels) if kernel.euclidean), len(kernels))
    spared = {name for name, kernel in kernels[first:] if not kernel.euclidean}
    reference, choice = examples.rows[:count], None

    def fit(name: str, kernel: Kernel, scaling: str | Scaling) -> Layer:
        nonlocal choice
        if scaling == "auto":
            present = row_states(examples.rows) < MISSING
            own = examples.take(present)
            own, gram = own._replace(rows=as_trained(own.rows)), _Gram(name, kernel, normalize)
            choice = choose_scaling(own, present[:count].sum(), gram, likelihood)
            scaling = choice.scaling
        scaling = "none" if name in spared else scaling
        return Layer(name, position, kernel, reference, scaling, normalize)

    return fit_layers(kernels, scaling, fit), choice


@dataclass(frozen=True)
class _Gram:
    name: str
    kernel: Kernel
    normalize: bool

    def __call__(self, scaled: Rows) -> Array:
        """In float32, which is enough to compare."""
        layer = Layer(self.name, 0, self.kernel, scaled, "none", self.normalize)
        features = layer.prepare(scaled, np.ones(scaled.shape[0], bool), np.float32)
        return layer.tile(features, features)
