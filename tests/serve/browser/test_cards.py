"""Links and pictures, from the layouts of real exports."""

import polars as pl
import pytest

from purerec.data import read_dataset
from purerec.recommender import Catalogue
from purerec.serve.cards import Cards


def card_of(columns, item_id):
    events = pl.DataFrame({"user_id": ["ann", "bob"], "item_id": item_id})
    dataset = read_dataset(events, pl.DataFrame(columns))
    return Cards(Catalogue.of(dataset, dataset.by_product())).of([item_id])[0]


def test_a_shopify_variant_has_its_products_link_and_picture():
    columns = {
        "Handle": ["mug", "mug", "mug"],
        "Title": ["Mug", None, None],
        "Option1 Value": ["Red", "Blue", "Grey"],
        "Variant SKU": ["m-red", "m-blue", "m-grey"],
        "Variant Price": [9.0, 8.0, 9.0],
        "Variant Compare At Price": [None, 10.0, None],
        "Image Src": ["https://cdn.test/mug.jpg?v=1", None, None],
        "Image Position": [1, None, None],
        "Variant Image": ["https://cdn.test/red.jpg", None, "https://cdn.test/grey.jpg"],
        "Cost per item": [3.0] * 3,
    }
    assert card_of(columns, "m-red")["image"] == "https://cdn.test/red.jpg"
    card = card_of(columns, "m-blue")
    assert card.pop("name").startswith("Mug")
    assert card == {
        "item_id": "m-blue",
        "product_id": "mug",
        "handle": "mug",
        "price": 8.0,
        "regular_price": 10.0,
        "url": "/products/mug",
        "image": "https://cdn.test/mug.jpg?v=1",
    }


@pytest.mark.parametrize(
    ("cell", "address"),
    [
        ("https://a.test/1.jpg, https://a.test/2.jpg", "https://a.test/1.jpg"),
        ("https://a.test/1.jpg|https://a.test/2.jpg", "https://a.test/1.jpg"),
        ("https://a.test/w_200,h_200/blue mug.jpg", "https://a.test/w_200,h_200/blue mug.jpg"),
        (" //a.test/1.jpg", "//a.test/1.jpg"),
        ("/m/b/1.jpg", "/m/b/1.jpg"),
        ("img/1.jpg", "img/1.jpg"),
        ("A blue mug", None),
        ("JavaScript:alert(1)//1.jpg", None),
        ("data:image/svg+xml,<svg/>", None),
    ],
)
def test_a_cell_gives_its_first_web_address(cell, address):
    card = card_of({"item_id": ["a"], "Images": [cell], "Download 1 URL": ["https://a.test/paid.pdf"]}, "a")
    assert card.get("image") == address and "url" not in card
