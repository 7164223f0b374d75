"""The hourly catalogue, compaction, retention and backups."""

import shutil
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from typer.testing import CliRunner

import purerec
from purerec import defaults
from purerec.cli.app import app
from purerec.data import assignment_line, read_log
from purerec.data.logs import compact_log, expire_log, feedback_line
from purerec.data.store import RuleRevision, Store
from purerec.recommender import storage
from purerec.upkeep import read_status
from tests.serve.running import ThreadServer, wait_until
from tests.web import Answer, WebServer


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


@pytest.fixture
def home(model_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model_path, "shop.purerec")
    return tmp_path


def serving(store=None, **config):
    return ThreadServer(Path("shop.purerec"), Path("purerec-log"), store, **config)


def test_a_newer_catalogue_reaches_the_service_and_a_bad_one_does_not(home, shop, trusted):
    items = shop.items.rename({"price": "Preis brutto"}).with_columns(in_stock=True)
    feed = [items]
    with WebServer(lambda asked: Answer(feed[0].write_csv().encode())) as web, serving() as server:
        Path("purerec.toml").write_text(f"items = '{web.url}'\n[columns]\nuser = 'Kunde'\nprice = 'Preis brutto'")
        sold_out, deleted, earlier, dearer = server.items()[:4]
        server.send("items", {"item_id": earlier, "in_stock": False})
        item_id, price = pl.col("item_id"), pl.col("Preis brutto")
        feed[0] = pl.concat([items.filter(item_id != deleted), items.head(1).with_columns(item_id=pl.lit("new"))])
        feed[0] = feed[0].with_columns(
            pl.when(item_id == dearer).then(99.0).otherwise(price).alias("Preis brutto"), in_stock=item_id != sold_out
        )
        before = server.health()["model"]
        assert "is updated" in run("sync")
        wait_until(lambda: server.health()["model"] != before)

        named = [sold_out, deleted, earlier, dearer, "new"]
        rows = server.slate(where={"item_id": named}, **{"with": ["price"]})["items"]
        assert {row["item_id"] for row in rows} == {earlier, dearer, "new"}
        assert {row["item_id"]: row["price"] for row in rows}[dearer] == 99
        assert not storage.earlier_models("shop.purerec")
        assert "has not changed" in run("sync")

        good = feed[0]
        for feed[0] in (good.head(20), good.with_columns(price * 100)):
            with pytest.raises(purerec.InputError, match="sync --force"):
                run("sync")
        assert purerec.load("shop.purerec").items.filter(item_id=dearer)["price"].item() == 99
        run("sync", "--force")
        assert purerec.load("shop.purerec").items.filter(item_id=dearer)["price"].item() == 9900


def test_a_cached_feed_with_no_date_does_not_undo_a_sell_out(home, shop, trusted):
    feed = [shop.items.with_columns(in_stock=True)]
    with WebServer(lambda asked: Answer(feed[0].write_csv().encode())) as web, serving() as server:
        Path("purerec.toml").write_text(f"items = '{web.url}'")
        run("sync")
        sold_out = server.items()[0]
        server.send("items", {"item_id": sold_out, "in_stock": False})
        assert "has not changed" in run("sync")
        assert sold_out not in server.items(k=100)
        feed[0] = feed[0].with_columns(pl.col("price") + 1)
        assert "is updated" in run("sync")
        wait_until(lambda: sold_out in server.items(k=100))


def test_refits_from_an_export_that_has_stopped_growing_are_a_fault(home, shop, model, monkeypatch):
    def refit(events, day):
        events.write_csv("orders.csv")
        monkeypatch.setattr("purerec.cli.commands.fit.time", SimpleNamespace(time=lambda: 1e9 + day * 86400))
        run("fit", "orders.csv", "--out", "shop.purerec")
        return read_status(Path("shop.purerec"))["refit"].fault("refit")

    monkeypatch.setattr("purerec.recommender.fitting.fit", lambda *data, **settings: model)  # Any model will do.
    Path("shop.purerec", defaults.UPKEEP).mkdir()
    earlier = shop.events.filter(pl.col("timestamp") < pl.col("timestamp").max())
    assert [refit(earlier, day) for day in (0, 7)] == [None, None]
    assert "Check that its export still runs" in refit(earlier, 9)
    with serving() as server:
        wait_until(lambda: "no new sales" in server.health()["faults"].get("refit", ""))
        assert server.metric("purerec_job_failing", task="refit") == 1
    assert refit(shop.events, 10) is None


