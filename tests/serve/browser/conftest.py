from contextlib import closing

import pytest

from purerec.recommender import with_items
from tests.serve.browser.sites import COST, HOSTILE, SECRET, SUPPLIER, BrowserServer, ShopSite


@pytest.fixture(scope="package", autouse=True)
def customer_secret():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PUREREC_CUSTOMER_SECRET", f"an-older-secret-of-the-shop {SECRET}")
        yield


@pytest.fixture(scope="package")
def listed(visits, tmp_path_factory):
    """A model whose items have public columns and private ones. All that p007 has is hostile."""
    changes = {
        item: {
            "name": HOSTILE if item == "p007" else f"Thing {at} of theme {at // 10}",
            "price": 1.0 + at % 5,
            "cost": COST,
            "supplier": SUPPLIER,
            "supplier_url": "https://supplier.test/",
            "colour": ["red", "blue"][at % 2],
            "url": "javascript:alert(1)" if item == "p007" else f"/product/{item}",
            "image_url": "data:text/html,<script>alert(1)</script>" if item == "p007" else f"/{item}.svg, /more.svg",
        }
        for at, item in enumerate(visits.items["item_id"])
    }
    path = tmp_path_factory.mktemp("browser") / "listed.purerec"
    with_items(visits, changes).save(path)
    return path


@pytest.fixture(scope="package")
def site():
    with closing(ShopSite()) as site:
        yield site


@pytest.fixture(scope="module")
def server(listed, site, tmp_path_factory):
    with BrowserServer(listed, tmp_path_factory.mktemp("log"), site.origin) as server:
        yield server
