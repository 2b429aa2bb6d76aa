"""Other tools on the same views, each centred and scaled to a mean squared distance of 1."""

import numpy as np
import xarray as xr
from measuring import timed
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC


def scaled(data: xr.Dataset, like: xr.Dataset) -> list[np.ndarray]:
    pairs = [(data[name].values, like[name].values) for name in like]
    return [(new - old.mean(axis=0)) / np.sqrt(2 * old.var(axis=0).sum()) for new, old in pairs]


def svc(train: xr.Dataset, test: xr.Dataset) -> np.ndarray:
    machine = SVC(C=10).fit(np.hstack(scaled(train, train)), train["label"])
    return machine.predict(np.hstack(scaled(test, train)))


def linear_probe(train: xr.Dataset, test: xr.Dataset) -> np.ndarray:
    probe = LogisticRegressionCV(Cs=[1, 10, 100, 1000], cv=3, max_iter=300)
    probe.fit(np.hstack(scaled(train, train)), train["label"])
    return probe.predict(np.hstack(scaled(test, train)))


def nearest_neighbours(train: xr.Dataset, test: xr.Dataset) -> np.ndarray:
    voter = KNeighborsClassifier(weights="distance")
    search = GridSearchCV(voter, {"n_neighbors": [5, 10, 20]}, cv=3)
    search.fit(np.hstack(scaled(train, train)), train["label"])
    return search.predict(np.hstack(scaled(test, train)))


def himalaya(train: xr.Dataset, test: xr.Dataset) -> np.ndarray:
    from himalaya.kernel_ridge import MultipleKernelRidgeCV

    def kernels(data: xr.Dataset) -> np.ndarray:
        pairs = zip(scaled(data, train), scaled(train, train), strict=True)
        return np.stack([rbf_kernel(rows, cols, gamma=1) for rows, cols in pairs])

    classes, codes = np.unique(train["label"], return_inverse=True)
    quiet = {"progress_bar": False}
    model = MultipleKernelRidgeCV("precomputed", solver="hyper_gradient", solver_params=quiet, cv=3)
    model.fit(kernels(train), 2 * np.eye(len(classes), dtype=np.float32)[codes] - 1)
    return classes[model.predict(kernels(test)).argmax(axis=1)]


def gpytorch_seconds(data: xr.Dataset, clusters: int) -> float:
    """One exact loss and gradient of the published model, in float64."""
    import gpytorch
    import torch

    views = [torch.tensor(view) for view in scaled(data, data)]
    regions = MiniBatchKMeans(clusters, random_state=0).fit_predict(np.hstack(views))
    targets = 2 * torch.eye(10, dtype=torch.float64)[data["label"].values.astype(int)] - 1
    alpha = torch.ones(len(views), clusters, dtype=torch.float64, requires_grad=True)
    kernel = gpytorch.kernels.RBFKernel().double().initialize(lengthscale=0.5**0.5)
    kernel.requires_grad_(False)

    def evaluate() -> None:
        pairs = zip(alpha[:, regions], views, strict=True)
        matrix = sum(torch.outer(gate, gate) * kernel(view).to_dense() for gate, view in pairs)
        noisy = gpytorch.add_diagonal(matrix, torch.tensor([0.01], dtype=torch.float64))
        with gpytorch.settings.max_cholesky_size(len(targets)):
            fit, log_determinant = noisy.inv_quad_logdet(targets, logdet=True)
        (fit + targets.shape[1] * log_determinant).backward()

    return timed(evaluate, 2)[0]