def finish_hours(log):
    for number, path in enumerate(log.glob("*.jsonl")):
        path.rename(path.with_name(f"{path.name.partition('-')[0]}-20260101T{number:02}-{path.name[-14:]}"))


def test_a_compacted_log_is_small_reads_the_same_and_can_be_erased_from(home):
    log = Path("purerec-log")
    with serving(arms=Path("recommended")) as server:
        server.post("users/merge", from_user_id="u007", into_user_id="heir")
        for user in (*(f"u{number:03}" for number in range(200)), "heir"):
            slate = server.slate(user)
            for row in slate["items"][:1]:
                server.post("feedback", slate_id=slate["slate_id"], item_id=row["item_id"])
    finish_hours(log)
    with next(log.glob("assignments-*")).open("ab") as file:
        file.write(b'{"slate_id":"torn')
    plain = Path(shutil.copytree(log, "plain"))
    assert "201 slates compacted" in run("compact")
    assert not list(log.glob("*.jsonl"))
    assert (
        sum(path.stat().st_size for path in log.glob("*.parquet"))
        < sum(path.stat().st_size for path in plain.glob("*.jsonl")) / 5
    )

    def assert_same():
        ours, theirs = (read_log(folder, ()) for folder in (log, plain))
        assert ours.rows.drop("candidates").equals(theirs.rows.drop("candidates"))
        assert ours.candidates().equals(theirs.candidates()) and ours.feedback.equals(theirs.feedback)
        return ours

    assert_same()
    # As after a crash between writing the new file and deleting the old ones.
    for path in plain.glob("*.jsonl"):
        shutil.copy(path, log)
    assert not assert_same().notes
    assert "0 slates compacted" in run("compact") and not list(log.glob("*.jsonl"))

    for folder in (log, plain):
        run("forget", "--user", "u003", "--user", "u007", "--log", folder)
    assert not {"u003", "u007"} & set(pl.concat(assert_same().rows.select("user_id", "unit_id")))


def test_only_what_no_experiment_needs_expires(tmp_path):
    days = {1: None, 2: "ended", 3: "ended", 4: "running", 5: None, 20: "running", 21: None}
    for day, experiment in days.items():
        time = datetime(2024, 1, day, tzinfo=UTC)
        slate = {"slate_id": f"s{day}", "user_id": "u", "time": time, "experiment": experiment or "none", "arm": "a"}
        line = assignment_line(slate | {"arm_share": 0.5 if experiment else 1.0}, [{"item_id": "p", "slot": 1}])
        (tmp_path / f"assignments-{time:%Y%m%dT%H}-0.jsonl").write_bytes(line)
        (tmp_path / f"feedback-{time:%Y%m%dT%H}-0.jsonl").write_bytes(feedback_line(f"s{day}", "p", time=time))
    now = datetime.now(UTC)
    (tmp_path / f"assignments-{now:%Y%m%dT%H}-0.jsonl").touch()
    assert compact_log(tmp_path).slates == len(days)
    assert len(list(tmp_path.glob("*.jsonl"))) == 1
    assert expire_log(tmp_path, datetime(2024, 1, 10, tzinfo=UTC)) == 4
    log = read_log(tmp_path, ())
    assert log.rows["slate_id"].to_list() == ["s4", "s20", "s21"]
    assert {"s4", "s20", "s21"} <= set(log.feedback["slate_id"]) <= {"s4", "s5", "s20", "s21"}
    assert expire_log(tmp_path, now - timedelta(days=1)) == 3


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_restore_leaves_out_those_who_were_erased_since_the_backup(home, postgres, kind, monkeypatch):
    users = {"u001", "u002", "u003", "u004", "visitor"}
    with serving() as server:
        for user in users - {"u003"}:  # Only the model knows that one.
            server.send("events", {"user_id": user, "item_id": "p001", "event": "purchase"})
            server.slate(user)
        server.post("users/merge", from_user_id="visitor", into_user_id="u001")
        run("backup", "backups/first")
        assert server.client.delete("/v1/users/u001").json()["finished"]
    run("forget", "--user", "u003")
    # The backup is out of reach during one erasure, and the next backup makes up for that.
    Path("backups").rename("unmounted")
    run("forget", "--user", "u002")
    Path("unmounted").rename("backups")
    run("backup", "backups/second")
    shutil.rmtree("purerec-log")

    (home / "elsewhere").mkdir()
    monkeypatch.chdir(home / "elsewhere")
    location = postgres.new_database() if kind == "postgres" else "store.sqlite"
    assert "without the 4 ids" in run("restore", home / "backups/first", "--store", location)
    assert set(Store(location).events()["user_id"]) == {"u004"} and Store(location).merges().is_empty()
    assert set(read_log("purerec-log", ()).rows["user_id"]) == {"u004"}
    assert users & set(purerec.load("shop.purerec").users["user_id"]) == {"u004"}


