"""Tables in PostgreSQL and files in S3, from servers on loopback."""

import pytest

from purerec.data.io.urls import without_secrets


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("postgresql://shop:tiger@db:5432/shop?sslmode=require", "postgresql://db:5432/shop"),
        ("postgresql+psycopg://shop:ti@g/e#r@db/shop", "postgresql://db/shop"),
        ("postgresql:/shop:tiger@db/shop", "postgresql://db/shop"),
        ("postgresql://db/shop?password=tiger", "postgresql://db/shop"),
        ("postgresql://db/shop?password=ti@ger", "postgresql://…"),
        ("postgresql://shop:ti?ger@db/shop", "postgresql://…"),
        ("C:/orders@2024?.csv", "C:/orders@2024?.csv"),
    ],
)
def test_a_url_is_shown_without_its_secrets(given, shown):
    assert without_secrets(given) == shown
