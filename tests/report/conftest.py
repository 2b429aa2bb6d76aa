import numpy as np
import pytest

from lmkl_dask import LocalizedGPClassifier
from lmkl_dask.data.dataset import make_dataset

QUICK = {"scaling": "standard", "random_state": 0, "verbose": False}


@pytest.fixture(scope="session")
def odd_data():
    """Names that are markup, formulas or in another script. The second view is noise."""
    rng, codes = np.random.default_rng(0), np.arange(90) % 3
    classes = np.array(["<script>document.title='run'</script>", r"$\nonsense{$", "猫 & \x07dog"])
    views = {
        "<img src=x>": 1.6 * np.eye(3)[codes] + 0.5 * rng.normal(size=(90, 3)),
        r"_$\frac$": rng.normal(size=(90, 3)),
    }
    return make_dataset(views, classes[codes], ids=[f"${row}^^$" for row in range(90)])


@pytest.fixture(scope="session")
def odd_model(odd_data):
    return LocalizedGPClassifier(**QUICK).fit(odd_data)


@pytest.fixture(scope="session")
def crowded():
    """A model of 100 classes and 36 patches, of which one matters, and its data."""
    rng, codes = np.random.default_rng(0), np.arange(200) % 100
    views = {f"lbp_r{at // 6}c{at % 6}": rng.normal(size=(200, 3)) for at in range(36)}
    views["lbp_r1c4"] = rng.normal(size=(100, 3))[codes] + 0.1 * views["lbp_r1c4"]
    data = make_dataset(views, [f"a long start, then {code}, and a long end" for code in codes])
    return LocalizedGPClassifier(tol=0.05, **QUICK).fit(data), data
