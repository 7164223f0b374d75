"""Showing items beside a context: the next item in a visit, what completes an order, and alternatives to an item."""

from purerec.response.placements.cases import Cases
from purerec.response.placements.content import Content, kind_vectors
from purerec.response.placements.fitting import Validation, fit_placements
from purerec.response.placements.model import (
    CONTEXT_NAMES,
    ContextModel,
    ContextName,
    LearntPlacement,
    Placements,
    features_of,
)
from purerec.response.placements.sequences import Activity, Sequences
from purerec.response.placements.support import Task, find_tasks
from purerec.response.placements.table import ITEM_FEATURES, PairTable

__all__ = [
    "CONTEXT_NAMES",
    "ITEM_FEATURES",
    "Activity",
    "Cases",
    "Content",
    "ContextModel",
    "ContextName",
    "LearntPlacement",
    "PairTable",
    "Placements",
    "Sequences",
    "Task",
    "Validation",
    "features_of",
    "find_tasks",
    "fit_placements",
    "kind_vectors",
]
