"""Items: what is shown most, what never is, and what is kept out."""

import math
from typing import Any

import polars as pl

from purerec.serve.console.catalogue import by_sales, matching_items, with_cards
from purerec.serve.console.figures import COUNTS, PERIODS, Figures, placement_titles
from purerec.serve.console.mirror import Mirror
from purerec.serve.console.reasons import kept_out
from purerec.serve.console.request import ConsoleRequest

_VIEWS = {"shown": "Shown most", "never": "Never shown", "out": "Kept out", "all": "All"}
_ORDERS = ["shown", "click", "purchase", "revenue"]
_ROWS = 25


class ItemsPage:
    def __init__(self, mirror: Mirror, figures: Figures) -> None:
        self._mirror, self._figures = mirror, figures

    def content(self, request: ConsoleRequest) -> dict[str, Any]:
        served = self._mirror.served
        view, period = request.choice("view", list(_VIEWS)), request.choice("period", list(PERIODS))
        figures, places = self._figures.totals(), served.places()
        titles = placement_titles(self._mirror, figures)
        placement, order = request.choice("placement", ["", *titles]), request.choice("order", _ORDERS)
        place = places.get(f"block.{placement}") or places.get(placement, places["home"])
        plan = served.plan(served.arms[0], place)
        there = pl.col("placement") == placement if placement else pl.lit(True)
        counts = PERIODS[period].of(figures.items).filter(there)
        counts = counts.group_by(plan.model.catalogue.product_ids(counts["item_id"])).agg(pl.sum(*COUNTS))
        slates = PERIODS[period].of(figures.traffic).filter(there)["shown"].sum()
        items = by_sales(plan.model).with_columns(reason=kept_out(served, plan))
        items = items.with_columns(
            sales_rank=pl.when(pl.col("buyers") > 0).then(pl.col("buyers").rank("min", descending=True))
        )
        shown = counts.filter(pl.col("shown") > 0)
        tables = {
            "shown": shown.join(items, on="item_id", how="left"),
            "never": items.filter(pl.col("reason").is_null()).join(shown, on="item_id", how="anti"),
            "out": items.drop_nulls("reason"),
            "all": items.join(counts, on="item_id", how="left").with_columns(pl.col(COUNTS).fill_null(0)),
        }
        found = matching_items(plan.model, tables[view], request.text("q"), ["item_id", "name", "category", "reason"])
        pages = max(math.ceil(len(found) / _ROWS), 1)
        number = request.number("page", 1, 1, pages)
        keys = {"shown": [order], "all": [order, "buyers"]}.get(view, ["buyers"])
        found = (
            found.lazy()
            .sort(*keys, "item_id", descending=[*(True for _ in keys), False])
            .head(number * _ROWS)
            .collect()
        )
        return {
            "view": view,
            "pending": figures.pending,
            "views": {name: (title, len(tables[name])) for name, title in _VIEWS.items()},
            "period": period,
            "periods": PERIODS,
            "placement": placement,
            "titles": titles,
            "place": place,
            "order": order,
            "catalogue": len(items),
            "slates": slates,
            "top_share": shown["shown"].top_k(10).sum() / shown["shown"].sum() if len(shown) else None,  # type: ignore[operator]
            "reasons": tables["out"]["reason"].value_counts(sort=True).rows(),
            "rows": with_cards(plan.model, found.slice((number - 1) * _ROWS)),
            "number": number,
            "last": pages,
        }
