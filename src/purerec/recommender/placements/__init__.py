"""The places where slates are shown. To add one, subclass `Placement` and list it in `table.py`."""

from purerec.recommender.placements.base import ItemArrays, Placement, Users
from purerec.recommender.placements.table import (
    PLACEMENTS,
    PlacementName,
    placement_in,
    placement_names,
    served_placements,
)

__all__ = [
    "PLACEMENTS",
    "ItemArrays",
    "Placement",
    "PlacementName",
    "Users",
    "placement_in",
    "placement_names",
    "served_placements",
]
