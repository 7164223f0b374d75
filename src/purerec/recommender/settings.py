"""A plan's settings, seeds and fingerprints."""

import hashlib
import json
import logging
import secrets
from numbers import Integral
from typing import Annotated, Any, Literal, TypedDict

from pydantic import Field, StrictBool
from pydantic.dataclasses import dataclass

from purerec import defaults
from purerec.recommender.placements import PlacementName
from purerec.recommender.rules import RulesSource
from purerec.recommender.validation import A_SHARE, STRICT_KEYS, Number, Share, Validated
from purerec.runtime.errors import InputError

MAX_SLOTS = 200

Influence = float | Literal["auto"]


class PlanKeywords(TypedDict, total=False):
    """The keywords of `Model.plan` after k, which its shorthands take too."""

    rules: RulesSource
    explore: float
    influence: Influence
    floor: float
    eta: float | None
    placement: str
    lift: bool
    half: Literal[1, 2] | None
    block: str | None
    priced: bool


@dataclass(frozen=True, config=STRICT_KEYS)
class PlanSettings(Validated):
    k: Annotated[int, Field(ge=1, le=MAX_SLOTS), Number] = Field(
        default=defaults.K, description=f"a whole number from 1 to {MAX_SLOTS}"
    )
    explore: Share = Field(default=defaults.EXPLORE, description=A_SHARE)
    influence: Share = Field(default=0.0, description='"auto" or a number from 0 to 1')
    floor: Share = Field(default=0.0, description=A_SHARE)
    eta: Annotated[float, Field(gt=0), Number] | None = Field(default=None, description="a number above 0")
    placement: PlacementName = "home"
    lift: StrictBool = Field(default=True, description="True or False")
    half: Literal[1, 2] | None = Field(default=None, description="1 or 2")
    block: str | None = None  # the block whose rules the plan has
    may_assume: bool = True  # whether the assumed lift counts until one is measured. A number for influence replaces it

    def keywords(self) -> dict[str, Any]:
        """Return the keywords of `Model.plan` that give these settings."""
        keywords = {key: value for key, value in vars(self).items() if key != "block"}
        return keywords | {"influence": "auto"} if keywords.pop("may_assume") else keywords

    @property
    def ranking(self) -> tuple[bool, bool, int | None]:
        """The settings, besides k and the placement, that shape a plan's candidates."""
        return self.lift, self.lift and self.may_assume, self.half


def checked_seed(seed: object) -> int:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise InputError(f"seed must be a whole number, 0 or more, not {seed!r}.")
    return int(seed)


def draw_seed(seed: int | None = None) -> int:
    """`seed`, or a fresh one, which is logged so that the draw can be repeated."""
    if seed is None:
        seed = secrets.randbits(48)
        logging.getLogger("purerec").info("Drawing with seed %d", seed)
    return checked_seed(seed)


def fingerprint_of(*parts: object) -> str:
    """Return a digest of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
