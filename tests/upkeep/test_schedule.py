"""Jobs run when due, once among replicas, and are tried again."""

import os
import time
from datetime import UTC, datetime
from datetime import time as TimeOfDay
from functools import partial

import pytest

from purerec import InputError
from purerec.upkeep import ScheduledJob, daily_at, every, keep_running, note_success, read_status, schedule
from tests.serve.running import ThreadServer, wait_until


def fail_twice(calls):
    """The first run is refused, and the second dies."""
    with calls.open("a") as file:
        file.write("x")
    if len(calls.read_text()) == 1:
        raise InputError("The export lacks its last month.")
    if len(calls.read_text()) == 2:
        os._exit(137)


def test_two_replicas_run_a_job_once_and_show_its_failure_until_it_works(model, tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "_POLL_SECONDS", 0.05)
    monkeypatch.setattr(schedule, "_FIRST_RETRY_SECONDS", 1.5)
    model.save(folder := tmp_path / "model")
    job = ScheduledJob("refit", folder, partial(fail_twice, tmp_path / "calls"), every(3600), max_seconds=120)
    with ThreadServer(folder, tmp_path / "log") as server, keep_running([job]), keep_running([job]):
        wait_until(lambda: server.health()["faults"])
        fault = server.health()["faults"]["refit"]
        assert "the model from before stays in service" in fault and fault.endswith("lacks its last month.")
        assert server.metric("purerec_job_failing", task="refit") == 1
        assert server.items()
        wait_until(lambda: "run out of memory" in server.health()["faults"]["refit"])
        wait_until(lambda: server.health()["status"] == "ok")
        assert server.metric("purerec_job_succeeded_timestamp_seconds", task="refit") > time.time() - 120
        time.sleep(0.2)
    assert (tmp_path / "calls").read_text() == "xxx"


def test_a_job_that_hangs_is_ended_and_one_done_by_hand_ends_the_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "_POLL_SECONDS", 0.05)
    with keep_running([ScheduledJob("sync", tmp_path, partial(time.sleep, 600), every(3600), max_seconds=0.1)]):
        wait_until(lambda: "sync" in read_status(tmp_path) and read_status(tmp_path)["sync"].error)
    status = read_status(tmp_path)["sync"]
    assert "was stopped" in status.error and status.retry_at == pytest.approx(status.finished + 300)
    note_success(tmp_path, "sync", time.time())
    assert read_status(tmp_path)["sync"].error is None


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="The zone cannot be set.")
@pytest.mark.parametrize(
    ("last", "due"),
    [
        ("2027-01-02 00:30", "2027-01-02 01:30"),
        ("2027-01-02 01:30", "2027-01-03 01:30"),
        ("2027-03-27 01:30", "2027-03-28 01:30"),  # The clocks skip 02:30.
        ("2027-10-31 00:30", "2027-11-01 01:30"),  # They pass it twice.
    ],
)
def test_a_night_has_one_refit_by_the_local_clock(last, due):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        found = daily_at(TimeOfDay(2, 30))(datetime.fromisoformat(last).replace(tzinfo=UTC).timestamp())
    time.tzset()
    assert f"{datetime.fromtimestamp(found, UTC):%Y-%m-%d %H:%M}" == due
