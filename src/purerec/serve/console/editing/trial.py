"""What rules cost, and what changed ones would do. Both come from one measure, so a trial foretells the cost."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import reduce
from typing import Any, NamedTuple

import polars as pl

from purerec.recommender import (
    Arm,
    Arms,
    Experiment,
    Plan,
    RuleChange,
    RuleEntry,
    Rules,
    items_in_stock,
    rewritten,
    rule_entries,
    slate_totals,
)
from purerec.serve.console.catalogue import cards, find_users, latest_items, name_of, with_cards
from purerec.serve.console.mirror import Place, Served
from purerec.serve.console.reasons import kept_out
from purerec.serve.deploying import RulesFile

_USERS_TRIED, _USERS_SHOWN, _MOVERS, _MAX_MOMENTS = 24, 2, 5, 8
_NOTABLE_MOVE = 0.005  # of all slates


@dataclass(frozen=True)
class Outcome:
    """
    starts: when this begins to hold, or None for now.
    change: in the predicted value of a slate. None in a block that is new.
    """

    starts: datetime | None
    change: float | None
    gaining: list[dict[str, Any]]
    losing: list[dict[str, Any]]
    slates: list[dict[str, Any]]


class RuleTrial(NamedTuple):
    """`untried` counts the later dates that there was no time for."""

    outcomes: list[Outcome]
    untried: int
    notes: list[str]


class Cost(NamedTuple):
    """`shares` are an exposure rule's, with it and without it."""

    cost: float
    shares: tuple[float, float] | None = None


