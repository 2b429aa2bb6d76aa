"""The loss and its gradient on tiles, against dense NumPy and finite differences."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

from lmkl_dask.gp import learning
from lmkl_dask.gp.priors import Parameters
from lmkl_dask.kernels import Gaussian
from tests.problems import blobs, classifier, regressor, waves


def at_the_start(monkeypatch, model, check, *data, **more):
    """Runs `check(objective, parameters)` where the fit would begin to optimize."""
    original, checked = learning._optimize, []

    def optimize(problem, objective, means, *rest):
        classes = objective.observed.y.shape[1] * problem.targets.classification
        missing = not objective.traits.present.all()
        checked.append(check(objective, Parameters(problem.settings, means, classes, missing)))
        return original(problem, objective, means, *rest)

    monkeypatch.setattr(learning, "_optimize", optimize)
    model.set_params(max_iter=0).fit(*data, **more)
    (result,) = checked
    return result


def dense_gram(views):
    return np.stack([np.exp(-cdist(view, view, "sqeuclidean") / 9) for view in views.values()])


@pytest.mark.parametrize("tile_size", [23, 32])
def test_published_loss_and_gradient_equal_dense_numpy(monkeypatch, session, tile_size):
    (views, labels), clusters = blobs(65), np.arange(65) % 4
    alpha = np.random.default_rng(1).uniform(0.3, 1.5, (2, 4))

    def check(objective, parameters):
        weights = parameters.weights(np.zeros(len(parameters)))
        return objective.evaluate(weights.replace({"alpha": alpha[..., None]}), 0.0)

    model = classifier(recipe="paper", kernels=Gaussian(width=3), tile_size=tile_size)
    loss, gradient = at_the_start(monkeypatch, model, check, views, labels, clusters=clusters)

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
def test_leaving_out_equals_fitting_without_the_group(monkeypatch, group_size):
    (views, labels), groups = blobs(42), np.arange(42) // group_size

    def check(objective, parameters):
        return objective.evaluate(parameters.weights(np.zeros(len(parameters))), 0.0)[0]

    model = classifier(recipe="paper", objective="loo", kernels=Gaussian(width=3), tile_size=8)
    loss = at_the_start(monkeypatch, model, check, views, labels, groups=groups)

    matrix, y = dense_gram(views).mean(axis=0) + 0.01 * np.eye(42), 2 * np.eye(3)[labels] - 1
    expected = 0.0
    for row in range(42):
        rest = groups != groups[row]
        mean = matrix[row, rest] @ np.linalg.solve(matrix[np.ix_(rest, rest)], y[rest])
        expected -= log_softmax(2 * mean)[labels[row]]
    assert loss == pytest.approx(expected, rel=1e-8)


VARIANTS = {
    "default": {},
    "paper": {"recipe": "paper", "alpha_prior": 0.5},
    "likelihood": {"objective": "likelihood"},
    "soft, rank 2": {"soft_clusters": True, "rank": 2},
    "per sample": {"clustering": "sample"},
    "linear": {"kernels": {"a": "linear", "b": "rbf"}},
}


@pytest.mark.parametrize("make", [classifier, regressor])
@pytest.mark.parametrize("awkward", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
def test_gradient_matches_finite_differences(monkeypatch, make, awkward, variant):
    rng, (views, y) = np.random.default_rng(2), (blobs if make is classifier else waves)(45)
    more = {}
    if awkward:
        views["a"][:6] = views["b"][6:11] = np.nan
        views["a"][-1], views["b"][-1] = views["a"][-2], views["b"][-2]
        more = {"groups": rng.integers(20, size=45), "sample_weight": rng.uniform(0.5, 2, 45)}

    def check(objective, parameters):
        def evaluate(vector):
            value = objective.evaluate(parameters.weights(vector), 0.0)
            return parameters.with_priors(vector, *value)

        point, *directions = 0.3 * rng.normal(size=(4, len(parameters)))
        slopes = [
            (evaluate(point + 1e-5 * d)[0] - evaluate(point - 1e-5 * d)[0]) / 2e-5
            for d in directions
        ]
        return directions @ evaluate(point)[1], slopes

    model = make(tile_size=16, **VARIANTS[variant])
    np.testing.assert_allclose(
        *at_the_start(monkeypatch, model, check, views, y, **more), rtol=1e-4
    )