@pytest.mark.parametrize("kinds", [("sqlite", "postgres"), ("postgres", "sqlite")], ids="-to-".join)
def test_a_backup_taken_under_load_restores_all_that_was_acknowledged(home, postgres, kinds, monkeypatch):
    old, new = (postgres.new_database() if kind == "postgres" else None for kind in kinds)
    Path("purerec.toml").write_text("rules = 'rules.toml'")
    Path("rules.toml").write_text("max_per_category = 2")
    acknowledged, stopped = [], threading.Event()
    with serving(old) as server:
        gone = server.items()[0]
        server.send("items", {"item_id": gone, "in_stock": False})
        server.post("users/merge", from_user_id="visitor", into_user_id="u002")
        server.client.delete("/v1/users/u009")
        applied = RuleRevision(1, 0, "Ana", "", "exclude_items = ['p003']", "")
        Store(old or "purerec-log/store.sqlite").add_rule_revision(applied)

        def load():
            while not stopped.is_set():
                user = f"w{len(acknowledged)}"
                server.send("events", {"user_id": user, "item_id": "p001", "event": "purchase", "price": 2.5})
                acknowledged.append((user, server.slate(user)["slate_id"]))

        thread = threading.Thread(target=load)
        thread.start()
        wait_until(lambda: len(acknowledged) > 5)
        before = list(acknowledged)
        try:
            run("backup", "backups/first", *(["--store", old] if old else []))
        finally:
            stopped.set()
            thread.join()
        with pytest.raises(purerec.InputError, match="exists already"):
            run("backup", "backups/first")
        with pytest.raises(purerec.InputError, match="not empty"):
            run("restore", "backups/first", "--model", "vacant")

    (home / "elsewhere").mkdir()
    monkeypatch.chdir(home / "elsewhere")
    run("restore", home / "backups/first", *(["--store", new] if new else []))
    assert Path("rules.toml").read_text() == "max_per_category = 2"
    assert {slate for _, slate in before} <= set(read_log("purerec-log", ()).rows["slate_id"])
    assert "u009" not in purerec.load("shop.purerec").users["user_id"]
    with serving(new) as server:
        store = Store(new or "purerec-log/store.sqlite")
        assert {user for user, _ in before} <= set(store.events()["user_id"])
        assert store.merges().select("user_id", "account", "is_first").rows() == [("visitor", "u002", True)]
        assert gone not in server.items(k=100) and store.latest_rule_revision() == applied
        assert server.send("events", {"user_id": "later", "item_id": "p001", "event": "view"})["stored"] == 1
        assert store.events()["user_id"][-1] == "later"
        assert server.post("feedback", slate_id=before[0][1], item_id="p001").status_code == 200
