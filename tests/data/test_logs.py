from datetime import UTC, datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from purerec import InputError
from purerec.data import Kind, read_dataset, write_table
from purerec.data.ledger import gather
from purerec.data.logs import assignment_line, erase_from_log, feedback_line, read_log, read_target, user_digest
from purerec.data.store import Store, StoredEvent, now

NEEDED = ("item", "propensity")
LOG = pl.DataFrame(
    {
        "slate_id": ["s1", "s1", "s2"],
        "user_id": ["007", "007", "=u"],
        "time": [datetime(2025, 1, 1, 12, 0, 0, 250, tzinfo=UTC)] * 3,
        "experiment": "x",
        "arm": ["a", "a", "none"],
        "arm_share": 0.5,
        "holdout": [False, False, True],
        "slot": [1, 2, None],
        "item_id": ["p1", "p2", None],
        "propensity": [1.0, 0.5, None],
        "slot_propensity": [0.75, 0.25, None],
    }
)


def lines_of(log):
    return b"".join(
        assignment_line(slate.row(0, named=True), slate.to_dicts()) for slate in log.partition_by("slate_id")
    )


def serve(folder, log=LOG, name="1", tail=b""):
    (folder / f"assignments-{name}.jsonl").write_bytes(lines_of(log) + tail)


def assert_is_the_log(rows):
    assert_frame_equal(rows.select(LOG.columns), LOG, check_dtypes=False)


@pytest.mark.parametrize("name", ["log.csv", "log.parquet", "log.jsonl"])
def test_a_batch_log_reads_back(tmp_path, name):
    write_table(LOG, tmp_path / name)
    assert_is_the_log(read_log(tmp_path / name, NEEDED, time_format="%d/%m/%Y").rows)


def test_a_folder_reads_back_without_torn_lines_and_repeats(tmp_path):
    serve(tmp_path, tail=b'{"slate_id":"s3","user_id":"\xc3')
    serve(tmp_path, LOG.with_columns(pl.col("time").dt.offset_by("1d")), name="0")
    (tmp_path / "assignments-2.jsonl").touch()
    retried = [feedback_line("s1", "p2", "purchase", 3.5, feedback_id="f1") for _ in range(2)]
    (tmp_path / "feedback-1.jsonl").write_bytes(b"".join([*retried, feedback_line("s1", "p1")[:-1]]))
    log = read_log(tmp_path, NEEDED)
    assert_is_the_log(log.rows)
    assert log.feedback.select("item_id", "value").rows() == [("p2", 3.5)]
    assert log.notes == ("2 unfinished last lines were left out.", "3 rows repeat a slate and count once.")


@pytest.mark.parametrize("name", ["caf\ufffd", "1.23457E+12", "NULL", "(not set)", "0", "7.0", "'=x", "a\nb"])
def test_the_services_ids_are_read_as_they_were_logged(tmp_path, name):
    serve(tmp_path, LOG.head(1).with_columns(user_id=pl.lit(name), item_id=pl.lit(name), arm=pl.lit(name)))
    assert read_log(tmp_path, ("user", "arm", *NEEDED)).rows.select("user_id", "item_id", "arm").rows() == [(name,) * 3]


@pytest.mark.parametrize(
    ("sent", "total"),
    [
        ([(0, "click", 60, "-"), (1, "cart", 60, "-"), (2, "purchase", 60, "-")], 60),
        ([(0, "purchase", 60, "o1"), (9000, "purchase", 60.01, "o1")], 60),
        ([(0, "purchase", 60, "o1"), (0, "purchase", 60, "o2")], 120),
        ([(0, "purchase", 60, "-"), (1, "purchase", 1e200, "-")], 60),
        ([(0, "purchase", 60, "-"), (20, "purchase", 60, "-")], 60),
        ([(0, "purchase", 60, "-"), (20, "purchase", 30, "-")], 90),
        ([(0, "purchase", 60, "-"), (3600, "purchase", 60, "-"), (3601, "purchase", 60, "-")], 120),
    ],
)
def test_feedback_is_worth_each_real_purchase_once(tmp_path, sent, total):
    serve(tmp_path)
    feedback = pl.DataFrame(sent, {"time": int, "event": str, "value": float, "feedback_id": str}, orient="row")
    stamp = pl.from_epoch("time").dt.strftime("%FT%T.000000Z")
    feedback = feedback.with_columns(stamp, slate_id=pl.lit("s1"), item_id=pl.lit("p1"))
    feedback.write_ndjson(tmp_path / "feedback-1.jsonl")
    assert read_log(tmp_path, NEEDED).feedback["value"].sum() == total


def test_placement_and_context_read_back_and_default_to_home(tmp_path):
    assert read_log(LOG, NEEDED).rows["placement"].to_list() == ["home"] * 3
    asked = LOG.with_columns(placement=pl.lit("next"), context=pl.Series(['["007","a,b"]'] * 2 + [None]))
    write_table(asked, tmp_path / "log.csv")
    rows = read_log(tmp_path / "log.csv", NEEDED).rows
    assert rows.select("placement", "context").rows() == [("next", ["007", "a,b"])] * 2 + [("next", None)]
    assert "context" not in read_log({"item": ["a"], "pscore": [0.5], "context": ["mobile"]}, NEEDED)


