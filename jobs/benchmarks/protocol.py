"""The accuracy protocol: the public sets, their splits, and the tuned baselines."""

from pathlib import Path

import numpy as np
import xarray as xr
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from lmkl_dask import read
from lmkl_dask.data.dataset import make_dataset
from lmkl_dask.data.examples import spoil

MULTI_VIEW = {
    "mfeat": ("mfeat", {"header": True, "label": "last"}),
    "pie": ("pie/PIE_face_10.mat", {}),
    "scene15": ("scene15/Scene-15.mat", {}),
    "landuse21": ("landuse21/LandUse-21.mat", {}),
    "100leaves": ("100leaves/100leaves.mat", {}),
    "cub": ("cub/cub_googlenet_doc2vec_c10.mat", {}),
    "prokaryotic": ("prokaryotic/prokaryotic.mat", {}),
}
CLEAN_ONLY = {
    "bbcsport": ("bbcsport/BBCSport.mat", {}),
    "pima": ("pima/pima-indians-diabetes.csv", {"label": "last"}),
    "liver": ("liver/bupa.data", {"label": "last"}),
    "ionosphere": ("ionosphere/ionosphere.csv", {"label": "last"}),
    "sonar": ("sonar/sonar.csv", {"label": "last"}),
    "banana": ("banana/banana.dat", {}),
}
CONDITIONS = ("clean", "babble", "scramble")
SEEDS = (0, 1, 2)
GAMMAS, COSTS, PENALTIES = (0.25, 1, 4), (1, 10, 100), (0.003, 0.03, 0.3)


def in_memory(path: Path, dtype: type = float, **options: object) -> xr.Dataset:
    data = read(path, **options)
    views = {str(name): np.asarray(data[name], dtype) for name in data}
    return make_dataset(views, data["label"].to_numpy())


def public_set(folder: Path, name: str) -> xr.Dataset:
    path, options = (MULTI_VIEW | CLEAN_ONLY)[name]
    return in_memory(folder / path, **options)


def split(data: xr.Dataset, condition: str, seed: int) -> tuple[xr.Dataset, xr.Dataset, np.ndarray]:
    """Corrupts the whole set, then splits it. Also says which test views are spoiled."""
    count, labels = data.sizes["sample"], data["label"].to_numpy()
    spoiled = np.zeros((count, len(data)), bool)
    if condition != "clean":
        data, spoiled = spoil(data, condition, seed=seed)
    size = min(int(0.6 * count), 600)
    seen, unseen = train_test_split(
        np.arange(count), train_size=size, stratify=labels, random_state=seed
    )
    return data.isel(sample=seen), data.isel(sample=unseen[:1500]), spoiled[unseen[:1500]]


def side_by_side(data: xr.Dataset) -> np.ndarray:
    return np.hstack([view.to_numpy() for view in data.values()])


def trees(train: xr.Dataset, test: xr.Dataset) -> np.ndarray:
    forest = ExtraTreesClassifier(500, random_state=0)
    return forest.fit(side_by_side(train), train["label"].to_numpy()).predict(side_by_side(test))


def logistic(train: xr.Dataset, test: xr.Dataset) -> np.ndarray:
    """On standardised columns, with the cost tuned by 3-fold cross-validation."""
    search = GridSearchCV(LogisticRegression(max_iter=300), {"C": [0.01, 0.1, 1, 10]}, cv=3)
    model = make_pipeline(StandardScaler(), search)
    return model.fit(side_by_side(train), train["label"].to_numpy()).predict(side_by_side(test))


class Baselines:
    """One RBF kernel per standardised view, averaged."""

    def __init__(self, train: xr.Dataset, test: xr.Dataset) -> None:
        self.labels, self._distances = train["label"].to_numpy(), []
        for name in train:
            scaler = StandardScaler().fit(train[name].values)
            seen, unseen = (scaler.transform(part[name].values) for part in (train, test))
            both = euclidean_distances(np.vstack([seen, unseen]), seen, squared=True)
            self._distances.append(both / both[: len(seen)].mean())

    def kernels(self, gamma: float) -> list[np.ndarray]:
        """Training against training, and test against training."""
        mean = sum(np.exp(-gamma * one) for one in self._distances) / len(self._distances)
        return np.split(mean, [len(self.labels)])

    def tuned_svc(self) -> tuple[SVC, np.ndarray, np.ndarray]:
        """Unfitted, with its two kernel matrices."""
        kernels = [self.kernels(gamma) for gamma in GAMMAS]
        choices = [(SVC(C=c, kernel="precomputed"), *pair) for pair in kernels for c in COSTS]
        return max(choices, key=lambda one: cross_val_score(*one[:2], self.labels, cv=3).mean())

    def svc(self) -> np.ndarray:
        machine, seen, unseen = self.tuned_svc()
        return machine.fit(seen, self.labels).predict(unseen)

    def ridge(self) -> np.ndarray:
        classes, codes = np.unique(self.labels, return_inverse=True)
        targets, best, answer = np.eye(len(classes))[codes], -1.0, None
        for gamma in GAMMAS:
            seen, unseen = self.kernels(gamma)
            for penalty in PENALTIES:
                inverse = np.linalg.inv(seen + penalty * np.eye(len(seen)))
                solved = inverse @ targets
                held_out = targets - solved / np.diagonal(inverse)[:, None]
                if (score := np.mean(held_out.argmax(axis=1) == codes)) > best:
                    best, answer = score, (unseen, solved)
        return classes[(answer[0] @ answer[1]).argmax(axis=1)]
