"""Commands that take the shop's rules from purerec.toml keep the console's changes too, as the service does."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from purerec.config import ShopConfig, with_variables


@contextmanager
def rules_in_force(config: ShopConfig) -> Iterator[Path | None]:
    """The shop's rules file, or a temporary one with the console's changes made to it."""
    from purerec.data.store import find_stores
    from purerec.recommender import RuleEntry, Rules, rewritten, rule_entries, with_file_edit, with_plain_spaces

    # Before the service has first run here, its store may not exist.
    stores = find_stores(config.log, config.store and with_variables(config.store)) if config.log.is_dir() else []
    if not (latest := next(filter(None, (store.latest_rule_revision() for store in stores)), None)):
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
