import pytest

from tests.catalogue.shop import shop_rows


@pytest.fixture
def shop(tmp_path):
    """Writes a table of products and their photos, and returns its path and its rows."""

    def make(name="shop.csv", products=18, first=0):
        rows = shop_rows(tmp_path / "shop", products, first)
        rows.to_csv(tmp_path / "shop" / name, index=False)
        return tmp_path / "shop" / name, rows

    return make


@pytest.fixture
def options():
    columns = {"photos": "photo", "text": "title", "categorical": "brand"}
    return columns | {"label": "kind", "group": "product", "features": "colour"}
