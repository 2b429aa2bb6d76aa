"""The likelihood of tags, against SciPy's optimizer and finite differences."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.stats import bernoulli

from lmkl_dask.data.checks import scan
from lmkl_dask.execution.session import current_session
from lmkl_dask.gp.learning.leave_one_out import HeldOut
from lmkl_dask.gp.likelihoods import Tags
from lmkl_dask.gp.training_set import training_set
from tests.problems import tagged


def data_of(views, tags, weights=None):
    cells = scan(current_session(), views)
    return training_set(views, cells, sparse.csr_array(tags, dtype=float), weights)


@pytest.mark.parametrize("centred", [True, False])
def test_gradient_matches_finite_differences(centred):
    """One tag is never set, and one is predicted so badly that its slope is at the bound."""
    rng, (views, tags) = np.random.default_rng(1), tagged(80)
    data = data_of(views, np.column_stack([tags, np.zeros(80)]), rng.uniform(0.5, 2, 80))
    likelihood = Tags(data, centred, True)
    observed = likelihood.observed(data, slice(None))
    mean = observed.y * [0.5, -0.5, 0.5, 1] + 0.4 * rng.normal(size=(80, 4))

    def loss(mean):
        held = HeldOut(observed.y - mean, np.ones(80), [])
        return likelihood.loss(held, observed, likelihood.starting_calibration())

    for step in 1e-5 * rng.normal(size=(3, 80, 4)):
        change = (loss(mean + step)[0] - loss(mean - step)[0]) / 2
        assert np.vdot(loss(mean)[1], step) == pytest.approx(change, rel=1e-4)


def test_each_tag_gets_the_curve_that_fits_it_best():
    rng, (views, tags) = np.random.default_rng(1), tagged(5000)
    data = data_of(views, tags)
    likelihood = Tags(data, True, True)
    observed = likelihood.observed(data, slice(None))
    mean = observed.y * [0.5, 0.1, 0.3] + [0.7, 0.15, 0.3] * rng.normal(size=tags.shape)
    held = HeldOut(observed.y - mean, np.ones(5000), [])
    calibration = likelihood.calibrated(held, observed, likelihood.starting_calibration())
    found = likelihood.expected(likelihood.decode(mean, calibration))
    for x, tag, own in zip(mean.T, tags.T, found.T, strict=True):

        def curve(point, x=x):
            return 1 / (1 + np.exp(-point[0] - point[1] * x))

        best = minimize(lambda point, y=tag: -bernoulli.logpmf(y, curve(point)).mean(), [0, 1])
        np.testing.assert_allclose(own, curve(best.x), atol=0.005)


def test_a_subset_to_learn_on_has_even_the_rarest_tag():
    views, tags = tagged(1000)
    tags[:, 2] = np.arange(1000) < 3
    data = data_of(views, tags)
    assert tags[data.rows[data.draw_to_learn(20)], 2].sum() >= 2
