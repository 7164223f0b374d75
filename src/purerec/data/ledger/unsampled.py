"""What the service collected of the users outside a fit's sample. It counts for items, as their exported events do."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from purerec.data.dataset import Dataset
from purerec.data.io.parts import gathered
from purerec.data.parse.times import TIME
from purerec.data.sample import UnsampledPart, write_part
from purerec.data.store import Store, StorePosition

_PART_ROWS = 500_000


def with_stored_events(export: Dataset, stores: Sequence[Store], until: Sequence[StorePosition]) -> Dataset:
    """
    Adds those that the export cannot have: the ones after its end, and those of a kind that it lacks.

    The store gives them in the order in which they came, so a user who is in several parts is a buyer in each.
    """
    if (unsampled := export.unsampled) is None:
        return export
    events, count = export.with_guests(), unsampled.count
    is_new = ~pl.col("kind").is_in(events["kind"].unique().implode())
    if (is_dated := "time" in events.columns) and len(events):
        is_new |= pl.col("time").cast(TIME) > events["time"].max()

    def new_events() -> Iterator[pl.DataFrame]:
        for store, position in zip(stores, until, strict=True):
            yield from (chunk.filter(is_new) for chunk in store.event_chunks(0, position.event))

    for rows in gathered(new_events(), _PART_ROWS):
        rows = rows.filter(~unsampled.sample.holds(rows["user_id"]))
        user, item = (pl.col(f"{role}_id").rank("dense").cast(pl.Int32).alias(role) - 1 for role in ("user", "item"))
        coded = rows.select(user, item, *[pl.col("time").cast(TIME)] * is_dated, "kind")
        write_part(UnsampledPart(coded, coded.clear(), rows["item_id"].unique().sort()), unsampled.folder, count)
        count += 1
    return replace(export, unsampled=replace(unsampled, count=count))
