"""Deleting what must not be kept: erased users, and whatever has expired."""

import logging
from contextlib import suppress
from pathlib import Path
from time import monotonic

from purerec import defaults
from purerec.data import replacing
from purerec.data.ledger import CREDIT_DAYS, SHOWN_DAYS
from purerec.data.logs import erase_from_log
from purerec.data.store import DAY, microseconds, now
from purerec.data.store.backups import tell_backups
from purerec.recommender import storage
from purerec.runtime.errors import PurerecError
from purerec.serve.deploying import Reloader
from purerec.serve.live import Live

_logger = logging.getLogger(__name__)

SLATE_DAYS = SHOWN_DAYS + CREDIT_DAYS
_RETRY_SECONDS = 60
# It holds the time of the last erasure that the log is clean of, which spares a pass over the log at each start.
_PROGRESS_FILE = "erased-until"


class Retention:
    """An erasure is stored before it is acknowledged, so the next start finishes one that a crash cut short."""

    def __init__(self, reloader: Reloader, live: Live, log: Path) -> None:
        self._reloader, self._live, self._log = reloader, live, log
        self.fault: str | None = None
        self._done: tuple[object, ...] = ()
        self.until, self._retry_at = -1, 0.0  # that of the last `LiveState` whose erasures are out of the files

    def erase(self) -> None:
        """A model that was copied in from elsewhere is rewritten too."""
        state, models = self._live.state, self._reloader.current.inputs.models
        wanted = (state.erasures, [model.fingerprint for model in models.values()])
        if state.erasures and wanted != self._done:
            if self.fault and monotonic() < self._retry_at:
                return
            try:
                self._erase_from_log()
                for path in models:
                    storage.erase_users(path, state.erasures.keys())
            except (PurerecError, OSError) as error:
                self.fault = f"An erased user is out of service, but not yet out of the files: {error}"
                self._retry_at = monotonic() + _RETRY_SECONDS
                _logger.error("%s. Run `purerec forget` as a user who may write them.", self.fault)
                return
        self._done, self.until, self.fault = wanted, state.until, None

    def expire(self) -> None:
        """An event stays until the model in service was fitted on a log that runs far past it."""
        inputs = self._reloader.current.inputs
        ends = [model.end for model in inputs.models.values()]
        slate_days = max(SLATE_DAYS, *(inputs.rules_of(arm).rules.days_remembered for arm in inputs.arms.arms))
        fitted_until = min(now(), *(microseconds(end) if end else 0 for end in ends))
        self._live.store.expire(fitted_until - defaults.RETENTION_DAYS * DAY, now() - round(slate_days * DAY))

    def _erase_from_log(self) -> None:
        until = 0
        with suppress(OSError, ValueError):
            until = int((self._log / _PROGRESS_FILE).read_text())
        if new := {digest: moment for digest, moment in self._live.state.erasures.items() if moment > until}:
            erase_from_log(self._log, new)
            for copy in tell_backups(self._log, new):
                _logger.warning("%s cannot be written, so it learns of an erasure only at the next backup", copy)
            with replacing(self._log / _PROGRESS_FILE) as draft:
                draft.write_text(str(max(new.values())))
