"""Whether the service's memory levels off under varied requests and a growing catalogue.

New items arrive in batches through the first half of the requests. The second half has none, so that the caches fill.
At the end a new server starts on the same store, and the two are compared. It needs Linux, for /metrics.
"""

import argparse
import asyncio
import json
import random
import secrets
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from service import ORIGIN, Client, Files, running

import purerec

BLOCKS = ["for-you", "buy-again", "best-sellers", "trending", "new-in", "similar", "bought-together"]
CATEGORIES = [f"Range {number}" for number in range(40)]
CONNECTIONS, STEPS, MAX_KEPT = 4, 20, 1000

Json = dict[str, Any]


class Traffic:
    """Requests that seldom repeat. Half of them come from users whom the model does not know."""

    def __init__(self, client: Client, model: purerec.Model) -> None:
        self.client, self.random, self.refused = client, random.Random(0), Counter[str]()
        self.users, self.items = model.users["user_id"].to_list(), model.items["item_id"].to_list()
        self.words = sorted({word for name in model.items["name"].drop_nulls() for word in name.split()}) or ["new"]
        self.shown: list[Json] = []
        self.weights = {self.recommend: 9, self.page: 3, self.sort: 1, self.events: 3, self.feedback: 1, self.browse: 3}

    async def send(self, requests: int) -> None:
        kinds = self.random.choices([*self.weights], [*self.weights.values()], k=requests)

        async def connection() -> None:
            while kinds:
                kind = kinds.pop()
                try:
                    await kind()
                except ConnectionError as error:
                    self.refused[f"{kind.__name__}: {error.args[0][:70]}"] += 1

        await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))

    async def add_items(self, count: int) -> None:
        new = [f"new-{self.random.getrandbits(48):x}" for _ in range(count)]
        rows = [
            {
                "item_id": item_id,
                "name": " ".join(self.random.choices(self.words, k=4)),
                "category": self.random.choice(CATEGORIES),
                "price": self.random.randrange(50, 5000) / 100,
                "brand": f"Brand {self.random.randrange(500)}",
                "in_stock": True,
            }
            for item_id in new
        ]
        await self.client.ask("/v1/items", {"items": rows})
        self.items += new

    async def recommend(self) -> None:
        body = {"user_id": self.user(), "k": self.random.randint(1, 40), **self.options()}
        if self.random.random() < 0.3:
            body |= {"placement": self.random.choice(["similar", "basket"]), "context": self.some_items(3)}
        slate = json.loads(await self.client.ask("/v1/recommend", body))
        self.shown = [*slate["items"][:1], *self.shown[:MAX_KEPT]]

    async def page(self) -> None:
        body = {"user_id": self.user(), "blocks": self.random.sample(BLOCKS, 3), "context": self.some_items(3)}
        await self.client.ask("/v1/page", body | {"k": self.random.choice([4, 6, 8, 12]), **self.options()})

    async def sort(self) -> None:
        listing = {"items": [*set(self.some_items(300))]}
        if self.random.random() < 0.3:
            low = self.random.randrange(50, 4900) / 100
            listing = {"where": {"price": {"min": low, "max": low + 0.5}}}
        await self.client.ask("/v1/sort", {"user_id": self.user(), **listing})

    async def events(self) -> None:
        user, kind = self.user(), self.random.choice(["view", "view", "cart", "purchase"])
        events = [{"user_id": user, "item_id": item, "event": kind} for item in self.some_items(10)]
        await self.client.ask("/v1/events", {"events": events})

    async def feedback(self) -> None:
        for item in self.random.sample(self.shown, min(len(self.shown), 1)):
            await self.client.ask("/v1/feedback", {"slate_id": item["slate_id"], "item_id": item["item_id"]})

    async def browse(self) -> None:
        """Each visit comes from another address."""
        viewed = [self.some_items(1)]
        blocks = [{"name": name, "context": viewed} for name in self.random.sample(BLOCKS, 2)]
        body = {"consent": True, "events": [{"event": "view", "items": viewed}], "blocks": blocks}
        await self.client.as_browser(self.random.getrandbits(17)).ask("/v1/browser/page", body)

    def user(self) -> str:
        return self.random.choice([self.random.choice(self.users), f"visitor-{self.random.getrandbits(48):x}"])

    def some_items(self, limit: int) -> list[str]:
        return self.random.choices(self.items, k=self.random.randint(1, limit))

    def options(self) -> Json:
        wheres = [
            {"price": {"max": self.random.randrange(500, 5000) / 100}},
            {"category": self.random.sample(CATEGORIES, 5)},
            {"not": {"item_id": self.some_items(200)}},
        ]
        options = {
            "where": self.random.choice(wheres),
            "exclude": self.some_items(50),
            "history": self.some_items(20),
            "request_id": f"{self.random.getrandbits(64):x}",
            "rules": {"relevance_floor": self.random.randrange(1, 100) / 100},
        }
        return {name: value for name, value in options.items() if self.random.random() < 0.25}


