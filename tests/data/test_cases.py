"""The logs in tests/cases/input give the facts in their expect.json."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from purerec.cli.app import app
from purerec.data import net_events, read_dataset
from purerec.runtime.errors import InputError

CASES = Path(__file__).parents[1] / "cases" / "input"
# That case's fault lies in its log of impressions.
NAMES = sorted(folder.name for folder in CASES.iterdir() if folder.name != "propensity-out-of-range")


def tables(name):
    return {table: path for table in ("events", "items", "users") if (path := CASES / name / f"{table}.csv").exists()}


def expected(name):
    return json.loads((CASES / name / "expect.json").read_text())


@pytest.mark.parametrize("name", [name for name in NAMES if not expected(name)["refuse"]])
def test_inspect_finds_the_facts(name):
    expect, paths = expected(name), tables(name)
    arguments = [str(paths.pop("events")), *(f"--{table}={path}" for table, path in paths.items())]
    account = json.loads(CliRunner().invoke(app, ["inspect", *arguments, "--json"]).stdout)
    for fact in ("events", "rows_skipped", "users", "items", "pairs", "first_time", "last_time"):
        assert account[fact] == expect[fact]
    for match in account["matches"].values():
        assert match["only_in_events"] == match["only_in_table"] == 0
    assert account["warnings"] == []

    dataset = read_dataset(**tables(name))
    users, items = set(dataset.users["user_id"]), set(dataset.items["item_id"])
    assert users >= set(expect.get("must_contain_user_ids", []))
    assert items >= set(expect.get("must_contain_item_ids", []))
    assert not (users | items) & set(expect.get("must_not_contain_ids", []))


@pytest.mark.parametrize("name", [name for name in NAMES if expected(name)["refuse"]])
def test_refusals_name_the_cause(name):
    with pytest.raises(InputError) as refusal:
        read_dataset(**tables(name))
    for words in expected(name)["message_mentions"]:
        assert words in str(refusal.value)


def test_returns_net_against_purchases():
    dataset, expect = read_dataset(**tables("returns")), expected("returns")["returns"]
    logged, left = (
        set(dataset.with_ids(events).select("user_id", "item_id").rows())
        for events in (dataset.events, net_events(dataset.events))
    )
    assert dataset.account.kinds["return"] == expect["rows"]
    assert len(left) == expect["positive_pairs"]
    assert logged - left == set(map(tuple, expect["not_positive"]))


def test_inspect_prints_the_account_and_takes_the_data_options():
    events = str(CASES / "time-ambiguous" / "events.csv")
    printed = CliRunner().invoke(app, ["inspect", events, "--time-format", "day-first", "--column", "user=1"]).stdout
    assert "user=user_id, item=item_id, time=timestamp" in printed
    assert "96 kept, 0 skipped" in printed


@pytest.mark.parametrize("options", [["user"], ["=x"], ["user=a", "user=b"]])
def test_malformed_column_options_are_refused(options):
    arguments = ["inspect", str(CASES / "returns" / "events.csv"), *(f"--column={option}" for option in options)]
    error = CliRunner().invoke(app, arguments).exception
    assert isinstance(error, InputError)
    assert "--column" in str(error)
