"""The loss and its gradient on tiles, against dense NumPy and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

from lmkl_dask.data.checks import scan
from lmkl_dask.execution.session import current_session
from lmkl_dask.gp.kernel.clusters import Centroids, find_clusters
from lmkl_dask.gp.kernel.gates.base import Structure
from lmkl_dask.gp.kernel.localized import gate_inputs
from lmkl_dask.gp.kernel.parameters import ParameterVector
from lmkl_dask.gp.kernel.reference import Reference
from lmkl_dask.gp.kernel.weights import starting_weights
from lmkl_dask.gp.learning.objective import Objective
from lmkl_dask.gp.likelihoods import Classes, Regression
from lmkl_dask.gp.settings import resolve_settings
from lmkl_dask.gp.training_set import training_set
from lmkl_dask.gram.layers import Layer, prepare
from lmkl_dask.gram.tensor import GramTensor, PreparedBlocks
from lmkl_dask.kernels import Gaussian, Linear
from tests.problems import blobs, classifier, waves


def objective_of(views, y, parameters, kernels=None, tile_size=16, dtype=float, **given):
    """The objective of some arrays, and its starting weights. Whole numbers are classes."""
    session, classes = current_session(), y.dtype.kind == "i"
    settings = resolve_settings(classifier(**parameters).get_params(), classes)
    values = np.eye(y.max() + 1)[y] if classes else y[:, None]
    data = training_set(views, scan(session, views), values, **given)
    likelihood = (Classes if classes else Regression)(data, settings.center_targets, False)
    rows = [view[data.rows] for view in views.values()]
    kernels = kernels or [Gaussian(width=3)] * len(views)
    layers = [Layer(name, at, kernels[at], rows[at]) for at, name in enumerate(views)]
    prepared = prepare(rows, layers)
    reference = Reference(layers, range(len(layers)), prepared, data.groups)
    inputs = gate_inputs(layers, reference, prepared, data.codes)
    regions = find_clusters(inputs.comparison.position, 4, False, settings.soft_clusters, 0)
    if settings.clustering == "sample":
        regions = Centroids(inputs.comparison.position)
    structure = Structure.of(layers, settings.joint_view, settings.intercept)
    weights = starting_weights(settings, structure, likelihood, inputs, regions)
    samples = PreparedBlocks.of(data.blocks(session, tile_size, slice(None)), layers)
    gram = GramTensor(samples, log=True, dtype=dtype)
    observed = likelihood.observed(data, slice(None))
    return Objective(gram, weights.features(inputs), likelihood, observed, settings), weights


def dense_gram(views):
    return np.stack([np.exp(-cdist(view, view, "sqeuclidean") / 9) for view in views.values()])


@pytest.mark.parametrize("tile_size", [23, 32])
def test_published_loss_and_gradient_equal_dense_numpy(session, tile_size):
    (views, labels), clusters = blobs(65), np.arange(65) % 4
    alpha = np.random.default_rng(1).uniform(0.3, 1.5, (2, 4))
    given = {"tile_size": tile_size, "clusters": clusters}
    objective, weights = objective_of(views, labels, {"recipe": "paper"}, **given)
    weights = replace(weights, clusters=replace(weights.clusters, alpha=alpha[..., None]))
    loss, (gradient, *_) = objective.evaluate(weights)

    gram, gates, y = dense_gram(views), alpha[:, clusters], 2 * np.eye(3)[labels] - 1
    matrix = np.einsum("vi,vj,vij->ij", gates, gates, gram) + 0.01 * np.eye(65)
    inverse = np.linalg.inv(matrix)
    w = (3 * inverse - inverse @ y @ y.T @ inverse) / 2
    expected = 2 * np.einsum("ij,vij,vj->vi", w, gram, gates) @ np.eye(4)[clusters]
    assert loss == pytest.approx(
        1.5 * np.linalg.slogdet(matrix)[1] + np.trace(y.T @ inverse @ y) / 2, rel=1e-8
    )
    np.testing.assert_allclose(gradient["alpha"][..., 0], expected, rtol=1e-8)


@pytest.mark.parametrize("group_size", [1, 3])
def test_leaving_out_equals_fitting_without_the_group(group_size):
    (views, labels), groups = blobs(42), np.arange(42) // group_size
    settings = {"recipe": "paper", "objective": "loo"}
    objective, weights = objective_of(views, labels, settings, tile_size=8, groups=groups)

    matrix, y = dense_gram(views).mean(axis=0) + 0.01 * np.eye(42), 2 * np.eye(3)[labels] - 1
    expected = 0.0
    for row in range(42):
        rest = groups != groups[row]
        mean = matrix[row, rest] @ np.linalg.solve(matrix[np.ix_(rest, rest)], y[rest])
        expected -= log_softmax(2 * mean)[labels[row]]
    assert objective.evaluate(weights)[0] == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("make", [blobs, waves])
def test_float32_gives_nearly_the_loss_and_gradient_of_float64(make):
    given = {"groups": np.arange(60) // 3}
    objective, weights = objective_of(*make(60), {}, **given)
    loss, gradients = objective.evaluate(weights)
    rounded, others = objective_of(*make(60), {}, dtype="float32", **given)[0].evaluate(weights)
    assert 0 < abs(rounded - loss) < 1e-3
    for gradient, other in zip(gradients, others, strict=True):
        for name in gradient:
            np.testing.assert_allclose(other[name], gradient[name], atol=1e-2)


VARIANTS = {
    "default": {},
    "paper": {"recipe": "paper", "alpha_prior": 0.5},
    "likelihood": {"objective": "likelihood"},
    "soft, rank 2": {"soft_clusters": True, "rank": 2},
    "per sample": {"clustering": "sample"},
    "linear": {},
}


@pytest.mark.parametrize("make", [blobs, waves])
@pytest.mark.parametrize("awkward", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
def test_gradient_matches_finite_differences(make, awkward, variant):
    """This covers every gate term that the default settings use."""
    rng, (views, y) = np.random.default_rng(2), make(45)
    more = {"kernels": [Linear(), Gaussian()]} if variant == "linear" else {}
    if awkward:
        views["a"][:6] = views["b"][6:11] = np.nan
        views["a"][-1], views["b"][-1] = views["a"][-2], views["b"][-2]
        more |= {"groups": rng.integers(20, size=45), "weights": rng.uniform(0.5, 2, 45)}
    objective, weights = objective_of(views, y, VARIANTS[variant], **more)
    parameters = ParameterVector(weights.groups, objective.context(weights))

    def evaluate(vector):
        value = objective.evaluate(weights.with_groups(parameters.groups(vector)))
        return parameters.with_priors(vector, *value)

    point, *directions = 0.3 * rng.normal(size=(4, len(parameters)))
    slopes = [
        (evaluate(point + 1e-5 * d)[0] - evaluate(point - 1e-5 * d)[0]) / 2e-5 for d in directions
    ]
    np.testing.assert_allclose(directions @ evaluate(point)[1], slopes, rtol=1e-4)