async def resident_megabytes(client: Client) -> float:
    return (await client.metrics())["process_resident_memory_bytes"] / 1e6


async def soak(client: Client, model: purerec.Model, options: argparse.Namespace) -> list[float]:
    """The most resident memory that was seen in each step."""
    traffic, peaks = Traffic(client, model), list[float]()
    rounds = max(options.items // options.batch // (STEPS // 2), 1)
    print(f"{'requests':>9}{'items':>9}{'MB':>7}{'most MB':>9}{'CPU ms a request':>18}{'an update':>11}")
    print(f"{0:9}{len(traffic.items):9}{await resident_megabytes(client):7.0f}")
    for step in range(1, STEPS + 1):
        started, updating, megabytes = await client.cpu_seconds(), 0.0, []
        for _ in range(rounds):
            if step <= STEPS // 2:
                before = await client.cpu_seconds()
                await traffic.add_items(options.batch)
                updating += await client.cpu_seconds() - before
            await traffic.send(options.requests // STEPS // rounds)
            megabytes.append(await resident_megabytes(client))
        each = 1000 * (await client.cpu_seconds() - started - updating) * STEPS / options.requests
        peaks.append(max(megabytes))
        figures = f"{megabytes[-1]:7.0f}{peaks[-1]:9.0f}{each:18.1f}{1000 * updating / rounds:11.0f}"
        print(f"{step * options.requests // STEPS:9}{len(traffic.items):9}{figures}", flush=True)
    for refusal, count in traffic.refused.most_common(5):
        print(f"refused {count} times: {refusal}")
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a saved model, which is copied and left as it is")
    parser.add_argument("--requests", type=int, default=60_000)
    parser.add_argument("--items", type=int, default=40_000)
    parser.add_argument("--batch", type=int, default=200, help="items in an update")
    options = parser.parse_args()
    model = purerec.load(options.model)
    with tempfile.TemporaryDirectory() as folder:
        files = Files(model, Path(folder))
        (key_file := files.folder / "key").write_text(key := secrets.token_hex(24))
        settings, headers = ("--origin", ORIGIN, "--api-key-file", str(key_file)), f"X-API-Key: {key}\r\n"
        with running(files, *settings) as port:
            peaks = asyncio.run(soak(Client(port, headers), model, options))
        with running(files, *settings) as port:
            fresh = asyncio.run(resident_megabytes(Client(port, headers)))
    third, last = max(peaks[STEPS // 2 : -STEPS // 4]), max(peaks[-STEPS // 4 :])
    print(f"the last quarter's most / the third's: {last:.0f} / {third:.0f} MB = {last / third:.2f}")
    print(f"the most of all / a new server's on the same store: {max(peaks):.0f} / {fresh:.0f} MB = ", end="")
    print(f"{max(peaks) / fresh:.2f}")


if __name__ == "__main__":
    main()
