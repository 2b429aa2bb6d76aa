import pytest
from sklearn.utils.estimator_checks import check_estimator

from lmkl_dask import mkl


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", mkl.__all__)
def test_passes_the_estimator_checks(name):
    results = check_estimator(getattr(mkl, name)(), on_fail=None)
    assert {
        one["check_name"]: one["exception"] for one in results if one["status"] == "failed"
    } == {}
