"""Rules: those in force, what each costs, and a changed set to try."""

import threading
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from cachetools import LRUCache

from purerec.recommender import Arm, Plan, Rules, fingerprint_of, with_plain_spaces
from purerec.runtime.errors import InputError
from purerec.serve.console.background import Background
from purerec.serve.console.pages.catalogue import PICTURE_COLUMN, find_items, name_of
from purerec.serve.console.pages.drafts import CHANGES, read_draft, with_rule, without_rule
from purerec.serve.console.pages.trial import try_rules
from purerec.serve.console.pages.wording import rule_in_words, uncosted
from purerec.serve.console.request import PageRequest
from purerec.serve.console.shop import Shop

_MAX_DRAFTS, _SUGGESTIONS, _SUGGESTED_COLUMNS = 64, 400, 4
_KEPT_FIELDS = ("arm", "placement", "user", "change", "draft")
_NOT_FOR_RULES = ("item_id", "name", "price", "cost", "hidden", "categories")


class RulesPage:
    """A draft can be too long for an address, so the address holds its digest."""

    def __init__(self, shop: Shop) -> None:
        self._shop, self._costs, self._trials = shop, Background(), Background()
        self._drafts, self._lock = LRUCache[str, tuple[str, str | None]](_MAX_DRAFTS), threading.Lock()

    def take_form(self, request: PageRequest) -> str | None:
        """Keep the draft that a form makes, and return its address. None if no form came."""
        if not (action := request.text("action")):
            return None
        arm, placement = self._chosen(request)
        text, fault = self._draft(request) or (self._file_text(arm), None)
        try:
            if action == "edit":
                text = with_plain_spaces(request.fields.get("toml", [""])[-1].replace("\r\n", "\n"))
            elif action == "remove":
                text = without_rule(text, request.text("rule"), placement)
            else:
                field = partial(_field, self._shop.served.plan(arm, placement), request)
                text = with_rule(text, request.choice("change", list(CHANGES)), field, field("only") and placement)
            fault = None
        except InputError as error:
            fault = str(error)
        with self._lock:
            self._drafts[digest := fingerprint_of(text, fault)[:16]] = text, fault
        kept = {name: values for name, values in request.fields.items() if name in _KEPT_FIELDS}
        return request._replace(fields=kept).link(draft=digest) + "#trial"

    def content(self, request: PageRequest) -> dict[str, Any]:
        served, (arm, placement) = self._shop.served, self._chosen(request)
        plan, files = served.plan(arm, placement), served.deployment.files_fingerprint
        written = served.deployment.inputs.rules_of(arm).rules.in_placement(plan.settings.placement)
        draft, user, trial, costs = self._draft(request), request.text("user"), None, None
        text, fault = draft or (self._file_text(arm), None)
        if draft and not fault:
            try:
                work = partial(try_rules, served, arm, placement, read_draft(text), user)
                trial = self._trials.result((files, arm.name, placement, text, user), work)
            except InputError as error:
                fault = str(error)
        if plan.rules.active:
            costs = self._costs.result((files, arm.name, placement, *plan.rules.names), plan.costs, plan.fingerprint)
        items = plan.model.catalogue.table.rows.drop(_NOT_FOR_RULES)
        columns = [name for name in items.columns if items[name].count() and not PICTURE_COLUMN.search(name)]
        return {
            "arm": arm.name,
            "arms": [one.name for one in served.arms],
            "placement": placement,
            "placements": served.deployment.model.placements,
            "file": self._file(arm),
            "rules": _listed(plan, written),
            "costs": None if costs is None else {row["rule"]: row for row in costs.to_dicts()},
            "change": request.choice("change", list(CHANGES)),
            "changes": CHANGES,
            "columns": columns,
            "suggestions": _suggestions(plan, columns),
            "slots": plan.settings.k,
            "draft": request.text("draft") if draft else "",
            "expired": bool(request.text("draft")) and not draft,
            "toml": text,
            "fault": fault,
            "trial": trial,
        }

    def _chosen(self, request: PageRequest) -> tuple[Arm, str]:
        served = self._shop.served
        arms = {arm.name: arm for arm in served.arms}
        placement = request.choice("placement", list(served.deployment.model.placements))
        return arms[request.choice("arm", list(arms))], placement

    def _draft(self, request: PageRequest) -> tuple[str, str | None] | None:
        """Its text, and what was wrong with the form that made it."""
        with self._lock:
            return self._drafts.get(request.text("draft"))

    def _file(self, arm: Arm) -> Path | None:
        return arm.settings.get("rules", self._shop.config.rules)

    def _file_text(self, arm: Arm) -> str:
        try:
            return with_plain_spaces(path.read_text("utf-8-sig", "replace")) if (path := self._file(arm)) else ""
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}.") from error


def _field(plan: Plan, request: PageRequest, name: str) -> str:
    """An item may be given by its name."""
    given = request.text(name)
    if name != "value" or not given or request.text("column") != "item_id":
        return given
    if not (found := find_items(plan.model, given, 1)):
        raise InputError(f"No item has the id or name {given!r}.")
    return found[0]["item_id"]


def _listed(plan: Plan, written: Rules) -> list[dict[str, Any]]:
    """The rules that have a cost, then the others in force, then those that start later or have ended."""
    rules, words = plan.rules, partial(rule_in_words, name_of=partial(name_of, plan.model))
    others = uncosted(rules, plan.model)
    dormant = [
        rule
        for rule in written.active
        if rule.keys[0] in ("max_per", "boost", "pin")
        and getattr(written, rule.keys[0])[rule.position] not in rules.controls
    ]
    return [
        {"label": rule.label, "words": words(own, rule), "state": state, "removable": rule.label in written.names}
        for own, listed, state in ((rules, rules.active, "costed"), (rules, others, "on"), (written, dormant, "off"))
        for rule in listed
    ]


def _suggestions(plan: Plan, columns: list[str]) -> list[tuple[str, str]]:
    """The values of the first few columns that sell most, each with its column."""
    catalogue, found = plan.model.catalogue, []
    items = catalogue.table.rows
    buyers = plan.model.snapshot.item_buyers[catalogue.items_of(np.arange(len(items)))]
    for column in columns[:_SUGGESTED_COLUMNS]:
        sales = pl.DataFrame({"value": items[column].cast(pl.String), "buyers": buyers}).drop_nulls().group_by("value")
        found += [(value, column) for value in sales.sum().top_k(_SUGGESTIONS, by="buyers")["value"].sort()]
    return found
