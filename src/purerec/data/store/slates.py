"""What was shown, the feedback on it, and who is in which arm. All replicas write here, whatever their log folders."""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from purerec.data.events.kinds import Kind
from purerec.data.logs import FEEDBACK_FIELDS, without_retries
from purerec.data.store.database import Row
from purerec.data.store.events import EventTables, Reach, StoredEvent
from purerec.data.store.times import HOUR

FEEDBACK_KINDS = {"click": Kind.CLICK, "cart": Kind.CART, "purchase": Kind.PURCHASE}

_LINE_SCHEMA = pl.Schema({**FEEDBACK_FIELDS, "time": pl.Int64()})
FEEDBACK_SCHEMA = pl.Schema(
    {**_LINE_SCHEMA, "list_price": pl.Float64(), "product_id": pl.String()}
    | {"user_id": pl.String(), "placement": pl.String(), "experiment": pl.String(), "unit_id": pl.String()}
    | {"items": pl.List(pl.String)}
)
_SLATE_COLUMNS = ("slate_id", "account", "time", "items", "placement", "holdout", "page_id", "experiment", "unit_id")
_SLATE_SCHEMA = pl.Schema({"placement": pl.String, "holdout": pl.Boolean, "items": pl.String})
_UNIT_SCHEMA = pl.Schema(
    {"unit_id": pl.String, "arm": pl.String, "arm_share": pl.Float64, "holdout": pl.Boolean}
    | {"slate_id": pl.String, "time": pl.Int64, "candidates": pl.String}
)
_ITEMS = pl.col("items").str.json_decode(pl.List(pl.String))


class UnitArm(NamedTuple):
    """A slate's place in an experiment. `unit_id` is the id whose hash chose the arm."""

    experiment: str
    unit_id: str
    arm: str
    arm_share: float
    candidates: str | None = None


class ShownSlate(NamedTuple):
    slate_id: str
    user_id: str
    time: int
    items: list[str]
    request: str | None = None  # a digest, where a retry must get the same `answer`
    answer: str | None = None
    placement: str = "home"  # or the block, if it is one
    holdout: bool = False
    unit: UnitArm | None = None
    page_id: str | None = None


class StoredFeedback(NamedTuple):
    """A line of the log's feedback, and what the catalogue said of its item at the time."""

    slate_id: str
    item_id: str
    time: int
    event: str
    value: float | None = None
    feedback_id: str | None = None
    list_price: float | None = None
    product_id: str | None = None


def _slate_row(account: str, slate: ShownSlate) -> Row:
    unit = (slate.unit.experiment, slate.unit.unit_id) if slate.unit else (None, None)
    where = slate.placement, slate.holdout, slate.page_id
    return slate.slate_id, account, slate.time, json.dumps(slate.items), *where, *unit


