"""A plan's settings, checked."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, TypedDict

from purerec.runtime.errors import InputError

MOST_SLOTS = 200
DEFAULT_EXPLORE = 0.02


class PlanKeywords(TypedDict, total=False):
    """The keywords of `Model.plan` after k, which its shorthands take too."""

    rules: Any
    explore: float
    influence: float | Literal["auto"]
    floor: float
    eta: float | None


@dataclass(frozen=True)
class PlanSettings:
    k: int
    explore: float
    influence: float
    floor: float
    eta: float | None

    @classmethod
    def checked(cls, k: Any, explore: Any, influence: Any, floor: Any, eta: Any) -> "PlanSettings":
        if not isinstance(k, Integral) or not 1 <= int(k) <= MOST_SLOTS:
            raise InputError(f"k must be a whole number from 1 to {MOST_SLOTS}, not {k!r}.")
        if eta is not None and not (isinstance(eta, Real) and 0 < float(eta) < float("inf")):
            raise InputError(f"eta must be a number above 0, not {eta!r}.")
        return cls(
            int(k),
            _share(explore, "explore must be a number"),
            _share(influence, 'influence must be "auto" or a number'),
            _share(floor, "floor must be a number"),
            None if eta is None else float(eta),
        )


def checked_seed(seed: Any) -> int:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise InputError(f"seed must be a whole number, 0 or more, not {seed!r}.")
    return int(seed)


def _share(value: Any, demand: str) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{demand} from 0 to 1, not {value!r}.")
    return float(value)
