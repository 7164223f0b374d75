"""The pages, as the console's process makes them."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from purerec.data.store import StoreError
from purerec.runtime.errors import PurerecError
from purerec.serve.config import ServeConfig
from purerec.serve.console.figures import Figures
from purerec.serve.console.pages import FILTERS, ExperimentsPage, ItemsPage, OverviewPage, RulesPage, SlatePage
from purerec.serve.console.request import PageAnswer, PageRequest
from purerec.serve.console.shop import NotReadyError, Shop
from purerec.serve.console.simulation import MARKER
from purerec.serve.console.templating import load_templates

_logger = logging.getLogger(__name__)

_RETRY_SECONDS = 5


class Site:
    """It follows the shop from threads of its own, until `close`."""

    def __init__(self, config: ServeConfig, log: Path, store: str | None) -> None:
        shop, self._log = Shop(config, log, store), log
        figures = Figures(shop, log)
        self._rules = RulesPage(shop)
        self._pages: dict[str, Callable[[PageRequest], dict[str, Any]]] = {
            "": OverviewPage(shop, figures).content,
            "slate": SlatePage(shop).content,
            "items": ItemsPage(shop, figures).content,
            "rules": self._rules.content,
            "experiments": ExperimentsPage(shop, figures).content,
        }
        self._templates = load_templates(**FILTERS)
        self._closed = threading.Event()
        for task in (shop.keep_up, shop.listen):
            threading.Thread(target=self._repeat, args=(task,), daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def page(self, request: PageRequest) -> PageAnswer:
        try:
            if request.page == "rules" and (address := self._rules.take_form(request)):
                return PageAnswer(303, address)
            return self._render(
                200, f"{request.page or 'overview'}.html", request, **self._pages[request.page](request)
            )
        except NotReadyError:
            return self._message(200, request, "Loading the model", "This takes a few seconds, once.", busy=True)
        except PurerecError as error:
            return self._message(503, request, "This page cannot be shown", str(error))
        except Exception:
            _logger.exception("The console's page %r failed", request.page)
            return self._message(500, request, "This page failed", "The server's standard error says why.")

    def _message(self, status: int, request: PageRequest, heading: str, text: str, busy: bool = False) -> PageAnswer:
        return self._render(status, "message.html", request, heading=heading, text=text, busy=busy)

    def _render(self, status: int, template: str, request: PageRequest, **content: Any) -> PageAnswer:
        shared = {
            "page": request.page,
            "root": request.root,
            "signed_in": request.signed_in,
            "faults": list(request.faults.values()),
            "simulated": (self._log / MARKER).exists(),
        }
        return PageAnswer(status, self._templates.get_template(template).render(shared | content, request=request))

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
