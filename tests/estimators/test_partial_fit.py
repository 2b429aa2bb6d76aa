"""Added samples are matched to the model's targets, and keep their groups apart."""

from copy import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from lmkl_dask import make_dataset
from lmkl_dask.errors import InputError
from lmkl_dask.estimators.method import method_of
from tests.problems import regressor, waves

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUICK = {"max_iter": 2, "scaling": "standard"}


def two_targets(seed):
    views, y = waves(40, seed)
    return views, pd.DataFrame({"low": y, "high": y + 100})


@pytest.fixture(scope="module")
def model():
    return regressor(**QUICK).fit(*two_targets(0))


def test_added_targets_are_matched_by_name(model):
    X, y = two_targets(1)
    assert_allclose(copy(model).partial_fit(X, y[["high", "low"]]).predict(X), y, atol=1.5)
    with pytest.raises(InputError, match="has the targets"):
        copy(model).partial_fit(X, y.rename(columns={"high": "other"}))


def test_weights_are_not_held_for_targets_that_changed_places(model):
    X, y = two_targets(1)
    method = method_of(regressor(**QUICK))
    assert method.holding(make_dataset(X, y), model)[1] == []
    assert method.holding(make_dataset(X, y[["high", "low"]]), model)[1] == ["classes"]


def test_samples_without_a_group_stay_alone():
    model = regressor(**QUICK).fit(*waves(30), groups=[None] * 25 + ["g"] * 5)
    model.partial_fit(*waves(10, 1), groups=[None] * 6 + ["g", "g", "h", "h"])
    model.partial_fit(*waves(10, 2))
    sizes = np.unique(model.model_.labels.groups, return_counts=True)[1]
    assert sorted(sizes) == [1] * 41 + [2, 7]
