"""The bytes that a slate takes in the service's log, before and after compaction, and the CPU time to read it."""

import argparse
import asyncio
import random
import tempfile
from pathlib import Path
from time import process_time

from pydantic_core import from_json

import purerec
from purerec.data import read_log
from purerec.data.logs import compact_log
from purerec.serve import ServeConfig
from purerec.serve.messages import RecommendRequest
from purerec.serve.service import Service


async def fill(service: Service, users: list[str]) -> None:
    for user in users:
        assert from_json(await service.slate(RecommendRequest(user_id=user)))["slate_id"]


def seconds_to_read(log: Path) -> float:
    started = process_time()
    read_log(log, ())
    return process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--slates", type=int, default=2000)
    options = parser.parse_args()
    users = random.Random(0).choices(purerec.load(options.model).users["user_id"].to_list(), k=options.slates)
    for arms in (None, Path("recommended")):
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder)
            asyncio.run(fill(Service(ServeConfig(options.model, arms=arms), log), users))
            for number, path in enumerate(log.glob("*.jsonl")):  # Only finished hours are compacted.
                path.rename(log / f"assignments-20240101T00-{number}.jsonl")
            plain, started = seconds_to_read(log), process_time()
            slates, before, after = compact_log(log)
            spent = process_time() - started
            print(
                f"arms {arms}: {before / slates:,.0f} bytes a slate, and {after / slates:,.0f} compacted, in "
                f"{1000 * spent / slates:.2f} ms. Reading takes {seconds_to_read(log) / plain:.2f} times as long."
            )


if __name__ == "__main__":
    main()
