"""What a slate costs the server beside its own empty endpoint, and how many it answers a second.

The rows take turns, so that a busy machine slows them alike. The store is on, and the CPU time is the whole server's,
its background work included.
"""

import argparse
import asyncio
import gc
import json
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
from service import ORIGIN, Client, Files, latencies, running

import purerec

EVENTS = ("purchase", "view", "view", "view", "view") * 4
BLOCKS = ["similar", "bought-together", "for-you"]
# As in a test of the display effect. Every arm's policy is solved for each request.
FOUR_ARMS = 'name = "four"\n' + "".join(
    f"[arms.a{number}]\nshare = 0.25\ninfluence = {influence}\n" for number, influence in enumerate((0, 0.25, 0.5, 1))
)

Send = Callable[[Client], Awaitable[bytes]]


async def evenly(client: Client, send: Send, requests: int, rate: float) -> None:
    await latencies(partial(send, client), np.arange(1, requests + 1) / rate)


async def at_once(client: Client, send: Send, requests: int, clients: int) -> None:
    """Each client sends its next request as soon as it has an answer."""
    left = iter(range(requests))

    async def keep_asking() -> None:
        for _ in left:
            await send(client)

    await asyncio.gather(*(keep_asking() for _ in range(clients)))


async def measure(servers: dict[str, Client], model: purerec.Model, options: argparse.Namespace) -> None:
    rng, items = np.random.default_rng(0), model.items["item_id"].sample(1000, with_replacement=True, seed=0).to_list()
    users = model.users["user_id"].shuffle(0).head(2000).to_list()
    idle, active, usual = users[::2], users[1::2], servers["one arm"]
    for start in range(0, len(active), 50):
        events = [
            {"user_id": user, "item_id": items[rng.integers(len(items))], "event": event}
            for user in active[start : start + 50]
            for event in EVENTS
        ]
        await usual.ask("/v1/events", {"events": events})
    visitors = []
    for number in range(len(active)):
        views = {"event": "view", "items": [[item] for item in rng.choice(items, len(EVENTS)).tolist()]}
        answer = await usual.as_browser(number).ask("/v1/browser/events", {"consent": True, "events": [views]})
        visitors.append(json.loads(answer)["visitor"])

    def slate_for(users: list[str]) -> Send:
        return lambda client: client.ask("/v1/recommend", {"user_id": users[rng.integers(len(users))]})

    def page(client: Client) -> Awaitable[bytes]:
        asked = {"blocks": BLOCKS, "context": [items[rng.integers(len(items))]], "k": 4}
        return client.ask("/v1/page", {"user_id": active[rng.integers(len(active))], **asked})

    def scripts_page(client: Client) -> Awaitable[bytes]:
        """A product page of a returning visitor: the view is stored, and the blocks come with their cards."""
        number, viewed = int(rng.integers(len(visitors))), [[items[rng.integers(len(items))]]]
        blocks = [{"name": name, "context": viewed, "k": 4} for name in BLOCKS]
        body = {"visitor": visitors[number], "consent": True, "events": [{"event": "view", "items": viewed}]}
        return client.as_browser(number).ask("/v1/browser/page", body | {"blocks": blocks})

    def listing(client: Client) -> Awaitable[bytes]:
        """Each is a new listing, so none comes from the cache."""
        turn = rng.integers(len(listed))
        return client.ask(
            "/v1/sort", {"user_id": idle[rng.integers(len(idle))], "items": listed[turn:] + listed[:turn]}
        )

    listed = model.items["item_id"].shuffle(0).head(1000).to_list()
    rows: dict[str, tuple[Client, Send]] = {
        "/healthz": (usual, lambda client: client.ask("/healthz")),
        **{f"slate, {name}": (client, slate_for(idle)) for name, client in servers.items()},
        f"slate, {len(EVENTS)} stored events": (usual, slate_for(active)),
        f"page of {len(BLOCKS)}, the same": (usual, page),
        "the same by the script": (usual, scripts_page),
        f"sort of {len(listed):,}": (usual, listing),
    }
    loads = {
        f"{options.rate} a second": (partial(evenly, rate=options.rate), 2 * options.rate),
        f"{options.clients} at once": (partial(at_once, clients=options.clients), 2000),
    }
    for client, send in rows.values():  # Plans are made and caches filled before anything is counted.
        await at_once(client, send, 2000, options.clients)
    await asyncio.sleep(10)
    for title, (load, requests) in loads.items():
        spent = {name: np.zeros(2) for name in rows}
        for _ in range(options.turns):
            for name, (client, send) in rows.items():
                before, started = await client.cpu_seconds(), perf_counter()
                await load(client, send, requests)
                taken = perf_counter() - started, await client.cpu_seconds() - before
                spent[name] += np.divide(taken, requests * options.turns)
        print(f"{title:24}{'a second':>10}{'CPU, ms':>10}{'/ healthz':>11}{'/ one arm':>11}")
        for name, (seconds, cpu) in spent.items():
            ratios = "".join(f"{cpu / spent[other][1]:11.2f}" for other in ("/healthz", "slate, one arm"))
            print(f"{name:24}{1 / seconds:10,.0f}{1000 * cpu:10.3f}{ratios}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a saved model, which is copied and left as it is")
    parser.add_argument("--rate", type=int, default=200, help="requests a second, evenly spaced")
    parser.add_argument("--clients", type=int, default=64, help="requests under way at once, to saturate the server")
    parser.add_argument("--turns", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2, help="of a further server; 1 leaves it out")
    options = parser.parse_args()
    model = purerec.load(options.model)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        (arms := Path(folder) / "arms.toml").write_text(FOUR_ARMS)
        kinds = {"one arm": ("--origin", ORIGIN), "four arms": ("--arms", str(arms))}
        if options.workers > 1:
            kinds[f"{options.workers} workers"] = ("--workers", str(options.workers))
        servers = {
            name: Client(stack.enter_context(running(Files(model, Path(folder) / name), *given)))
            for name, given in kinds.items()
        }
        gc.freeze()
        asyncio.run(measure(servers, model, options))


if __name__ == "__main__":
    main()
