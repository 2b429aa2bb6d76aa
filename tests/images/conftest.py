import numpy as np
import pytest
from PIL import Image


def _stripes(seed, upright, size=(64, 48)):
    random = np.random.default_rng(seed)
    rows, cols = np.indices(size[::-1])
    wave = np.sin((cols if upright else rows) * random.uniform(0.4, 0.7) + random.uniform(0, 6))
    pixels = 128 + 70 * wave[..., None] + random.normal(0, 15, (*wave.shape, 3))
    return Image.fromarray(np.clip(pixels + random.uniform(-30, 30, 3), 0, 255).astype(np.uint8))


@pytest.fixture
def stripes():
    return _stripes


@pytest.fixture
def make_photos(tmp_path):
    """Two classes of noisy stripes, in mixed sizes."""

    def make(name="photos", count=4, seed=0):
        for label in ("level", "upright"):
            (tmp_path / name / label).mkdir(parents=True)
            for number in range(count):
                image = _stripes([seed, number, len(label)], label == "upright", (56 + number, 48))
                image.save(tmp_path / name / label / f"{number}.png")
        return tmp_path / name

    return make


@pytest.fixture
def photos(make_photos):
    return make_photos()
