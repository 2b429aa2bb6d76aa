"""Fits a layer for each kernel on each view, with the scaling and the shape that suit it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmkl_dask.arrays import Array, Rows
from lmkl_dask.data.checks import MISSING, row_states
from lmkl_dask.data.scaling import Scaling
from lmkl_dask.errors import DataWarning
from lmkl_dask.execution.graph import Graph
from lmkl_dask.gp.likelihoods import Likelihood
from lmkl_dask.gp.plan import FOLDS
from lmkl_dask.gp.planning.planner import has_room_for_linear_terms
from lmkl_dask.gp.planning.timing import choosing_seconds
from lmkl_dask.gp.problem import Problem
from lmkl_dask.gp.selection.sampling import SampledRows
from lmkl_dask.gp.selection.scalings import Examples, candidates, choose_scaling
from lmkl_dask.gp.selection.shapes import Selection, choose_shapes
from lmkl_dask.gram.layers import Layer, as_trained, fit_layers, scalings_by_view
from lmkl_dask.kernels import Kernel

_TRIAL_SHARE = 0.5
"""Of the time that is left for learning."""


def choose_layers(problem: Problem, sampled: SampledRows) -> Selection:
    """Fit every kernel on the reference set. A view that is absent or constant is left out.

    When time is short, each view gets the first choice of scaling and shape, without trials.
    """
    settings = problem.settings
    session = problem.session
    graph = Graph()
    tasks = []
    scalings = scalings_by_view(settings.scaling, problem.data.views)
    observed = problem.observed(sampled.entries)
    tries = _has_time(problem)
    folds = problem.data.folds(FOLDS)[sampled.entries]
    references = sampled.reference()
    for at, view in enumerate(problem.data.views):
        if not problem.data.present[:, at].any():
            _warn(f"View {view!r} is missing in every training sample, and gets no weight.")
            continue
        own = tuple((name, one) for name, (of, one) in problem.inputs.kernels.items() if of == view)
        if scalings[view] == "auto":
            scalings[view] = problem.inputs.samples.attributes.get(view, {}).get("scaling", "auto")
        examples = Examples(sampled.rows[at], observed, folds)
        tasks.append(
            graph.add(
                _view_layers,
                at,
                own,
                *session.share([examples, references[at]]),
                sampled.size,
                scalings[view],
                settings.normalize_kernels,
                problem.likelihood,
                tries,
            )
        )
    layers = [layer for own in session.compute(graph, tasks, "scale") for layer in own]
    free = {view for view in problem.inputs.unnamed if scalings[view] == "auto"}
    layers = _varying(layers) or layers
    return _shaped(problem, layers, free, sampled) if _has_time(problem) else Selection(layers)


def _has_time(problem: Problem) -> bool:
    seconds = choosing_seconds(problem.inputs.shape, problem.session.resources().cores)
    return seconds < _TRIAL_SHARE * problem.deadline.seconds_left


def _shaped(
    problem: Problem, layers: list[Layer], views: set[str], sampled: SampledRows
) -> Selection:
    settings = problem.settings
    session = problem.session
    graph = Graph()
    free = tuple(at for at, layer in enumerate(layers) if layer.name in views)
    if not (free and settings.widths == "learned" and settings.noise == "learned"):
        return Selection(layers)
    room = has_room_for_linear_terms(problem.inputs.shape, settings, session, problem.plan)
    rows = sampled.reference()
    observed = problem.observed(sampled.entries[: sampled.size])
    given = [tuple(layers), free, tuple(rows), problem.likelihood, observed]
    task = graph.add(choose_shapes, *session.share(given), len(problem.data), room)
    return session.compute(graph, [task], "shape")[0]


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
    reference: Rows,
    count: int,
    scaling: str,
    normalize: bool,
    likelihood: Likelihood,
    tries: bool,
) -> list[Layer]:
    # A scaling that was given is meant for the first kernel on Euclidean features, and its like.
    first = next((at for at, (_, kernel) in enumerate(kernels) if kernel.euclidean), len(kernels))
    spared = {name for name, kernel in kernels[first:] if not kernel.euclidean}

    def fit(name: str, kernel: Kernel, scaling: str | Scaling) -> Layer:
        if scaling == "auto" and not tries:
            scaling = candidates(likelihood, examples.rows.shape[1])[0]
        elif scaling == "auto":
            present = row_states(examples.rows) < MISSING
            own = examples.take(present)
            own = own._replace(rows=as_trained(own.rows))
            gram = _Gram(name, kernel, normalize)
            known = as_trained(reference[row_states(reference) < MISSING])
            scaling = choose_scaling(own, present[:count].sum(), known, gram, likelihood)
        scaling = "none" if name in spared else scaling
        return Layer(name, position, kernel, reference, scaling, normalize)

    return fit_layers(kernels, scaling, fit)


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