@pytest.mark.parametrize("name", ["", "log.csv", "log.tsv.gz", "log.parquet", "log.jsonl.gz"])
@pytest.mark.parametrize(("erased", "left"), [("007", "=u"), ("=u", "007")])
def test_erasing_a_user_leaves_the_others_records_whole(tmp_path, name, erased, left):
    if name:
        write_table(LOG, tmp_path / name)
    else:
        serve(tmp_path)
        (tmp_path / "feedback-1.jsonl").write_bytes(feedback_line("s1", "p2", feedback_id="007"))
    assert [erase_from_log(tmp_path / name, {user_digest(erased): 2**62}) for _ in range(2)] == [1, 0]
    rows = read_log(tmp_path / name, NEEDED).rows.select(LOG.columns)
    assert_frame_equal(rows, LOG.filter(user_id=left), check_dtypes=False)
    assert name or not any(f'"{erased}"' in file.read_text() for file in tmp_path.iterdir())


def test_erasing_a_user_reaches_every_batch_log_in_a_folder(tmp_path):
    (tmp_path / "june").mkdir()
    write_table(LOG, tmp_path / "may.csv")
    write_table(LOG, tmp_path / "june" / "1.parquet")
    assert erase_from_log(tmp_path, {user_digest("007"): 2**62}) == 2
    assert read_log(tmp_path, ()).rows["user_id"].to_list() == ["=u"]


@pytest.mark.parametrize(("names", "slates"), [(["served"], "s1 s2"), (["mail.csv", "served"], "s1 s2 ms1 ms2")])
def test_a_fit_takes_the_services_folder_beside_batch_logs(tmp_path, names, slates):
    (folder := tmp_path / "served").mkdir()
    serve(folder)
    Store(folder / "store.sqlite").add_events([StoredEvent("new", "p1", Kind.PURCHASE, now())])
    write_table(LOG.with_columns(slate_id="m" + pl.col("slate_id")), tmp_path / "mail.csv")
    logs = [tmp_path / name for name in names]
    data = gather(read_dataset({"user": ["old"], "item": ["p1"]}), logs, None)
    assert data.dataset.users["user_id"].to_list() == ["new", "old"]
    assert data.log.rows["slate_id"].unique(maintain_order=True).to_list() == slates.split()
    with pytest.raises(InputError, match="Give it alone"):
        read_log(logs, ())
    assert gather(read_dataset({"user": ["old"], "item": ["p1"]}), tmp_path).dataset.users.equals(data.dataset.users)


def test_damage_inside_a_file_is_refused(tmp_path):
    serve(tmp_path, tail=b'{"slate_id":"s3"\n' + lines_of(LOG))
    with pytest.raises(InputError, match=r"assignments-1\.jsonl: row 3"):
        read_log(tmp_path, NEEDED)


@pytest.mark.parametrize("change", [{"item_id": "p9"}, {"user_id": "u9"}, {"arm": "b"}, {"propensity": 0.1}])
def test_a_repeated_slate_id_with_other_contents_is_refused(tmp_path, change):
    serve(tmp_path)
    serve(tmp_path, LOG.head(1).with_columns(pl.lit(value).alias(name) for name, value in change.items()), name="2")
    with pytest.raises(InputError, match=r"different contents.*'s1'"):
        read_log(tmp_path, NEEDED)


def test_a_lone_propensity_is_per_slot_only_beside_a_position():
    rows = {"item": ["a", "b"], "pscore": [0.5, 0.25]}
    assert read_log(rows, NEEDED).rows.columns == ["item_id", "propensity"]
    assert read_log(rows | {"position": [0, 1]}, NEEDED).rows.to_dict(as_series=False) == {
        "item_id": ["a", "b"],
        "slot": [1, 2],
        "slot_propensity": [0.5, 0.25],
    }


@pytest.mark.parametrize(
    ("target", "mention"),
    [
        ({"item": ["a", "b"], "probability": [0.3, 0.4]}, "add up to 0.7"),
        ({"item": ["a", "b"], "probability": [1.0, 1.0], "position": [1, 1]}, "add up to 2"),
        ({"item": ["a", "b"], "probability": [30, 70]}, "not probabilities"),
        ({"item": ["a", "a"], "probability": [0.5, 0.5]}, "twice"),
        ({"item": ["a", "b"], "weight": [0.3, 0.7]}, "target.probability=NAME"),
    ],
)
def test_a_target_that_is_no_policy_is_refused(target, mention):
    with pytest.raises(InputError, match=mention):
        read_target(target)


def test_rounded_probabilities_are_made_whole_and_drawn_slates_are_certain():
    assert read_target({"item": list("abc"), "prob": [0.33] * 3})["probability"].sum() == pytest.approx(1)
    assert read_target(LOG.head(2))["probability"].to_list() == [1, 1]
