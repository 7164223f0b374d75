"""The files behind a deployment: reading them, and telling when they have changed."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from purerec.recommender import ONE_ARM, Arm, Arms, Model, Rules, load, read_arms, read_stock, toml_file
from purerec.recommender.rules.conditions import texts
from purerec.recommender.storage import MANIFEST, stored_bytes
from purerec.runtime.errors import InputError
from purerec.serve.config import ServeConfig
from purerec.serve.stock import StockList

Stamp = tuple[int, ...] | None

_MAX_BYTES_COPIED = 256 * 2**20


class Watched(NamedTuple):
    """A file or a model's folder."""

    kind: Literal["rules", "arms", "model", "stock"]
    path: Path

    def stamp(self) -> Stamp:
        """It differs once the file is written to, replaced or removed."""
        try:
            status = (self.path / MANIFEST if self.kind == "model" else self.path).stat()
        except (OSError, ValueError):
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def refuse_if_emptied(self) -> None:
        """A writer that has only just opened a rules file, or has failed, must not switch every rule off."""
        if self.kind == "rules" and self.path.is_file() and not self.path.stat().st_size:
            raise InputError(f"{self.path} is empty. To drop all rules, put a comment in it, such as # none")

    def read(self) -> "Contents":
        stamp = self.stamp()
        read = {"rules": _read_rules, "arms": read_arms, "model": _read_model, "stock": _read_stock}[self.kind]
        value = read(self.path)
        if self.stamp() != stamp:
            raise InputError(f"{self.path} changed while it was read. Write it under another name, then rename it.")
        return Contents(stamp, value)


class Contents(NamedTuple):
    stamp: Stamp
    value: Any


class RulesFile(NamedTuple):
    """The stock is kept apart from the other rules, so that no fault in those can hold a sell-out back."""

    rules: Rules
    stocks: Mapping[str | None, Watched | StockList]  # by placement, and under None for all


@dataclass(frozen=True)
class Inputs:
    """What the files said, but for stock files. Making a plan from it never opens one."""

    config: ServeConfig
    contents: Mapping[Watched, Contents]

    @classmethod
    def read(cls, config: ServeConfig, kept: Mapping[Watched, Contents]) -> "Inputs":
        """Files that are in `kept` are not read again."""
        contents: dict[Watched, Contents] = {}

        def read(kind: Literal["rules", "arms", "model"], path: Path | None) -> None:
            if path and (file := Watched(kind, path)) not in contents:
                contents[file] = kept.get(file) or file.read()

        read("rules", config.rules)
        read("arms", config.arms)
        for arm in cls(config, contents).arms.arms:
            read("rules", arm.settings.get("rules"))
            read("model", arm.settings.get("model"))
        read("model", config.model)
        return cls(config, contents)

    @cached_property
    def arms(self) -> Arms:
        """Their rules and models are paths."""
        return self.contents[Watched("arms", self.config.arms)].value if self.config.arms else ONE_ARM

    @property
    def models(self) -> dict[Path, Model]:
        return {file.path: contents.value for file, contents in self.contents.items() if file.kind == "model"}

    @property
    def stock_files(self) -> set[Watched]:
        stocks = (stock for arm in self.arms.arms for stock in self.rules_of(arm).stocks.values())
        return {stock for stock in stocks if isinstance(stock, Watched)}

    def in_force(self) -> list[Rules]:
        """Each arm's rules as they hold now. Some have dates."""
        return [self.rules_of(arm).rules.in_force() for arm in self.arms.arms]

    def rules_of(self, arm: Arm) -> RulesFile:
        """An arm's own rules replace the server's, but it keeps the server's stock unless it names its own."""
        return self._rules_by_arm[arm.name]

    @cached_property
    def shared_rules(self) -> RulesFile:
        """Those of the server's own file."""
        return self._rules_in(self.config.rules)

    def _rules_in(self, path: Path | None) -> RulesFile:
        return self.contents[Watched("rules", path)].value if path else RulesFile(Rules(), {})

    @cached_property
    def _rules_by_arm(self) -> dict[str, RulesFile]:
        shared = self.shared_rules
        own = {arm.name: self._rules_in(arm.settings.get("rules", self.config.rules)) for arm in self.arms.arms}
        return {name: file._replace(stocks={**shared.stocks, **file.stocks}) for name, file in own.items()}


def _read_rules(path: Path) -> RulesFile:
    with toml_file(path) as document:
        by_placement = document["placement"] if isinstance(document.get("placement"), dict) else {}
        stocks: dict[str | None, Watched | StockList] = {}
        for placement, table in {None: document, **by_placement}.items():
            if isinstance(table, dict) and (given := table.pop("stock", None)) is not None:
                is_file = isinstance(given, str)
                stocks[placement] = Watched("stock", path.parent / given) if is_file else StockList(texts(given))
        return RulesFile(Rules.load(document), stocks)


def _read_stock(path: Path) -> StockList:
    return StockList(read_stock(path))


def _read_model(path: Path) -> Model:
    """A small model is copied into memory, where nothing done to its files can reach it. A large one stays mapped."""
    model = load(path)
    return deepcopy(model) if stored_bytes(path) <= _MAX_BYTES_COPIED else model
