"""Rules: those in force, what each costs, and the forms that change them."""

from datetime import UTC, datetime
from functools import partial
from typing import Any

from purerec.recommender import LIST_KEYS, RuleEntry, rule_entries
from purerec.runtime.errors import InputError
from purerec.serve.console.background import Background
from purerec.serve.console.catalogue import best_selling_values, name_of
from purerec.serve.console.editing import RULE_FORMS, Editor, Previews, rule_columns
from purerec.serve.console.mirror import Mirror, Place
from purerec.serve.console.request import ConsoleRequest
from purerec.serve.console.wording import group_in_words, grouped, scope_in_words

_MAX_LISTED, _SUGGESTED_COLUMNS = 30, 4
# These look back at what a user was shown, or loosen a default, so a sample of users gives them no cost.
_UNCOSTED = ("max_shows", "include_items", "max_per_family")


class RulesPage:
    def __init__(self, mirror: Mirror, editor: Editor) -> None:
        self._mirror, self._editor, self._costs = mirror, editor, Background()
        self.take_form = editor.take_form

    def content(self, request: ConsoleRequest, errors: dict[str, str]) -> dict[str, Any]:
        served, content = self._mirror.served, self._editor.content(request, errors)
        deployment, latest, arm = served.deployment, content["latest"], served.arm_sharing_rules(request.text("arm"))
        places = served.places(latest.text)
        place = places.get(content["place"].name, places["home"])
        groups = grouped(entry for entry in rule_entries(latest.text) if not entry.is_block_setting)
        rows = [self._row(name, group, latest.text) for name, group in groups.items()]
        costed: dict[str, tuple[Place, list[RuleEntry]]] = {
            row["id"]: (served.place_of(groups[row["id"]][0], latest.text) or place, groups[row["id"]])
            for row in rows
            if not row["state"]
        }
        here = [group for own, group in costed.values() if own == place]
        costed |= {"all": (place, [entry for group in here for entry in group])} if len(here) > 1 else {}
        work, fault = partial(Previews(served, arm).costs, latest.text, costed), None
        key = (deployment.files_fingerprint, latest.text, arm.name, place.name, *costed)
        try:
            costs = self._costs.result(key, work, deployment.usual.experiment.fingerprint) if costed else {}
        except InputError as error:
            costs, fault = {}, str(error)
        columns = rule_columns(deployment.model)
        forms = [name for name in RULE_FORMS if name != "exclude" or "category" in columns]
        tab = request.text("action").removeprefix("tab:")
        return content | {
            "arm": arm.name,
            "arms": [one.name for one in served.arms_sharing_rules],
            "file": self._mirror.config.rules,
            "file_differs": set(rule_entries(latest.text)) != set(rule_entries(deployment.inputs.file_rules.text)),
            "rules": rows,
            "costs": costs,
            "cost_place": place,
            "cost_fault": fault,
            "change": tab if tab in forms else request.choice("change", forms),
            "changes": {name: RULE_FORMS[name] for name in forms if columns or name != "cap"},
            "columns": columns,
            "suggestions": {name: best_selling_values(deployment.model, name) for name in columns[:_SUGGESTED_COLUMNS]},
        }

    def _row(self, name: str, group: list[RuleEntry], text: str) -> dict[str, Any]:
        deployment, entry = self._mirror.served.deployment, group[0]
        label = partial(name_of, deployment.model) if entry.key.endswith("_items") else str
        parts = group[:_MAX_LISTED] if entry.key in LIST_KEYS and len(group) > 1 else []
        return {
            "id": name,
            "words": group_in_words(deployment, group),
            "where": scope_in_words(entry.scope, text),
            "parts": [(one.id, label(one.value)) for one in parts],
            "state": "not shown" if entry.scope and not self._mirror.served.place_of(entry, text) else _state(entry),
        }


def _state(entry: RuleEntry) -> str:
    """What stands in place of its cost, if it has none."""
    now = datetime.now(UTC)
    if entry.key in ("max_per", "boost", "pin"):
        start, end = entry.alone().controls[0].period
        if not start <= now < end:
            return "not yet" if now < start else "ended"
    return "not costed" if entry.key in _UNCOSTED or (entry.key == "pin" and "beside" in entry.value) else ""
