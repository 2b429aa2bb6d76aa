import numpy as np
import pandas as pd
import pytest

from lmkl_dask import LocalizedGPClassifier, load, make_dataset
from lmkl_dask.gp.blocks import RowCodes
from lmkl_dask.gp.ids import Ids


@pytest.mark.parametrize(
    "ids",
    [
        np.array([7, 3]),
        np.array(["007", "é"]),
        np.array(["a", 4, ("b", 1)], object),
        pd.date_range("2020", periods=2).to_numpy(),
    ],
)
def test_ids_come_back_as_they_were(ids):
    assert Ids(ids).values.tolist() == ids.tolist()


@pytest.mark.parametrize("solver", ["exact", "iterative", "nystrom"])
def test_basis_rows_are_named_by_their_ids(solver, tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 3))
    x[5], x[50], x[7] = x[2], x[3], np.nan
    data = make_dataset({"x": x}, x[:, 0] > 0, ids=[f"s{at}" for at in range(60)])
    model = LocalizedGPClassifier(solver=solver, n_landmarks=20, max_iter=0)
    with pytest.warns(UserWarning, match="no view"):
        model.fit(data.isel(sample=slice(40)))
    if solver != "nystrom":
        model.partial_fit(data.isel(sample=slice(40, None)))
    model.save(tmp_path / "model.zarr")
    inner = load(tmp_path / "model.zarr").model_
    rows = np.array([int(name[1:]) for name in inner.basis_ids])
    points = inner.kernel.embed([x[rows]], RowCodes.new(np.full(len(rows), -1)), "float64")
    np.testing.assert_allclose(inner.posterior.features[0], points.features[0], atol=1e-5)
    assert len(rows) == (20 if solver == "nystrom" else 57)
