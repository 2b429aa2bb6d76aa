"""Small seeded problems for the solvers."""

import numpy as np
from scipy.spatial.distance import cdist

from lmkl_dask.mkl.solvers.svm import SvmProblem

TASKS = ["two classes", "three classes", "regression"]


def squared_distances(features):
    """One matrix per feature."""
    return np.array([cdist(one[:, None], one[:, None], "sqeuclidean") for one in features.T])


def toy(task, seed=0, n_samples=60, n_kernels=5, cost=10.0, tol=1e-6):
    """Features, a Gaussian kernel for each, and a problem that depends on the first two."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n_samples, n_kernels))
    signal = np.sin(2 * features[:, 0]) + features[:, 1] + 0.2 * rng.normal(size=n_samples)
    targets = {
        "regression": signal[:, None],
        "two classes": np.sign(signal)[:, None],
        "three classes": 2 * np.eye(3)[np.digitize(signal, [-0.5, 0.5])] - 1,
    }[task]
    epsilon = 0.1 if task == "regression" else None
    problem = SvmProblem(targets, np.full(n_samples, cost), epsilon, tol)
    return features, np.exp(-squared_distances(features)), problem


def central_differences(function, point, step=1e-3):
    moves = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + move) - function(point - move)) / (2 * step) for move in moves]
    return np.array(slopes).reshape(*point.shape, *np.shape(slopes[0]))


def basis_of(expansion, grams):
    """`grams` is (kernel, sample, training sample)."""
    return expansion.basis(lambda k: grams[k][:, expansion.samples_of(k)], grams.shape[1])


def outputs_of(expansion, grams):
    return expansion.outputs(basis_of(expansion, grams))


def never_rises(history):
    return np.all(np.diff(history) <= 1e-9 * np.abs(history).max())
