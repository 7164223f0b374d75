"""Answering requests: nothing is returned until it is in the log."""

import asyncio
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from hashlib import blake2b
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic_core import to_json

from purerec.data import ASSIGNMENT_FILES, FEEDBACK_FILES, as_ids, assignment_line, feedback_line
from purerec.data.logs import NO_FEEDBACK_ID
from purerec.recommender import Columns, Experiment
from purerec.runtime.errors import InputError, PurerecError
from purerec.serve.config import ServeConfig
from purerec.serve.deployment import PlanKey
from purerec.serve.log import LogWriter
from purerec.serve.messages import Feedback, Health, RecommendRequest, SlateItem
from purerec.serve.metrics import Metrics
from purerec.serve.reloading import Reloader

Result = TypeVar("Result")

_MOST_WAITING = 512
_SLATE_COLUMNS = tuple(SlateItem.model_fields)


class BusyError(PurerecError):
    """Too many requests are waiting already."""


class _Queue:
    """Threads for the event loop's slow work, with a bounded queue in front of them."""

    def __init__(self, threads: int) -> None:
        self._pool, self._waiting = ThreadPoolExecutor(threads), 0

    async def run(self, work: Callable[..., Result], *arguments: Any) -> Result:
        if self._waiting >= _MOST_WAITING:
            raise BusyError(f"{_MOST_WAITING} requests are waiting already")
        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, work, *arguments)
        finally:
            self._waiting -= 1


class Service:
    """It is ready to answer as soon as it is made."""

    def __init__(self, config: ServeConfig, log: Path) -> None:
        self.metrics, self.log = Metrics(), LogWriter(log)
        self.reloader = Reloader(config, self.metrics)
        self._config = config
        # New plans have a queue of their own, so that a slow one holds up only the requests that need one.
        self._workers, self._planner = _Queue(config.threads), _Queue(1)

    async def slate(self, request: RecommendRequest) -> bytes:
        """The answer, as JSON."""
        key = PlanKey(request.k or self._config.k, request.own_rules())
        if key.k > self._config.max_k:
            raise InputError(f"k: this server allows at most {self._config.max_k}. Its --max-k sets that.")
        deployment = self.reloader.current
        experiment = deployment.ready(key) or await self._planner.run(deployment.experiment, key)
        return await self._workers.run(self._draw_and_log, experiment, request)

    async def feedback(self, feedback: Feedback) -> None:
        await self._workers.run(self._log_feedback, feedback)

    def health(self, with_causes: bool) -> Health:
        causes: dict[Literal["reload", "log"], str | None] = {"reload": self.reloader.fault, "log": self.log.fault}
        faults = {part: cause if with_causes else "failing" for part, cause in causes.items() if cause}
        usual = self.reloader.current.usual
        return Health(
            status="degraded" if faults else "ok",
            model=usual.model.fingerprint,
            version=usual.fingerprint,
            faults=faults,
        )

    def _draw_and_log(self, experiment: Experiment, request: RecommendRequest) -> bytes:
        columns = experiment.assign(
            request.user_id,
            _seed(request.request_id),
            history=request.events(),
            exclude=request.exclude or None,
            offers=request.offers(),
        )
        columns["slate_id"] = [_content_id(columns)] * len(columns["slate_id"])
        rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        self.log.append(ASSIGNMENT_FILES, assignment_line(rows))
        self.metrics.slates.labels(_kind(rows[0])).inc()
        items = [{name: row[name] for name in _SLATE_COLUMNS} for row in rows if row["item_id"]]
        return to_json({"items": items} | {name: rows[0][name] for name in ("slate_id", "arm", "holdout")})

    def _log_feedback(self, feedback: Feedback) -> None:
        item_id = as_ids([feedback.item_id], self.reloader.current.inputs.model.catalogue.items["item_id"])[0]
        value = feedback.value if feedback.event == "purchase" else None
        line = feedback_line(feedback.slate_id, item_id, feedback.event, value, feedback.feedback_id or NO_FEEDBACK_ID)
        self.log.append(FEEDBACK_FILES, line)
        self.metrics.feedback.labels(feedback.event).inc()


def _seed(request_id: str | None) -> int:
    if request_id is None:
        return secrets.randbits(64)
    return int.from_bytes(blake2b(request_id.encode(), digest_size=8).digest())


def _content_id(columns: Columns) -> str:
    """An id that covers the contents too. A retry that meets another CPU or release may differ in the last digit of a
    propensity, and one id on two different records would spoil the log."""
    contents = to_json([values for name, values in columns.items() if name != "time"])
    return "s" + blake2b(contents, digest_size=12).hexdigest()


def _kind(row: dict[str, Any]) -> str:
    if row["item_id"] is None:
        return "holdout" if row["holdout"] else "empty"
    return "cold" if row["cold"] else "personal"
