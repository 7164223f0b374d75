"""The rules in force, and the only code that changes them."""

import warnings
from collections import deque
from dataclasses import replace

from purerec.data.store import RuleDraft, RuleRevision, now
from purerec.recommender import RuleChange, fingerprint_of, match_rules, rule_entries, rules_now
from purerec.runtime.errors import InputError
from purerec.serve.console.mirror import Mirror
from purerec.serve.console.wording import change_in_words
from purerec.serve.deploying import Deployment, RulesFile, Watched

_RECENT_REVISIONS, _REMEMBERED_CHECKS = 20, 16


class StaleDraftError(InputError):
    """The rules in force are no longer those that the draft was started from."""


class Rulebook:
    """It reads the store each time, so it sees a colleague's change at once, from whichever replica."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._passed = deque[tuple[str, str]](maxlen=_REMEMBERED_CHECKS)

    def latest(self) -> RuleRevision:
        """Before the first change, the rules file stands in as number 0."""
        text = self._mirror.served.deployment.inputs.file_rules.text
        return self._mirror.store.latest_rule_revision() or RuleRevision(0, 0, None, text, text, text)

    def since(self, text: str) -> list[RuleRevision]:
        """The recent revisions that came after `text` was in force, the latest first."""
        recent = self._mirror.store.rule_revisions(_RECENT_REVISIONS)
        return recent[: next((at + 1 for at, one in enumerate(recent) if one.earlier_text == text), len(recent))]

    def keep(self, draft: RuleDraft) -> str:
        """Store a draft, and return the digest by which an address names it."""
        self._mirror.store.save_rule_draft(digest := fingerprint_of(*draft)[:16], draft)
        return digest

    def read(self, text: str) -> RulesFile:
        """A stock file is a path on the server, so a draft may name only one that the rules file names."""
        inputs = self._mirror.served.deployment.inputs
        rules = RulesFile.parse(text, inputs.config.rules)
        known = [*inputs.file_rules.stocks.values(), *inputs.shared_rules.stocks.values()]
        if any(isinstance(stock, Watched) and stock not in known for stock in rules.stocks.values()):
            raise InputError(
                "A new stock file cannot be named here. Whoever runs the server names it in the rules file."
            )
        rule_entries(text)
        return rules

    def match(self, text: str) -> None:
        """Raise if a rule names what the catalogue lacks, in any placement or block. This is quick."""
        rules, table = self.read(text).rules, self._mirror.served.deployment.model.catalogue.table
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # The trial shows them.
            for part in (rules, *rules.inner):
                rules_now(part, table)
                match_rules(part.in_force(), table)

    def check(self, text: str) -> None:
        """Raise if the server would refuse these rules, or if a block that works today would then fail."""
        self.match(text)
        served, rules = self._mirror.served, self.read(text)
        current = served.deployment
        # It makes every plan, so Apply does not repeat what the trial has just done.
        if (checked := (current.files_fingerprint, text)) in list(self._passed):
            return
        inputs = replace(current.inputs, revision=RuleRevision(0, 0, None, "", text, ""))
        tried = Deployment(inputs, served.stock_files(rules), current.live_state, current)
        tried.warm(current)
        for name, block in tried.blocks.items():
            error = _refusal(tried, name) if block.placement in tried.placements else None
            if error and not (name in current.blocks and _refusal(current, name)):
                raise InputError(f"The block “{block.title}” could not be shown. {error}")
        self._passed.append(checked)

    def apply(self, draft: RuleDraft, author: str, undoes: int | None = None) -> None:
        latest = self.latest()
        if latest.text == draft.text:  # The button was pressed twice.
            return
        if latest.text == draft.base:
            self.check(draft.text)
            revision = RuleRevision(latest.number + 1, now(), author, latest.text, draft.text, latest.file_text, undoes)
            if self._mirror.store.add_rule_revision(revision) or self.latest().text == draft.text:
                return
        raise StaleDraftError("Someone has just changed the rules. Nothing was applied.")

    def rebased(self, draft: RuleDraft) -> RuleDraft:
        """The draft's change, made to the rules now in force. It is refused if it would displace a later rule."""
        text, change = self.latest().text, RuleChange.between(*draft)
        if displaced := change.displaced_in(text):
            words = "; ".join(change_in_words(self._mirror.served.deployment, RuleChange([], displaced), text)[1])
            raise InputError(f"This clashes with a later change, which stays in force: {words}.")
        return RuleDraft(text, change.made_to(text))

    def undo(self, number: int, author: str) -> None:
        """Take back one revision, and keep those that came after it."""
        found = self._mirror.store.rule_revisions(1, last=number)
        if not found or found[0].number != number:
            raise InputError("There is no such change.")
        draft = RuleDraft(found[0].text, found[0].earlier_text)
        draft = draft if draft.base == self.latest().text else self.rebased(draft)
        if draft.base == draft.text:
            raise InputError("Later changes have already taken this one back.")
        self.apply(draft, author, undoes=number)


def _refusal(deployment: Deployment, block: str) -> InputError | None:
    try:
        deployment.plans(deployment.block_key(block))
    except InputError as error:
        return error
    return None
