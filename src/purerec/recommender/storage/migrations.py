"""Bringing an older model's record up to today's format.

After a release, a change to the keys in `records.py` needs a new function at the end of `_MIGRATIONS`, which raises the
format's version. Until the next release, further changes go in that same function.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from purerec.data import NO_ALIASES, Export, Hidden, ItemTable, upgrade_items

Record = dict[str, Any]

# Version 1 stored no names. These are its features, in its order.
_V1_PAIR = """visits recent lasting idle visits_missed visit_share overdue purchases near near_latest category_events
    category_lift category_share seen affinity"""
_V1_ITEM = """popularity_now popularity_recent popularity_lasting popularity_median popularity_steady
    popularity_first_time popularity_ever trend item_repeat_rate item_idle item_age item_click_rate item_conversion_rate
    item_value"""
_V1_USER = "user_visits user_recent user_items user_repeat_rate user_idle user_age user_unclicked stranger newness"
_V1_ALL = f"{_V1_PAIR} {_V1_ITEM} newcomer_popularity newcomer_first_time newcomer_affinity {_V1_USER}"


def _from_version_1(model: Record) -> None:
    model["catalogue"]["items"] = upgrade_items(model["catalogue"]["items"])
    model["closures"] = np.empty((0, 3))
    unsupported = dict.fromkeys(("next", "basket", "similar"), "it is older than placements and must be fitted again")
    model["placement_models"] = {"learnt": {}, "unsupported": unsupported, "tables": {}, "content": None}
    model["placement_influence"], model["lift"], model["log_problems"] = {}, {}, []
    snapshot, heads = model["responder"]["snapshot"], model["responder"]["heads"]
    snapshot["item_features"] = {"names": _V1_ITEM.split(), "values": snapshot["item_features"]}
    snapshot["prompted"] = None
    snapshot["rejected"] = {"offsets": np.zeros_like(snapshot["histories"]["offsets"]), "items": np.empty(0, np.int32)}
    items, no_entries = (
        model["catalogue"]["items"],
        {"column": np.empty(0, np.int32), "weight": np.empty(0, np.float32)},
    )
    terms, named = ({"offsets": np.zeros(rows + 1, np.int64)} | no_entries for rows in (len(items), 0))
    prices = {"current": items["price"].to_numpy(), "demand": np.ones(len(items)), "elasticity": 1.0, "quantity": None}
    snapshot.update(
        content={"terms": terms, "items": named}, prices=None if model["objective"] == "engagement" else prices
    )
    snapshot["item_anchors"] = None
    stages = [(heads[name]["head"], _V1_ALL) for name in ("engagement", "conversion") if heads[name]]
    for head, names in [*stages, (heads["activity"], _V1_USER)]:
        if head:
            head["features"] = names.split()
            head["bounds"] = np.tile(np.array([-np.inf, np.inf], np.float32), (len(head["weights"]), 1))


def _with_variants(catalogue: Record, buyers: np.ndarray) -> None:
    """Each variant stays an item of its own. A product's own row is no longer shown, and what hides it hides them."""
    catalogue.update(aliases=NO_ALIASES, export=Export()._asdict(), variants=None)
    if (is_product := ItemTable(catalogue["items"]).is_product_row).any():
        # Version 2 took a product's own count of 0 for sold out, whatever its variants had.
        own = pl.when(pl.Series(is_product)).then(pl.col("hidden").replace(Hidden.OUT_OF_STOCK.value, None))
        items = catalogue["items"] = catalogue["items"].with_columns(hidden=own.otherwise("hidden"))
        chosen = {"offsets": np.zeros(len(catalogue["users"]) + 1, np.int64), "items": np.empty(0, np.int32)}
        rows = np.arange(len(items), dtype=np.int32)
        catalogue["variants"] = {"rows": items, "item": rows, "sales": buyers, "chosen": chosen}


def _from_version_2(model: Record) -> None:
    _with_variants(model["catalogue"], model["responder"]["snapshot"]["item_buyers"])
    model["store_positions"], model["recent_orders"] = {}, None
    snapshot, empty = model["responder"]["snapshot"], np.empty(0, np.float32)
    snapshot["guests"] = snapshot["quantities"] = None
    snapshot["content"]["learnt"] = False
    snapshot["next_items"] = {
        "vectors": empty.reshape(0, 1),
        "inverse_length": empty,
        "bias": empty,
        "successors": {"offsets": np.zeros(1, np.int64), "item": np.empty(0, np.int32), "similarity": empty},
    }
    choices = {"home": model.pop("influence_choice"), **model.pop("placement_influence")}
    model["influences"], model["lift_priors"] = {name: choice["value"] for name, choice in choices.items()}, {}
    for lift in model["lift"].values():
        lift["verdict"], lift["losses"], lift["basis"]["prior"] = "found" if lift.pop("found") else "none", None, None
        for measurement in lift["measurements"].values():
            measurement["losses"] = measurement["evidence"]["basis"]["prior"] = None
    model["placement_arrays"], model["cautions"] = {}, {}
    for learnt in model["placement_models"]["learnt"].values():
        learnt["min_affinity"] = 0.0
    if content := model["placement_models"]["content"]:
        content["dormant"] = np.zeros(len(content["log_price"]), np.bool_)


_MIGRATIONS: list[Callable[[Record], None]] = [_from_version_1, _from_version_2]
FORMAT_VERSION = len(_MIGRATIONS) + 1


def migrate(model: Record, version: int) -> Record:
    for migration in _MIGRATIONS[version - 1 :]:
        migration(model)
    return model
