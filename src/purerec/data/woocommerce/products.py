"""What is kept of a product and its variations, and their rows in the items table."""

import html
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, TypedDict

from purerec.data.items.changes import Cell
from purerec.data.store import microseconds
from purerec.data.woocommerce.api import Json

_SHARED_FIELDS = "id,status,sku,price,regular_price,on_sale,stock_status,permalink,attributes,cost_of_goods_sold"
VARIATION_FIELDS = f"{_SHARED_FIELDS},image"
PRODUCT_FIELDS = (
    f"{_SHARED_FIELDS},name,type,catalog_visibility,post_password,categories,brands,tags,images,variations,"
    "date_created_gmt,date_modified_gmt"
)

# A grouped product is a page of links to its parts, and an external one is a link.
_SOLD_ELSEWHERE = ("grouped", "external")
_ENTITY = re.compile(r"&#?\w+;")

ItemRow = dict[str, Cell | None]


class Product(TypedDict):
    """`cells` and each of `variations` hold columns of the items table. `categories` has each one's id and name."""

    id: int
    cells: ItemRow
    categories: list[list]
    variation_ids: list[int]
    variations: dict[str, ItemRow]
    variations_heard: int


class RowSettings(NamedTuple):
    """What turns a product into rows. `category_paths` is by id, and `by_sku` says which ids the shop's files use."""

    category_paths: Mapping[str, str]
    currency: str | None
    by_sku: bool


def shop_time(text: str | None) -> int:
    """In microseconds, from one of the API's fields that end in _gmt. A draft may have none."""
    return microseconds(datetime.fromisoformat(text).replace(tzinfo=UTC)) if text else 0


def plain_text(text: object) -> str:
    """WordPress keeps an & in a name as &amp;."""
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), str(text or "")).replace("\0", "").strip()


def product_of(sent: Json) -> Product:
    """Convert a product. Its variations are left empty, since the shop sends them separately."""
    variation_ids = sorted(map(int, sent.get("variations") or ()))
    cells = _shared_cells(sent, next(iter(sent.get("images") or ()), None))
    is_empty = sent["type"].startswith("variable") and not variation_ids
    cells |= {
        "name": plain_text(sent["name"]),
        "published": bool(cells["published"]) and sent["type"] not in _SOLD_ELSEWHERE and not is_empty,
        "is_hidden": sent.get("catalog_visibility") == "hidden" or bool(sent.get("post_password")),
        "brand": _listed([brand["name"] for brand in sent.get("brands") or ()]),
        "tags": _listed([tag["name"] for tag in sent.get("tags") or ()]),
        "created": sent.get("date_created_gmt") and f"{sent['date_created_gmt']}Z",
    }
    # An attribute with no id is one product's own, and a large shop has thousands of those.
    shared = (one for one in sent.get("attributes") or () if one.get("id") or one.get("variation"))
    cells |= {_attribute_column(one): _listed(one["options"]) for one in shared}
    categories = [[category["id"], _label(category["name"])] for category in sent.get("categories") or ()]
    return Product(
        id=int(sent["id"]),
        cells=cells,
        categories=categories,
        variation_ids=variation_ids,
        variations={},
        variations_heard=0,
    )


def variation_of(sent: Json) -> ItemRow:
    """A webhook sends a variation in a product's form, with a list of images."""
    cells = _shared_cells(sent, sent.get("image") or next(iter(sent.get("images") or ()), None))
    return cells | {_attribute_column(one): _label(one["option"]) or None for one in sent.get("attributes") or ()}


def category_paths(categories: Sequence[Json]) -> dict[str, str]:
    """Such as "Kitchen > Tea & Coffee", by id."""
    by_id, paths = {category["id"]: category for category in categories}, {}
    for category in categories:
        path = [category]
        while (parent := by_id.get(path[0]["parent"])) and parent not in path:
            path.insert(0, parent)
        paths[str(category["id"])] = " > ".join(_label(one["name"]) for one in path)
    return paths


def item_rows(product: Product, settings: RowSettings) -> dict[str, ItemRow]:
    """By item id: the product's row, and then its variations', which have the product's cells in their blanks."""
    paths = [settings.category_paths.get(str(number), name) for number, name in product["categories"]]
    paths.sort(key=lambda path: -path.count(" > "))  # The first is the main category, so it is the most specific.
    own: ItemRow = product["cells"] | {
        "category": "|".join(paths) or None,
        "currency": settings.currency,
        "family": None,
    }
    product_id = item_id(product["id"], own["sku"], settings.by_sku)
    rows = {product_id: own}
    for number, cells in sorted(product["variations"].items(), key=lambda entry: int(entry[0])):
        row = own | {name: cell for name, cell in cells.items() if cell is not None} | {"family": product_id}
        row["published"] = bool(cells["published"] and own["published"])
        row["sku"] = None if cells["sku"] == own["sku"] else cells["sku"]  # The API fills in the product's.
        rows[item_id(int(number), row["sku"], settings.by_sku)] = row
    return rows


def item_id(number: int, sku: object, by_sku: bool) -> str:
    return str(sku if by_sku and sku else number)


def _shared_cells(sent: Json, image: Json | None) -> ItemRow:
    """`purchasable` is left unread, since it is true even of drafts and of what is sold out."""
    price = _amount(sent["price"])
    return {
        "sku": plain_text(sent.get("sku")) or None,
        "price": price,
        "regular_price": _amount(sent.get("regular_price")),
        "cost": _amount((sent.get("cost_of_goods_sold") or {}).get("total_value")) or None,
        "on_sale": bool(sent.get("on_sale")),
        "published": sent["status"] == "publish" and price is not None,
        "in_stock": sent["stock_status"] != "outofstock",
        "url": sent.get("permalink") or None,
        "image_url": (image and (image.get("thumbnail") or image.get("src"))) or None,
    }


def _amount(given: str | float | None) -> float | None:
    """A price is whatever text an import left in the shop's database."""
    try:
        amount = float(str(given).replace(",", "."))
    except ValueError:
        return None
    return amount if 0 <= amount < 1e15 else None


def _attribute_column(attribute: Json) -> str:
    return "attribute_" + re.sub(r"\W+", "_", plain_text(attribute["name"]).lower()).strip("_")


def _label(name: object) -> str:
    """Without the marks that separate the entries of a list."""
    return re.sub(r"\s*[|;]", ",", plain_text(name))


def _listed(names: Sequence[object]) -> str | None:
    return "|".join(map(_label, names)) or None
