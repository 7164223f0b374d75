"""The console on a long log: its pages' times, its memory as the log grows, and the API's latency while it is busy.

The log is the model's real slates under the recommended arms, repeated under new ids over 28 days. A third are of
visitors who come once. A million take about 5 GB of the temporary folder. It needs Linux, for memory and CPU time.
"""

import argparse
import asyncio
import gc
import json
import os
import re
import tempfile
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from itertools import count, cycle
from pathlib import Path
from time import perf_counter, sleep

import httpx
import numpy as np
from service import Client, Files, latencies, running

import purerec
from purerec.data import Kind
from purerec.data.logs import assignment_line, feedback_line
from purerec.data.store import Store, StoredEvent, microseconds
from purerec.recommender import RECOMMENDED

HOURS, PATTERNS = 28 * 24, 1500
CLICKS, PURCHASES = 0.3, 0.1  # a slate


def rules(model: purerec.Model, factor: float) -> str:
    category = json.dumps(model.items["category"].drop_nulls().mode().sort()[0])
    return f"max_per_category = 2\n[[boost]]\nwhere = {{ category = {category} }}\nfactor = {factor:.2f}\n"


class Log:
    def __init__(self, model: purerec.Model, folder: Path) -> None:
        self.folder, self.slates, self.shown, self.random = folder, 0, 0, np.random.default_rng(0)
        self.users, self.patterns = model.users["user_id"].to_list(), defaultdict(list)
        items = self.random.choice(model.items["item_id"].to_list(), PATTERNS).tolist()
        for placement in model.placements:
            users = self.users[:PATTERNS]
            context = None if placement == "home" else {user: [item] for user, item in zip(users, items, strict=False)}
            slates = purerec.Experiment(model, RECOMMENDED, placement=placement).recommend(users, 0, context=context)
            for rows in slates.rows_by_key("user_id", named=True, include_key=True).values():
                rest = assignment_line(rows[0], rows).partition(b',"experiment":')[2]
                self.patterns[rows[0]["arm"]].append((rest, rows[0]["item_id"]))

    def grow(self, total: int) -> None:
        each, now, events = (total - self.slates) // HOURS + 1, datetime.now(UTC), []
        for hour in range(HOURS):
            time, slates, feedback = now - timedelta(hours=HOURS - hour), [], []
            for who, which, luck in self.random.random((min(each, total - self.slates), 3)).tolist():
                slate_id, self.slates = f"s{self.slates:024x}", self.slates + 1
                user = f"visitor-{self.slates}" if who < 1 / 3 else self.users[int(who * 1e9) % len(self.users)]
                patterns = self.patterns[RECOMMENDED.arm_of(user).name]
                rest, item = patterns[int(which * len(patterns))]
                head = (
                    f'{{"slate_id":"{slate_id}","user_id":"{user}","time":"{time:%Y-%m-%dT%H:%M:%S.%f}Z","experiment":'
                )
                slates.append(head.encode() + rest)
                self.shown += bool(item)
                if item and luck < CLICKS:
                    feedback.append(feedback_line(slate_id, item, time=time))
                if item and luck < PURCHASES:
                    feedback.append(feedback_line(slate_id, item, "purchase", 3.0, time=time))
                    events.append(StoredEvent(user, item, Kind.PURCHASE, microseconds(time) + 1, 1, 3.0))
            for kind, lines in (("assignments", slates), ("feedback", feedback)):
                (self.folder.parent / "draft").write_bytes(b"".join(lines))
                (self.folder.parent / "draft").rename(self.folder / f"{kind}-{time:%Y%m%dT%H}-{total}.jsonl")
        Store(self.folder / "store.sqlite").add_events(events)


class Visitor:
    """Opens the pages in turn, each time for another user, word or draft, so that none comes from a cache."""

    def __init__(self, port: int, model: purerec.Model) -> None:
        self.client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120)
        self.users, self.items = cycle(model.users["user_id"]), cycle(model.items["item_id"])
        self.model, self.placement, self.drafts = model, model.placements[-1], count(1)
        self.seconds: dict[str, list[float]] = defaultdict(list)

    def open(self, name: str, path: str) -> bool:
        """Whether all of the page was there."""
        started = perf_counter()
        page = self.client.get(path).raise_for_status()
        self.seconds[name].append(perf_counter() - started)
        return "data-waiting" not in page.text

    def draft(self, toml: str) -> str | None:
        """The address of the trial of these rules, once the console is ready to take them."""
        page, base = (self.client.get(f"/console/{name}") for name in ("rules", "rules.toml"))
        if not (token := re.search(r'name="token" value="(\w+)"', page.text)):
            return None
        form = {"action": "try", "token": token[1], "base": base.text, "toml": toml}
        return str(self.client.post("/console/rules", data=form).next_request.url)

    def pages(self) -> dict[str, str]:
        toml = rules(self.model, 1.2 + next(self.drafts) / 100)
        draft = self.draft(toml)
        user, item = next(self.users), next(self.items)
        return {
            "overview": "/console?period=30d",
            "slate": f"/console/slate?user={user}&why={item}&q={item[:3]}",
            "slate with a context": f"/console/slate?user={user}&placement={self.placement}&item={item}",
            "items shown": "/console/items?period=30d",
            "items never shown": f"/console/items?period=30d&view=never&q={item[:2]}",
            "rules": "/console/rules",
            "rules, a change": draft or "/console/rules",
            "blocks": "/console/blocks",
            "experiments": "/console/experiments",
        }

    def until_whole(self, name: str, path: str) -> float:
        started = perf_counter()
        while not self.open(name, path):
            sleep(0.5)
        return perf_counter() - started

    def until_counted(self, shown: int) -> None:
        """Until the Overview has every slate that showed something."""
        while f"<strong>{shown:,}" not in self.client.get("/console?period=30d").text:
            self.open("items, while reading", "/console/items?period=30d")
            sleep(2)


