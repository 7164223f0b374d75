"""What sells best, what is rising and what is new, for everyone alike ("Lists" in docs/method.md)."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import bdtrc, xlogy

from purerec.data import Kind, net_events
from purerec.response.timeline import Timeline
from purerec.runtime.arrays import Floats

_HALF_LIFE = 0.5  # of a sale, in horizons
_RECENT = 0.25  # horizons. A trend sets these against the whole horizon before them
# A rise must still be significant without a few of its buyers, so that a few bots cannot make one.
_DISCOUNTED_BUYERS, _DISCOUNTED_LEVEL = 5, 0.05
_FALSE_DISCOVERY_RATE = 0.1
_LAUNCH_LEVEL = 0.001


class Buyers(NamedTuple):
    """(items,) each. A buyer counts once however much they buy, and a guest's order counts as a buyer."""

    fading: Floats
    recent: Floats
    before: Floats

    @classmethod
    def of(cls, timeline: Timeline) -> "Buyers":
        sales, clock = _sales(timeline), pl.col("clock") if timeline.horizon else pl.lit(0.0)
        pairs = sales.group_by("user", "item", maintain_order=True).agg(  # The sums must not vary in their last bit.
            latest=clock.max(), before=clock.is_between(-_RECENT - 1, -_RECENT).any()
        )
        item, latest, before = (pairs[name].to_numpy() for name in ("item", "latest", "before"))
        weights = np.exp2(latest / _HALF_LIFE), latest > -_RECENT, before
        counts = np.array([np.bincount(item, weight, len(timeline.dataset.items)) for weight in weights], np.float64)
        return cls(*(counts + timeline.unsampled.buyers if timeline.unsampled else counts))


def rises(recent: Floats, before: Floats) -> Floats:
    """(items,) The log likelihood ratio of each item's rise in its share of buyers, or 0 if chance explains it."""
    if not (recent.any() and before.any()):
        return np.zeros(len(recent))
    share = recent.sum() / (recent.sum() + before.sum())
    tested = np.flatnonzero(recent > _DISCOUNTED_BUYERS)
    now, earlier = recent[tested].astype(np.int64), before[tested].astype(np.int64)
    # Benjamini and Hochberg's procedure, since among thousands of items some always rise by chance.
    ranked = np.sort(chances := bdtrc(now - 1, now + earlier, share))
    levels = (
        _FALSE_DISCOVERY_RATE * np.arange(1, len(ranked) + 1) / np.count_nonzero(recent + before > _DISCOUNTED_BUYERS)
    )
    now -= _DISCOUNTED_BUYERS
    total = now + earlier
    rising = (chances <= ranked[ranked <= levels].max(initial=-1)) & (bdtrc(now - 1, total, share) < _DISCOUNTED_LEVEL)
    ratio = xlogy(now, now / (total * share)) + xlogy(earlier, earlier / (total * (1 - share)))
    return np.bincount(tested, ratio * rising, len(recent)).astype(np.float64)


def launch_times(timeline: Timeline) -> Floats:
    """(items,) When each first had an event, on the log's clock, or NaN unless that shows a launch.

    An item that was there all along would hardly have all its users in the end of the log.
    """
    events, launched = timeline.dataset.with_guests(), np.full(len(timeline.dataset.items), np.nan)
    if timeline.horizon is None or events.is_empty():
        return launched
    items = events.group_by("item").agg(first=pl.col("clock").min(), users=pl.col("user").n_unique())
    item, first, users = (items[name].to_numpy() for name in ("item", "first", "users"))
    if timeline.unsampled:
        others = timeline.unsampled.items[0]
        users = users + others.buyers[item]
        first = np.minimum(first, others.earliest[item])
    sample = np.sort(events["clock"].gather_every(len(events) // 1_000_000 + 1).to_numpy())
    later_share = 1 - sample.searchsorted(first) / len(sample)
    is_launch = (later_share**users < _LAUNCH_LEVEL) & (users > 1)
    launched[item[is_launch]] = first[is_launch]
    return launched


def _sales(timeline: Timeline) -> pl.DataFrame:
    """The purchases that were kept or, in a log with none, its strongest kind of event."""
    events = net_events(timeline.dataset.with_guests())
    return events.filter(pl.col("kind") == pl.col("kind").max(), pl.col("kind") != Kind.IMPRESSION)
