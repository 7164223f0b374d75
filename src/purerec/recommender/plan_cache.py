"""The plans behind a model's shorthands, kept so that a loop of `model.recommend(user)` plans only once."""

from collections.abc import Callable
from copy import copy
from threading import Lock
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from purerec.recommender.fitted import FittedModel
from purerec.recommender.rules import Rules

Planned = TypeVar("Planned")

_MAX_PLANS = 4  # for each model. A plan holds several arrays of the catalogue's length.
_caches: WeakKeyDictionary[FittedModel, LRUCache] = WeakKeyDictionary()
_lock = Lock()


def cached_plan(make: Callable[..., Planned], model: FittedModel, **settings: Any) -> Planned:
    """Return `make(model, **settings)`, reusing an earlier result if the settings and the rules in force are equal."""
    if settings.get("arms") is not None:  # Arms may name files that have changed since.
        return make(model, **settings)
    rules = Rules.load(settings.pop("rules", None))
    key = make, repr(sorted(settings.items())), rules, rules.in_force()
    with _lock:
        cache = _caches.setdefault(model, LRUCache(_MAX_PLANS))
        planned = cache.get(key)
    if planned is None:
        # A plan refers to its model. Giving it a shallow copy lets the model and its cache be freed.
        planned = make(copy(model), rules=rules, **settings)
        with _lock:
            cache[key] = planned
    return planned
