"""The service's latency beside its own empty endpoint, and its errors and memory while it reloads.

The load is open-loop and on loopback: each request is due at a set time, whatever became of the others, and its
latency counts from then. Memory and CPU time come from the server's /metrics, which has them on Linux.
"""

import argparse
import asyncio
import gc
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from itertools import count
from pathlib import Path
from time import perf_counter

import numpy as np

import purerec

TIMEOUT_SECONDS = 10
ORIGIN = "http://localhost:3000"  # A public one would make the API ask for a key.


class Client:
    """Bare HTTP/1.1 over kept connections, since a full client would cost as much CPU as the server."""

    def __init__(self, port: int, headers: str = "") -> None:
        self.port, self.headers = port, headers
        self.idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def ask(self, path: str, body: object = None) -> bytes:
        reader, writer = self.idle.pop(0) if self.idle else await asyncio.open_connection("127.0.0.1", self.port)
        content = b"" if body is None else json.dumps(body).encode()
        head = (
            f"{'POST' if content else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        )
        writer.write(f"{head}{self.headers}Content-Length: {len(content)}\r\n\r\n".encode() + content)
        headers = await reader.readuntil(b"\r\n\r\n")
        answer = await reader.readexactly(int(headers.partition(b"content-length: ")[2].split()[0]))
        self.idle.append((reader, writer))
        if not headers.startswith(b"HTTP/1.1 200"):
            raise ConnectionError(answer)
        return answer

    def as_browser(self, number: int) -> "Client":
        """Each number has its own address, in the range that is set aside for benchmarks."""
        browser = Client(self.port, f"Origin: {ORIGIN}\r\nX-Forwarded-For: {ip_address('198.18.0.0') + number}\r\n")
        browser.idle = self.idle
        return browser

    async def metrics(self) -> dict[str, float]:
        lines = (await self.ask("/metrics")).decode().splitlines()
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines if line[0] != "#")}

    async def cpu_seconds(self) -> float:
        """Of all the server's workers."""
        return sum(value for name, value in (await self.metrics()).items() if name.startswith("process_cpu_seconds"))


class Files:
    """What the server watches. A reload swaps the model as `Model.save` does, without the cost of writing it."""

    def __init__(self, model: purerec.Model, folder: Path, will_change: bool = False) -> None:
        self.folder, self.model, self.rules = folder, folder / "model", folder / "rules.toml"
        self.item_ids = model.items["item_id"]
        model.save(self.model)
        for number in (0, 1) if will_change else ():
            model.save(folder / f"saved-{number}")
        self.change_rules(0)

    def change_model(self, turn: int) -> None:
        (old,), (new,) = self.model.glob("parts-*"), (self.folder / f"saved-{turn % 2}").glob("parts-*")
        shutil.copytree(new, self.model / new.name, copy_function=os.link)
        shutil.copy(new.parent / "manifest.json", self.folder / "draft")
        (self.folder / "draft").replace(self.model / "manifest.json")
        shutil.rmtree(old)

    def change_rules(self, turn: int) -> None:
        self.rules.write_text(f"exclude_items = [{json.dumps(self.item_ids[turn % len(self.item_ids)])}]\n")


@contextmanager
def running(files: Files, *options: str) -> Iterator[int]:
    command = [sys.executable, "-c", "from purerec.cli.app import main; main()", "serve", str(files.model)]
    command += ["--port", "0", "--rules", str(files.rules), "--log", str(files.folder / "log"), *options]
    started, keyless = perf_counter(), os.environ | {"PUREREC_API_KEY": ""}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=keyless) as server:
        try:
            assert server.stderr is not None
            for line in server.stderr:
                if ready := re.search(r"Ready at .*:(\d+)", line):
                    print(f"ready in {perf_counter() - started:.1f} s")
                    threading.Thread(target=server.stderr.read, daemon=True).start()
                    yield int(ready[1])
                    return
                print(line, end="", file=sys.stderr)
            sys.exit("The server did not start.")
        finally:
            server.terminate()


async def latencies(send: Callable[[], Awaitable[object]], due: np.ndarray) -> np.ndarray:
    """In ms, and infinite for an error."""
    start, taken = perf_counter(), np.full(len(due), np.inf)

    async def timed(number: int) -> None:
        with suppress(OSError, EOFError):
            await asyncio.wait_for(send(), TIMEOUT_SECONDS)
            taken[number] = 1000 * (perf_counter() - start - due[number])

    async with asyncio.TaskGroup() as group:
        for number, moment in enumerate(due):
            await asyncio.sleep(start + moment - perf_counter())
            group.create_task(timed(number))
    return taken


