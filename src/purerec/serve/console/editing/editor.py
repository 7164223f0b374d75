"""From a posted form to a draft, and from a draft to what its page shows."""

from functools import partial
from itertools import filterfalse
from typing import Any

from purerec.data.store import RuleDraft, RuleRevision
from purerec.recommender import RuleChange, RuleEntry, rewritten, rule_entries, with_plain_spaces
from purerec.runtime.errors import InputError
from purerec.serve.console.background import Background
from purerec.serve.console.catalogue import cards, find_items, items_named
from purerec.serve.console.editing.forms import RULE_FORMS, Form, FormError
from purerec.serve.console.editing.rulebook import Rulebook, StaleDraftError
from purerec.serve.console.editing.trial import Previews, RuleTrial
from purerec.serve.console.mirror import Mirror, Place
from purerec.serve.console.request import ConsoleRequest
from purerec.serve.console.wording import change_in_words, group_id

_KEPT_FIELDS = ("arm", "placement", "user", "change", "edit")
_ITEM_FIELDS, _OFFERED = ("item", "beside", "value"), 6


class Editor:
    """A page is one form, which always posts the rules' text and the text that it started from.

    So whatever was typed survives any button, and any replica can take the next step.
    """

    def __init__(self, mirror: Mirror) -> None:
        self._mirror, self.rulebook, self._trials = mirror, Rulebook(mirror), Background()

    def take_form(self, request: ConsoleRequest) -> str:
        """Returns the address to go to, or raises `FormError`. Then the draft is as it was."""
        action, _, argument = request.text("action").partition(":")
        kept = request._replace(fields={name: request.fields[name] for name in _KEPT_FIELDS if name in request.fields})
        draft, latest = self._posted(request), self.rulebook.latest().text
        try:
            self.rulebook.read(draft.text)
        except InputError as error:
            raise FormError({"toml": str(error)}) from None
        if draft.base == draft.text:
            draft = RuleDraft(latest, latest)
        changes: dict[str, object] = {}
        try:
            if action == "apply" and draft == self._mirror.store.rule_draft(request.text("draft")):
                self.rulebook.apply(draft, request.holder)
                return kept.link(applied=self.rulebook.latest().number, edit=None, user=None)
            if action == "rebase":
                draft = self.rulebook.rebased(draft)
            elif action == "remove":
                draft, changes = self._without(draft, argument)
            elif action == "add":
                draft, changes = self._with_form(request, draft, argument)
        except StaleDraftError:
            pass  # The draft's page says who changed what.
        except FormError:
            raise
        except InputError as error:
            raise FormError({"draft": str(error)}) from None
        digest = self.rulebook.keep(draft) if draft.base != draft.text else None
        if action == "tab":
            return kept.link(draft=digest, change=argument) + "#change"
        return kept.link(draft=digest, **changes) + ("#trial" if digest else "")

    def content(self, request: ConsoleRequest, errors: dict[str, str]) -> dict[str, Any]:
        served, latest = self._mirror.served, self.rulebook.latest()
        stored = self._mirror.store.rule_draft(request.text("draft")) if request.text("draft") else None
        draft = stored or RuleDraft(latest.text, latest.text)
        places = served.places(draft.text)
        place = places[request.choice("placement", list(places))]
        change, is_stale = RuleChange.between(*draft), draft.base != latest.text
        trial, fault = None, None
        if stored and not is_stale:
            key = (served.deployment.files_fingerprint, *draft, place.name, request.text("arm"), request.text("user"))
            work = partial(self._tried, draft, place, request)
            try:
                trial = self._trials.result(key, work, served.deployment.usual.experiment.fingerprint)
            except InputError as error:
                fault = str(error)
        inputs, applied = served.deployment.inputs, request.number("applied", 0, 0, 2**60)
        kept = {name: request.fields[name] for name in (*_KEPT_FIELDS, "draft", "applied") if name in request.fields}
        return {
            "request": request._replace(fields=kept),
            "typed": request if errors else None,
            "errors": errors,
            "offers": self._offers(request, errors),
            "latest": latest,
            "places": places,
            "place": place,
            "posted": self._posted(request) if errors else draft,
            "draft": stored,
            "is_applied": bool(stored) and draft.text == latest.text,
            "expired": bool(request.text("draft")) and not stored,
            "words": change_in_words(served.deployment, change, *draft),
            "is_stale": is_stale,
            "since": [self.described(one) for one in self.rulebook.since(draft.base)] if is_stale else [],
            "trial": trial,
            "fault": fault,
            "applied": next(map(self.described, self._mirror.store.rule_revisions(1, applied)), None)
            if applied
            else None,
            "is_served": (inputs.revision.number if inputs.revision else 0) >= min(applied, latest.number),
            "holds_elsewhere": any(not entry.scope for entry in (*change.added, *change.dropped)),
            "reload_fault": "reload" in request.faults,
            "own_arms": [arm.name for arm in served.arms if inputs.has_own_rules(arm)],
        }

    def described(self, revision: RuleRevision) -> dict[str, Any]:
        texts = revision.earlier_text, revision.text
        words = change_in_words(self._mirror.served.deployment, RuleChange.between(*texts), *texts)
        return revision._asdict() | {"words": words, "author": revision.author or "An edit of the rules file"}

    def _tried(self, draft: RuleDraft, place: Place, request: ConsoleRequest) -> RuleTrial:
        served = self._mirror.served
        self.rulebook.check(draft.text)
        previews = Previews(served, served.arm_sharing_rules(request.text("arm")))
        before, after = map(self.rulebook.read, draft)
        return previews.trial(before, after, place, request.text("user"))

    def _posted(self, request: ConsoleRequest) -> RuleDraft:
        """A browser sends line ends as CRLF."""
        base, text = (request.fields.get(name, [""])[-1].replace("\r\n", "\n") for name in ("base", "toml"))
        return RuleDraft(base, with_plain_spaces(text))

    def _with_form(self, request: ConsoleRequest, draft: RuleDraft, kind: str) -> tuple[RuleDraft, dict[str, object]]:
        if kind not in (*RULE_FORMS, "pair", "block"):
            raise InputError("There is no such form.")
        form = Form(request, self._mirror.served, draft.text)
        change = form.change(kind)
        if kind != "block" and set(change.added) <= set(rule_entries(draft.text)):
            raise FormError({form.main_field: "The rules already say this."})
        try:
            self.rulebook.match(text := change.made_to(draft.text))
        except InputError as error:
            self._match_typed(draft.text)
            raise FormError({form.main_field: str(error)}) from None
        return RuleDraft(draft.base, text), self._where_to_look(change.added, text) | {"edit": None}

    def _match_typed(self, text: str) -> None:
        try:
            self.rulebook.match(text)
        except InputError as error:
            raise FormError({"toml": str(error)}) from None

    def _without(self, draft: RuleDraft, wanted: str) -> tuple[RuleDraft, dict[str, object]]:
        """`wanted` is the id of one rule, that of a whole list, or a block's place."""
        entries = rule_entries(draft.text)
        if not (gone := [one for one in entries if wanted in (one.id, group_id(one), ".".join(one.scope) or None)]):
            raise InputError("That rule has already been changed or removed.")
        text = rewritten(draft.text, list(filterfalse(set(gone).__contains__, entries)))
        return RuleDraft(draft.base, text), self._where_to_look(gone, text)

    def _where_to_look(self, entries: list[RuleEntry], text: str) -> dict[str, object]:
        """A change is tried where it holds."""
        place = self._mirror.served.place_of(entries[0], text)
        return {"placement": place.name} if place else {}

    def _offers(self, request: ConsoleRequest, errors: dict[str, str]) -> dict[str, list[dict[str, Any]]]:
        """For each field that takes an item: the one that it names, or those that it might mean."""
        model, offers = self._mirror.served.deployment.model, {}
        for field in _ITEM_FIELDS if errors else ():
            if (given := request.text(field)) and (field != "value" or request.text("column") == "item_id"):
                named = items_named(model, given)[:_OFFERED]
                offers[field] = cards(model, named) if named else find_items(model, given, _OFFERED)
        return offers
