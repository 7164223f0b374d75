"""Putting changed files into service, and keeping broken ones out of it."""

import logging
from collections.abc import Collection
from contextlib import suppress
from time import monotonic

from purerec.runtime.errors import PurerecError
from purerec.serve.config import ServeConfig
from purerec.serve.deployment import Deployment
from purerec.serve.metrics import Metrics
from purerec.serve.sources import Inputs, Source, Stamp

_logger = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 2, 300


class Reloader:
    """A request reads `current` once and keeps it, so a swap never touches one that is under way."""

    def __init__(self, config: ServeConfig, metrics: Metrics) -> None:
        self._config, self._metrics = config, metrics
        first = Deployment(config, Inputs.read(config, {}))
        first.warm()
        first.warm_request_rules()
        self._swap(first)
        self.fault: str | None = None
        self._seen = self._tried = {source: reading.stamp for source, reading in first.inputs.readings.items()}
        self._patience, self._retry_at = _FIRST_RETRY_SECONDS, 0.0

    def check(self) -> None:
        """Call it at intervals. A change is taken up once the files have stood still from one call to the next."""
        stamps = {source: source.stamp() for source in self.current.inputs.readings}
        settled, self._seen = stamps == self._seen, stamps
        if not settled:
            return
        if stamps != self._tried:
            self._tried, self._patience = stamps, _FIRST_RETRY_SECONDS
        elif not self.fault or monotonic() < self._retry_at:
            return
        if changed := self._changed(stamps):
            self._reload(changed)
        else:
            self._note(None)

    def _changed(self, stamps: dict[Source, Stamp]) -> list[Source]:
        return [source for source, reading in self.current.inputs.readings.items() if reading.stamp != stamps[source]]

    def _reload(self, changed: list[Source]) -> None:
        try:
            self._take_up(changed)
        except Exception as error:  # Whatever a bad file sets off, the server must outlive it.
            expected = isinstance(error, PurerecError | OSError)
            self._note(str(error) if expected else repr(error), None if expected else error)
        else:
            self._note(None)
            return
        # A broken model must not hold back today's stock, nor broken rules a new model.
        for source in changed if len(changed) > 1 else ():
            with suppress(Exception):
                self._take_up([source])
        # The cause may pass unseen, as when a model's parts are still being copied.
        self._retry_at = monotonic() + self._patience
        self._patience = min(2 * self._patience, _LAST_RETRY_SECONDS)

    def _take_up(self, changed: Collection[Source]) -> None:
        for source in changed:
            source.refuse_if_emptied()
        kept = {source: reading for source, reading in self.current.inputs.readings.items() if source not in changed}
        deployment = Deployment(self._config, Inputs.read(self._config, kept))
        deployment.warm(self.current.recent_sizes())
        self._swap(deployment)
        self._metrics.reloads.labels("done").inc()
        _logger.info("Reloaded %s", ", ".join(str(source.path) for source in changed))

    def _swap(self, deployment: Deployment) -> None:
        self.current = deployment
        self._metrics.loaded.set_to_current_time()

    def _note(self, fault: str | None, surprise: Exception | None = None) -> None:
        if fault:
            self._metrics.reloads.labels("failed").inc()
            if fault != self.fault:
                _logger.error("Not reloaded, so the old version stays in service: %s", fault, exc_info=surprise)
        self._metrics.reload_failing.set(fault is not None)
        self.fault = fault
