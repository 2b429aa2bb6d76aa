import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table():
    """Two views, ids and labels in one frame."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": [f"s{row}" for row in range(24)],
            "hog_0": rng.normal(size=24).round(4),
            "hog_1": rng.normal(scale=3000, size=24).round(2),
            "lbp_0": rng.integers(0, 5000, 24),
            "lbp_1": rng.random(24).round(2),
            "label": rng.choice(["café", "red fox", "owl"], 24),
        }
    )


@pytest.fixture
def assert_holds():
    """Compares a Dataset with rows of `table`."""

    def check(dataset, rows):
        assert list(dataset.data_vars) == ["hog", "lbp"]
        for view in dataset.data_vars:
            np.testing.assert_array_equal(dataset[view], rows.filter(like=view))
        assert dataset["sample"].to_numpy().tolist() == rows["id"].tolist()
        assert dataset["label"].to_numpy().tolist() == rows["label"].tolist()

    return check


@pytest.fixture
def everything_is_large(monkeypatch):
    monkeypatch.setattr("lmkl_dask.data.lazy.EAGER_BYTES", 256)
