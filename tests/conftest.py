from dataclasses import replace

import pytest

import purerec
from tests.postgres import postgres  # noqa: F401
from tests.shop import make_clothes, make_shop, make_visits
from tests.web import trusted  # noqa: F401


@pytest.fixture(scope="session")
def shop():
    return make_shop()


@pytest.fixture(scope="session")
def model(shop):
    return purerec.fit(*shop)


@pytest.fixture(scope="session")
def plain_model(model):
    """As with `long_shots="allow"`: every value counts in full, so a utility is response × value."""
    return replace(model, cautions={}, fingerprint="plain")


@pytest.fixture(scope="session")
def visits():
    return purerec.fit(*make_visits())


@pytest.fixture(scope="session")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "shop.purerec"
    model.save(path)
    return path


@pytest.fixture(scope="session")
def clothes_model():
    return purerec.fit(*make_clothes(parents=True), repeats="exclude")