def console_usage() -> tuple[float, float, float]:
    """Its resident MB now and at their highest, and its CPU seconds. It is the server's child of lowest priority."""
    stats = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            stats[int(path.parent.name)] = path.read_text().rpartition(") ")[2].split()
        except OSError:
            continue
    servers = [pid for pid, stat in stats.items() if int(stat[1]) == os.getpid()]
    pid = max((pid for pid, stat in stats.items() if int(stat[1]) in servers), key=lambda pid: int(stats[pid][16]))
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    now, highest = (int(status[name].split()[0]) / 1000 for name in ("VmRSS", "VmHWM"))
    return now, highest, (int(stats[pid][11]) + int(stats[pid][12])) / os.sysconf("SC_CLK_TCK")


async def api_latency(port: int, visitor: Visitor, options: argparse.Namespace) -> None:
    """Idle and busy spells take turns, so that both meet the same machine."""
    client, taken, cpu = Client(port), defaultdict(list), defaultdict(float)
    due = np.arange(int(options.seconds * options.rate)) / options.rate

    async def browse(paths: list[str]) -> None:
        """With the bare client, as a full one in this process would hold up the timed requests."""
        for path in cycle(paths):
            await client.ask(path.partition("#")[0])

    for state in ("idle", "busy") * options.turns:
        rounds = [visitor.pages() for _ in range(8 if state == "busy" else 1)]
        visitor.until_whole("rules, a change", rounds[0]["rules, a change"])  # Work under way ends first.
        browsing = asyncio.create_task(browse([path for pages in rounds[1:] for path in pages.values()]))
        before = await client.cpu_seconds()
        taken[state] += list(
            await latencies(lambda: client.ask("/v1/recommend", {"user_id": next(visitor.users)}), due)
        )
        if not browsing.cancel():
            browsing.result()
        cpu[state] += await client.cpu_seconds() - before
    print(f"\nThe API at {options.rate:g} requests/s, in ms\n{'console':10}{'p50':>8}{'p99':>8}{'CPU':>8}")
    figures = {state: [*np.percentile(ms, [50, 99]), 1000 * cpu[state] / len(ms)] for state, ms in taken.items()}
    for state, row in {**figures, "ratio": np.divide(figures["busy"], figures["idle"])}.items():
        print(f"{state:10}" + "".join(f"{figure:8.2f}" for figure in row))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a saved model with categories, which is copied and left as it is")
    parser.add_argument("--slates", type=int, nargs="+", default=[250_000, 500_000, 750_000, 1_000_000])
    parser.add_argument("--rate", type=float, default=100, help="requests a second to the API")
    parser.add_argument("--seconds", type=float, default=10, help="of each spell of them")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    model = purerec.load(options.model)
    with tempfile.TemporaryDirectory() as folder:
        files, log = Files(model, Path(folder)), Log(model, Path(folder) / "log")
        files.rules.write_text(rules(model, 1.2))
        with running(files, "--arms", "recommended") as port:
            visitor, whole = Visitor(port, model), {}
            print(f"console ready in {visitor.until_whole('starting', '/console/slate'):.1f} s")
            print(f"{'slates':>10}{'CPU s to count':>15}{'MB':>7}{'highest':>9}")
            for slates in options.slates:
                before = console_usage()[2]
                log.grow(slates)
                visitor.until_counted(log.shown)
                reading = console_usage()[2] - before
                for _ in range(2):
                    for name, path in visitor.pages().items():
                        whole[name] = max(whole.get(name, 0), visitor.until_whole(name, path))
                print(f"{slates:10,}{reading:15.1f}{console_usage()[0]:7.0f}{console_usage()[1]:9.0f}", flush=True)
            print(f"\n{'page':24}{'median s':>10}{'slowest':>10}{'until whole':>13}")
            for name, seconds in visitor.seconds.items():
                print(f"{name:24}{np.median(seconds):10.2f}{max(seconds):10.2f}{whole.get(name, np.nan):13.1f}")
            gc.freeze()
            asyncio.run(api_latency(port, visitor, options))


if __name__ == "__main__":
    main()
