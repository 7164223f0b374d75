"""The rules in force are the file's until the console first changes them, and from then on the store's latest."""

from contextlib import suppress
from dataclasses import replace

from purerec.data.store import RuleRevision, StoreError, now
from purerec.recommender import with_file_edit
from purerec.serve.deploying.sources import Inputs
from purerec.serve.live import Live


class RuleHistory:
    """An edit of the file is merged into the latest revision and becomes the next, so neither undoes the other.

    A process records each state of its file once. So replicas whose files differ for a while do not take turns.
    The console's own process `records` nothing, and only follows.
    """

    def __init__(self, live: Live, records: bool) -> None:
        self._live, self._records = live, records
        self.latest = live.store.latest_rule_revision()
        self._recorded_file: str | None = None

    def poll(self) -> None:
        """While the store is down, the last revision that was read holds."""
        if not self._live.read_fault:
            with suppress(StoreError):
                self.latest = self._live.store.latest_rule_revision()

    def is_ahead_of(self, inputs: Inputs) -> bool:
        """Whether there is a later revision than theirs, a rule that they leave out, or an edit of the file."""
        return inputs.revision != self.latest or inputs.fitting_rules is not None or self._has_edit(inputs)

    def with_revision(self, inputs: Inputs) -> Inputs:
        latest, file_text = self.latest, inputs.file_rules.text
        if not (latest and self._has_edit(inputs)):
            return replace(inputs, revision=latest)
        text = with_file_edit(latest.text, latest.file_text, file_text)
        return replace(inputs, revision=RuleRevision(latest.number + 1, now(), None, latest.text, text, file_text))

    def record(self, inputs: Inputs) -> None:
        """Call it for the inputs in service. If another revision gets in first, the edit is merged into that one."""
        revision, file_text = inputs.revision, inputs.file_rules.text
        if not revision or revision.file_text != file_text or file_text == self._recorded_file:
            return
        with suppress(StoreError):
            if revision == self.latest or (not self._live.read_fault and self._live.store.add_rule_revision(revision)):
                self.latest, self._recorded_file = revision, file_text

    def _has_edit(self, inputs: Inputs) -> bool:
        if not (self.latest and self._records):
            return False
        return inputs.file_rules.text not in (self.latest.file_text, self._recorded_file)
