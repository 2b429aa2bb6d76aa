"""Gives a fusion to a stored model that has none, from its basis alone."""

from dataclasses import replace

import numpy as np

from lmkl_dask.arrays import Array
from lmkl_dask.execution.graph import Graph
from lmkl_dask.execution.session import ThreadSession
from lmkl_dask.execution.threads import one_blas_thread
from lmkl_dask.gp.fusion.fit import FusionInputs, fit_fusion
from lmkl_dask.gp.likelihoods import Observed
from lmkl_dask.gp.model import Model

_MOST_SAMPLES = 1500


def with_fusion(model: Model, groups: Array | None) -> Model:
    """It changes only the predictions of samples that lack views. `groups` are the basis's."""
    posterior, likelihood, session = model.posterior, model.likelihood, ThreadSession()
    total, graph = len(posterior.gates), Graph()
    rows = np.random.default_rng(0).permutation(total)[:_MOST_SAMPLES]
    points = posterior.basis.take(rows)
    with one_blas_thread():
        (y,) = session.compute(graph, [posterior.means(session, model.kernel)(graph, points)])
        # The exact solver's targets follow from (K + noise) a = Y. For others the mean stands in.
        if model.plan.solver == "exact" and not likelihood.needs_variance:
            y = y + points.noise[:, None] * posterior.coefficients[rows]
        values = y if likelihood.needs_variance else y * likelihood.scale + likelihood.centre
        if likelihood.has_classes:
            values = np.eye(y.shape[1])[values.argmax(axis=1)]
        ones = np.ones(len(rows))
        groups = np.full(len(rows), -1) if groups is None else groups[rows]
        observed = Observed(likelihood.encode(values), values, ones, ones, 0 * ones, groups)
        inputs = FusionInputs(likelihood, observed, total, 0.0, True, 0)
        fusion = fit_fusion(session, Graph(), model.kernel, posterior, points, [], inputs)
    return replace(model, fusion=fusion)