class Previews:
    """Plans for one arm under any rules, with today's stock."""

    def __init__(self, served: Served, arm: Arm) -> None:
        self._served, self._arm, self._deployment = served, arm, served.deployment

    def costs(self, text: str, groups: Mapping[str, tuple[Place, Sequence[RuleEntry]]]) -> dict[str, Cost]:
        """What each group of the rules costs in its place."""
        now, path, entries = datetime.now(UTC), self._deployment.inputs.config.rules, rule_entries(text)
        plans = {place: self.plan(RulesFile.parse(text, path), place, now) for place, _ in groups.values()}
        totals = {place: slate_totals(plan, plan.scope.exposure_sets) for place, plan in plans.items()}
        found = {}
        for name, (place, group) in groups.items():
            gone, plan, ruled = set(group), plans[place], totals[place]
            rest = RulesFile.parse(rewritten("", [entry for entry in entries if entry not in gone]), path)
            free = slate_totals(self.plan(rest, place, now), plan.scope.exposure_sets)
            own = group[0].alone().exposure[0].label if len(group) == 1 and group[0].key == "exposure" else None
            at = next((at for at, rule in enumerate(plan.rules.exposure) if rule.label == own), None)
            shares = None if at is None else (ruled.shares[at], free.shares[at])
            found[name] = Cost(-_change(free.utility, ruled.utility), shares)
        return found

    def trial(self, before: RulesFile, after: RulesFile, place: Place, user_id: str) -> RuleTrial:
        """On each day on which a part of the change begins. The slates are a user's, or those that change most."""
        change, now = RuleChange.between(before.text, after.text), datetime.now(UTC)
        moments = sorted({max(_start_of(entry), now) for entry in (*change.added, *change.dropped)}) or [now]
        pins = [entry.value for entry in (*change.added, *change.dropped) if entry.key == "pin"]
        beside = [str(pin["beside"]) for pin in pins if "beside" in pin][:1]
        earlier = self._served.places(before.text).get(place.name)
        outcomes, notes = [], []
        for moment in moments[:_MAX_MOMENTS]:
            old = self.plan(before, earlier, moment) if earlier else None
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                new = self.plan(after, place, moment)
            messages = [str(one.message) for one in caught if one.category is UserWarning]
            notes += [message for message in messages if "does nothing" not in message]  # `_idle_pins` says it plainly.
            notes += self._idle_pins(new, change.added)
            outcomes.append(replace(self._outcome(old, new, user_id, beside), starts=moment if moment > now else None))
        if beside:
            notes.append(
                "A pairing holds only beside its own product, so it hardly moves the value of the average slate."
            )
        if before.stocks.keys() - after.stocks.keys():
            notes.append("Without the stock list, items that it has as sold out can be shown.")
        return RuleTrial(outcomes, len(moments[_MAX_MOMENTS:]), list(dict.fromkeys(notes)))

    def plan(self, file: RulesFile, place: Place, moment: datetime) -> Plan:
        served, config, key = self._served, self._deployment.inputs.config, place.key
        model, lists = self._deployment.model_of(self._arm), file.stock_lists(key.placement, served.stock_files(file))
        rules = reduce(lambda rules, listed: listed.added_to(rules), lists, _as_on(file.rules, moment))
        if rules.stock is not None:  # A stock list brings back what the catalogue hides, but not a live sell-out.
            table = model.catalogue.table
            on_sale = items_in_stock(table, rules.stock) & served.live.sold_out.flags(model)  # type: ignore[arg-type]
            rules = replace(rules, stock=table.ids.filter(on_sale).to_list())
        own = {name: value for name, value in self._arm.settings.items() if name not in ("rules", "model", "placement")}
        arms = Arms("preview", (Arm(self._arm.name, 1.0, settings=own),))
        settings: dict[str, Any] = {**config.plan, "rules": rules, "placement": key.placement, "block": key.block}
        return Experiment(model, arms, key.k, **settings).plans[self._arm.name]

    def slate(self, plan: Plan, user_id: str, context: list[str]) -> pl.DataFrame:
        """Exploring would make two slates differ by chance as well as by the rules."""
        query = self._served.visit(user_id, self._served.places()["home"], context, self._arm).query
        steady = replace(plan.settings, explore=0.0, floor=0.0, eta=None)
        # The plan's rules hold the stock already.
        return replace(plan, settings=steady).recommend(query._replace(in_stock=None), 0, threads=1)

    def _outcome(self, old: Plan | None, new: Plan, user_id: str, beside: list[str]) -> Outcome:
        model = new.model
        users = [user_id] if user_id else [user["user_id"] for user in find_users(model, "", _USERS_TRIED)] or [""]
        slates = sorted(
            (self._both_slates(old, new, user, beside) for user in users), key=lambda pair: -pair["changed"]
        )
        if old is None:
            return Outcome(None, None, [], [], slates[:_USERS_SHOWN])
        moves = _moves(old, new)
        return Outcome(
            starts=None,
            change=_change(*(slate_totals(plan, plan.scope.exposure_sets).utility for plan in (old, new))),
            gaining=with_cards(model, moves.filter(pl.col("move") >= _NOTABLE_MOVE).tail(_MOVERS).reverse()),
            losing=with_cards(model, moves.filter(pl.col("move") <= -_NOTABLE_MOVE).head(_MOVERS)),
            slates=slates[:_USERS_SHOWN],
        )

    def _both_slates(self, before: Plan | None, after: Plan, user_id: str, beside: list[str]) -> dict[str, Any]:
        context = beside or (latest_items(after.model, user_id, 1) if after.placement.context_items else [])
        new = self.slate(after, user_id, context)
        old = self.slate(before, user_id, context) if before else new.clear()
        old, new = (
            own.with_columns(moved=~own["item_id"].is_in(other["item_id"].implode()))
            for own, other in ((old, new), (new, old))
        )
        return {
            "user_id": user_id,
            "context": cards(after.model, context),
            "before": with_cards(after.model, old),
            "after": with_cards(after.model, new),
            "changed": sum([*old["moved"], *new["moved"]]),
        }

    def _idle_pins(self, plan: Plan, added: list[RuleEntry]) -> list[str]:
        reasons, notes = kept_out(self._served, plan), []
        for item in (str(entry.value["item"]) for entry in added if entry.key == "pin"):
            (row,) = plan.model.catalogue.item_rows([item]).tolist()
            if row >= 0 and (reason := reasons[row]):
                notes.append(f"{name_of(plan.model, item)} cannot be shown, so its pin does nothing for now. {reason}.")
        return notes


def _change(old: float, new: float) -> float:
    """As a share of the larger, so that adding a rule and removing it give the same figure."""
    return (new - old) / (max(abs(old), abs(new)) or 1.0)


def _start_of(entry: RuleEntry) -> datetime:
    controls = entry.alone().controls if entry.key in ("max_per", "boost", "pin") else []
    return controls[0].period[0] if controls else datetime.min.replace(tzinfo=UTC)


def _as_on(rules: Rules, moment: datetime) -> Rules:
    """The rules that hold then, without their dates."""
    rules = rules.in_force(moment)
    undated: dict[str, Any] = {
        key: [replace(control, start=None, end=None) for control in getattr(rules, key)]
        for key in ("max_per", "boost", "pin")
    }
    undated["placement"] = {name: _as_on(own, moment) for name, own in rules.placement.items()}
    undated["block"] = {name: replace(one, rules=_as_on(one.rules, moment)) for name, one in rules.block.items()}
    return replace(rules, **undated)


def _moves(before: Plan, after: Plan) -> pl.DataFrame:
    """Each item's share of slates under both plans."""
    old, new = (plan.most_shown(len(plan.scope.eligible)).select("item_id", "share") for plan in (before, after))
    both = old.join(new, on="item_id", how="full", coalesce=True, suffix="_after").fill_null(0.0)
    return both.with_columns(move=pl.col("share_after") - pl.col("share")).sort("move", "item_id")
