"""Commands that draw slates go by what the service goes by: the console's rules, and its changes to items and users."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import typer

from purerec.config import ShopConfig, with_variables

if TYPE_CHECKING:
    from purerec.data.store import Store
    from purerec.recommender import Model


def model_in_force(path: Path, config: ShopConfig | None, logs: list[str] | None = None) -> "Model":
    """The saved model with the item changes and erasures of the shop's service, and of the services among `logs`."""
    from purerec.data.logs import log_folders
    from purerec.data.store import find_stores
    from purerec.recommender import load, with_items, without_users

    own = config and config.log.resolve()
    others = [store for folder in log_folders(logs) if folder.resolve() != own for store in find_stores(folder)]
    model = load(path)
    for store in [*(_stores_of(config) if config else ()), *others]:
        changes = store.changes()
        model = with_items(without_users(model, changes.erasures), changes.items)
        model = replace(model, erased=model.erased.union(changes.erasures))  # A log may still have them.
    return model


def _stores_of(config: ShopConfig) -> list["Store"]:
    """Before the service has first run here, its store may not exist."""
    from purerec.data.store import find_stores

    return find_stores(config.log, config.store and with_variables(config.store)) if config.log.is_dir() else []


@contextmanager
def rules_in_force(config: ShopConfig) -> Iterator[Path | None]:
    """The shop's rules file, or a temporary one with the console's changes made to it."""
    from purerec.recommender import RuleEntry, Rules, rewritten, rule_entries, with_file_edit, with_plain_spaces

    if not (latest := next(filter(None, (store.latest_rule_revision() for store in _stores_of(config))), None)):
        yield config.rules
        return
    file_text, folder = "", config.rules.parent.resolve() if config.rules else Path.cwd()
    if config.rules:
        with warnings.catch_warnings(action="ignore"):
            Rules.load(config.rules)  # A broken file gets its usual message.
        file_text = with_plain_spaces(config.rules.read_text("utf-8-sig"))
    entries = rule_entries(with_file_edit(latest.text, latest.file_text, file_text))
    if set(entries) == set(rule_entries(file_text)):
        yield config.rules
        return
    typer.echo("The rules include the changes made in the console. With --rules FILE, only the file counts.", err=True)
    entries = [
        RuleEntry(one.scope, one.key, str(folder / one.value))
        if one.key == "stock" and isinstance(one.value, str)
        else one
        for one in entries
    ]
    with TemporaryDirectory(prefix="purerec-") as temporary:
        (path := Path(temporary) / "rules-in-force.toml").write_text(rewritten("", entries), "utf-8")
        yield path
