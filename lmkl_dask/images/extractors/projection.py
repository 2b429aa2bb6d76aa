"""Principal components, which keep sets of descriptors small enough to match."""

from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.decomposition import PCA

from lmkl_dask.arrays import Array
from lmkl_dask.errors import InputError


def pooled(kind: str, samples: Sequence[Array], least: int) -> Array:
    """The descriptors of all sampled images, if enough of them differ."""
    descriptors = np.concatenate(samples)
    distinct = len(np.unique(descriptors, axis=0))
    if distinct < least:
        raise InputError(
            f"Extractor {kind!r} needs {least} distinct descriptors to learn from, and the images "
            f"give {distinct}. Add images with more detail, or choose other features."
        )
    return descriptors


def learn_projection(kind: str, samples: Sequence[Array], components: int) -> dict[str, Array]:
    descriptors = pooled(kind, samples, components + 1).astype(np.float64)
    fitted = PCA(components, svd_solver="covariance_eigh").fit(descriptors)
    return {"mean": fitted.mean_, "axes": fitted.components_}


def project(descriptors: Array, learned: Mapping[str, Array]) -> Array:
    return (descriptors - learned["mean"]) @ learned["axes"].T