class SlateTables(EventTables):
    def add_slates(self, slates: Sequence[ShownSlate]) -> None:
        """A slate that is stored already counts once. Of each unit of an experiment, the first slate is kept apart."""
        with self._db.transaction():
            accounts = self._accounts_at([(slate.user_id, slate.time) for slate in slates])
            kept = [(account, slate) for account, slate in zip(accounts, slates, strict=True) if account]
            kept.sort(key=lambda pair: pair[1].slate_id)  # Replicas that lock rows in one order cannot deadlock.
            # The release before stored only the first four columns.
            update = ", ".join(f"{name} = excluded.{name}" for name in _SLATE_COLUMNS[4:])
            self._db.insert(
                "purerec_slates",
                _SLATE_COLUMNS,
                [_slate_row(account, slate) for account, slate in kept],
                f"(slate_id) DO UPDATE SET {update} WHERE purerec_slates.placement IS NULL",
            )
            self._db.insert(
                "purerec_answers",
                ("request", "account", "time", "answer"),
                [(slate.request, account, slate.time, slate.answer) for account, slate in kept if slate.request],
                "(request) DO UPDATE SET time = excluded.time, answer = excluded.answer",
            )
            self._add_units([slate for _, slate in kept])

    def answer_to(self, request: str) -> str | None:
        rows = self._db.rows("SELECT answer FROM purerec_answers WHERE request = ?", request)
        return rows[0][0] if rows else None

    def user_of_slate(self, slate_id: str) -> str | None:
        rows = self._db.rows("SELECT account FROM purerec_slates WHERE slate_id = ?", slate_id)
        return rows[0][0] if rows else None

    def missing_slates(self, slate_ids: Sequence[str]) -> set[str]:
        """Those that the store lacks, or holds as an older release left them."""
        sql = "SELECT slate_id FROM purerec_slates WHERE placement IS NOT NULL AND slate_id"
        return set(slate_ids).difference(slate_id for (slate_id,) in self._db.matching(sql, slate_ids))

    def recent_slates(self, account: str, since: int, limit: int) -> list[ShownSlate]:
        rows = self._db.rows(
            "SELECT slate_id, time, items, placement, page_id FROM purerec_slates WHERE account = ? AND time > ? "
            "ORDER BY time DESC LIMIT ?",
            *(account, since, limit),
        )
        return [
            ShownSlate(slate_id, account, time, json.loads(items), placement=placement or "home", page_id=page_id)
            for slate_id, time, items, placement, page_id in rows
        ]

    def slate_counts(self, since: int) -> dict[int, int]:
        """How many slates there are in each hour, by its start."""
        sql = f"SELECT time / {HOUR} * {HOUR}, COUNT(placement) FROM purerec_slates WHERE time >= ? GROUP BY 1"
        return dict(self._db.rows(sql, since))

    def slates_between(self, start: int, stop: int) -> pl.DataFrame:
        """Each one's `placement`, `holdout` and list of `items`."""
        rows = self._db.rows(
            "SELECT placement, holdout, items FROM purerec_slates "
            "WHERE time >= ? AND time < ? AND placement IS NOT NULL",
            *(start, stop),
        )
        return self._db.frame(_SLATE_SCHEMA, rows).with_columns(_ITEMS)

    def add_feedback(self, feedback: StoredFeedback, reach: Reach = Reach.EVERYTHING) -> bool:
        """Unless it is a retry, it becomes an event of the slate's user too. Returns whether the slate is known."""
        with self._db.transaction():
            if (account := self.user_of_slate(feedback.slate_id)) is None:
                return False
            if not self._is_retry(feedback):
                kind = FEEDBACK_KINDS[feedback.event]
                event = StoredEvent(account, feedback.item_id, kind, feedback.time, is_feedback=True, reach=reach.value)
                self._insert_events([event])
            self._db.insert("purerec_feedback", ("account", *StoredFeedback._fields), [(account, *feedback)])
        return True

    def copy_feedback(self, lines: Sequence[StoredFeedback], unmatched: bool = False) -> None:
        """Keep lines of the log, once each. Those of unknown slates may be an erased user's, and need `unmatched`."""
        with self._db.transaction():
            sql = "SELECT slate_id, account FROM purerec_slates WHERE slate_id"
            accounts: dict[str, str] = dict(self._db.matching(sql, {line.slate_id for line in lines}))
            kept = sorted((line for line in lines if unmatched or line.slate_id in accounts), key=lambda line: line[:4])
            rows = [(accounts.get(line.slate_id), *line) for line in kept]
            self._db.insert("purerec_feedback", ("account", *StoredFeedback._fields), rows)

    def feedback_chunks(self, since: int = 0, purchases_only: bool = False) -> Iterator[pl.DataFrame]:
        """The lines, retries included, each with what is still kept of its slate."""
        chunks = self._db.chunks(
            pl.Schema({**FEEDBACK_SCHEMA, "items": pl.String()}),
            f"SELECT id, {', '.join(f'f.{name}' for name in StoredFeedback._fields)}, COALESCE(s.account, f.account), "
            "placement, experiment, unit_id, items "
            "FROM purerec_feedback f LEFT JOIN purerec_slates s ON s.slate_id = f.slate_id "
            "WHERE f.time >= ? AND (event = 'purchase' OR NOT ?)",
            (since, purchases_only),
        )
        return (chunk.with_columns(_ITEMS) for chunk in chunks)

    def unit_among(self, experiment: str, user_ids: Sequence[str]) -> str | None:
        """The first of these ids that has had a slate in the experiment as a unit of its own."""
        rows = self._db.matching("SELECT experiment, unit_id FROM purerec_units WHERE unit_id", user_ids)
        return next((user_id for user_id in user_ids if (experiment, user_id) in rows), None)

    def experiments(self) -> dict[str, tuple[int, int, int]]:
        """Each one's number of units, and the times at which the first and the last of them came."""
        rows = self._db.rows("SELECT experiment, COUNT(*), MIN(time), MAX(time) FROM purerec_units GROUP BY 1")
        return {row[0]: row[1:] for row in rows}

    def unit_chunks(self, experiment: str, with_candidates: bool) -> Iterator[pl.DataFrame]:
        """Each unit's first slate."""
        columns = ", ".join(name if with_candidates or name != "candidates" else "NULL" for name in _UNIT_SCHEMA)
        sql = f"SELECT unit_id, {columns} FROM purerec_units WHERE experiment || '' = ?"  # by the key, in its order
        return self._db.chunks(_UNIT_SCHEMA, sql, (experiment,), key="unit_id", after="")

    def log_progress(self) -> dict[str, int]:
        """How many bytes of each of the log's files are in the store."""
        return dict(self._db.rows("SELECT name, bytes_read FROM purerec_log_files"))

    def set_log_progress(self, name: str, bytes_read: int) -> None:
        with self._db.transaction():
            update = "(name) DO UPDATE SET bytes_read = excluded.bytes_read"
            self._db.insert("purerec_log_files", ("name", "bytes_read"), [(name, bytes_read)], update)

    def _is_retry(self, feedback: StoredFeedback) -> bool:
        earlier = self._db.rows(
            f"SELECT {', '.join(_LINE_SCHEMA)} FROM purerec_feedback WHERE slate_id = ? AND item_id = ? AND event = ?",
            *(feedback.slate_id, feedback.item_id, feedback.event),
        )
        if not earlier:
            return False
        lines = self._db.frame(_LINE_SCHEMA, [*earlier, feedback[: len(_LINE_SCHEMA)]]).cast(FEEDBACK_FIELDS)
        return len(without_retries(lines)) == len(without_retries(lines.head(-1)))

    def _add_units(self, slates: Sequence[ShownSlate]) -> None:
        latest_first = sorted(slates, key=lambda slate: slate.time, reverse=True)
        firsts = {
            (slate.unit.unit_id, slate.unit.experiment): (slate.unit, slate) for slate in latest_first if slate.unit
        }
        unit_ids = {unit_id for unit_id, _ in firsts}
        sql = "SELECT unit_id, experiment, time FROM purerec_units WHERE unit_id"
        stored, erased = {row[:2]: row[2] for row in self._db.matching(sql, unit_ids)}, self.erasure_times(unit_ids)
        rows = [
            (*unit, slate.holdout, slate.slate_id, slate.time)
            for key, (unit, slate) in sorted(firsts.items())
            if erased.get(unit.unit_id, -1) < slate.time < stored.get(key, slate.time + 1)
        ]
        self._db.insert(
            "purerec_units",
            (*UnitArm._fields, "holdout", "slate_id", "time"),
            rows,
            "(unit_id, experiment) DO UPDATE SET candidates = excluded.candidates, slate_id = excluded.slate_id, "
            "time = excluded.time WHERE excluded.time < purerec_units.time",
        )
