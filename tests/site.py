"""A made-up site that keeps true books, with anonymous visits, sign-ins, shared computers, retries and returns.

It talks to anything that has the service's routes as `post(route, time, **body)`.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

# How the shop tells purerec of its sales. Clicks are always sent as feedback.
WIRINGS = {
    "events": {"events", "order ids", "returns"},
    "feedback and events": {"feedback", "other events", "order ids", "returns"},
    "every route": {"feedback", "events", "order ids", "returns", "export"},
    "events with no order ids, and an export": {"events", "export"},
    "an export": {"export"},
}
CANCELLED, RETURNED, RETRIED = 0.1, 0.15, 0.2  # of orders, of lines, and of requests
QUANTITIES = (1, 1, 2)
_EXPORT = ["order_id", "user_id", "item_id", "time", "quantity", "price", "status"]


@dataclass
class Browser:
    name: str
    keeps_cookies: bool
    signed_in_as: str | None = None


@dataclass
class Site:
    """
    prices: by item. The last one is never in a slate.
    organic: the chance that a visit buys that item, whatever it is shown.
    clicked, caused: the chance that a slate gets a click, and that a click leads to a purchase.
    moved: such a purchase only takes the place of the organic one, so that the slates add nothing.
    """

    service: object
    wiring: set[str]
    prices: dict[str, float]
    seed: int = 0
    organic: float = 0.25
    clicked: float = 0.5
    caused: float = 0.4
    moved: bool = False
    start: datetime | None = None  # of a simulated clock. By default the real one runs

    visits: int = 0
    clicks: int = 0
    purchases: int = 0
    revenue: float = 0.0
    credited_purchases: int = 0
    credited_revenue: float = 0.0
    exported: list = field(default_factory=list)

    def run(self, people):
        """Each person comes up to three times, on one or two devices. Some share one, and some are regulars."""
        self.random, self._clicks, self._merged, visits = np.random.default_rng(self.seed), {}, {}, []
        shared = None
        for person in range(people):
            devices = [Browser(f"b{person}-{n}", self.random.random() < 0.5) for n in range(self.random.integers(1, 3))]
            if person % 10 == 1:
                devices = [shared]
            elif person % 5 == 2:
                devices[0].signed_in_as = f"account-{person}"
            shared = devices[0]
            shared.keeps_cookies |= person % 10 == 0
            for hour in self.random.uniform(0, 22, self.random.integers(1, 4)):
                visits.append((hour, person, devices[self.random.integers(len(devices))]))
        for hour, person, browser in sorted(visits, key=lambda visit: visit[0]):
            self._time = self.start and self.start + timedelta(hours=hour)
            self._visit(f"account-{person}", browser, signs_out=person % 10 < 2)
        return self

    def export(self):
        return pl.DataFrame(self.exported, _EXPORT, orient="row")

    def _visit(self, account, browser, signs_out):
        self.visits += 1
        user = browser.signed_in_as or (browser.name if browser.keeps_cookies else f"session-{self.visits}")
        slate = self._slate(user)
        if user != account and self.random.random() < 0.2:  # Some sign in first, and then look around.
            user, slate = self._sign_in(user, account)
        lines, buys_anyway = [], self.random.random() < self.organic
        if slate["items"] and self.random.random() < self.clicked:
            item_id = slate["items"][self.random.integers(len(slate["items"]))]["item_id"]
            self._send("feedback", slate_id=slate["slate_id"], item_id=item_id)
            self.clicks += 1
            self._clicks.setdefault(self._merged.get(user, user), set()).add(item_id)
            if self.random.random() < self.caused and (buys_anyway or not self.moved):
                lines.append((item_id, slate["slate_id"]))
        if buys_anyway and not (self.moved and lines):
            lines.append((list(self.prices)[-1], None))
        if lines:
            if user != account and (signs_out or self.random.random() < 0.8):
                user, _ = self._sign_in(user, account)
            self._order(user, lines)
        if user == account and browser.keeps_cookies and not signs_out:
            browser.signed_in_as = account

    def _slate(self, user):
        return self._send("recommend", user_id=user, request_id=f"r{self.random.integers(2**60)}")

    def _sign_in(self, visitor, account):
        self._send("users/merge", from_user_id=visitor, into_user_id=account)
        # A shared computer's earlier clicks stay with whoever signed in before.
        self._clicks.setdefault(account, set()).update(self._clicks.pop(visitor, ()))
        self._merged[visitor] = account
        return account, self._slate(account)

    def _order(self, user, lines):
        order, is_cancelled, sent, undone = f"o{self.visits}", self.random.random() < CANCELLED, [], []
        for item_id, slate_id in lines:
            quantity, price = int(self.random.choice(QUANTITIES)), round(0.9 * self.prices[item_id], 2)
            returned = quantity if is_cancelled else int(self.random.random() < RETURNED)
            line = {"user_id": user, "item_id": item_id, "price": price}
            line |= {"order_id": order} if "order ids" in self.wiring else {}
            if slate_id and "feedback" in self.wiring:
                value = {"value": quantity * price, "feedback_id": order}
                self._send("feedback", slate_id=slate_id, item_id=item_id, event="purchase", **value)
            if "events" in self.wiring or ("other events" in self.wiring and not slate_id):
                sent.append(line | {"event": "purchase", "quantity": quantity, "event_id": f"{order}-{item_id}"})
            if returned and "returns" in self.wiring:
                undone.append(line | {"event": "return", "quantity": returned, "event_id": f"{order}-{item_id}-back"})
            time = self._now()
            self.exported.append((order, user, item_id, time, quantity, price, "cancelled" if is_cancelled else "paid"))
            if returned and not is_cancelled:
                self.exported.append((f"C{order}", user, item_id, self._now(), -returned, price, "paid"))
            kept = quantity - returned
            self.purchases, self.revenue = self.purchases + bool(kept), self.revenue + kept * price
            has_clicked = item_id in self._clicks.get(self._merged.get(user, user), ())
            if kept and slate_id and (has_clicked or "feedback" in self.wiring):
                self.credited_purchases += 1
                self.credited_revenue += kept * price
        for events in filter(None, (sent, undone)):
            self._send("events", events=events)

    def _now(self):
        self._time = self._time and self._time + timedelta(seconds=20)
        return self._time or datetime.now(UTC)

    def _send(self, route, **body):
        for _ in range(1 + (self.random.random() < RETRIED)):
            answer = self.service.post(route, self._now(), **body)
        return answer
