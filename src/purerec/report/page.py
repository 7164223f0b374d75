"""HTML pages that are one file each, with no script and nothing to fetch."""

import math
import os
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from purerec.data import replacing
from purerec.runtime.errors import InputError


def render_page(template: str, **content: Any) -> str:
    """Fill one of `report/templates`, each of which extends base.html. All text is escaped."""
    return _templates().get_template(template).render(content)


def check_page_path(path: str | os.PathLike[str]) -> None:
    """Refuse a path that `write_page` cannot write. Call it before any long work."""
    target = Path(path)
    if target.is_dir() or target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{target}: a report is an HTML file. Give it a name such as report.html.")
    if not target.parent.is_dir():
        raise InputError(f"{target} cannot be written, as there is no folder {target.parent}. Make it first.")


def write_page(page: str, path: str | os.PathLike[str]) -> None:
    """After a failure the path is as it was."""
    check_page_path(path)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def number(value: float | None, spec: str = ",.2f") -> str:
    """The templates' `number` filter: a dash where there is no finite value."""
    return "–" if value is None or not math.isfinite(value) else format(value, spec)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("purerec.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = number
    return templates
