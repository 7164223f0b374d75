"""Showing items beside a context: the next item in a visit, what completes an order, and alternatives to an item."""

from purerec.response.placements.content import Content, Sparse
from purerec.response.placements.fitting import FittedPlacements, Validation, fit_placements
from purerec.response.placements.model import (
    PLACEMENTS,
    LearntPlacement,
    Placement,
    PlacementName,
    Placements,
    Scored,
    features_of,
)
from purerec.response.placements.table import ITEM_FEATURES, PairTable

__all__ = [
    "ITEM_FEATURES",
    "PLACEMENTS",
    "Content",
    "FittedPlacements",
    "LearntPlacement",
    "PairTable",
    "Placement",
    "PlacementName",
    "Placements",
    "Scored",
    "Sparse",
    "Validation",
    "features_of",
    "fit_placements",
]
