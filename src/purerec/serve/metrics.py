"""Prometheus metrics. No label takes its value from a request, so the number of series is bounded."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from time import perf_counter
from typing import Any, Literal

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from purerec.serve.workers import Worker

_Combined = Literal["livemax", "livemin", "livemostrecent"]

_SECONDS = (0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    """`registry` has the sums over all workers, and the worst of their gauges."""

    def __init__(self, worker: Worker | None = None) -> None:
        self.registry, self._worker = CollectorRegistry(), worker
        self.followed: dict[Gauge, Callable[[], float]] = {}  # `set_function` does not reach other workers.
        self.registry.register(self)
        if worker:
            MultiProcessCollector(self.registry, worker.metrics_folder)
        ours: dict[str, Any] = {"namespace": "purerec", "registry": None if worker else self.registry}

        def gauge(name: str, meaning: str, of_workers: _Combined, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, multiprocess_mode=of_workers, **ours)

        self.requests = Counter("requests", "Requests answered.", ["route", "status"], **ours)
        self.seconds = Histogram("request_seconds", "Time taken to answer.", ["route"], buckets=_SECONDS, **ours)
        self.slates = Counter("slates", "Assignments logged: personal, cold, empty or holdout.", ["kind"], **ours)
        self.feedback = Counter("feedback", "Feedback logged, retries included.", ["event"], **ours)
        self.events = Counter("events", "Events stored, without repeats.", **ours)
        self.unknown_items = Counter("unknown_items", "Items that the model lacks, by field.", ["field"], **ours)
        self.unknown_users = Counter("unknown_users", "Slates and events of users the model lacks.", ["field"], **ours)
        self.model_age = gauge(
            "model_age_seconds", "Since the end of the log that the model was fitted on.", "livemostrecent"
        )
        self.event_age = gauge("newest_event_age_seconds", "Since the last event reached the store.", "livemostrecent")
        self.store_failing = gauge("store_failing", "1 while the store cannot be read or written.", "livemax")
        self.log_failures = Counter("log_failures", "Requests refused because the log could not be written.", **ours)
        self.reloads = Counter("reloads", "Attempts to reload: done or failed.", ["result"], **ours)
        self.reload_failing = gauge("reload_failing", "1 while a changed file is kept out of service.", "livemax")
        self.loaded = gauge("loaded_timestamp_seconds", "When the version in service was loaded.", "livemin")
        self.job_failing = gauge("job_failing", "1 while a job's last run has failed.", "livemax", "task")
        self.job_succeeded = gauge("job_succeeded_timestamp_seconds", "When a job last worked.", "livemax", "task")
        for result in ("done", "failed"):
            self.reloads.labels(result)

    def refresh(self) -> None:
        for gauge, read in self.followed.items():
            gauge.set(read())

    def collect(self) -> Iterator[Metric]:
        """The registry calls it first. It gives the `process_*` metrics, by worker if there are several."""
        self.refresh()
        families: dict[str, Metric] = {}
        for number, pid in enumerate(self._worker.pids if self._worker else ["self"]):
            labels = {"worker": str(number)} if self._worker else {}
            for own in ProcessCollector(pid=partial(str, pid), registry=None).collect():
                family = families.setdefault(own.name, Metric(own.name, own.documentation, own.type))
                family.samples += [sample._replace(labels=labels) for sample in own.samples]
        yield from families.values()


class Timing:
    """Counts and times every request, under its route's pattern. Paths of no route share one label."""

    def __init__(self, app: ASGIApp, metrics: Metrics, routes: Collection[str]) -> None:
        self._app, self._metrics, self._routes = app, metrics, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = perf_counter(), 500

        async def send_noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self._app(scope, receive, send_noting_status)
        finally:
            route = (
                scope["path"] if scope["path"] in self._routes else getattr(scope.get("route"), "path_format", "other")
            )
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(perf_counter() - started)
