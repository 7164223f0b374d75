"""Putting changes into service, and keeping broken files out of it."""

import logging
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from time import monotonic, sleep

from purerec.recommender import RuleChange, RuleEntry, Rules
from purerec.runtime.errors import InputError, PurerecError
from purerec.serve.config import ServeConfig
from purerec.serve.deploying.deployment import Deployment
from purerec.serve.deploying.rule_history import RuleHistory
from purerec.serve.deploying.sources import Inputs, Stamp, Watched
from purerec.serve.live import Live
from purerec.serve.metrics import Metrics
from purerec.serve.stock import StockList

_logger = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 2, 300
_RETIRED_SECONDS = 0.5


class Reloader:
    """A request reads `current` once and keeps it, so a swap never touches one that is under way.

    Call `check`, `check_stock` and `refresh` at intervals, each from a thread of its own. `stock` has the stock files
    as they were last read, which may be newer than the plans.
    """

    def __init__(self, config: ServeConfig, live: Live, metrics: Metrics, records_rules: bool = True) -> None:
        self._config, self._live, self._metrics = config, live, metrics
        self.stock: Mapping[Watched, StockList] = {}
        self._faults: dict[object, str] = {}
        self._built_for: tuple[object, ...] = ()
        self._in_force: list[Rules] = []
        # Kept until its requests have finished. One that let go of it last would have to free its gigabytes.
        self._retired: Deployment | None = None
        self._retired_at = 0.0
        self._seen: dict[Watched, Stamp] = {}
        self._stock_stamps: dict[Watched, Stamp] = {}
        self._building, self._restocking = threading.Lock(), threading.Lock()
        self._history = RuleHistory(live, records_rules)
        self._tried_revision = self._history.latest
        self._start(Inputs.read(config, {}))
        self.current.warm_once()
        self._tried = {file: contents.stamp for file, contents in self.current.inputs.contents.items()}
        self._patience, self._retry_at = _FIRST_RETRY_SECONDS, 0.0

    @property
    def fault(self) -> str | None:
        return " ".join(dict(self._faults).values()) or None

    def check(self) -> None:
        """Take up the model, rules and arms, once they have stood still from one call to the next."""
        self._history.poll()
        self._history.record(self.current.inputs)
        contents, self._in_force = self.current.inputs.contents, self.current.inputs.in_force()
        stamps = {file: file.stamp() for file in contents}
        if len(self._settled(stamps)) < len(stamps):
            return
        if (stamps, self._history.latest) != (self._tried, self._tried_revision):
            self._tried, self._tried_revision, self._patience = stamps, self._history.latest, _FIRST_RETRY_SECONDS
        elif "files" not in self._faults or monotonic() < self._retry_at:
            return
        changed = [file for file, stamp in stamps.items() if contents[file].stamp != stamp]
        if changed or self._history.is_ahead_of(self.current.inputs):
            self._reload(changed)
        else:
            self._note("files", None)

    def check_stock(self) -> None:
        """Take up the stock files likewise. It waits for no model and no plan."""
        deployment = self.current
        for file in dict(self._faults).keys() - deployment.stock.keys() - {"files", "live", "shortfall"}:
            self._note(file, None)
        for file, stamp in self._settled({file: file.stamp() for file in deployment.stock}).items():
            if stamp != self._stock_stamps[file]:
                self._stock_stamps[file] = stamp
                try:
                    listed = {file: file.read().value}
                    deployment.check_stock(listed)
                except Exception as error:
                    self._note(file, error)
                else:
                    self._restock(listed)
                    self._note(file, None)
                    self._metrics.reloads.labels("done").inc()

    def refresh(self) -> None:
        """Plan again for the stock, the date and the live state. It then rests as long, to leave time for requests."""
        started = monotonic()
        with self._building:
            if started - self._retired_at >= _RETIRED_SECONDS:
                self._retired = None
            if self._built_for == (wanted := (self.stock, self._live.state, self._in_force)):
                return
            try:
                self._deploy(self.current.inputs, self.current)
            except Exception as error:
                self._built_for = wanted
                self._note("live", error)
        sleep(monotonic() - started)

    def _start(self, inputs: Inputs) -> None:
        """Only the console can mend its own rules, so the server starts even if they no longer fit the model."""
        try:
            self._deploy(self._history.with_revision(inputs), None)
        except PurerecError as error:
            if not self._history.latest:
                raise
            try:
                self._deploy(replace(inputs, revision=self._history.latest), None)
                left_out = "The last edit of the rules file is"
            except PurerecError:
                self._start_with_what_fits(inputs)
                left_out = "Those of the console's rules that no longer fit are"
            self._note("files", InputError(f"{left_out} not in force. {error}"))

    def _start_with_what_fits(self, inputs: Inputs) -> None:
        """One outdated rule must not take the others with it, such as one that keeps out a recalled product."""

        def deploy(text: str) -> None:
            self._deploy(replace(inputs, revision=self._history.latest, fitting_rules=text), None)

        def adding(text: str, entries: list[RuleEntry]) -> str:
            with suppress(PurerecError):
                deploy(changed := RuleChange(entries, []).made_to(text))
                return changed
            half = len(entries) // 2
            return adding(adding(text, entries[:half]), entries[half:]) if half else text

        change = RuleChange.between(inputs.file_rules.text, self._history.with_revision(inputs).shared_rules.text)
        deploy(kept := change._replace(added=[]).made_to(inputs.file_rules.text))
        adding(kept, change.added)

    def _settled(self, stamps: Mapping[Watched, Stamp]) -> dict[Watched, Stamp]:
        settled = {file: stamp for file, stamp in stamps.items() if self._seen.get(file, ()) == stamp}
        self._seen.update(stamps)
        return settled

    def _reload(self, changed: list[Watched]) -> None:
        try:
            self._take_up(changed)
        except Exception as error:  # Whatever a bad file sets off, the server must outlive it.
            self._note("files", error)
        else:
            self._note("files", None)
            return
        # Broken rules must not hold back a new model, nor a broken model new rules.
        is_revised = self._history.is_ahead_of(self.current.inputs)
        parts: list[list[Watched]] = [[]] * is_revised + [[file] for file in changed]
        for files in parts if len(parts) > 1 else ():
            with suppress(Exception):
                self._take_up(files, keeps_revision=any(file.kind != "rules" for file in files))
        # The cause may pass unseen, as when a model's parts are still being copied.
        self._retry_at = monotonic() + self._patience
        self._patience = min(2 * self._patience, _LAST_RETRY_SECONDS)

    def _take_up(self, changed: Collection[Watched], keeps_revision: bool = False) -> None:
        for file in changed:
            file.refuse_if_emptied()
        kept = {file: contents for file, contents in self.current.inputs.contents.items() if file not in changed}
        inputs = Inputs.read(self._config, kept)
        if keeps_revision:
            inputs = replace(self.current.inputs, contents=inputs.contents)
        else:
            inputs = self._history.with_revision(inputs)
        with self._building:
            self._deploy(inputs, self.current)
        self._metrics.reloads.labels("done").inc()
        _logger.info("Reloaded %s", ", ".join(str(file.path) for file in changed) or "the rules from the console")

    def _deploy(self, inputs: Inputs, previous: Deployment | None) -> None:
        read = {file: file.read() for file in inputs.stock_files - (previous.stock.keys() if previous else set())}
        if previous and inputs is not previous.inputs:
            for file in inputs.stock_files & dict(self._faults).keys():
                with suppress(PurerecError, OSError):  # It may have been refused for listing a new model's items.
                    contents = file.read()
                    contents.value.flags(inputs.models[self._config.model])
                    read[file] = contents
        lists = {file: contents.value for file, contents in read.items()}
        stock, live_state, unusable = {**self.stock, **lists}, self._live.state, None
        try:
            deployment = Deployment(inputs, stock, live_state, previous)
        except PurerecError as error:
            if not live_state.items or (previous and inputs is not previous.inputs):
                raise
            # Changes to items that the rules cannot be read with must stop neither a start nor an erasure.
            usable = replace(live_state, items=previous.live_state.items if previous else {})
            deployment, unusable = Deployment(inputs, stock, usable, previous), error
        deployment.warm(previous)
        self._restock(lists)
        for file, contents in read.items():
            self._stock_stamps[file] = contents.stamp
            self._note(file, None)
        self.current, self._in_force = deployment, deployment.in_force
        self._retired, self._retired_at = previous, monotonic()
        self._built_for = stock, live_state, deployment.in_force
        self._metrics.loaded.set_to_current_time()
        self._note("live", unusable)
        self._note("shortfall", deployment.usual.shortfall)

    def _restock(self, listed: Mapping[Watched, StockList]) -> None:
        with self._restocking:
            self.stock = {**self.stock, **listed}

    def _note(self, part: object, fault: Exception | str | None) -> None:
        if fault is None:
            self._faults.pop(part, None)
        elif isinstance(fault, str):
            if fault != self._faults.get(part):
                _logger.error("%s What is sold out is left out all the same.", fault)
            self._faults[part] = fault
        else:
            surprise = None if isinstance(fault, PurerecError | OSError) else fault
            cause = repr(fault) if surprise else str(fault)
            if cause != self._faults.get(part):
                _logger.error("Not reloaded, so the old version stays in service: %s", cause, exc_info=surprise)
            self._faults[part] = cause
            self._metrics.reloads.labels("failed").inc()
        self._metrics.reload_failing.set(bool(self._faults))
