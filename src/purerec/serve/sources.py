"""The files behind a deployment: reading them, and telling when they have changed."""

import tomllib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from purerec.recommender import ONE_ARM, Arm, Arms, Model, Rules, load, read_arms
from purerec.recommender.storage import MANIFEST, stored_bytes
from purerec.runtime.errors import InputError
from purerec.serve.config import ServeConfig

Stamp = tuple[tuple[int, ...] | None, ...]

_MOST_BYTES_COPIED = 256 * 2**20


class Source(NamedTuple):
    kind: Literal["rules", "arms", "model"]
    path: Path

    def stamp(self) -> Stamp:
        """It differs once the source is written to, replaced or removed."""
        if self.kind == "model":
            return (_stamp(self.path / MANIFEST),)
        own = _stamp(self.path)
        return (own, *map(_stamp, _stock_files(self.path, own) if self.kind == "rules" else ()))

    def refuse_if_emptied(self) -> None:
        """A writer that has only just opened a rules file, or has failed, must not switch every rule off."""
        if self.kind == "rules" and self.path.is_file() and not self.path.stat().st_size:
            raise InputError(f"{self.path} is empty. To drop all rules, put a comment in it, such as # none")

    def read(self) -> "Reading":
        stamp = self.stamp()
        value = {"rules": Rules.load, "arms": read_arms, "model": _read_model}[self.kind](self.path)
        if self.stamp() != stamp:
            raise InputError(f"{self.path} changed while it was read. Write it under another name, then rename it.")
        return Reading(stamp, value)


class Reading(NamedTuple):
    stamp: Stamp
    value: Any


@dataclass(frozen=True)
class Inputs:
    """What the files said. The arms hold their own models and rules, so that making a plan never opens a file."""

    model: Model
    rules: Rules
    arms: Arms
    readings: Mapping[Source, Reading]

    @classmethod
    def read(cls, config: ServeConfig, kept: Mapping[Source, Reading]) -> "Inputs":
        """Sources that are in `kept` are not read again."""
        readings: dict[Source, Reading] = {}

        def value(source: Source) -> Any:
            if source not in readings:
                readings[source] = kept.get(source) or source.read()
            return readings[source].value

        def with_files_read(arm: Arm) -> Arm:
            kinds: tuple[Literal["rules", "model"], ...] = "rules", "model"
            own: dict[str, Any] = {
                kind: value(Source(kind, arm.settings[kind])) for kind in kinds if kind in arm.settings
            }
            return replace(arm, settings={**arm.settings, **own})

        rules = value(Source("rules", config.rules)) if config.rules else Rules()
        arms = value(Source("arms", config.arms)) if config.arms else ONE_ARM
        arms = replace(arms, arms=tuple(map(with_files_read, arms.arms)))
        return cls(value(Source("model", config.model)), rules, arms, readings)


def _read_model(path: Path) -> Model:
    """A small model is copied into memory, where nothing done to its files can reach it. A large one stays mapped."""
    model = load(path)
    return deepcopy(model) if stored_bytes(path) <= _MOST_BYTES_COPIED else model


@lru_cache(64)
def _stock_files(rules: Path, stamp: tuple[int, ...] | None) -> list[Path]:
    """`stamp` spares parsing a rules file that has not changed."""
    try:
        stock = tomllib.loads(rules.read_text(encoding="utf-8-sig")).get("stock")
    except (OSError, ValueError):  # Reading the rules will say what is wrong.
        return []
    return [rules.parent / stock] if isinstance(stock, str) else []


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
