import pytest

from purerec.recommender import with_items
from tests.browser import open_browser
from tests.serve.console.consoles import HOSTILE, PICTURES


@pytest.fixture(scope="module")  # Playwright runs an event loop in this thread, which would stop `asyncio.run`.
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture(scope="package")
def named(visits, tmp_path_factory):
    """A model of every placement, whose items have names, brands and pictures. One name is markup."""
    changes = {
        item: {
            "name": HOSTILE if at == 7 else f"Thing {at} of theme {at // 10}",
            "brand": f"brand {at % 3}",
            "price": 1.0 + at % 5,
            "image_url": "javascript:alert(1)" if at == 7 else f'{PICTURES}/{item}.svg?"><b>',
        }
        for at, item in enumerate(visits.items["item_id"])
    }
    path = tmp_path_factory.mktemp("console") / "named.purerec"
    with_items(visits, changes).save(path)
    return path
