"""The live store on both databases, and what `fit --log` makes of it."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from purerec import InputError
from purerec.data import ASSIGNMENT_FIELDS, Kind, read_dataset
from purerec.data.ledger import gather
from purerec.data.logs import assignment_line, feedback_line, user_digest
from purerec.data.store import (
    DAY,
    SECOND,
    ShownSlate,
    Store,
    StoredEvent,
    StoreError,
    now,
)
from purerec.data.store.database import open_database
from purerec.data.store.schema import _MIGRATIONS
from tests.postgres import PASSWORD

T0 = datetime(2025, 3, 1, 12, tzinfo=UTC)
HOUR = 3600


def at(seconds):
    return int(T0.timestamp() + seconds) * SECOND


def bought(user, item, seconds=0, **more):
    return StoredEvent(user, item, Kind.PURCHASE, at(seconds), **more)


def items_of(store, user):
    return [event.item_id for event in store.recent_events(user, 100)[1]]


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    return (
        tmp_path / "store.sqlite" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    )


def test_events_come_back_in_time_order_and_an_id_counts_once(location):
    store, text = Store(location), "x'); DROP TABLE purerec_events; -- %s ? é"
    sent = [bought(text, "late", 9, event_id=text), bought(text, "b"), bought(text, "a"), bought("other", "c")]
    assert store.add_events([*sent, sent[0]]) == 4
    assert Store(location).add_events(sent[:1]) == 0
    assert items_of(store, text) == ["b", "a", "late"]
    assert [event[:4] for event in store.recent_events(text, 1).events] == [("late", Kind.PURCHASE, at(9), False)]
    assert store.recent_events("nobody", 5) == ("nobody", [], (), ())
    assert store.events()["item_id"].to_list() == ["late", "b", "a", "c"]


def test_a_merge_moves_past_and_future_events_but_not_another_accounts(location):
    store = Store(location)
    store.add_events([bought("phone", "a"), bought("laptop", "b", 1)])
    store.merge("phone", "laptop")
    assert store.merge("laptop", "ann") == store.merge("ann", "phone") == "ann"
    store.add_events([bought("phone", "c", 2)])
    assert (store.recent_events("phone", 9)[0], items_of(store, "ann")) == ("ann", ["a", "b", "c"])
    store.merge("laptop", "bob")
    store.add_events([bought("laptop", "late", 3), StoredEvent("laptop", "d", Kind.CLICK, now())])
    assert (items_of(store, "ann"), items_of(store, "bob")) == (["a", "b", "c", "late"], ["d"])


def test_an_erasure_takes_merged_visitors_and_late_retries_too(location):
    store = Store(location)
    store.add_events([bought("ann@shop", "a"), bought("ann-phone", "b"), bought("bob", "c")])
    store.add_slates([ShownSlate("s1", "ann-phone", at(0), ["a"], "r1", "{}")])
    store.merge("ann-phone", "ann@shop")
    assert (store.user_of_slate("s1"), store.answer_to("r1")) == ("ann@shop", "{}")
    store.erase("ann@shop")
    assert store.changes().erasures.keys() == {user_digest("ann@shop"), user_digest("ann-phone")}
    assert store.add_events([bought("ann-phone", "b")]) == 0
    assert (store.events()["user_id"].to_list(), store.user_of_slate("s1"), store.answer_to("r1")) == (
        ["bob"],
        None,
        None,
    )
    if not store.is_remote:
        assert not any(b"ann" in file.read_bytes() for file in location.parent.iterdir())
    assert store.add_events([StoredEvent("ann@shop", "d", Kind.CLICK, now() + SECOND)]) == 1


def test_a_reader_misses_none_of_many_writers_changes(location):
    seen, since, reader = {}, 0, Store(location)
    with ThreadPoolExecutor(4) as pool:
        changes = [pool.submit(Store(location).change_items, [(f"p{n % 3}", {f"c{n}": n})]) for n in range(12)]
        finished = False
        while not finished:
            finished = all(change.done() for change in changes)
            found = reader.changes(since)
            seen, since = seen | found.items, found.until
    seen = {item: {name: one.value for name, one in own.items() if name != "item_id"} for item, own in seen.items()}
    assert seen == {f"p{item}": {f"c{n}": n for n in range(item, 12, 3)} for item in range(3)}


def test_each_field_of_an_item_keeps_the_time_of_its_own_change(location):
    store, times = Store(location), [now()]
    for change in ({"price": 2.0, "in_stock": False}, {"price": 3.0}):
        store.change_items([("a", change)])
        times.append(now())
    fields = store.changes().items["a"]
    assert fields["price"].value == 3
    assert times[0] <= fields["item_id"].time == fields["in_stock"].time <= times[1] <= fields["price"].time <= times[2]


def test_a_return_is_remembered_behind_any_number_of_events_until_the_item_is_bought_again(location):
    store = Store(location)
    store.add_events([StoredEvent("u", item, Kind.RETURN, at(0)) for item in "ab"] + [bought("u", "b", 1)])
    assert items_of(store, "u") == ["a", "b", "b"]
    store.add_events([StoredEvent("u", "c", Kind.CLICK, at(2 + second)) for second in range(100)])
    assert items_of(store, "u") == ["a", *"c" * 100]


def test_a_user_is_bounded_and_only_long_held_events_expire(location, monkeypatch):
    monkeypatch.setattr("purerec.data.store.events.MAX_EVENTS_A_USER", 3)
    store = Store(location)
    store.add_events([bought("u", "a"), *(StoredEvent("u", item, Kind.CLICK, at(n)) for n, item in enumerate("bcd"))])
    store.add_slates([ShownSlate("old", "u", at(0), ["a"]), ShownSlate("new", "u", now(), ["b"])])
    store.expire(events_before=now() - DAY, slates_before=now() - DAY)
    assert items_of(store, "u") == ["a", "c", "d"]
    assert [slate.items for slate in store.recent_slates("u", 0, 9)] == [["b"]]
    store.expire(events_before=now(), slates_before=0)
    assert items_of(store, "u") == []


def test_a_newer_or_missing_store_is_refused(tmp_path):
    with pytest.raises(InputError, match="no purerec store"):
        Store(tmp_path / "store.sqlite", create=False)
    Store(tmp_path / "store.sqlite")
    with sqlite3.connect(tmp_path / "store.sqlite") as connection:
        connection.execute("UPDATE purerec_schema SET version = 99")
    with pytest.raises(StoreError, match="newer purerec"):
        Store(tmp_path / "store.sqlite")


def test_replicas_start_together_on_an_empty_database(postgres):
    for _ in range(3):
        url, barrier = postgres.new_database(), threading.Barrier(4)

        def start(_, url=url, barrier=barrier):
            barrier.wait()
            return Store(url).store_id()

        with ThreadPoolExecutor(4) as pool:
            assert len(set(pool.map(start, range(4)))) == 1


def test_the_store_and_a_table_are_read_through_pgbouncer(postgres):
    def use(user):
        for number in range(20):
            store.add_events([bought(user, "a", number), bought(user, "b", number)])
            assert len(items_of(store, user)) == 2 * number + 2

    with postgres.pooled(postgres.new_database()) as url, ThreadPoolExecutor(4) as pool:
        store = Store(url)
        list(pool.map(use, "wxyz"))
        for _ in range(4):
            assert len(read_dataset(f"{url}?query=SELECT user_id, item_id FROM purerec_events").events) == 160


def test_no_message_holds_the_password(postgres):
    with pytest.raises(StoreError, match="does not exist") as refused:
        Store(postgres.url("absent"))
    assert PASSWORD not in str(refused.value)


@pytest.mark.parametrize(
    "written",
    [
        lambda time: time.isoformat(),
        lambda time: (time - timedelta(seconds=40)).isoformat(),
        lambda time: f"{time - timedelta(hours=8):%F %T}",
        lambda time: f"{time:%F}",
        None,
    ],
    ids=["the same", "a little earlier", "local time", "dates", "no times"],
)
def test_an_event_in_both_counts_once_and_a_second_purchase_twice(tmp_path, written):
    users = [f"u{user:02}" for user in range(12)]
    filed = {"user": users, "item": ["a"] * 12}
    filed |= {"time": [written(T0 + timedelta(seconds=n * 7 * HOUR)) for n in range(12)]} if written else {}
    both = [bought(user, "a", n * 7 * HOUR) for n, user in enumerate(users)]
    Store(tmp_path / "store.sqlite").add_events([*both, bought("u03", "a", 22 * HOUR), bought("u03", "b")])
    dataset, _, _, _, summary, *_ = gather(read_dataset(filed), tmp_path)
    counts = dict(dataset.with_ids(dataset.events).group_by("user_id").len().rows())
    assert counts == dict.fromkeys(users, 1) | {"u03": 3}
    assert "adds 2 events" in summary


def test_a_fit_gets_merges_erasures_amounts_and_new_items(tmp_path):
    store = Store(tmp_path / "store.sqlite")
    order = {"quantity": 2, "price": 4.5, "order_id": "o1"}
    store.add_events([bought("visitor", "new", 60, **order), bought("visitor", "new", 70, is_feedback=True)])
    store.merge("visitor", "ann")
    store.erase("bob")
    store.change_items([("listed", {"price": 3.0})])
    filed = {"user": ["ann", "bob", "visitor"], "item": ["a", "a", "b"], "time": [T0] * 3, "order_id": [1, 2, 3]}
    dataset = gather(read_dataset(filed), tmp_path).dataset
    assert dataset.users["user_id"].to_list() == ["ann"]
    assert dataset.with_ids(dataset.events).select("item_id", "quantity", "revenue").rows() == [
        ("a", 1, None),
        ("b", 1, None),
        ("new", 2, 9.0),
    ]
    assert sorted(dataset.events["order"]) == [0, 1, 2]
    assert dataset.items.filter(pl.col("price") == 3)["item_id"].to_list() == ["listed"]
    assert dataset.account.events == 3


def test_files_with_impressions_get_the_services_too(tmp_path):
    Store(tmp_path / "store.sqlite").add_events([StoredEvent("bob", "a", Kind.CLICK, at(60), is_feedback=True)])
    slate = dict.fromkeys(ASSIGNMENT_FIELDS) | {"slate_id": "s1", "user_id": "bob", "time": T0}
    rows = [slate | {"slot": slot, "item_id": item} for slot, item in enumerate("ab", 1)]
    (tmp_path / "assignments-1.jsonl").write_bytes(assignment_line(rows[0], rows))
    (tmp_path / "feedback-1.jsonl").write_bytes(feedback_line("s1", "a", time=T0 + timedelta(seconds=60)))
    filed = {"user": ["ann"] * 2, "item": ["a", "b"], "click": [0, 1], "time": [T0] * 2}
    dataset = gather(read_dataset(filed), tmp_path).dataset
    assert dataset.events.filter(user=1)["kind"].to_list() == [Kind.CLICK, Kind.IMPRESSION]


def test_an_older_store_gets_back_the_merges_of_its_shared_computers(location):
    """Version 1 kept only the last merge of "pc", which Ann, Bob and then Cy signed in on."""
    database = open_database(location)
    with database.transaction():
        for statement in _MIGRATIONS[0].format(serial_key=database.serial_key).split(";"):
            database.rows(statement)
        database.rows("INSERT INTO purerec_schema VALUES (1)")
        database.rows("INSERT INTO purerec_merges VALUES ('pc', 'cy'), ('phone', 'ann')")
        columns = ("account", "user_id", "item_id", "kind", "time", "is_feedback", "received")
        used = [("ann", "pc", 10), ("ann", "pc", 20), ("bob", "pc", 30), ("cy", "pc", 40), ("ann", "phone", 50)]
        database.insert("purerec_events", columns, [(*ids, "a", 3, time, False, time) for *ids, time in used])
    store = Store(location)
    assert store.merges().sort("user_id", "time").rows() == [
        ("pc", "ann", 10, True),
        ("pc", "bob", 30, False),
        ("pc", "cy", 31, False),
        ("phone", "ann", 0, True),
    ]
    assert store.erase("bob").keys() == {user_digest("bob"), user_digest("pc")}
    assert store.recent_events("pc", 9).account == "cy"
    assert store.events()["user_id"].to_list() == ["ann", "ann", "cy", "ann"]
