"""Putting a newer catalogue into a stored model, with no refit."""

from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path

from purerec.data import ItemTable, with_item_changes
from purerec.data.store import Store
from purerec.recommender import FittedModel, storage, with_catalogue
from purerec.recommender.fitting import catalogue_problems
from purerec.runtime.errors import InputError


def refresh_catalogue(
    path: Path, read: Callable[[ItemTable], ItemTable], stores: Sequence[Store], force: bool = False
) -> bool:
    """
    Returns whether anything changed. A catalogue that looks like a bad export is refused, as a refit would refuse it.

    read: gives the new table from the model's own.
    stores: their live changes hold for both tables, so the two are compared as they would be served.
    """
    fitted = storage.read(path)
    table = read(fitted.catalogue.table)
    changes = [store.changes().items for store in stores]
    old, new = (reduce(with_item_changes, changes, one) for one in (fitted.catalogue.table, table))
    if new.rows.equals(old.rows) and new.aliases.sort("alias").equals(old.aliases.sort("alias")):
        return False
    if not force and (problems := catalogue_problems(old, new)):
        raise InputError(f"{' '.join(problems)} If the catalogue is right, run: purerec sync --force")

    def refreshed(model: FittedModel) -> FittedModel:
        # A fit that ended meanwhile has read a catalogue of its own.
        is_same = model.catalogue.table.ids.equals(fitted.catalogue.table.ids) and model.catalogue.export == old.export
        return with_catalogue(model, model.catalogue.with_table(table)) if is_same else model

    return storage.update(path, refreshed)
