"""Random changes to a shop's catalogue, by export and by request, and a plain account of what is then on sale."""

import polars as pl

from tests.shop import product_of

RECALLED = "recalled"


class ShopTruth:
    """
    What the shop last said of each variant and product. It shares no code with purerec.

    Product `p` has the variants `p-S`, `p-M`, and so on. Without `parents`, an export has no row for a product, and so
    writes its status in all its variants' rows.
    """

    def __init__(self, variants, parents, rng):
        self.variants, self.parents, self.rng = list(variants), parents, rng
        self.products = sorted(set(map(product_of, self.variants)))
        self.rows, self.known = {}, set()

    def export(self):
        """A new file, which has its own word on everything. The first product always stays on sale."""
        self.rows = {}
        for product in self.products:
            chance = 0.0 if product == self.products[0] else 0.12
            category = RECALLED if self.rng.random() < chance else product.split("-")[1]
            is_listed, variants = self.rng.random() >= chance, [v for v in self.variants if product_of(v) == product]
            for item_id in (product, *variants):
                has_row = item_id != product or self.parents
                self.rows[item_id] = {
                    "listed": is_listed and (item_id in (product, variants[0]) or self.rng.random() >= chance),
                    "in_stock": not has_row or bool(self.rng.random() >= chance * (1 if item_id == product else 4)),
                    "status": "draft" if self.parents and self.rng.random() < chance else "active",
                    "category": category,
                }
            if not self.parents and self.rng.random() < chance:
                for item_id in variants:
                    self.rows[item_id]["status"] = "draft"
        # Requests name only what the export has, since a row that it lacks has no product any more.
        self.known = {item_id for item_id, row in self.rows.items() if row["listed"]}
        written = [
            {"sku": item_id, "parent_sku": None if item_id in self.products else product_of(item_id), "price": 10.0}
            | {name: row[name] for name in ("category", "in_stock", "status")}
            for item_id, row in self.rows.items()
            if row["listed"] and (self.parents or item_id not in self.products)
        ]
        self._all_draft = {
            product for product in self.products if not self.parents and self.rows[f"{product}-S"]["status"] == "draft"
        }
        return pl.DataFrame(written)

    def request(self):
        """An id in some spelling, and its changed fields, or None for a deletion."""
        ids = sorted(one for one in self.known if product_of(one) != self.products[0])
        products = [one for one in ids if one in self.products]
        item_id = str(self.rng.choice(products if self.rng.random() < 0.5 else ids))
        row, yes = self.rows[item_id], bool(self.rng.random() < 0.5)
        kinds = ["in_stock", "in_stock", "category", "price", "delete"]
        kind = self.rng.choice(kinds + ["status"] * 2 * (product_of(item_id) not in self._all_draft))
        values = {"in_stock": yes, "status": "active" if yes else "draft", "category": "cap" if yes else RECALLED}
        fields = None if kind == "delete" else {str(kind): values.get(kind, 12.0)}
        if (kind == "price" and "category" in row.get("sent", ())) or (
            kind == "category" and "price" in row.get("sent", ())
        ):
            return self.request()  # The two together describe an item anew, which is tested elsewhere.
        row.setdefault("sent", set()).add(kind)
        row.update(fields or {"listed": False})
        row["listed"] |= kind == "in_stock" and yes
        if kind == "category" and item_id in self.products:
            for variant in self.variants:
                if product_of(variant) == item_id:
                    self.rows[variant]["category"] = row["category"]
        return self.rng.choice([str, str.upper, str.lower])(item_id), fields

    def on_sale(self):
        """The variants that may be shown where the category "recalled" is excluded."""

        def is_live(row):
            return row["listed"] and row["in_stock"] and row["status"] == "active" and row["category"] != RECALLED

        return {one for one in self.variants if is_live(self.rows[one]) and is_live(self.rows[product_of(one)])}
