"""How often `compare`'s interval holds the true lift on a site where people sign in: `python -m benchmarks.sign_ins`.

The site is that of the tests, for one day: anonymous visits, several devices, shared computers, retries, cancellations
and returns. The store, the choice of arms and the comparison are the real ones. No model draws the slates, since any
slate has the same effect here, and nothing goes over HTTP.
"""

import argparse
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from purerec.data import SlateLog
from purerec.data.ledger import read_ledger
from purerec.data.store import ShownSlate, Store, StoredEvent, StoredFeedback, UnitArm, microseconds
from purerec.evaluation import compare_arms
from purerec.recommender import Arm, Arms
from purerec.serve.messages import KINDS
from tests.site import CANCELLED, QUANTITIES, RETURNED, WIRINGS, Site

PRICES = {"a": 20.0, "b": 20.0, "never shown": 20.0}


class Service:
    def __init__(self, store: Store, arms: Arms) -> None:
        self.store, self.arms = store, arms

    def post(self, route: str, time: datetime, **body: Any) -> dict[str, Any]:
        now = microseconds(time)
        if route == "recommend":
            return self._slate(body["user_id"], body["request_id"], now)
        if route == "users/merge":
            self.store.merge(body["from_user_id"], body["into_user_id"], now)
        elif route == "events":
            events = [event | {"kind": KINDS[event["event"]], "time": now} for event in body["events"]]
            self.store.add_events([StoredEvent(**{k: v for k, v in e.items() if k != "event"}) for e in events])
        elif "value" in body:  # Clicks do not enter a comparison.
            self.store.add_feedback(StoredFeedback(time=now, **body))
        return {}

    def _slate(self, user_id: str, slate_id: str, now: int) -> dict[str, Any]:
        account, _, visitors, _ = self.store.recent_events(user_id, 0)
        unit_id = (visitors and self.store.unit_among(self.arms.label, [account, *visitors])) or account
        arm = self.arms.arm_of(unit_id)
        items, unit = [] if arm.holdout else ["a", "b"], UnitArm(self.arms.label, unit_id, arm.name, arm.share)
        self.store.add_slates([ShownSlate(slate_id, account, now, items, holdout=arm.holdout, unit=unit)])
        return {"slate_id": slate_id, "items": [{"item_id": item} for item in items]}


def trial(seed: int, people: int, holdout: float, adds: bool, wiring: str, scratch: Path | None) -> list[float]:
    """The lift with its interval, and the true one."""
    arms = Arms(f"seed {seed}", (Arm("holdout", holdout, holdout=True), Arm("slates", 1 - holdout)))
    with TemporaryDirectory(dir=scratch) as folder:
        store, start = Store(Path(folder) / "store.sqlite"), datetime(2025, 3, 1, tzinfo=UTC)
        site = Site(Service(store, arms), WIRINGS[wiring], PRICES, seed, moved=not adds, start=start).run(people)
        units = pl.concat(store.unit_chunks(arms.label, with_candidates=False))
        units = units.with_columns(pl.col("time").cast(pl.Datetime("us", "UTC")), user_id="unit_id")
        lift = compare_arms(SlateLog("site", units, None, ()), read_ledger([store])).arms[0].lift
    assert lift
    kept = (1 - CANCELLED) * (np.mean(QUANTITIES) - RETURNED) * 0.9 * PRICES["a"]
    return [lift.value, lift.low, lift.high, adds * site.visits * site.clicked * site.caused * kept / len(units)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=300)
    parser.add_argument("--people", type=int, default=600)
    parser.add_argument("--holdout", type=float, default=0.5)
    parser.add_argument("--scratch", type=Path, help="A folder in memory, such as /dev/shm, makes it quicker.")
    arguments = parser.parse_args()
    wirings = [name for name, routes in WIRINGS.items() if "export" not in routes]
    print(f"{'slates add':>11}{'true':>7}{'found':>7}{'± s.e.':>8}{'width':>7}{'covered':>9}")
    for adds in (True, False):
        value, low, high, true = np.transpose(
            [
                trial(seed, arguments.people, arguments.holdout, adds, wirings[seed % len(wirings)], arguments.scratch)
                for seed in range(adds * arguments.seeds, (adds + 1) * arguments.seeds)
            ]
        )
        error, covered = (value - true).std() / len(value) ** 0.5, np.mean((low <= true) & (true <= high))
        figures = f"{true.mean():7.2f}{value.mean():7.2f}{error:8.2f}{np.mean(high - low):7.2f}{covered:9.1%}"
        print(f"{'sales' if adds else 'nothing':>11}{figures}", flush=True)


if __name__ == "__main__":
    main()
