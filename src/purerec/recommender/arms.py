"""The arms of an experiment: named plan settings with shares of the users, as arms.toml gives them."""

import hashlib
import os
import tomllib
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from purerec.runtime.errors import InputError

_NUMBER_KEYS = ("share", "explore", "influence", "floor")
_FILE_KEYS = ("rules", "model")
_SHARES_ROUNDING = 0.011


@dataclass(frozen=True)
class Arm:
    """
    share: the part of all users that the arm gets.
    holdout: whether its users are shown nothing.
    settings: the keywords of `Model.plan` that differ from the experiment's, and `model` for another model.
    """

    name: str
    share: float
    holdout: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Arms:
    """Arms whose shares add up to 1. `name` salts the hash, so a new name deals the users afresh."""

    name: str
    arms: tuple[Arm, ...]

    def __post_init__(self) -> None:
        for arm in self.arms:
            if not 0 < arm.share <= 1:
                raise InputError(f"arm {arm.name!r} has share {arm.share:g}. Give a fraction: 0.1 for 10% of users.")
            if arm.holdout and arm.settings:
                raise InputError(f"arm {arm.name!r} is a holdout and shows nothing. Remove {', '.join(arm.settings)}.")
        if len({arm.name for arm in self.arms}) < len(self.arms):
            raise InputError("two arms have the same name. Rename one.")
        if all(arm.holdout for arm in self.arms):
            raise InputError("no arm shows anything. Add a table such as [arms.default] with a share.")
        if abs((total := sum(arm.share for arm in self.arms)) - 1) > 1e-9:
            raise InputError(f"the arms' shares add up to {total:g}. Make them add up to 1.")

    def arm_of(self, user_id: str) -> Arm:
        """The same for a user on every machine and in every release, while the name and the shares stand."""
        place = int.from_bytes(_digest(f"{self.name}\0{user_id}")) / 2**64
        return self.arms[bisect_right(self._borders, place)]

    @cached_property
    def label(self) -> str:
        """The experiment as logs name it. Another split of the users is another experiment."""
        split = [(arm.name, round(arm.share, 9), arm.holdout) for arm in self.arms]
        return f"{self.name}#{_digest(repr(split)).hex()[:6]}"

    @cached_property
    def _borders(self) -> list[float]:
        return list(accumulate(arm.share for arm in self.arms[:-1]))


ONE_ARM = Arms("default", (Arm("default", 1.0),))


def read_arms(path: str | os.PathLike[str]) -> Arms:
    """Read arms.toml. The files that it names are relative to it."""
    path = Path(path)
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        _check_keys(document, ("name", "arms"), "the file")
        tables = document.get("arms", {})
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            raise InputError("each arm must be a table of its own, headed like [arms.holdout].")
        if not isinstance(document.get("name"), str):
            raise InputError('the experiment needs a name. Put a line such as name = "spring" at the top.')
        return Arms(document["name"], _rounded_to_whole([_arm(*entry, path.parent) for entry in tables.items()]))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error


def _arm(name: str, table: dict[str, Any], folder: Path) -> Arm:
    _check_keys(table, ("holdout", *_NUMBER_KEYS, *_FILE_KEYS), f"arm {name!r}")
    if "share" not in table:
        raise InputError(f"arm {name!r} has no share. Add a line such as share = 0.1.")
    for key, value in table.items():
        if key in _NUMBER_KEYS and type(value) not in (int, float) and (key, value) != ("influence", "auto"):
            raise InputError(f"arm {name!r} has {key} = {value!r}. Give a number, without quotes.")
        if key in _FILE_KEYS and not isinstance(value, str):
            raise InputError(f"arm {name!r} has {key} = {value!r}. Give a path, in quotes.")
    holdout = table.pop("holdout", name.lower() == "holdout")
    if not isinstance(holdout, bool):
        raise InputError(f"arm {name!r} has holdout = {holdout!r}. Give true or false, without quotes.")
    share = table.pop("share")
    return Arm(name, share, holdout, table | {key: folder / table[key] for key in _FILE_KEYS if key in table})


def _rounded_to_whole(arms: list[Arm]) -> tuple[Arm, ...]:
    """Three shares typed as 0.33 are thirds."""
    total = sum(arm.share for arm in arms)
    scale = total if 1e-9 < abs(total - 1) < _SHARES_ROUNDING else 1
    return tuple(Arm(arm.name, arm.share / scale, arm.holdout, arm.settings) for arm in arms)


def _check_keys(table: Mapping[str, Any], known: tuple[str, ...], place: str) -> None:
    if unknown := [key for key in table if key not in known]:
        raise InputError(f"{place} has the unknown key {unknown[0]!r}. The keys are {', '.join(known)}.")


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=8).digest()
