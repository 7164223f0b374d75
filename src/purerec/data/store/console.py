"""What the console keeps: the history of the rules, drafts of changes, and the sessions that were signed out."""

from typing import NamedTuple

from purerec.data.store.database import Database
from purerec.data.store.times import DAY, now

_DRAFT_DAYS = 30


class RuleRevision(NamedTuple):
    """One change to the rules. The latest revision's `text` is what is in force.

    author: who applied it in the console, or None for an edit of the rules file.
    earlier_text, text: the rules before and after, in TOML.
    file_text: the rules file as it stood then.
    undoes: the number of the revision that it takes back, if it does.
    """

    number: int
    time: int
    author: str | None
    earlier_text: str
    text: str
    file_text: str
    undoes: int | None = None


class RuleDraft(NamedTuple):
    """Rules in TOML: `base` was in force when the draft was started."""

    base: str
    text: str


_REVISIONS = f"SELECT {', '.join(RuleRevision._fields)} FROM purerec_rule_revisions"


class ConsoleTables:
    _db: Database

    def rule_revisions(self, count: int, last: int = 2**62) -> list[RuleRevision]:
        """The latest first, starting with number `last`."""
        rows = self._db.rows(f"{_REVISIONS} WHERE number <= ? ORDER BY number DESC LIMIT ?", last, count)
        return [RuleRevision(*row) for row in rows]

    def latest_rule_revision(self) -> RuleRevision | None:
        return next(iter(self.rule_revisions(1)), None)

    def add_rule_revision(self, revision: RuleRevision) -> bool:
        """False if another revision has taken its number. So of two changes made at once, only one gets in."""
        with self._db.transaction():
            return bool(self._db.insert("purerec_rule_revisions", RuleRevision._fields, [revision]))

    def save_rule_draft(self, digest: str, draft: RuleDraft) -> None:
        with self._db.transaction():
            self._db.rows("DELETE FROM purerec_rule_drafts WHERE time < ?", now() - _DRAFT_DAYS * DAY)
            columns, update = ("digest", "time", *RuleDraft._fields), "(digest) DO UPDATE SET time = excluded.time"
            self._db.insert("purerec_rule_drafts", columns, [(digest, now(), *draft)], update)

    def rule_draft(self, digest: str) -> RuleDraft | None:
        rows = self._db.rows("SELECT base, text FROM purerec_rule_drafts WHERE digest = ?", digest)
        return RuleDraft(*rows[0]) if rows else None

    def end_session(self, session_id: str, expires: int) -> None:
        """It is remembered until it `expires` by itself."""
        with self._db.transaction():
            self._db.rows("DELETE FROM purerec_ended_sessions WHERE expires < ?", now())
            self._db.insert("purerec_ended_sessions", ("session_id", "expires"), [(session_id, expires)])

    def session_has_ended(self, session_id: str) -> bool:
        return bool(self._db.rows("SELECT 1 FROM purerec_ended_sessions WHERE session_id = ?", session_id))
