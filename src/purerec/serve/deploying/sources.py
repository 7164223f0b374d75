"""The files behind a deployment: reading them, and telling when they have changed."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from purerec.data.store import RuleRevision
from purerec.recommender import (
    ONE_ARM,
    Arm,
    Arms,
    Model,
    Rules,
    load,
    parse_rules,
    read_arms,
    read_stock,
    toml_file,
    with_plain_spaces,
)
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
    text: str = ""

    @classmethod
    def parse(cls, text: str, path: Path | None) -> "RulesFile":
        """It opens no file. Stock files are named relative to `path`, the server's rules file."""
        document, folder = parse_rules(text), path.parent if path else Path()
        stocks = dict(_take_stocks(document, folder))
        return cls(Rules.load(document), stocks, text)

    def stock_lists(self, placement: str, files: Mapping[Watched, StockList]) -> tuple[StockList, ...]:
        """Those that hold in a placement, as `files` has them now."""
        stocks = map(self.stocks.get, (None, placement))
        return tuple(files[stock] if isinstance(stock, Watched) else stock for stock in stocks if stock)


@dataclass(frozen=True)
class Inputs:
    """What the files said, but for stock files. Making a plan from it never opens one.

    revision: the rules as the console has changed them, which then stand in for those of the server's file.
    fitting_rules: those of them that are in force, where the others do not fit the model.
    """

    config: ServeConfig
    contents: Mapping[Watched, Contents]
    revision: RuleRevision | None = None
    fitting_rules: str | None = None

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
        """Those of every arm that has none of its own."""
        if not self.revision:
            return self.file_rules
        text = self.revision.text if self.fitting_rules is None else self.fitting_rules
        return RulesFile.parse(text, self.config.rules)

    @property
    def file_rules(self) -> RulesFile:
        return self._rules_in(self.config.rules)

    def has_own_rules(self, arm: Arm) -> bool:
        own, shared = arm.settings.get("rules"), self.config.rules
        return own is not None and not (shared and own.resolve() == shared.resolve())

    def _rules_in(self, path: Path | None) -> RulesFile:
        return self.contents[Watched("rules", path)].value if path else RulesFile(Rules(), {})

    @cached_property
    def _rules_by_arm(self) -> dict[str, RulesFile]:
        shared = self.shared_rules
        own = {
            arm.name: self._rules_in(arm.settings["rules"]) if self.has_own_rules(arm) else shared
            for arm in self.arms.arms
        }
        return {name: file._replace(stocks={**shared.stocks, **file.stocks}) for name, file in own.items()}


def _read_rules(path: Path) -> RulesFile:
    with toml_file(path):  # Its errors name the file.
        return RulesFile.parse(with_plain_spaces(path.read_text("utf-8-sig")), path)


def _take_stocks(
    table: dict[str, Any], folder: Path, name: str | None = None
) -> Iterator[tuple[str | None, Watched | StockList]]:
    """Remove each `stock` from the table and its placements, and yield it with the placement's name."""
    if (given := table.pop("stock", None)) is not None:
        yield name, Watched("stock", folder / given) if isinstance(given, str) else StockList(texts(given))
    for placement, inner in table["placement"].items() if isinstance(table.get("placement"), dict) else ():
        if isinstance(inner, dict):
            yield from _take_stocks(inner, folder, placement)


def _read_stock(path: Path) -> StockList:
    return StockList(read_stock(path))


def _read_model(path: Path) -> Model:
    """A small model is copied into memory, where nothing done to its files can reach it. A large one stays mapped."""
    model = load(path)
    return deepcopy(model) if stored_bytes(path) <= _MAX_BYTES_COPIED else model
