"""Prometheus metrics. No label takes its value from a request, so the number of series is bounded."""

from collections.abc import Collection
from time import perf_counter
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECONDS = (0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        ours: dict[str, Any] = {"namespace": "purerec", "registry": self.registry}
        self.requests = Counter("requests", "Requests answered.", ["route", "status"], **ours)
        self.seconds = Histogram("request_seconds", "Time taken to answer.", ["route"], buckets=_SECONDS, **ours)
        self.slates = Counter("slates", "Assignments logged: personal, cold, empty or holdout.", ["kind"], **ours)
        self.feedback = Counter("feedback", "Feedback logged, retries included.", ["event"], **ours)
        self.events = Counter("events", "Events stored, without repeats.", **ours)
        self.unknown_items = Counter("unknown_items", "Items that the model lacks, by field.", ["field"], **ours)
        self.unknown_users = Counter("unknown_users", "Slates and events of users the model lacks.", ["field"], **ours)
        self.model_age = Gauge("model_age_seconds", "Since the end of the log that the model was fitted on.", **ours)
        self.event_age = Gauge("newest_event_age_seconds", "Since the last event reached the store.", **ours)
        self.store_failing = Gauge("store_failing", "1 while the store cannot be read or written.", **ours)
        self.log_failures = Counter("log_failures", "Requests refused because the log could not be written.", **ours)
        self.reloads = Counter("reloads", "Attempts to reload: done or failed.", ["result"], **ours)
        self.reload_failing = Gauge("reload_failing", "1 while a changed file is kept out of service.", **ours)
        self.loaded = Gauge("loaded_timestamp_seconds", "When the version in service was loaded.", **ours)
        for result in ("done", "failed"):
            self.reloads.labels(result)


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
