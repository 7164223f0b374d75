from dataclasses import replace

import pytest

import purerec
from tests.postgres import postgres  # noqa: F401
from tests.shop import budget_for, by_date, make_clothes, make_shop, make_visits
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


@pytest.fixture(scope="session")
def sampled_model(shop):
    """Of half the shop's users. Its log has dates alone, so that any sample of it ends when the whole does."""
    with pytest.warns(UserWarning, match="only a sample is kept: 50% of the log's 300 users"):
        return purerec.fit(by_date(shop.events), shop.items, shop.users, memory=budget_for(0.51, len(shop.events)))
