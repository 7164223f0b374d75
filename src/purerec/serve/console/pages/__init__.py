"""A class for each page, whose `content` is what its template shows."""

from purerec.serve.console.pages.experiments import ExperimentsPage
from purerec.serve.console.pages.items import ItemsPage
from purerec.serve.console.pages.overview import OverviewPage
from purerec.serve.console.pages.rules import RulesPage
from purerec.serve.console.pages.slate import SlatePage
from purerec.serve.console.pages.wording import FILTERS

__all__ = ["FILTERS", "ExperimentsPage", "ItemsPage", "OverviewPage", "RulesPage", "SlatePage"]
