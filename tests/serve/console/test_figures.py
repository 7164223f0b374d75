"""The console's totals from a log that the service did not write itself, as after a crash or an upgrade."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from purerec.data.logs import assignment_line, erase_from_log, feedback_line, read_log
from purerec.data.store import Store
from purerec.serve.console.figures import PERIODS, Figures
from purerec.serve.log_copy import LogCopier, unread_parts


def slate(number, time, placement="home", items=("a", "b")):
    about = {"slate_id": f"s{number}", "user_id": f"u{number}", "time": time, "placement": placement}
    about |= {"experiment": "e", "arm": "x", "arm_share": 1.0, "holdout": False}
    return assignment_line(about, [{"slot": at + 1, "item_id": item} for at, item in enumerate(items)])


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store.sqlite")


@pytest.fixture
def count(tmp_path, store):
    """Copy the log, and count it with the same figures each time."""
    figures = Figures(SimpleNamespace(store=store, model=None, is_loading=False), tmp_path)

    def count():
        before = None
        while before != (before := unread_parts(tmp_path, store)):
            LogCopier(tmp_path, store).copy()
        return figures.count()

    return count


def sums(rows, key, *counts, period="30d"):
    return sorted(PERIODS[period].of(rows).group_by(key).agg(pl.sum(*counts)).rows())


def test_the_totals_are_those_of_the_whole_log_however_it_comes(tmp_path, count, monkeypatch):
    monkeypatch.setattr("purerec.serve.log_copy._BLOCK_BYTES", 9000)
    rng, start, files = np.random.default_rng(0), datetime.now(UTC) - timedelta(hours=101), {}
    for number in range(100):
        time, items = start + timedelta(hours=number), rng.choice(list("abcdef"), 3, replace=False).tolist()
        line = slate(number, time, ["home", "basket"][number % 2], items)
        files.setdefault(f"assignments-{number // 40}", []).extend([line] * (1 + (number % 9 == 0)))
        for seconds in sorted(rng.choice([0, 100, 350, 900], rng.integers(4))):
            event, named = str(rng.choice(["click", "purchase"])), str(rng.choice(["-", "-", "order"]))
            line = feedback_line(f"s{number}", items[0], event, 2.5, named, time + timedelta(seconds=int(seconds)))
            files.setdefault(f"feedback-{number % 2}", []).append(line)
    for shares in ({"a": 0.35, "f": 0}, {"a": 1, "f": 0.4}, {"a": 1, "f": 1}):  # The cuts fall inside lines.
        for name, lines in files.items():
            whole = b"".join(lines)
            (tmp_path / f"{name}.jsonl").write_bytes(whole[: int(shares[name[0]] * len(whole))])
        totals = count()
    log = read_log(tmp_path, ("user", "item"))
    feedback = log.feedback.join(log.rows, on=["slate_id", "item_id"])
    assert 0 < len(feedback) < len(files["feedback-0"] + files["feedback-1"])
    for rows, key in ((totals.traffic, "placement"), (totals.items, "item_id")):
        counts = feedback.group_by(key).agg(click=(pl.col("event") == "click").sum(), revenue=pl.sum("value"))
        expected = log.rows.group_by(key).agg(pl.n_unique("slate_id")).join(counts, on=key)
        assert sums(rows, key, "shown", "click", "revenue") == sorted(expected.rows())


def test_damaged_erased_and_moved_lines_are_left_out(tmp_path, store, count):
    time, path = datetime.now(UTC), tmp_path / "assignments-1.jsonl"
    whole = [slate(0, time), slate(1, time), slate(2, time, None), slate(3, time, items=()), slate(4, time)]
    path.write_bytes(b"{torn\n{}\n\xff\n".join(whole))
    feedback = [feedback_line(*line) for line in (("s0", "a"), ("s0", "not shown"), ("s4", "a"))]
    (tmp_path / "feedback-1.jsonl").write_bytes(b"".join(feedback))
    erase_from_log(tmp_path, store.erase("u1"))
    store.erase("u4")  # The log still has this one, as it would on a replica that was down.
    count()
    (tmp_path / "old").mkdir()
    path.rename(tmp_path / "old" / path.name)
    totals = count()
    assert sums(totals.traffic, "placement", "shown", "empty", "click") == [("home", 2, 1, 1)]
    assert totals.unmatched_feedback == 1
    store.erase("u0")
    assert sums(count().traffic, "placement", "shown", "click") == [("home", 1, 0)]


def test_a_period_holds_its_own_hours(tmp_path, count, monkeypatch):
    end = datetime.now(UTC).replace(hour=23, minute=59)
    monkeypatch.setattr("purerec.serve.console.figures.now", lambda: int(end.timestamp() * 1e6))
    lines = [slate(back, end - timedelta(hours=back)) for back in (0, 23, 24, 47, 167, 168, 719, 720, 1439, 1440)]
    (tmp_path / "assignments-1.jsonl").write_bytes(b"".join(lines))
    traffic = count().traffic
    found = {name: [period.of(traffic, back)["shown"].sum() for back in (0, 1)] for name, period in PERIODS.items()}
    assert found == {"24h": [2, 2], "7d": [5, 1], "30d": [7, 2]}
