"""The arms of an experiment: named plan settings with shares of the users, as arms.toml gives them."""

import hashlib
import os
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool
from pydantic.dataclasses import dataclass

from purerec.recommender.placements import PlacementName
from purerec.recommender.validation import A_SHARE, STRICT_KEYS, Number, Share, Validated, toml_file
from purerec.runtime.errors import InputError

_SHARES_ROUNDING = 0.011
_ArmShare = Annotated[float, Field(gt=0, le=1, description="a fraction, without quotes: 0.1 for 10% of users"), Number]


@dataclass(frozen=True, config=STRICT_KEYS)
class Arm(Validated):
    """One way to treat some of an experiment's users.

        Arm("bold", 0.45, settings={"explore": 0.1})

    share: the part of all users that the arm gets.
    holdout: whether its users are shown nothing.
    settings: the keywords of `Model.plan` that differ from the experiment's, `model` for another model, and
        `new_share` for the least share of a slate that is new to the user, on top of the rules.
    """

    name: str
    share: _ArmShare
    holdout: bool = False
    settings: Mapping[str, Any] = Field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.holdout and self.settings:
            raise InputError(f"arm {self.name!r} is a holdout and shows nothing. Remove {', '.join(self.settings)}.")


@dataclass(frozen=True, config=STRICT_KEYS)
class Arms(Validated):
    """Arms whose shares add up to 1. `name` salts the hash, so a new name splits the users afresh.

    Arms("spring", (Arm("slates", 0.9), Arm("holdout", 0.1, holdout=True)))
    """

    name: str
    arms: tuple[Arm, ...]

    def __post_init__(self) -> None:
        if len({arm.name for arm in self.arms}) < len(self.arms):
            raise InputError("two arms have the same name. Rename one.")
        if all(arm.holdout for arm in self.arms):
            raise InputError("no arm shows anything. Add a table such as [arms.default] with a share.")
        if abs((total := sum(arm.share for arm in self.arms)) - 1) > 1e-9:
            raise InputError(f"the arms' shares add up to {total:g}. Make them add up to 1.")

    def arm_of(self, user_id: str) -> Arm:
        """The same for a user on every machine and in every release, while the name and the shares stand."""
        if not self._borders:
            return self.arms[0]
        return self.arms[bisect_right(self._borders, _place(f"{self.name}\0{user_id}"))]

    def showing_arm_of(self, user_id: str) -> Arm:
        """The user's arm or, for one who is held out, the arm that they would have had, drawn by the others' shares."""
        if not (arm := self.arm_of(user_id)).holdout:
            return arm
        showing = [arm for arm in self.arms if not arm.holdout]
        *borders, total = accumulate(arm.share for arm in showing)
        return showing[bisect_right(borders, total * _place(f"{self.name}\0{user_id}\0"))]

    @cached_property
    def label(self) -> str:
        """The experiment as logs name it. Another split of the users is another experiment."""
        # Logs hold this digest, and an experiment runs on through an upgrade, so the text is a stored format.
        split = ", ".join(f"({arm.name!r}, {round(arm.share, 9)}, {arm.holdout})" for arm in self.arms)
        return f"{self.name}#{_digest(f'[{split}]').hex()[:6]}"

    @cached_property
    def _borders(self) -> list[float]:
        return list(accumulate(arm.share for arm in self.arms[:-1]))


ONE_ARM = Arms("default", (Arm("default", 1.0),))
# The third arm ranks by response, so that a kind of item that once showed no lift goes on being tried.
_EXPLORING = {"explore": 0.25, "eta": None, "new_share": 0.6, "lift": False}
RECOMMENDED = Arms(
    "recommended", (Arm("holdout", 0.1, holdout=True), Arm("usual", 0.7), Arm("exploring", 0.2, settings=_EXPLORING))
)
# Each item is in one half, so a user's arm decides which of their best items they see, on every visit. With no further
# randomness, a later slate does not undo that draw.
WITHIN_SLATE = Arms(
    "within-slate",
    tuple(
        Arm(f"half-{half}", 0.5, settings={"half": half, "explore": 0.0, "eta": None, "floor": 0.0}) for half in (1, 2)
    ),
)
_BUILT_IN = {arms.name: arms for arms in (RECOMMENDED, WITHIN_SLATE)}


@dataclass(frozen=True, kw_only=True, config=STRICT_KEYS)
class _ArmTable(Validated):
    share: _ArmShare
    holdout: StrictBool | None = Field(default=None, description="true or false, without quotes")
    explore: Share | None = Field(default=None, description=A_SHARE)
    influence: Share | Literal["auto"] | None = Field(default=None, description='"auto" or a number from 0 to 1')
    floor: Share | None = Field(default=None, description=A_SHARE)
    placement: PlacementName | None = None
    new_share: Share | None = Field(default=None, description=A_SHARE)
    lift: StrictBool | None = Field(default=None, description="true or false, without quotes")
    half: Literal[1, 2] | None = Field(default=None, description="1 or 2")
    rules: Path | None = Field(default=None, description="a path, in quotes")
    model: Path | None = Field(default=None, description="a path, in quotes")

    def arm(self, name: str, folder: Path) -> Arm:
        given = {key: folder / value if isinstance(value, Path) else value for key, value in vars(self).items()}
        settings = {key: value for key, value in given.items() if value is not None and key not in ("share", "holdout")}
        return Arm(name, self.share, name.lower() == "holdout" if self.holdout is None else self.holdout, settings)


@dataclass(frozen=True, kw_only=True, config=STRICT_KEYS)
class _ArmsFile(Validated):
    name: str = Field(description='the experiment a name, with a line such as name = "spring" at the top')
    arms: dict[str, _ArmTable] = Field(description="each arm a table of its own, headed like [arms.holdout]")


def read_arms(path: str | os.PathLike[str]) -> Arms:
    """Read arms.toml. The files that it names are relative to it. "recommended" and "within-slate" are built in."""
    if str(path) in _BUILT_IN and not Path(path).is_file():
        return _BUILT_IN[str(path)]
    with toml_file(path) as document:
        file = _ArmsFile(**document)
        arms = [table.arm(name, Path(path).parent) for name, table in file.arms.items()]
        total = sum(arm.share for arm in arms)
        scale = total if 1e-9 < abs(total - 1) < _SHARES_ROUNDING else 1  # Three shares typed as 0.33 are thirds.
        return Arms(file.name, tuple(replace(arm, share=arm.share / scale) for arm in arms))


def _place(text: str) -> float:
    return int.from_bytes(_digest(text)) / 2**64


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=8).digest()
