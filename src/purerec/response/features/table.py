"""The features of a user and a candidate, from which a response is predicted.

To add one, give it a line here, a formula in `tests/response/reference.py`, and its value: by `ROW.name` in a kernel,
by its name in `items.py`, or as a `Product`. Stored models are unaffected, since each names the features that it has.
"""

from collections import namedtuple
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from purerec.runtime.arrays import Floats32


class FeatureGroup(Enum):
    HISTORY = auto()  # the user's own events with the item
    TASTE = auto()  # how like their other items it is
    ITEM = auto()  # the same for all users
    USER = auto()  # the same for all items


class Log(NamedTuple):
    """The logarithm of what the kernel writes. These features come first, so that NumPy takes them all in one call."""


class Combined(NamedTuple):
    """A function of two other features. Nothing else writes it."""

    function: np.ufunc
    first: str
    second: str


Product, Difference = partial(Combined, np.multiply), partial(Combined, np.subtract)


class Feature(NamedTuple):
    name: str
    group: FeatureGroup
    transform: Log | Combined | None = None  # applied in the table's order


HISTORY, TASTE, ITEM, USER = FeatureGroup
TABLE = (
    Feature("visits", HISTORY, Log()),
    Feature("recent", HISTORY, Log()),
    Feature("lasting", HISTORY, Log()),
    Feature("idle", HISTORY, Log()),
    Feature("visits_missed", HISTORY, Log()),
    Feature("visit_share", HISTORY, Log()),
    Feature("overdue", HISTORY, Log()),
    Feature("purchases", HISTORY, Log()),
    Feature("near", TASTE, Log()),
    Feature("near_latest", TASTE, Log()),
    Feature("near_hops", TASTE, Log()),
    Feature("category_events", TASTE, Log()),
    Feature("category_lift", TASTE, Log()),
    Feature("category_share", TASTE, Log()),
    Feature("content_match", TASTE, Log()),
    Feature("content_match_latest", TASTE, Log()),
    Feature("content_cover", TASTE, Log()),
    Feature("follows", TASTE, Log()),
    Feature("seen", HISTORY),
    Feature("next_match", TASTE),
    Feature("next_match_latest", TASTE),
    Feature("next_logit", TASTE),
    Feature("affinity", TASTE),
    Feature("popularity_now", ITEM),
    Feature("popularity_recent", ITEM),
    Feature("popularity_lasting", ITEM),
    Feature("popularity_median", ITEM),
    Feature("popularity_steady", ITEM),
    Feature("popularity_first_time", ITEM),
    Feature("popularity_ever", ITEM),
    Feature("trend", ITEM),
    Feature("item_repeat_rate", ITEM),
    Feature("item_repeat_lift", ITEM),
    Feature("item_interval", ITEM),
    Feature("item_recurs", ITEM),
    Feature("item_new", ITEM),
    Feature("item_novelty", ITEM),
    Feature("season", ITEM),
    Feature("item_idle", ITEM),
    Feature("item_age", ITEM),
    Feature("item_click_rate", ITEM),
    Feature("item_conversion_rate", ITEM),
    Feature("item_value", ITEM),
    # What an item's other buyers do says whether, and when, its owner comes back for it.
    Feature("own_repeat_lift", HISTORY, Product("item_repeat_lift", "seen")),
    Feature("own_value", HISTORY, Product("item_value", "seen")),
    Feature("own_interval", HISTORY, Product("item_interval", "seen")),
    Feature("due", HISTORY, Difference("idle", "own_interval")),
    # With few buyers, content says more.
    Feature("novel_match", TASTE, Product("content_match", "item_novelty")),
    Feature("novel_cover", TASTE, Product("content_cover", "item_novelty")),
    Feature("novel_next_match", TASTE, Product("next_match", "item_novelty")),
    # With little history, popularity says more and affinity less.
    Feature("newcomer_popularity", ITEM, Product("popularity_now", "newness")),
    Feature("newcomer_first_time", ITEM, Product("popularity_first_time", "newness")),
    Feature("newcomer_affinity", TASTE, Product("affinity", "newness")),
    Feature("user_visits", USER),
    Feature("user_recent", USER),
    Feature("user_items", USER),
    Feature("user_repeat_rate", USER),
    Feature("user_idle", USER),
    Feature("user_age", USER),
    Feature("user_unclicked", USER),
    Feature("stranger", USER),
    Feature("newness", USER),
)


def _numbered(names: tuple[str, ...]) -> Any:
    """Each name's position, as a named tuple, which kernels can read as a constant."""
    return namedtuple("Rows", names)(*range(len(names)))


FEATURES = tuple(feature.name for feature in TABLE)
# The columns of the arrays that are held for each item and each user.
ITEM_FEATURES, USER_FEATURES = (
    tuple(feature.name for feature in TABLE if feature.group is group and feature.transform is None)
    for group in (ITEM, USER)
)
NEXT_ITEM_FEATURES = ("follows", "next_match", "next_match_latest", "next_logit", "novel_next_match")
ROW, ITEM_COLUMN, USER_COLUMN = map(_numbered, (FEATURES, ITEM_FEATURES, USER_FEATURES))
_LOGGED = sum(isinstance(feature.transform, Log) for feature in TABLE)
_COMBINED = [
    (transform.function, FEATURES.index(transform.first), FEATURES.index(transform.second), row)
    for row, (_, _, transform) in enumerate(TABLE)
    if isinstance(transform, Combined)
]


def feature_rows(group: FeatureGroup) -> list[int]:
    return [row for row, feature in enumerate(TABLE) if feature.group is group]


def apply_transforms(features: Floats32) -> None:
    """`features` is (FEATURES, candidates), as the kernels left it."""
    np.log(features[:_LOGGED], features[:_LOGGED])
    for function, first, second, row in _COMBINED:
        function(features[first], features[second], features[row])
