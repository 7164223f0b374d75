"""Try a slate: what the server would show a user, and why."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import polars as pl

from purerec.recommender import EventColumns, Explanation, Plan, entries
from purerec.serve.console.background import Background
from purerec.serve.console.catalogue import cards, find_items, find_users, latest_items, name_of, with_cards
from purerec.serve.console.mirror import Mirror, Visit
from purerec.serve.console.reasons import kept_out
from purerec.serve.console.request import ConsoleRequest
from purerec.serve.console.wording import chance, rule_in_words

_FOUND, _ITEMS_FOUND, _MAX_CONTEXT = 6, 10, 50
_NOTABLE_FACTOR = 1.25
_BY_RULE = "A rule keeps it out: "
_DRIVERS = {
    "bought_before": "They chose it before",
    "like_their_items": "Suits their taste",
    "popular": "Popular",
    "goes_with_context": "Goes with these items",
    "like_context": "Like what they are looking at",
    "their_history": "Fits their history",
    "near_in_price": "Near in price",
    "chosen_alike": "Chosen by the same people",
}
# By how `explain` starts its reason. The others are plain already.
_ABSENCES = {
    "outscored": "Other items are expected to earn more from this user.",
    "not found by": "It is too far from this user's taste to be among their candidates.",
    "passed over": "Other items make a better slate together.",
    "the user has had it": "The user has had it already, and this model shows no repeats.",
    "it is in the context": "It is among the items that the slate stands beside.",
    "its near-copies": "Items that are nearly the same score higher, and a slate takes only so many of them.",
    "held back": "The user bought it lately, or has been shown it too often.",
}


class SlatePage:
    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self._background = mirror, Background()

    def content(self, request: ConsoleRequest) -> dict[str, Any]:
        served = self._mirror.served
        places = served.places()
        place = places[request.choice("placement", list(places))]
        context = [item for item in dict.fromkeys(map(str.strip, request.fields.get("item", []))) if item][
            -_MAX_CONTEXT:
        ]
        user, asked, draw = request.text("user"), request.text("why"), request.number("draw", 0, 0, 10**6)
        visit = served.visit(user, place, context)
        plan, model, query = visit.plan, visit.plan.model, visit.query
        slate = with_cards(model, plan.recommend(query, draw, threads=1))
        allowed = query.in_stock and query.in_stock(model).digest
        explanation = self._background.result(
            (plan.fingerprint, repr(query._replace(in_stock=None)), allowed, asked),
            lambda: plan.explain(query, [asked] if asked else None),
        )
        explained = {row["item_id"]: row for row in explanation.items.to_dicts()} if explanation else {}
        for item in slate:
            item["reasons"] = _reasons(visit, explanation, explained.get(item["item_id"]))
        barred = kept_out(served, plan)
        fresh = EventColumns.of(query.history or []).item_ids[::-1]
        history = list(dict.fromkeys([*fresh, *latest_items(model, visit.account, _FOUND)]))[:_FOUND]
        return {
            "user": user,
            "visit": visit,
            "several_arms": len(served.deployment.inputs.arms.arms) > 1,
            "users": [] if history else find_users(model, user, _FOUND),
            "history": cards(model, history),
            "place": place,
            "places": places,
            "context": cards(model, context),
            "found": find_items(model, request.text("q"), _ITEMS_FOUND) if request.text("q") else [],
            "slate": slate,
            "draw": draw,
            "explained": explanation is not None,
            "asked": cards(model, [asked])[0] if asked else None,
            "answer": _answer(visit, explanation, asked, slate, barred) if asked and explanation else None,
            "pushed_out": _pushed_out(visit, explanation, asked, barred) if explanation else [],
        }


def _reasons(visit: Visit, explanation: Explanation | None, row: dict[str, Any] | None) -> list[tuple[str, str]]:
    """Each with its kind, the rules' first."""
    if not (explanation and row):
        return []
    plan, config, found = visit.plan, visit.plan.scope.config, []
    (item,) = plan.model.catalogue.item_rows([row["item_id"]])
    if config.pinned is not None and config.pinned[item]:
        found.append(("rule", "Pinned"))
    paired = [
        pin.item
        for pin in plan.rules.pin
        if pin.beside and _is_among(plan, pin.beside, entries(visit.query.context or []))
    ]
    if _is_among(plan, row["item_id"], paired):
        found.append(("rule", "Paired by hand"))
    if config.boost is not None and config.boost[item] != 1:
        found.append(("rule", f"{'Boosted' if config.boost[item] > 1 else 'Buried'} ×{config.boost[item]:.3g}"))
    if row["exposure_bonus"] > 0:
        found.append(("rule", "Helps fill a share"))
    drivers = [name for name in explanation.drivers if not (row["new"] and name == "bought_before")]
    strong = sorted((name for name in drivers if row[name] >= _NOTABLE_FACTOR), key=lambda name: -row[name])
    found += [("driver", _DRIVERS.get(name, name.replace("_", " ").capitalize())) for name in strong[:2]]
    if row["new"] and not explanation.cold and not plan.placement.context_items:
        found.append(("new", "New to them"))
    return found or [("driver", "Earns well for its chance")]


