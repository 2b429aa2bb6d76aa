"""A small shop: a table of products, and their photos."""

import numpy as np
import pandas as pd
from PIL import Image

KINDS = ["boot", "lamp", "mug"]


def shop_rows(folder, products, first=0):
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
