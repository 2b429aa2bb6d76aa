import numpy as np
import pandas as pd
import pytest
from PIL import Image

KINDS = ["boot", "lamp", "mug"]


def _shop(folder, products, first=0):
    """Two photos of each product. Colour, title, brand and price each say a little of its kind."""
    (folder / "photos").mkdir(parents=True, exist_ok=True)
    rows = []
    for product in range(first, first + products):
        rng, kind = np.random.default_rng(product), product % 3
        word = KINDS[kind if rng.random() < 0.8 else rng.integers(3)]
        shared = {
            "product": f"p{product}",
            "title": "" if product % 5 == 0 else f"Fine {word}, model {product}",
            "brand": f"Brand{'LMN'[(kind + rng.integers(2)) % 3]}",
            "price": round(rng.lognormal(2 + kind / 2, 0.4), 2),
            "kind": KINDS[kind],
        }
        for side in "ab":
            colour = rng.normal(90 + 80 * np.eye(3)[kind], 25)
            pixels = rng.normal(colour, 20, (16, 16, 3)).clip(0, 255).astype(np.uint8)
            if not (file := folder / f"photos/{product}{side}.png").exists():
                Image.fromarray(pixels).save(file)
            rows.append({"photo": f"photos/{file.name}"} | shared)
    return pd.DataFrame(rows)


@pytest.fixture
def shop(tmp_path):
    """Writes a table of products and their photos, and returns its path and its rows."""

    def make(name="shop.csv", products=18, first=0):
        rows = _shop(tmp_path / "shop", products, first)
        rows.to_csv(tmp_path / "shop" / name, index=False)
        return tmp_path / "shop" / name, rows

    return make


@pytest.fixture
def options():
    columns = {"photos": "photo", "text": "title", "categorical": "brand"}
    return columns | {"label": "kind", "group": "product", "features": "colour"}
