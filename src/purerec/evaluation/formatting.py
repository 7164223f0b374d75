"""Results as plain text and as JSON."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import is_dataclass
from typing import Any

from purerec.metrics import Interval

_WIDTH = 110


def interval_text(interval: Interval, style: str = ".4g") -> str:
    if math.isnan(interval.value):
        return "unknown"
    if math.isinf(interval.low) and math.isinf(interval.high):
        return f"{interval.value:{style}} (too few to tell)"
    if math.isinf(interval.high):
        return f"{interval.value:{style}} ({interval.low:{style}} or more)"
    return f"{interval.value:{style}} ({interval.low:{style}} to {interval.high:{style}})"


def number_format(largest: float) -> str:
    """A format that gives `largest` three digits or more, whatever the currency."""
    return f",.{max(2 if largest < 1000 else 0, 2 - math.floor(math.log10(largest or 1.0)))}f"


def paragraph(text: str) -> str:
    return textwrap.fill(text, _WIDTH, break_on_hyphens=False)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Align rows of text in columns. Control characters, which a log's names could hold, are escaped."""
    safe = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*safe, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in safe)


def jsonable(value: object) -> Any:
    """Dataclasses become dicts, at any depth. JSON has no infinity or NaN, so those become None."""
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {name: jsonable(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(jsonable, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
