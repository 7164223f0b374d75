"""Items: what is shown most, what never is, and what is kept out."""

import math
from functools import partial
from typing import Any

import polars as pl

from purerec.recommender import HIDDEN, Plan
from purerec.serve.console.figures import COUNTS, PERIODS, Figures
from purerec.serve.console.pages.catalogue import by_sales, matching, name_of, with_cards
from purerec.serve.console.pages.wording import rule_in_words
from purerec.serve.console.request import PageRequest
from purerec.serve.console.shop import Served, Shop

_VIEWS = {"shown": "Shown most", "never": "Never shown", "out": "Kept out"}
_ORDERS = ["shown", "click", "purchase", "revenue"]
_ROWS = 25


class ItemsPage:
    def __init__(self, shop: Shop, figures: Figures) -> None:
        self._shop, self._figures = shop, figures

    def content(self, request: PageRequest) -> dict[str, Any]:
        served = self._shop.served
        view, period = request.choice("view", list(_VIEWS)), request.choice("period", list(PERIODS))
        placement = request.choice("placement", ["", *served.deployment.model.placements])
        plan, order = served.plan(served.arms[0], placement or "home"), request.choice("order", _ORDERS)
        there = pl.col("placement") == placement if placement else pl.lit(True)
        figures = self._figures.totals()
        counts = PERIODS[period].of(figures.items).filter(there)
        counts = counts.group_by(plan.model.catalogue.product_ids(counts["item_id"])).agg(pl.sum(*COUNTS))
        slates = PERIODS[period].of(figures.traffic).filter(there)["shown"].sum()
        items = by_sales(plan.model).with_columns(reason=_reasons(served, plan))
        items = items.with_columns(
            sales_rank=pl.when(pl.col("buyers") > 0).then(pl.col("buyers").rank("min", descending=True))
        )
        shown = counts.filter(pl.col("shown") > 0)
        tables = {
            "shown": shown.join(items, on="item_id", how="left"),
            "never": items.filter(pl.col("reason").is_null()).join(shown, on="item_id", how="anti"),
            "out": items.drop_nulls("reason"),
        }
        found = matching(tables[view], request.text("q"), ["item_id", "name", "category", "reason"])
        pages = max(math.ceil(len(found) / _ROWS), 1)
        number = request.number("page", 1, 1, pages)
        keys = [order if view == "shown" else "buyers", "item_id"]
        found = found.lazy().sort(keys, descending=[True, False]).head(number * _ROWS).collect()
        return {
            "view": view,
            "pending": figures.pending,
            "views": {name: (title, len(tables[name])) for name, title in _VIEWS.items()},
            "period": period,
            "periods": PERIODS,
            "placement": placement,
            "placements": served.deployment.model.placements,
            "order": order,
            "catalogue": len(items),
            "slates": slates,
            "top_share": shown["shown"].top_k(10).sum() / shown["shown"].sum() if len(shown) else None,  # type: ignore[operator]
            "reasons": tables["out"]["reason"].value_counts(sort=True).rows(),
            "rows": with_cards(plan.model, found.slice((number - 1) * _ROWS)),
            "number": number,
            "last": pages,
        }


def _reasons(served: Served, plan: Plan) -> pl.Series:
    """For each item, the first reason for which no slate may have it, if any."""
    hidden = plan.model.catalogue.items["hidden"]
    in_stock = served.live.sold_out.flags(plan.model)
    sold_out = plan.model.catalogue.items_with(~in_stock) & ~plan.model.catalogue.items_with(in_stock)
    reasons: list[pl.Expr] = [pl.when(pl.Series(sold_out)).then(pl.lit("Sold out"))]
    for rule, flags in plan.scope.barred_by.items():
        if rule == HIDDEN:
            words = "Hidden as " + pl.lit(hidden)
        elif rule.keys == ("stock",):
            words = pl.lit("Not on the stock list")
        else:
            words = pl.lit("Rule: " + rule_in_words(plan.rules, rule, partial(name_of, plan.model)))
        reasons.append(pl.when(pl.Series(flags)).then(words))
    return pl.select(pl.coalesce(reasons)).to_series()
