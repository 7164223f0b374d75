"""What changed rules would do: to the slates' value, to the items shown, and to some users' slates."""

import warnings
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, cast

import polars as pl

from purerec.recommender import Arm, Arms, Experiment, Model, Plan, Rules
from purerec.serve.console.pages.catalogue import find_users, latest_items, name_of, with_cards
from purerec.serve.console.pages.wording import rule_in_words, uncosted
from purerec.serve.console.shop import Served

_USERS_TRIED, _USERS_SHOWN, _MOVERS = 24, 2, 5
_NOTABLE_MOVE = 0.005  # of all slates


@dataclass(frozen=True)
class RuleTrial:
    """
    change: in the predicted value of a slate, as a share of today's.
    starts: the time for which the rules were tried, if a new one starts later.
    """

    added: list[str]
    dropped: list[str]
    starts: datetime | None
    change: float
    gaining: list[dict[str, Any]]
    losing: list[dict[str, Any]]
    slates: list[dict[str, Any]]
    warnings: list[str]


def try_rules(served: Served, arm: Arm, placement: str, rules: Rules, user_id: str) -> RuleTrial:
    """Without a `user_id`, the slates are those that change most among a few users'."""
    before = served.plan(arm, placement)
    written = served.deployment.inputs.rules_of(arm).rules.in_placement(before.settings.placement)
    rules, now = rules.in_placement(before.settings.placement), datetime.now(UTC)
    moment = max([now, *(control.period[0] for control in rules.controls if control not in written.controls)])
    was, will_be = (_in_words(before, own) for own in (written, rules))
    rules = _as_on(rules, moment)
    own = {name: value for name, value in arm.settings.items() if name == "new_share"}
    alone, settings = Arms(arm.name, (Arm(arm.name, 1.0, settings=own),)), before.settings.keywords()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        changed = Experiment(
            cast(Model, before.model), alone, rules=replace(rules, stock=before.rules.stock), **settings
        )
    after = changed.plans[arm.name]
    old, new = (plan.slate_value(before.adds_value) for plan in (before, after))
    moves = _moves(before, after)
    users = [user_id] if user_id else [user["user_id"] for user in find_users(before.model, "", _USERS_TRIED)] or [""]
    slates = [_both_slates(served, arm, placement, after, user) for user in users]
    return RuleTrial(
        added=[words for words in will_be if words not in was],
        dropped=[words for words in was if words not in will_be],
        starts=moment if moment > now else None,
        change=(new - old) / (abs(old) or 1.0),
        gaining=with_cards(before.model, moves.filter(pl.col("move") >= _NOTABLE_MOVE).tail(_MOVERS).reverse()),
        losing=with_cards(before.model, moves.filter(pl.col("move") <= -_NOTABLE_MOVE).head(_MOVERS)),
        slates=sorted(slates, key=lambda pair: -pair["changed"])[:_USERS_SHOWN],
        warnings=list(dict.fromkeys(str(one.message) for one in caught if one.category is UserWarning)),
    )


def _in_words(plan: Plan, rules: Rules) -> list[str]:
    listed = [*rules.active, *uncosted(rules, plan.model)]
    return [rule_in_words(rules, rule, partial(name_of, plan.model)) for rule in listed]


def _as_on(rules: Rules, moment: datetime) -> Rules:
    """The rules that hold then, without their dates."""
    rules = rules.in_force(moment)
    undated: dict[str, Any] = {
        key: [replace(control, start=None, end=None) for control in getattr(rules, key)]
        for key in ("max_per", "boost", "pin")
    }
    return replace(rules, **undated)


def _moves(before: Plan, after: Plan) -> pl.DataFrame:
    """Each item's share of slates under both plans."""
    old, new = (plan.most_shown(len(plan.scope.eligible)).select("item_id", "share") for plan in (before, after))
    both = old.join(new, on="item_id", how="full", coalesce=True, suffix="_after").fill_null(0.0)
    return both.with_columns(move=pl.col("share_after") - pl.col("share")).sort("move", "item_id")


def _both_slates(served: Served, arm: Arm, placement: str, after: Plan, user_id: str) -> dict[str, Any]:
    context = latest_items(after.model, user_id, 1) if after.placement.context_items else []
    visit = served.visit(user_id, placement, context, arm)
    # Exploring would make the two slates differ by chance as well as by the rules.
    steady = replace(after.settings, explore=0.0, floor=0.0, eta=None)
    old, new = (replace(plan, settings=steady).recommend(visit.query, 0, threads=1) for plan in (visit.plan, after))
    old, new = (
        own.with_columns(moved=~own["item_id"].is_in(other["item_id"].implode()))
        for own, other in ((old, new), (new, old))
    )
    return {
        "user_id": user_id,
        "context": with_cards(after.model, pl.DataFrame({"item_id": context}, {"item_id": pl.String})),
        "before": with_cards(after.model, old),
        "after": with_cards(after.model, new),
        "changed": sum([*old["moved"], *new["moved"]]),
    }
