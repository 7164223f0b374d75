"""A class for each page, whose `content` is what its template shows."""

from purerec.serve.console.pages.blocks import BlocksPage
from purerec.serve.console.pages.experiments import ExperimentsPage
from purerec.serve.console.pages.history import HistoryPage
from purerec.serve.console.pages.items import ItemsPage
from purerec.serve.console.pages.overview import OverviewPage
from purerec.serve.console.pages.rules import RulesPage
from purerec.serve.console.pages.setup import SetupPage
from purerec.serve.console.pages.slate import SlatePage

__all__ = [
    "BlocksPage",
    "ExperimentsPage",
    "HistoryPage",
    "ItemsPage",
    "OverviewPage",
    "RulesPage",
    "SetupPage",
    "SlatePage",
]
