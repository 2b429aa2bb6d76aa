import tomllib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from lmkl_dask import kernels as k
from lmkl_dask.errors import InputError
from lmkl_dask.kernels.names import assign_kernels, make_kernel

ROWS = np.random.default_rng(0).normal(size=(8, 3))


def test_a_job_file_expresses_the_algebra():
    job = tomllib.loads("""
        kind = "sum"
        kernels = [
            {kind = "multiple", factor = 0.5, kernel = {kind = "rbf", width = [1, 2, 3]}},
            {kind = "product", kernels = ["linear", "laplacian"]},
            {kind = "mapped", function = "abs", kernel = {kind = "power", kernel = "chi2"}},
        ]
    """)
    written = (
        0.5 * k.Gaussian([1, 2, 3])
        + k.Linear() * k.Laplacian()
        + k.Mapped(k.ChiSquared() ** 2, np.abs)
    )
    assert_allclose(make_kernel(job).fit(ROWS)(ROWS), written.fit(ROWS)(ROWS))


def test_nested_settings_are_tunable():
    kernel = clone(k.Gaussian() + 2 * k.Linear()).set_params(first__width=3, second__factor=5)
    expected = k.Gaussian(3).fit(ROWS)(ROWS) + 5 * ROWS @ ROWS.T
    assert_allclose(kernel.fit(ROWS)(ROWS), expected)


def test_one_kernel_object_serves_in_two_places():
    shared = k.Gaussian()
    twice = (k.OnColumns(shared, [0]) + k.OnColumns(shared, [1])).fit(ROWS)
    parts = [k.Gaussian().fit(ROWS[:, [column]])(ROWS[:, [column]]) for column in (0, 1)]
    assert_allclose(twice(ROWS), sum(parts))


def test_views_take_the_given_kernel_then_their_own_then_rbf():
    defaults = {"a": "chi2", "b": "intersection", "c": None}
    assigned = assign_kernels({"a": ["polynomial", "precomputed"]}, defaults)
    assert {name: (view, type(kernel)) for name, (view, kernel) in assigned.items()} == {
        "a:0": ("a", k.Polynomial),
        "a:1": ("a", k.Precomputed),
        "b": ("b", k.Intersection),
        "c": ("c", k.Gaussian),
    }


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("chi", "Did you mean 'chi2'"),
        ({"width": 2}, "has no kind"),
        ({"kind": "rbf", "widht": 2}, "Did you mean 'width'"),
        ({"kind": "linear", "width": 2}, "has no settings"),
        ({"kind": "exp"}, "needs the setting 'kernel'"),
        ({"kind": "sum", "kernels": "rbf"}, "list of kernels"),
        ({"kind": "rbf", "width": "2"}, "width must be finite numbers"),
        ({"kind": "chi2", "normalize": "no"}, "true or false"),
        (k.Gaussian(0), "one positive number, or 3"),
        (k.Gaussian([1, 2]), "one positive number, or 3"),
        (k.Gaussian(1, relative_width=2), "only one of"),
        (k.Gaussian(covariance=np.ones((3, 3))), "positive definite"),
        (k.Gaussian(covariance=np.eye(2)), "3 features"),
        (k.Bilinear(np.tri(3)), "symmetric"),
        (k.Bilinear(-np.eye(3)), "positive semidefinite"),
        (k.Polynomial(degree=1.5), "whole number"),
        (k.Polynomial(offset=-1), "zero or more"),
        ("intersection", "negative value"),
        ("chi2", "negative value"),
        (-1 * k.Linear(), "positive number"),
        (k.Linear() ** 0.5, "whole number"),
        (k.Linear() + -1, "none negative"),
        (k.Exp(1e4 * k.Linear()), "overflows"),
        (k.Precomputed() + k.Linear(), "cannot hold a precomputed"),
        (k.Sum("rbf", k.Linear()), "first must be a kernel"),
        (k.Mapped(k.Linear(), "sqr"), "Did you mean 'sqrt'"),
        (k.Mapped(k.Linear(), np.transpose), "one row for each"),
        (k.Rescaled(k.Linear(), lambda rows: rows[:, 0] * np.inf), "NaN or infinity"),
        (k.OnColumns(k.Linear(), [3]), "from 0 to 2"),
        (k.PyramidMatch(2), "pack_sets"),
    ],
)
def test_a_fault_is_named(spec, message):
    with pytest.raises(InputError, match=message):
        make_kernel(spec).fit(ROWS)(ROWS)