def _is_among(plan: Plan, item_id: str, others: Iterable[Any]) -> bool:
    """By product."""
    row, *rows = plan.model.catalogue.item_rows([item_id, *map(str, others)])
    return row >= 0 and row in rows


def _answer(
    visit: Visit, explanation: Explanation, item_id: str, slate: list[dict[str, Any]], barred: pl.Series
) -> tuple[str, str]:
    """Why the item is there or not: in plain words, and perhaps in the model's figures."""
    item_rows = visit.plan.model.catalogue.item_rows
    (asked,) = item_rows([item_id])
    if slot := next((item["slot"] for item in slate if item_rows([item["item_id"]])[0] == asked), None):
        return f"It is in this slate, in slot {slot}.", ""
    if len(showable := explanation.items.filter(item_rows(explanation.items["item_id"]) == asked)):
        return f"It is not in this draw, but is in {chance(showable['propensity'][0])} of this user's slates.", ""
    reason = explanation.absent["reason"][0] if len(explanation.absent) else "it is not shown"
    return _absence(visit, item_id, reason, barred)


def _pushed_out(visit: Visit, explanation: Explanation, asked: str, barred: pl.Series) -> list[dict[str, Any]]:
    items = with_cards(visit.plan.model, explanation.absent.filter(explanation.absent["item_id"] != asked))[:_FOUND]
    for item in items:
        item["reason"] = _absence(visit, item["item_id"], item["reason"], barred)[0].removeprefix(_BY_RULE)
    return items


def _absence(visit: Visit, item_id: str, reason: str, barred: pl.Series) -> tuple[str, str]:
    """`barred` has what keeps each item out of every slate."""
    plan = visit.plan
    (row,) = plan.model.catalogue.item_rows([item_id]).tolist()
    if row >= 0 and (words := barred[row]):
        return f"{words.replace('Rule: ', _BY_RULE, 1)}.", ""
    if reason.startswith("excluded in this call"):
        own = item_id in entries(visit.query.exclude)
        return "The user has just bought it, or has sent it back." if own else "It is sold out.", ""
    if reason.startswith("kept out by"):
        rules = [rule for rule in plan.rules.active if re.search(rf" {re.escape(rule.label)}(,| and |$)", reason)]
        named = "; ".join(rule_in_words(plan.rules, rule, partial(name_of, plan.model)) for rule in rules)
        return f"{_BY_RULE}{named}.", ""
    if "stands for its family" in reason:
        return "Another size or colour of it is shown in its place.", ""
    sentence = f"{reason[0].upper()}{reason[1:]}."
    plain = next((words for start, words in _ABSENCES.items() if reason.startswith(start)), None)
    return (plain, sentence if ":" in reason else "") if plain else (sentence, "")
