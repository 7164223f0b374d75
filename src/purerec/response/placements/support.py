"""Which placements a log supports, what each then learns from, and why the others cannot be learnt."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from purerec.response.placements.cases import CaseMaker, cart_cases, later_cases, next_cases, return_cases
from purerec.response.placements.model import ContextName
from purerec.response.placements.sequences import Activity, Sequences

_MIN_SEQUENCES = 30
# Fewer than this share of events in visits or orders of two or more are coincidences of timing.
_MIN_SHARE = 0.05
_MIN_TIMED_SHARE = 0.5


@dataclass(frozen=True)
class Task:
    """How one placement is learnt."""

    meaning: str
    table: str  # the name of `counted`
    counted: Sequences  # for the table
    cut: Sequences  # for the cases
    cases: CaseMaker
    sequences: Callable[[Activity], Sequences]  # finds `cut`, in this log or another


def find_tasks(activity: Activity) -> tuple[dict[ContextName, Task], dict[ContextName, str]]:
    """The placements that can be learnt, and a reason for each of the others."""
    tasks: dict[ContextName, Task] = {}
    reasons: dict[ContextName, str] = {}
    visits, orders = activity.visits(), activity.orders()
    if activity.time is None:
        reasons["next"] = "the log has no times, so the order of a visit is unknown"
    elif lack := _lack(visits, "visits"):
        reasons["next"] = lack
    elif activity.timed_share(visits) < _MIN_TIMED_SHARE:
        reasons["next"] = "most events of a visit have the same time, so their order is unknown"
    else:
        meaning = "the chance that the visitor goes to the item next, given that the visit goes on"
        tasks["next"] = Task(meaning, "visits", visits, visits, next_cases, Activity.visits)
    if not len(orders.rows):
        reasons["basket"] = "the log has no purchases or carts"
    elif lack := _lack(orders, "orders"):
        reasons["basket"] = lack
    else:
        meaning = "the chance that the item ends up in the order, given that something more is added"
        tasks["basket"] = Task(meaning, "orders", orders, orders, cart_cases, Activity.orders)
    if similar := _similar_task(activity, tasks):
        tasks["similar"] = similar
    else:
        reasons["similar"] = f"fewer than {_MIN_SEQUENCES} users have two or more items"
    return tasks, reasons


def _lack(sequences: Sequences, noun: str) -> str:
    sizes = sequences.sizes[sequences.sizes > 1]
    if len(sizes) < _MIN_SEQUENCES:
        return f"it needs {_MIN_SEQUENCES} {noun} with two or more items, and the log has {len(sizes)}"
    if sizes.sum() < _MIN_SHARE * len(sequences.rows):
        return f"under {_MIN_SHARE:.0%} of the events are in {noun} with two or more items"
    return ""


def _similar_task(activity: Activity, tasks: dict[ContextName, Task]) -> Task | None:
    if visit := tasks.get("next"):
        meaning = "the chance that the visitor goes to the item later in the visit, given that the visit goes on"
        return Task(meaning, visit.table, visit.counted, visit.counted, later_cases, Activity.visits)
    basket = tasks.get("basket")
    table, counted = (basket.table, basket.counted) if basket else ("histories", activity.histories())
    occasions = activity.occasions()
    returns = len(occasions.sizes) - np.count_nonzero(np.bincount(activity.user))
    if returns >= max(_MIN_SEQUENCES, _MIN_SHARE * len(occasions.sizes)):
        meaning = "the chance that someone who chose the context's item chooses this one when they next come back"
        return Task(meaning, table, counted, occasions, return_cases, Activity.occasions)
    if np.count_nonzero(counted.sizes > 1) < _MIN_SEQUENCES:
        return None
    meaning = "the chance that someone who chose the context's item, and something else, chose this one too"
    return Task(meaning, table, counted, counted, later_cases, Activity.orders if basket else Activity.histories)
