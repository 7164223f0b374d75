"""The pages, as the console's process makes them."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from purerec.data.store import StoreError
from purerec.runtime.errors import PurerecError
from purerec.serve.allocator import RELEASE_SECONDS, release_free_pages
from purerec.serve.config import ServeConfig
from purerec.serve.console.catalogue import find_items
from purerec.serve.console.editing import Editor, FormError
from purerec.serve.console.faults import explained
from purerec.serve.console.figures import Figures
from purerec.serve.console.mirror import Mirror, NotReadyError
from purerec.serve.console.pages import (
    BlocksPage,
    ExperimentsPage,
    HistoryPage,
    ItemsPage,
    OverviewPage,
    RulesPage,
    SetupPage,
    SlatePage,
)
from purerec.serve.console.request import ConsoleAnswer, ConsoleRequest
from purerec.serve.console.simulation import MARKER
from purerec.serve.console.templating import FIND, PAGES, RULES_FILE, load_templates
from purerec.serve.console.wording import FILTERS, money

_logger = logging.getLogger(__name__)

_RETRY_SECONDS = 5
_MAX_FOUND = 8


class _FormPage(Protocol):
    def take_form(self, request: ConsoleRequest) -> str:
        """Returns the address to go to, or raises `FormError`."""

    def content(self, request: ConsoleRequest, errors: dict[str, str]) -> dict[str, Any]: ...


class Site:
    """It follows the server from threads of its own, until `close`."""

    def __init__(self, config: ServeConfig, log: Path, store: str | None) -> None:
        mirror, self._log = Mirror(config, log, store), log
        figures = Figures(mirror, log)
        self._mirror, self._editor = mirror, Editor(mirror)
        self._forms: dict[str, _FormPage] = {
            "rules": RulesPage(mirror, self._editor),
            "blocks": BlocksPage(mirror, self._editor),
            "history": HistoryPage(mirror, self._editor),
        }
        self._pages: dict[str, Callable[[ConsoleRequest], dict[str, Any]]] = {
            "": OverviewPage(mirror, figures).content,
            "slate": SlatePage(mirror).content,
            "items": ItemsPage(mirror, figures).content,
            "experiments": ExperimentsPage(mirror, figures).content,
            "setup": SetupPage(mirror, figures, log).content,
            FIND: self._found,
        }
        self._templates = load_templates(**FILTERS)
        self._closed = threading.Event()
        for task in (mirror.keep_up, mirror.listen, _release_memory):
            threading.Thread(target=self._repeat, args=(task,), daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def page(self, request: ConsoleRequest) -> ConsoleAnswer | None:
        try:
            if request.page == RULES_FILE:
                return ConsoleAnswer(200, self._editor.rulebook.latest().text)
            if request.page in self._forms:
                return self._with_form(request, self._forms[request.page])
            return self._render(200, f"{request.page or 'overview'}.html", request, self._pages[request.page](request))
        except NotReadyError:
            if request.is_posted or request.page in (FIND, RULES_FILE):
                return None if request.is_posted else ConsoleAnswer(503, "")
            return self._message(200, request, "Loading the model", "This takes a few seconds, once.", busy=True)
        except PurerecError as error:
            return self._message(503, request, "This page cannot be shown", str(error))
        except Exception:
            _logger.exception("The console's page %r failed", request.page)
            return self._message(500, request, "This page failed", "The server's standard error says why.")

    def _with_form(self, request: ConsoleRequest, page: _FormPage) -> ConsoleAnswer:
        errors: dict[str, str] = {}
        try:
            if request.is_posted:
                return ConsoleAnswer(303, page.take_form(request))
        except FormError as error:
            errors = error.errors
        return self._render(422 if errors else 200, f"{request.page}.html", request, page.content(request, errors))

    def _found(self, request: ConsoleRequest) -> dict[str, Any]:
        return {"items": find_items(self._mirror.served.deployment.model, request.text("q"), _MAX_FOUND)}

    def _message(
        self, status: int, request: ConsoleRequest, heading: str, text: str, busy: bool = False
    ) -> ConsoleAnswer:
        page = request.page if request.page in PAGES else ""
        return self._render(
            status, "message.html", request, {"heading": heading, "text": text, "busy": busy, "page": page}
        )

    def _render(self, status: int, template: str, request: ConsoleRequest, content: dict[str, Any]) -> ConsoleAnswer:
        shared = {
            "request": request,
            "page": request.page,
            "root": request.root,
            "signed_in": request.signed_in,
            "faults": explained(request.faults),
            "simulated": (self._log / MARKER).exists(),
            "currency": self._mirror.currency,
            "money": partial(money, currency=self._mirror.currency),
        }
        return ConsoleAnswer(status, self._templates.get_template(template).render(shared | content))

    def _repeat(self, task: Callable[[], float]) -> None:
        """A task returns the seconds until its next turn."""
        pause = 0.0
        while not self._closed.wait(pause):
            try:
                pause = task()
            except StoreError:  # The server reports it.
                pause = _RETRY_SECONDS
            except Exception:
                _logger.exception("%s failed, and will be tried again", task.__qualname__)
                pause = _RETRY_SECONDS


def _release_memory() -> float:
    release_free_pages()
    return RELEASE_SECONDS
