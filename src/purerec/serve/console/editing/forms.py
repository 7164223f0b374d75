"""What each form's fields say, as rules. A mistake is reported by the name of its field."""

import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime
from typing import Any

from purerec.data.logs import AUDIENCE, LISTING
from purerec.recommender import (
    BLOCK_KEYS,
    BUILT_IN_BLOCKS,
    FittedModel,
    RuleChange,
    RuleEntry,
    RuleScope,
    items_where,
    rule_entries,
)
from purerec.runtime.errors import InputError
from purerec.serve.cards import PICTURE_COLUMN
from purerec.serve.console.catalogue import items_named, without_accents
from purerec.serve.console.mirror import Served
from purerec.serve.console.request import ConsoleRequest

RULE_FORMS = {
    "pin": "Pin an item",
    "exclude_item": "Keep out an item",
    "exclude": "Keep out a category",
    "boost": "Boost or bury",
    "cap": "Cap",
    "exposure": "Share of slots",
    "new": "New items",
}

_NOT_FOR_RULES = ("item_id", "name", "price", "cost", "hidden", "categories", "family", "url", "currency")
_MAX_TITLE, _MAX_FACTOR = 200, 1000


class FormError(InputError):
    """`errors` has a message for each field that is wrong."""

    def __init__(self, errors: dict[str, str]) -> None:
        super().__init__(" ".join(errors.values()))
        self.errors = errors


def rule_columns(model: FittedModel) -> list[str]:
    """The item columns by which a rule may pick items."""
    items = model.catalogue.table.rows.drop(_NOT_FOR_RULES, strict=False)
    return [name for name in items.columns if items[name].count() and not PICTURE_COLUMN.search(name)]


