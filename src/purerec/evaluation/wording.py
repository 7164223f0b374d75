"""Estimates as plain text."""

import math
from collections.abc import Sequence

from purerec.metrics import Interval


def interval_text(interval: Interval, style: str = ".4g") -> str:
    if math.isnan(interval.value):
        return "unknown"
    if math.isinf(interval.low) and math.isinf(interval.high):
        return f"{interval.value:{style}} (too few to tell)"
    return f"{interval.value:{style}} ({interval.low:{style}} to {interval.high:{style}})"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Columns of text. Control characters, which a log's names could hold, are written as escapes."""
    safe = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*safe, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in safe)