async def reload_and_weigh(client: Client, files: Files, seconds: float, megabytes: list[float]) -> None:
    for turn in count():
        await asyncio.to_thread(files.change_rules if turn % 2 else files.change_model, turn // 2 + turn % 2)
        await asyncio.sleep(seconds)
        megabytes.append((await client.metrics())["process_resident_memory_bytes"] / 1e6)


async def measure(client: Client, files: Files, model: purerec.Model, options: argparse.Namespace) -> None:
    rng, users, items = np.random.default_rng(0), model.users["user_id"], model.items["item_id"]

    def recommend(history: int = 0) -> Awaitable[bytes]:
        said = {"history": [items[int(row)] for row in rng.integers(len(items), size=history)]} if history else {}
        return client.ask("/v1/recommend", {"user_id": users[int(rng.integers(len(users)))], "k": 10, **said})

    async def run(name: str, send: Callable[[], Awaitable[object]], seconds: float, empty_p99: float | None) -> float:
        requests = int(seconds * options.rate)
        gaps = rng.exponential(size=requests) if options.poisson else np.ones(requests)
        before = await client.cpu_seconds()
        taken = await latencies(send, np.cumsum(gaps) / options.rate)
        cpu = 1000 * (await client.cpu_seconds() - before) / requests
        p50, p99, p999 = np.percentile(taken, [50, 99, 99.9], method="higher")
        figures = f"{p50:8.2f}{p99:8.2f}{p999:8.2f}{taken.max():9.1f}{p99 / (empty_p99 or p99):12.1f}{cpu:8.2f}"
        print(f"{name:24}{requests:9}{np.isinf(taken).sum():7}{figures}", flush=True)
        return float(p99)

    print(f"{options.rate:g} requests/s; times in ms")
    print(
        f"{'':24}{'requests':>9}{'errors':>7}{'p50':>8}{'p99':>8}{'p99.9':>8}{'longest':>9}{'p99/empty':>12}{'CPU':>8}"
    )
    short = min(options.seconds, 20)
    empty = await run("empty (/healthz)", lambda: client.ask("/healthz"), short, None)
    await run("recommend", recommend, short, empty)
    await run("recommend, history of 5", lambda: recommend(history=5), short, empty)
    megabytes: list[float] = []
    reloading = asyncio.create_task(reload_and_weigh(client, files, options.reload_every, megabytes))
    await run("recommend, reloading", recommend, options.seconds, empty)
    if not reloading.cancel():
        reloading.result()
    await report_reloads(client, files, megabytes)


async def report_reloads(client: Client, files: Files, megabytes: list[float]) -> None:
    metrics = await client.metrics()
    done, failed = (metrics[f'purerec_reloads_total{{result="{result}"}}'] for result in ("done", "failed"))
    print(f"reloads: {done:.0f} done, {failed:.0f} failed")
    if megabytes:
        parts = np.array_split(megabytes, min(len(megabytes), 10))
        print("resident MB over the reloads:", *(f"{part.max():.0f}" for part in parts))
    logs = list((files.folder / "log").glob("*.jsonl"))
    lines, size = sum(log.read_bytes().count(b"\n") for log in logs), sum(log.stat().st_size for log in logs)
    answered = metrics['purerec_requests_total{route="/v1/recommend",status="200"}']
    print(f"log: {lines} records of {size / lines:.0f} bytes for {answered:.0f} slates answered")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a saved model, which is copied and left as it is")
    parser.add_argument("--seconds", type=float, default=30, help="of the run with reloads; the others take at most 20")
    parser.add_argument("--rate", type=float, default=200, help="requests a second")
    parser.add_argument("--reload-every", type=float, default=15, help="seconds; the model and the rules take turns")
    parser.add_argument("--poisson", action="store_true", help="random arrivals, not evenly spaced ones")
    options = parser.parse_args()
    model = purerec.load(options.model)
    with tempfile.TemporaryDirectory() as folder:
        files = Files(model, Path(folder), will_change=True)
        with running(files) as port:
            gc.freeze()  # The client's own collections must not count against the server.
            asyncio.run(measure(Client(port), files, model, options))


if __name__ == "__main__":
    main()
