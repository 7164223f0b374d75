import numpy as np
import polars as pl
import pytest

from purerec.data import read_dataset
from purerec.response import Timeline
from purerec.response.placements.sequences import Activity
from purerec.response.placements.support import find_tasks
from tests.response.placements.store import make_events


def activity_of(events):
    return Activity.of(Timeline.of(read_dataset(events), 0), 0)


def found(method, minutes=None, **columns):
    """Item ids are single letters, and so each sequence is a word."""
    events = pl.DataFrame({name: list(values) for name, values in columns.items()})
    if minutes:
        events = events.with_columns(timestamp=1_700_000_000 + 60 * pl.Series(minutes))
    activity, letters = activity_of(events), np.array(sorted(set(columns["item_id"])))
    sequences = getattr(activity, method)()
    parts = np.split(letters[activity.item[sequences.rows]], sequences.offsets[1:-1])
    return sorted("".join(part if sequences.ordered else sorted(part)) for part in parts)


def test_a_pause_of_half_an_hour_ends_a_visit():
    assert found("visits", [0, 30, 31, 62, 0, 1], user_id="uuuuvv", item_id="cabdab") == ["ab", "cab", "d"]


def test_a_session_column_decides_where_it_is_known():
    sessions = ["s1", "s2", "s1", "s2", None, None]
    assert found("visits", [0, 1, 90, 91, 200, 201], user_id="u" * 6, item_id="badcef", session_id=sessions) == [
        "ac",
        "bd",
        "ef",
    ]


def test_a_visit_is_its_views_and_an_order_its_distinct_purchases():
    kinds = ["view", "add_to_cart", "view", "view", "purchase", "purchase", "purchase"]
    log = {"minutes": [0, 1, 2, 3, 4, 4, 5], "user_id": "u" * 7, "item_id": "aabbaca", "event": kinds}
    assert found("visits", **log) == ["abb"]
    assert found("orders", **log) == ["ac"]


@pytest.mark.parametrize("minutes", [None, [0, 0, 0, 0, 0], [0, 0, 1, 1, 999]])
def test_an_order_column_decides_whatever_the_times(minutes):
    assert found("orders", minutes, user_id="uuuuu", item_id="abcde", order_id="12121") == ["ace", "bd"]


def test_without_times_or_orders_each_user_is_one_order():
    assert found("orders", user_id="uvuvw", item_id="abcde") == ["ac", "bd", "e"]


def test_the_lines_of_an_order_are_not_left_in_the_order_of_their_ids():
    activity = activity_of(pl.DataFrame({"user_id": np.arange(2000) // 2, "item_id": np.arange(2000) % 2}))
    assert 0.4 < activity.item[::2].mean() < 0.6


EVENTS = make_events(users=60)
PURCHASES, VIEWS = (EVENTS.filter(event=kind) for kind in ("purchase", "view"))
SCATTERED = EVENTS.with_columns(timestamp=1_600_000_000 + 7200 * pl.int_range(pl.len()))


@pytest.mark.parametrize(
    ("events", "reasons", "similar"),
    [
        (EVENTS, {}, "later in the visit"),
        (VIEWS, {"basket": "no purchases"}, "later in the visit"),
        (PURCHASES, {"next": "the same time"}, "next come back"),
        (
            VIEWS.with_columns(pl.col("timestamp") // 86_400 * 86_400),
            {"next": "same time", "basket": "no purch"},
            "back",
        ),
        (PURCHASES.drop("timestamp"), {"next": "no times"}, "this one too"),
        (SCATTERED, {"next": "the log has 0", "basket": "the log has 0"}, "next come back"),
        (EVENTS.head(40), {"next": "needs 30 visits", "basket": "needs 30 orders", "similar": "fewer than 30"}, None),
    ],
)
def test_a_log_supports_what_it_can_teach(events, reasons, similar):
    tasks, unsupported = find_tasks(activity_of(events))
    assert unsupported.keys() == reasons.keys() == {"next", "basket", "similar"} - tasks.keys()
    assert all(words in unsupported[name] for name, words in reasons.items())
    assert similar is None or similar in tasks["similar"].meaning
