"""Why no slate may have an item. A reason names its rule, and no other item."""

import polars as pl

from purerec.data import Hidden, in_categories
from purerec.recommender import HIDDEN, Plan, RuleId
from purerec.serve.console.mirror import Served
from purerec.serve.console.wording import rule_in_words

SOLD_OUT = "Sold out"
_BY_KEY = {
    "stock": SOLD_OUT,
    "exclude_items": "Rule: Never show this item",
    **dict.fromkeys(("allow_items", "allow_categories", "within"), "Rule: Show only what is listed, which this is not"),
}
_HIDDEN = {
    Hidden.OUT_OF_STOCK.value: SOLD_OUT,
    Hidden.ARCHIVED.value: "Archived in the catalogue",
    Hidden.NOT_A_PRODUCT.value: "Not a product, but a fee or the like",
    Hidden.UNLISTED.value: "Not in the catalogue",
}


def kept_out(served: Served, plan: Plan) -> pl.Series:
    """For each of the model's items, the first reason, or null."""
    catalogue, in_stock = plan.model.catalogue, served.live.sold_out.flags(plan.model)
    sold_out = catalogue.items_with(~in_stock) & ~catalogue.items_with(in_stock)
    reasons: list[pl.Expr] = [pl.when(pl.Series(sold_out)).then(pl.lit(SOLD_OUT))]
    reasons += [pl.when(pl.Series(flags)).then(_words(plan, rule)) for rule, flags in plan.scope.barred_by.items()]
    return pl.select(pl.coalesce(reasons)).to_series()


def _words(plan: Plan, rule: RuleId) -> pl.Expr:
    items = plan.model.catalogue.items
    if rule == HIDDEN:
        return pl.lit(items["hidden"].replace(_HIDDEN).fill_null(SOLD_OUT))
    if rule.keys == ("exclude_categories",):
        names = plan.rules.exclude_categories or ()
        named = (pl.when(pl.Series(in_categories(items, [name]))).then(pl.lit(name)) for name in names)
        return "Rule: Never show " + pl.coalesce(*named, pl.lit("its category"))
    return pl.lit(_BY_KEY.get(rule.keys[0]) or f"Rule: {rule_in_words(plan.rules, rule, str)}")
