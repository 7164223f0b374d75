"""Progress on standard error. Library code reports its steps; they show only inside `show_progress()`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_bars: ContextVar["Progress | None"] = ContextVar("bars", default=None)
_printed: set[str] = set()


@contextmanager
def show_progress(enabled: bool = True) -> Iterator[None]:
    """Show the steps run inside: bars on a terminal, and a line for each finished step anywhere."""
    if not enabled or _bars.get() is not None:
        yield
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True, markup=False, highlight=False)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    live = console.is_terminal or console.is_jupyter
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not live) as bars:
        token = _bars.set(bars)
        try:
            yield
        finally:
            _bars.reset(token)


def say_once(line: str) -> None:
    """Print a line once per process, to explain a long wait where there are no bars, as in a log file."""
    if (bars := _bars.get()) and line not in _printed:
        _printed.add(line)
        bars.console.print(line, style="dim")


@contextmanager
def step(description: str, total: int | None = None, summary: bool = True) -> Iterator[Callable[[int], None]]:
    """Call the yielded function with each amount of `total` done. Without `summary`, no line is left at the end."""
    bars = _bars.get()
    if bars is None:
        yield lambda amount: None
        return
    started = perf_counter()
    outermost = not bars.tasks
    task = bars.add_task(description, total=total)
    try:
        yield lambda amount: bars.advance(task, amount)
    finally:
        bars.remove_task(task)
    if outermost and summary:
        bars.console.print(f"{description}: {perf_counter() - started:.1f} s", style="dim")
