"""The log's running totals, against reading all of it."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from purerec.data.logs import assignment_line, erase_from_log, feedback_line, read_log, user_digest
from purerec.data.store import DAY, now
from purerec.serve.console.summary import PERIODS, LogSummary


def slate(number, time, placement="home", items=("a", "b")):
    about = {"slate_id": f"s{number}", "user_id": f"u{number % 7}", "time": time, "placement": placement}
    about |= {"experiment": "e", "arm": "x", "arm_share": 1.0, "holdout": False}
    return assignment_line(about, [{"slot": at + 1, "item_id": item} for at, item in enumerate(items)])


def read(summary):
    while not summary.read():
        pass
    return summary


def totals(tally, key, *counts, period="30d"):
    return sorted(tally.by_step(PERIODS[period]).group_by(key).agg(pl.sum(*counts)).rows())


def test_the_totals_are_those_of_the_whole_log_however_it_comes(tmp_path, monkeypatch):
    monkeypatch.setattr("purerec.serve.console.summary.tail._BLOCK_BYTES", 3000)
    rng, start, files = np.random.default_rng(0), datetime.now(UTC) - timedelta(days=20), {}
    for number in range(300):
        time, items = start + timedelta(hours=number), rng.choice(list("abcdef"), 3, replace=False).tolist()
        line = slate(number, time, ["home", "basket"][number % 2], items)
        files.setdefault(f"assignments-{number // 100}", []).extend([line] * (1 + (number % 9 == 0)))
        for seconds in sorted(rng.choice([0, 100, 350, 900], rng.integers(4))):
            event, named = str(rng.choice(["click", "purchase"])), str(rng.choice(["-", "-", "order"]))
            line = feedback_line(f"s{number}", items[0], event, 2.5, named, time + timedelta(seconds=int(seconds)))
            files.setdefault(f"feedback-{number % 2}", []).append(line)
    summary = LogSummary(tmp_path)
    for share in (0.1, 0.35, 0.9, 1):  # The cuts fall inside lines.
        for name, lines in files.items():
            whole = b"".join(lines)
            (tmp_path / f"{name}.jsonl").write_bytes(whole[: int(share * len(whole))])
        read(summary)
    log = read_log(tmp_path, ("user", "item"))
    feedback = log.feedback.join(log.rows, on=["slate_id", "item_id"])
    assert 0 < len(feedback) < len(files["feedback-0"] + files["feedback-1"])
    for tally, key in ((summary.traffic, "placement"), (summary.items, "item_id")):
        counts = feedback.group_by(key).agg(click=(pl.col("event") == "click").sum(), revenue=pl.sum("value"))
        expected = log.rows.group_by(key).agg(pl.n_unique("slate_id")).join(counts, on=key)
        assert totals(tally, key, "shown", "click", "revenue") == sorted(expected.rows())
    assert (summary.progress, summary.damaged_lines, summary.unmatched_feedback) == (None, 0, 0)


def test_damaged_erased_and_moved_lines_and_stray_feedback(tmp_path):
    time, path = datetime.now(UTC), tmp_path / "assignments-1.jsonl"
    lines = [
        slate(0, time),
        b"{torn\n",
        slate(1, time),
        b"{}\n",
        b"\xff\n",
        slate(2, time, None),
        slate(3, time, items=()),
    ]
    path.write_bytes(b"".join(lines))
    erase_from_log(tmp_path, {user_digest("u1"): now()})
    (tmp_path / "feedback-1.jsonl").write_bytes(feedback_line("s0", "a") + feedback_line("absent", "a"))
    summary = read(LogSummary(tmp_path))
    (tmp_path / "old").mkdir()
    path.rename(tmp_path / "old" / path.name)
    assert totals(read(summary).traffic, "placement", "shown", "empty", "click") == [("home", 2, 1, 1)]
    assert (summary.damaged_lines, summary.unmatched_feedback) == (3, 1)


@pytest.mark.parametrize(("period", "hours"), [("24h", 24), ("7d", 7 * 24), ("30d", 30 * 24)])
def test_a_period_holds_its_hours_and_older_ones_are_let_go(tmp_path, monkeypatch, period, hours):
    end = datetime(2030, 5, 1, 23, 59, tzinfo=UTC)
    clock = [int(end.timestamp() * 1e6)]
    monkeypatch.setattr("purerec.serve.console.summary.tally.now", lambda: clock[0])
    lines = [slate(back, end - timedelta(hours=back)) for back in range(2000)]
    (tmp_path / "assignments-1.jsonl").write_bytes(b"".join(lines))
    summary = read(LogSummary(tmp_path))
    assert totals(summary.items, "item_id", "shown", period=period) == [("a", hours), ("b", hours)]
    clock[0] += 31 * DAY
    (tmp_path / "assignments-2.jsonl").write_bytes(slate(-1, end + timedelta(days=31)))
    assert len(read(summary).items._parts) == 2
