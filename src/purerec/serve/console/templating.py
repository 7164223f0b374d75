"""The console's templates, which also have the report's parts and styles."""

from collections.abc import Callable
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

PAGES = {
    "": "Overview",
    "slate": "Try a slate",
    "items": "Items",
    "blocks": "Blocks",
    "rules": "Rules",
    "history": "History",
    "experiments": "Experiments",
    "setup": "Set-up",
}
# These are no pages of the menu: the item picker's list, and the rules in force as a file.
FIND, RULES_FILE = "find", "rules.toml"

_HERE = Path(__file__).parent


def load_templates(**filters: Callable[..., str]) -> Environment:
    """All text is escaped. The report's are found by path, as importing it would load Matplotlib into the server."""
    loader = FileSystemLoader([_HERE / "templates", _HERE / "static", _HERE.parents[1] / "report" / "templates"])
    found = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    found.globals.update(pages=PAGES)
    found.filters.update(filters)
    return found
