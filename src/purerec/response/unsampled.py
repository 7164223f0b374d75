"""Counting items over the users whom a fit's sample leaves out."""

from dataclasses import replace

import numpy as np
import polars as pl

from purerec.data import Dataset, Kind, UnsampledPart, in_canonical_order
from purerec.response.item_counts import ItemCounts
from purerec.response.item_trends import Buyers
from purerec.response.timeline import Timeline, UnsampledCounts
from purerec.response.training import window_count
from purerec.runtime.progress import step


def with_unsampled(timeline: Timeline, seed: int) -> Timeline:
    """With the counts of the rest of its log, as they stood at each moment that the fit takes a snapshot of."""
    if (unsampled := timeline.dataset.unsampled) is None:
        return timeline
    items = len(timeline.dataset.items)
    counts = {ago: ItemCounts.empty(items) for ago in range(window_count(timeline) + 1)}
    buyers = np.zeros((len(Buyers._fields), items))
    with step("Counting items over everyone", unsampled.count) as advance:
        for number, part in enumerate(unsampled):
            if len((dataset := _as_dataset(part, timeline.dataset)).events) or len(dataset.guests):
                others = Timeline.of(dataset, seed + number + 1, like=timeline)
                buyers += Buyers.of(others)
                for ago, total in counts.items():
                    past = others.past(ago)
                    shown = past.events["item"].filter(past.events["kind"] == Kind.IMPRESSION).to_numpy()
                    histories = others.histories(past, ago), others.guest_histories(past, ago)
                    total.add(*histories, np.bincount(shown, minlength=items), timeline.year)
            advance(1)
    return replace(timeline, unsampled=UnsampledCounts(counts, buyers))


def _as_dataset(part: UnsampledPart, sample: Dataset) -> Dataset:
    rows = pl.Series(sample.item_table.find(part.item_ids).rows, dtype=pl.Int32)
    events, guests = (
        in_canonical_order(own.with_columns(item=rows.gather(own["item"])).filter(pl.col("item") >= 0))
        for own in (part.events, part.guests)
    )
    users = pl.DataFrame({"row": np.arange(events["user"].to_numpy().max(initial=-1) + 1)})
    return Dataset(events, users, sample.items, guests=guests)
