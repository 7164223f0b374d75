"""All that a fit reads: the shop's files, what the service collected, and the slate log."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import polars as pl

from purerec.data.dataset import Dataset
from purerec.data.io.sources import Source
from purerec.data.ledger.datasets import as_dataset
from purerec.data.ledger.export import RecentOrders
from purerec.data.ledger.ledger import LedgerScope, read_ledger
from purerec.data.ledger.reports import under_reporters
from purerec.data.ledger.sales import SHOWN_DAYS
from purerec.data.ledger.unsampled import with_stored_events
from purerec.data.logs import SlateLog, read_log
from purerec.data.logs.folder import log_folders
from purerec.data.logs.reader import EmptyLogError, joined_logs
from purerec.data.sample import UserSample
from purerec.data.store import DAY, StorePosition, find_stores, now
from purerec.data.streaming.budget import Budget
from purerec.runtime.errors import InputError
from purerec.runtime.progress import step


class Gathered(NamedTuple):
    """
    dataset: the ledger's events.
    without_feedback: the ledger's `outcomes`, from which lift is measured.
    merges: the account that has each visitor's past.
    summary: what the service added, in a sentence or two.
    positions, orders: how far each store was read, and the export's latest orders. The model keeps both.
    """

    dataset: Dataset
    log: SlateLog | None
    without_feedback: Dataset
    merges: Mapping[str, str]
    summary: str
    positions: tuple[StorePosition, ...] = ()
    orders: RecentOrders | None = None


def gather(export: Dataset, log: Source | None, store: str | os.PathLike[str] | None = None) -> Gathered:
    """log: the service's folder, batch logs, or both. store: only where the folder does not lead to it."""
    folder, batches = _folder_and_others(log)
    stores = find_stores(folder, store)
    served = _read_slates(folder) if log_folders(folder) or not stores else None
    batch, sample = _read_slates(batches), export.unsampled.sample if export.unsampled else None
    if not stores:
        return Gathered(export, _of_sample(_joined(served, batch), sample, {}), export, {}, "")
    with step("Reading what the service collected"):
        positions = tuple(store.position() for store in stores)
        export = with_stored_events(export, stores, positions)
        ledger = read_ledger(
            stores, export, served, scope=LedgerScope(keep=sample.holds if sample else None, until=positions)
        )
        dataset = outcomes = as_dataset(ledger, ledger.events)
        slates = _joined(served and ledger.people.known_in(served, export.users["user_id"]), batch)
        if slates := _of_sample(slates, sample, ledger.people.first_accounts):
            start = slates.rows.select(pl.col("^time$").min().dt.epoch("us"))
            events = ledger.outcomes(start.item() if start.width else 0)
            outcomes = as_dataset(ledger, under_reporters(events, ledger.reports, slates.rows["user_id"].unique()))
    added = int((ledger.events["source"] != "export").sum())
    summary = (
        f"The service adds {added:,} events and changes to {len(ledger.changed_items):,} items. "
        f"{ledger.repeated:,} more of its events were in the files already."
    )
    starts = [first for store in stores for _, first, _ in store.experiments().values()]
    # The console would take a sample's orders for all of them.
    orders = None if sample else ledger.exported.recent(min([now() - SHOWN_DAYS * DAY, *starts]) // DAY * DAY - DAY)
    return Gathered(dataset, slates, outcomes, ledger.people.first_accounts, summary, positions, orders)


def with_stores(budget: Budget, log: Source | None, store: str | os.PathLike[str] | None = None) -> Budget:
    """The budget of a fit that will `gather` from these."""
    if not (stores := find_stores(_folder_and_others(log)[0], store)):
        return budget
    erased = {digest for one in stores for digest in one.changes().erasures}
    return replace(budget, stored_events=sum(one.last_event() for one in stores), erased=erased)


def _of_sample(log: SlateLog | None, sample: UserSample | None, merges: Mapping[str, str]) -> SlateLog | None:
    """Any other user's slates would seem to have had no response."""
    if log is None or sample is None:
        return log
    return _joined(replace(log, rows=log.rows.filter(sample.holds(log.rows["user_id"].replace(merges)))))


def _read_slates(source: Source | None) -> SlateLog | None:
    """A log may have no slates yet, or none left after an erasure."""
    if source is not None:
        with step("Reading the slate log"), suppress(EmptyLogError):
            return read_log(source, ())
    return None


def _joined(*logs: SlateLog | None) -> SlateLog | None:
    found = [log for log in logs if log and len(log.rows)]
    return reduce(joined_logs, found) if found else None


def _folder_and_others(log: Source | None) -> tuple[Path | None, Source | None]:
    """The folder that the service may have written, and the batch logs."""
    if isinstance(log, list | tuple) and len(log) == 1 and isinstance(log[0], str | os.PathLike):
        log = log[0]
    if isinstance(log, str | os.PathLike) and Path(log).is_dir():
        return Path(log), None
    if not isinstance(log, list | tuple) or not (folders := log_folders(log)):
        return None, log
    if len(set(folders)) > 1:
        raise InputError(f"{folders[0]} and {folders[-1]} are both a service's folder. Give one that holds them both.")
    return folders[0], [one for one in log if Path(one) != folders[0]] or None
