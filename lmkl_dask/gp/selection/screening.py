"""Compares kernels on a few hundred samples, before anything is learned."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from lmkl_dask.arrays import Array, spans
from lmkl_dask.errors import InputError
from lmkl_dask.gp.learning.leave_one_out import Folds, HeldOut, invert
from lmkl_dask.gp.likelihoods import Likelihood, Observed

NOISE = 0.4
"""For comparisons that do not tune it."""
_CLEAR_GAIN = 5.0
"""In nats."""
_PAIRS = 512


def is_better(candidate: float, current: float, handicap: float = 0.0) -> bool:
    """The one rule of selection: a candidate must lower the held-out loss by a clear margin."""
    return candidate + handicap < current - _CLEAR_GAIN


class Tuned(NamedTuple):
    """The least leave-one-out loss of a kernel, the noise that gives it, and the predictions."""

    loss: float
    noise: float
    held: HeldOut


class Screen:
    """Leave-one-out losses on the `observed` samples, in nats."""

    def __init__(self, likelihood: Likelihood, observed: Observed) -> None:
        self.likelihood, self.observed = likelihood, observed
        self._folds = Folds(observed.groups)

    def loss(self, gram: Array, noise: float = NOISE) -> float:
        """With an intercept, as in the model; else the kernel that best mimics one would win."""
        try:
            inverse = invert(gram + 1, noise / self.observed.weights)
        except InputError:
            return np.inf
        residual = self._folds.predict(inverse, self.observed.y.astype(gram.dtype)).residual
        if not np.isfinite(residual).all():
            return np.inf
        return self.likelihood.screening_loss(residual.astype(float), self.observed)

    def tuned(self, gram: Array, noises: Array) -> Tuned:
        """One eigendecomposition serves all `noises`. Samples count alike here."""
        folds = self._folds
        found = []
        values, vectors = linalg.eigh(gram + 1, driver="evd")
        inverses, turned = 1 / (values.clip(0) + noises[:, None]), vectors.T @ self.observed.y
        # Only the entries of each inverse that the folds need, a few at a time.
        pairs = [(folds.rows[at], folds.cols[at]) for at in spans(len(folds.rows), _PAIRS)]
        entries = np.hstack([inverses @ (vectors[i] * vectors[j]).T for i, j in pairs])
        for noise, inverse, own in zip(noises, inverses, entries, strict=True):
            held = folds.hold_out(own, vectors @ (inverse[:, None] * turned))
            loss = self.likelihood.screening_loss(held.residual, self.observed)
            found.append(Tuned(loss, float(noise), held))
        return min(found, key=lambda one: one.loss)