class Form:
    """It reads every field before it gives up, so that all the mistakes are shown at once."""

    def __init__(self, request: ConsoleRequest, served: Served, text: str) -> None:
        self._request, self._served, self._text = request, served, text
        self._model, self._places = served.deployment.model, served.places(text)
        self._errors: dict[str, str] = {}
        # A fault that only the rules together have is shown beside this field.
        self.main_field = "toml"

    def change(self, kind: str) -> RuleChange:
        readers: dict[str, Callable[[RuleScope], list[RuleEntry]]] = {
            "pin": self._pin,
            "pair": self._pair,
            "exclude_item": lambda scope: [RuleEntry(scope, "exclude_items", self._item("item"))],
            "exclude": self._exclude,
            "boost": self._boost,
            "cap": self._cap,
            "exposure": self._exposure,
            "new": lambda scope: [RuleEntry(scope, "min_new_items", self._count("items", self._slots(scope)))],
        }
        change = self._block() if kind == "block" else RuleChange(readers[kind](self._scope()), [])
        if self._errors:
            raise FormError(self._errors)
        return change

    def _pin(self, scope: RuleScope) -> list[RuleEntry]:
        item, slot = self._item("item"), self._count("slot", self._slots(scope))
        return [RuleEntry(scope, "pin", {"item": item, "slot": slot, **self._dates()})]

    def _pair(self, scope: RuleScope) -> list[RuleEntry]:
        beside, item = self._item("beside"), self._item("item")
        if beside and item and len(set(self._model.catalogue.item_rows([beside, item]))) == 1:
            self._errors["item"] = "That is the same product. Pick another to show beside it."
        return [RuleEntry(scope, "pin", {"item": item, "beside": beside, **self._dates()})]

    def _exclude(self, scope: RuleScope) -> list[RuleEntry]:
        return [RuleEntry(scope, "exclude_categories", self._value("value", "category"))]

    def _boost(self, scope: RuleScope) -> list[RuleEntry]:
        where, factor = self._where(), self._number("factor", 0.01, _MAX_FACTOR)
        if factor == 1:
            self._errors["factor"] = "A factor of 1 changes nothing. Give more to boost, or less to bury."
        return [RuleEntry(scope, "boost", {"where": where, "factor": factor, **self._dates()})]

    def _cap(self, scope: RuleScope) -> list[RuleEntry]:
        column, items = self._column(), self._count("items", self._slots(scope))
        if column == "category":
            return [RuleEntry(scope, "max_per_category", items)]
        return [RuleEntry(scope, "max_per", {"column": column, "items": items})]

    def _exposure(self, scope: RuleScope) -> list[RuleEntry]:
        given = [name for name in ("min_share", "max_share") if self._request.text(name)]
        shares = {name: round(self._number(name, 0, 100) / 100, 6) for name in given}
        low, high = shares.get("min_share", 0), shares.get("max_share", 1)
        if not self._errors.keys() & given:
            if (low, high) == (0, 1):
                self._errors["min_share"] = "Give a share above 0 here, or one below 100 in “At most”."
            elif low > high:
                self._errors["max_share"] = "This is below “At least”. Raise it, or leave it empty."
        return [RuleEntry(scope, "exposure", {"where": self._where(), **shares})]

    def _block(self) -> RuleChange:
        """The form's settings replace the block's. Its other rules stay."""
        request, title = self._request, self._request.text("title")
        if not 1 <= len(title) <= _MAX_TITLE:
            self._errors["title"] = f"Give the heading that shoppers see, in at most {_MAX_TITLE} characters."
        name = request.text("edit") if f"block.{request.text('edit')}" in self._places else self._new_name(title)
        built_in, scope = BUILT_IN_BLOCKS.get(name), ("block", name)
        settings: dict[str, Any] = {"": None, "title": title}
        if not built_in:
            settings["placement"] = request.choice("source", list(self._served.deployment.placements))
        if request.text("k"):
            settings["k"] = self._count("k", self._served.deployment.inputs.config.max_k)
        old = [entry for entry in rule_entries(self._text) if entry.scope == scope]
        replaced = [key for key in BLOCK_KEYS if key in settings or key == "k"]
        if sum(entry.key == "allow_categories" for entry in old) <= 1:
            replaced.append("allow_categories")
            if request.text("category"):
                settings["allow_categories"] = self._value("category", "category")
        self.main_field = "category" if request.text("category") else "k"
        added = [RuleEntry(scope, key, value) for key, value in settings.items()]
        return RuleChange(added, [entry for entry in old if entry.key in replaced and entry not in added])

    def _new_name(self, title: str) -> str:
        words = re.findall(r"[^\W_]+", without_accents(title).lower())
        name = self._request.text("edit") or self._request.text("name") or "-".join(words)[:64]
        if f"block.{name}" in self._places or name in (AUDIENCE, LISTING, *BUILT_IN_BLOCKS, *self._model.placements):
            self._errors["name"] = f"The name “{name}” is taken. Give another."
        elif (title or name) and not re.fullmatch(r"[\w-]{1,64}", name):
            self._errors["name"] = "Use up to 64 letters, digits and hyphens, such as gift-ideas."
        return name

    def _scope(self) -> RuleScope:
        if (name := self._request.text("only")) and name not in self._places:
            self._errors["only"] = "That block no longer exists. Choose another."
        return self._places[name].scope if name in self._places else ()

    def _slots(self, scope: RuleScope) -> int:
        sizes = (place.key.k for place in self._places.values() if place.scope == scope)
        return next(sizes, self._served.deployment.inputs.config.k)

    def _item(self, field: str) -> str:
        """Only an id, or a name that just one product has. A part of either is never enough."""
        self.main_field, given = field, self._request.text(field)
        if len(found := items_named(self._model, given) if given else []) == 1:
            return found[0]
        if not given:
            self._errors[field] = "Type part of a name or an id, and pick an item from the list."
        elif found:
            self._errors[field] = f"Several items are called “{given}”. Pick one from the list."
        else:
            self._errors[field] = f"No item has the id or the name “{given}”. Pick one from the list."
        return ""

    def _column(self) -> str:
        if (column := self._request.text("column")) not in rule_columns(self._model):
            self._errors["column"] = "The catalogue has no such column. Choose another."
        return column

    def _where(self) -> dict[str, str]:
        if self._request.text("column") == "item_id":
            return {"item_id": self._item("value")}
        column = self._column()
        return {} if "column" in self._errors else {column: self._value("value", column)}

    def _value(self, field: str, column: str) -> str:
        self.main_field = field
        if not (value := self._request.text(field)):
            self._errors[field] = f"Say which {column}."
            return value
        try:
            items_where(self._model.catalogue.table, {column: value}, rule="")
        except InputError as error:
            hint = re.search(r" (Did you mean|It has) .*", str(error))
            self._errors[field] = f"No item has the {column} “{value}”.{hint[0] if hint else ''}"
        return value

    def _number(self, field: str, low: float, high: float) -> float:
        """A decimal comma is taken, unless it might stand between thousands."""
        text = re.sub(r",(?=\d{1,2}$)", ".", self._request.text(field).removesuffix("%").strip())
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not low <= number <= high:
            self._errors[field] = f"Give a number from {low:g} to {high:g}."
            return low
        return int(number) if number.is_integer() else number

    def _count(self, field: str, high: int) -> int:
        self.main_field = field if self.main_field == "toml" else self.main_field
        if (number := self._number(field, 1, high)) % 1 or field in self._errors:
            self._errors[field] = f"Give a whole number from 1 to {high}."
        return int(number)

    def _dates(self) -> dict[str, date]:
        dates: dict[str, date] = {}
        for field in ("start", "end"):
            try:
                dates |= {field: date.fromisoformat(text)} if (text := self._request.text(field)) else {}
            except ValueError:
                self._errors[field] = "Give a date like 2026-12-24."
        if dates.get("end", date.max) < dates.get("start", date.min):
            self._errors["end"] = "This is before the first day."
        elif dates.get("end", date.max) < datetime.now(UTC).date():
            self._errors["end"] = "That day has passed."
        return dates
