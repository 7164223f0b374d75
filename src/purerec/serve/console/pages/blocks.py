"""Blocks and pairings: what each shows, its tag, and the forms that make them."""

from functools import partial
from typing import Any

from purerec.recommender import BUILT_IN_BLOCKS, PLACEMENTS, rule_entries
from purerec.runtime.errors import InputError
from purerec.serve.console.background import Background
from purerec.serve.console.catalogue import best_selling_values, by_sales, cards, find_users, latest_items, with_cards
from purerec.serve.console.editing import Editor, rule_columns
from purerec.serve.console.mirror import Mirror, Served, blocks_in
from purerec.serve.console.request import ConsoleRequest
from purerec.serve.console.wording import group_in_words, grouped, scope_in_words

_PREVIEWED = 4
_SOURCES = {
    "home": "Picked for the shopper",
    "next": "Following on from the visit",
    "basket": "Bought with the product or the cart",
    "similar": "Like the product on the page",
    "best-sellers": "Best sellers",
    "trending": "Selling faster than usual",
    "new-in": "The newest products",
    "buy-again": "What the shopper bought before",
    "recently-viewed": "What the shopper viewed lately",
}


class BlocksPage:
    def __init__(self, mirror: Mirror, editor: Editor) -> None:
        self._mirror, self._editor, self._previews = mirror, editor, Background()
        self.take_form = editor.take_form

    def content(self, request: ConsoleRequest, errors: dict[str, str]) -> dict[str, Any]:
        served, content = self._mirror.served, self._editor.content(request, errors)
        deployment, text = served.deployment, content["latest"].text
        entries, model = rule_entries(text), deployment.model
        blocks = []
        for name, block in sorted(blocks_in(text).items(), key=lambda named: named[0] in BUILT_IN_BLOCKS):
            own = [entry for entry in entries if entry.scope == ("block", name)]
            rules = grouped(entry for entry in own if not entry.is_block_setting and entry.key != "pin")
            blocks.append(
                {
                    "name": name,
                    "title": block.title,
                    "source": _source(str(block.placement)),
                    "k": block.k or deployment.inputs.config.k,
                    "rules": [group_in_words(deployment, group) for group in rules.values()],
                    "removal": "Remove" if name not in BUILT_IN_BLOCKS else "Reset" if own else None,
                    "needs_context": PLACEMENTS[str(block.placement)].context_items,
                    "unsupported": PLACEMENTS[str(block.placement)](model).unsupported,
                }
            )
        pairings = [
            {
                "id": entry.id,
                "cards": cards(model, [str(entry.value["beside"]), str(entry.value["item"])]),
                "words": group_in_words(deployment, [entry]),
                "dates": [
                    f"{word} {entry.value[key]}"
                    for key, word in (("start", "from"), ("end", "until"))
                    if key in entry.value
                ],
                "where": scope_in_words(entry.scope, text),
            }
            for entry in entries
            if entry.key == "pin" and "beside" in entry.value
        ]
        version = deployment.usual.experiment.fingerprint
        beside = [place for place in content["places"].values() if PLACEMENTS[place.key.placement].beside_context]
        beside.sort(key=lambda place: (not place.key.block, place.key.placement != "basket"))
        return content | {
            "blocks": sorted(blocks, key=lambda block: bool(block["unsupported"])),
            "previews": self._previews.result(deployment.files_fingerprint, partial(_previews, served), version),
            "pairings": pairings,
            "pairing_places": [(place.name, place.title) for place in beside],
            "edited": _edited(request.text("edit"), content["draft"].text if content["draft"] else text),
            "sources": {name: _source(name) for name in deployment.placements},
            "categories": best_selling_values(model, "category") if "category" in rule_columns(model) else [],
            "usual_k": deployment.inputs.config.k,
        }


def _source(placement: str) -> str:
    return _SOURCES.get(placement, PLACEMENTS[placement].title)


def _edited(name: str, text: str) -> dict[str, Any] | None:
    if not (block := blocks_in(text).get(name)):
        return None
    categories = list(block.rules.allow_categories or ())
    own = {"name": name, "is_built_in": name in BUILT_IN_BLOCKS, "categories": categories}
    return own | {"title": block.title, "source": block.placement, "k": block.k or ""}


def _previews(served: Served) -> dict[str, Any]:
    """The first items of each block, for a typical user on the page of their latest item."""
    model = served.deployment.model
    user = next((one["user_id"] for one in find_users(model, "", 1)), "")
    context = latest_items(model, user, 1) or by_sales(model).top_k(1, by="buyers")["item_id"].to_list()
    slates: dict[str | None, list[dict[str, Any]]] = {}
    for place in (place for place in served.places().values() if place.key.block):
        try:
            visit = served.visit(user, place, context if PLACEMENTS[place.key.placement].context_items else [])
        except InputError:
            continue
        slates[place.key.block] = with_cards(model, visit.plan.recommend(visit.query, 0, threads=1).head(_PREVIEWED))
    return {"user": user, "context": cards(model, context), "slates": slates}
