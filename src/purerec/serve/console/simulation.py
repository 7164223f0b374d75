"""Made-up traffic for the demo shop, so that the console has something to show."""

import json
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from time import sleep
from typing import Any

import numpy as np
import polars as pl

from purerec.data import Kind
from purerec.data.logs import ASSIGNMENT_FILES, FEEDBACK_FILES, assignment_line, feedback_line
from purerec.data.store import Store, StoredEvent, microseconds, store_location
from purerec.recommender import Experiment, Model
from purerec.runtime.progress import step

MARKER = "simulated"  # A log folder that has this file is marked as such on every page.

_DAYS = 15
_SHARES = {"home": 0.5, "next": 0.1, "basket": 0.25, "similar": 0.15}
_BY_HOUR = np.array([3, 2, 1, 1, 1, 2, 3, 5, 7, 8, 9, 10, 11, 10, 9, 9, 10, 12, 14, 15, 13, 10, 7, 4])
_BY_WEEKDAY = (0.9, 0.85, 0.9, 0.95, 1.1, 1.3, 1.2)
_STRANGERS, _BEST_SELLERS = 0.3, 300
_CLICKS = 0.12  # of the top slot, for an item of the usual response
_CARTS, _PURCHASES = 0.55, 0.35  # of clicks
_BASKET = 2  # items that a visit buys with no slate, on average
_PAUSE_SECONDS = 2


class _SimulatedVisitors:
    def __init__(self, model: Model, seed: int | None) -> None:
        self.model, self.random = model, np.random.default_rng(seed)
        self.sellers = np.argsort(-model.snapshot.item_buyers, kind="stable")[:_BEST_SELLERS]

    def user(self) -> str:
        if self.random.random() < _STRANGERS:
            return f"visitor-{self.random.integers(10**9)}"
        return self.model.users["user_id"][int(self.random.integers(len(self.model.users)))]

    def items(self, count: int) -> list[tuple[str, float]]:
        """Some best sellers, each with its value."""
        ids, values = self.model.catalogue.items["item_id"], self.model.snapshot.item_value
        return [(ids[row], round(float(values[row]), 2)) for row in self.random.choice(self.sellers, count).tolist()]

    def context(self, placement: str) -> list[str]:
        return [item for item, _ in self.items({"home": 0, "similar": 1}.get(placement, 2))]

    def responses(self, slate: list[dict[str, Any]]) -> Iterator[tuple[str, str, float | None]]:
        """Each one's item, event and value. Higher slots and likelier items get more."""
        shown = [row for row in slate if row["item_id"]]
        usual = sum(row["response"] for row in shown) / max(len(shown), 1) or 1.0
        for row, (luck, depth) in zip(shown, self.random.random((len(shown), 2)), strict=True):
            if luck < _CLICKS * (row["response"] / usual / row["slot"]) ** 0.6:
                yield row["item_id"], "click", None
                if depth < _CARTS:
                    yield row["item_id"], "cart", None
                if depth < _PURCHASES:
                    yield row["item_id"], "purchase", round(row["value"], 2)


def simulate_history(model: Model, rules: Path | None, arms: str, log: Path, visits_a_day: int) -> None:
    """Fill a new log folder and its store with two weeks of visits. The slates are the model's real ones."""
    log.mkdir(parents=True)
    (log / MARKER).write_text("This traffic is made up.\n")
    visitors, now, store = _SimulatedVisitors(model, 0), datetime.now(UTC), Store(store_location(log, None))
    midnights = [now.replace(hour=0, minute=0, second=0) - timedelta(days=back) for back in range(_DAYS)]
    with step("Simulating two weeks of visits", len(model.placements) * _DAYS) as advance:
        for placement in model.placements:
            experiment = Experiment(model, arms, rules=rules, placement=placement)
            for back, midnight in enumerate(midnights):
                count = visits_a_day * _SHARES[placement] * _BY_WEEKDAY[midnight.weekday()] * (1 - back / 100)
                hours = visitors.random.choice(24, round(count), p=_BY_HOUR / _BY_HOUR.sum())
                times = [midnight + timedelta(hours=int(hour) + visitors.random.random()) for hour in hours]
                visits = {visitors.user(): time for time in sorted(times) if time < now - timedelta(minutes=1)}
                if visits:
                    contexts = {user: visitors.context(placement) for user in visits}
                    seed = int(visitors.random.integers(2**32))
                    slates = experiment.recommend(list(visits), seed, context=None if placement == "home" else contexts)
                    store.add_events(_record(visitors, slates, visits, log, f"{midnight:%Y%m%d}T00-{MARKER}"))
                advance(1)


def _record(
    visitors: _SimulatedVisitors, slates: pl.DataFrame, times: dict[str, datetime], log: Path, name: str
) -> list[StoredEvent]:
    """Log the slates and their feedback. Returns all that the visits bought."""
    purchases = []
    with (
        (log / ASSIGNMENT_FILES.replace("*", name)).open("ab") as assignments,
        (log / FEEDBACK_FILES.replace("*", name)).open("ab") as feedback,
    ):
        for user, rows in slates.rows_by_key("user_id", named=True, include_key=True).items():
            slate, later = [row | {"time": times[user]} for row in rows], times[user] + timedelta(seconds=30)
            assignments.write(assignment_line(slate[0], slate))
            bought = visitors.items(visitors.random.poisson(_BASKET))
            for item_id, event, value in visitors.responses(slate):
                feedback.write(feedback_line(rows[0]["slate_id"], item_id, event, value, time=later))  # type: ignore[arg-type]
                bought += [(item_id, value)] if value is not None else []
            purchases += [StoredEvent(user, item, Kind.PURCHASE, microseconds(later), 1, paid) for item, paid in bought]
    return purchases


def keep_visiting(model: Model, port: int, on_ready: Callable[[], None]) -> None:
    """Send a visit now and then to this process's own server, for ever. `on_ready` is called once it answers."""
    visitors, opener = _SimulatedVisitors(model, None), urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(route: str, **body: object) -> dict[str, Any]:
        address, headers = f"http://127.0.0.1:{port}/v1/{route}", {"Content-Type": "application/json"}
        with opener.open(urllib.request.Request(address, json.dumps(body).encode(), headers)) as answer:
            return json.load(answer)

    while True:
        with suppress(OSError), opener.open(f"http://127.0.0.1:{port}/console"):  # which starts the console
            break
        sleep(0.2)
    on_ready()
    while True:
        with suppress(OSError):  # The server is stopping.
            user, placement = visitors.user(), str(visitors.random.choice(model.placements))
            slate = post("recommend", user_id=user, placement=placement, context=visitors.context(placement))
            bought = visitors.items(visitors.random.poisson(_BASKET))
            for item_id, event, value in visitors.responses(slate["items"]):
                post("feedback", slate_id=slate["slate_id"], item_id=item_id, event=event, value=value)
                bought += [(item_id, value)] if value is not None else []
            post("events", events=[{"user_id": user, "item_id": i, "event": "purchase", "price": p} for i, p in bought])
        sleep(visitors.random.exponential(_PAUSE_SECONDS))
