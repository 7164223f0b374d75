"""Matplotlib figures in one style, as SVG that a page can hold."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from io import StringIO
from typing import Any, ParamSpec

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import NullFormatter

from purerec.metrics import Interval

Inputs = ParamSpec("Inputs")

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
GREY = "#8a939e"
_INK = "#39424e"
_LABEL_LENGTH = 28

_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # A name with two dollar signs is not a formula.
    "svg.fonttype": "none",
    "svg.hashsalt": "purerec",  # The same figure gives the same bytes.
    "font.size": 10,
    "figure.constrained_layout.wspace": 0.05,
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "axes.edgecolor": GREY,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=COLOURS),
    "grid.color": "#e8ebef",
    "xtick.color": _INK,
    "ytick.color": _INK,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "lines.markersize": 5,
}


@dataclass(frozen=True)
class Chart:
    """A finished figure. `svg` is also a valid file, and a template shows it with `{{ chart }}`."""

    svg: str

    def __html__(self) -> str:
        return self.svg


def new_figure(columns: int = 1, height: float = 3.6) -> tuple[Figure, list[Axes]]:
    """Return a figure as wide as the page and `height` inches high, and its axes. Call it inside a `chart` function."""
    figure = Figure(figsize=(9.0, height), layout="constrained")
    return figure, list(figure.subplots(1, columns, squeeze=False).flat)


def chart(draw: Callable[Inputs, Figure]) -> Callable[Inputs, Chart]:
    """Make a function that returns a figure draw in the shared style, and return a `Chart`."""

    @wraps(draw)
    def drawn(*args: Inputs.args, **keywords: Inputs.kwargs) -> Chart:
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser sets the text, in its own fonts.
            return Chart(_svg(draw(*args, **keywords)))

    return drawn


def error_bars(intervals: list[Interval]) -> np.ndarray:
    """(3, n): the values, and the distances to their limits. What is unbounded is not drawn."""
    spread = np.array([(one.value, one.value - one.low, one.high - one.value) for one in intervals]).T
    return np.where(np.isfinite(spread), spread, np.nan)


def short_label(name: str) -> str:
    printable = " ".join("".join(letter if letter.isprintable() else " " for letter in name).split())
    return printable if len(printable) <= _LABEL_LENGTH else printable[: _LABEL_LENGTH - 1] + "…"


def _svg(figure: Figure) -> str:
    for axes in figure.axes:
        for axis, scale in ((axes.xaxis, axes.get_xscale()), (axes.yaxis, axes.get_yscale())):
            if scale in ("log", "symlog") and axis.isDefault_majfmt:  # Its own labels are formulas.
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter(NullFormatter())
    stream = StringIO()
    figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    document = stream.getvalue()
    return document[document.index("<svg") :]
