"""What a child process does first."""

import multiprocessing
import os
import signal
import threading
from contextlib import suppress

_NICENESS = 10


def stop_with_parent() -> None:
    """It would otherwise outlive a parent that was killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def lower_priority() -> None:
    """Other processes then get the cores first."""
    with suppress(AttributeError, OSError):  # Windows has no such call.
        os.nice(_NICENESS)
