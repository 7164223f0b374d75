"""Fitting the response model: learn, from earlier horizons of the log, what predicts the next one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from scipy import sparse

from purerec.data import Kind, item_values
from purerec.response.building import take_snapshot
from purerec.response.embeddings.base import EmbeddingModel, Embeddings
from purerec.response.examples import Window
from purerec.response.features.table import FEATURES, ROW, USER, USER_FEATURES, feature_rows
from purerec.response.features.text import NameTerms, item_terms, nearest_anchors
from purerec.response.heads.boosting import Boosting
from purerec.response.heads.examples import Examples
from purerec.response.heads.fitting import fit_head
from purerec.response.heads.inference import Head
from purerec.response.histories import Outcomes
from purerec.response.next_items import NextItemLearner
from purerec.response.prices import fit_prices
from purerec.response.quantities import fit_quantities
from purerec.response.responder import Heads, Responder, Signal, StageHead
from purerec.response.snapshot import Snapshot
from purerec.response.timeline import Timeline
from purerec.runtime.arrays import Floats32
from purerec.runtime.errors import InputError
from purerec.runtime.progress import step

_MIN_REPEAT_SHARE = 0.02
_LARGE_LOG, _LARGE_UNTIMED_LOG = 5_000_000, 100_000
_MAX_WINDOWS, _MIN_PAST = 6, 0.2
_SLOPE_EXAMPLES = 100_000
# What a log too small to say otherwise is assumed to show, in logits per standard deviation.
_ENGAGEMENT_PRIOR = {
    "popularity_recent": 0.5,
    "affinity": 0.3,
    "near": 0.3,
    "lasting": 0.1,
    "category_lift": 0.1,
    "content_match": 0.3,
    "own_repeat_lift": 0.1,
}
_CLICK_PRIOR = {"item_click_rate": 0.4, "affinity": 0.2, "near": 0.2, "category_lift": 0.1}
_CONVERSION_PRIOR = {"item_conversion_rate": 0.3, "affinity": 0.1}
_ACTIVITY_PRIOR = {"user_recent": 0.5}


@dataclass(frozen=True)
class FitSettings:
    signal: Signal
    embedding: EmbeddingModel
    objective: str
    seed: int
    content_vectors: Floats32 | None = None  # (items, d) from the caller's text or image model


@dataclass(frozen=True)
class FittedResponse:
    responder: Responder
    # The same model as it would have been fitted one horizon earlier, and what then happened.
    validation: Responder
    validation_outcomes: Outcomes


@dataclass
class TrainingSet:
    """One head's examples: the parts of each window, the latest window last."""

    prior: Mapping[str, float]
    windows: list[list[Examples]] = field(default_factory=list)

    def fit(self, seed: int) -> tuple[Head, Head]:
        """A head that has not learnt from the latest window, which chooses the number of trees; and one that has."""
        earlier, latest = [part for parts in self.windows[:-1] for part in parts], self.windows[-1]
        held_out = fit_head(earlier, self.prior, seed, Boosting(), validation=latest)
        return held_out, fit_head(earlier + latest, self.prior, seed, Boosting(trees=len(held_out.leaves)))

    def fit_stages(self, seed: int) -> tuple[StageHead, StageHead]:
        held_out, final = self.fit(seed)
        return _with_slope(held_out, self.windows[-2]), _with_slope(final, self.windows[-1])


class _HeadTrainer:
    """Collects each window's examples for the heads that the log's signal calls for, and fits them."""

    def __init__(self, signal: Signal) -> None:
        no_prior = dict.fromkeys(FEATURES, 0.0)
        self.signal = signal
        self.activity = TrainingSet(dict.fromkeys(USER_FEATURES, 0.0) | _ACTIVITY_PRIOR)
        self.engagement = TrainingSet(no_prior | (_CLICK_PRIOR if signal.per_impression else _ENGAGEMENT_PRIOR))
        self.conversion = TrainingSet(no_prior | _CONVERSION_PRIOR)

    def add(self, window: Window, next_items: NextItemLearner) -> Window:
        """The first window also tests the next-item features. It is returned without them if they do not help."""
        examples = window.engagement_examples()
        if next_items.active and not self.engagement.windows and not next_items.validate(examples):
            window = replace(window, snapshot=next_items.added_to(window.snapshot))
            examples = window.engagement_examples()
        self.engagement.windows.append(examples)
        if self.signal.funnel:
            self.conversion.windows.append(window.conversion_examples())
        if not self.signal.per_impression:
            self.activity.windows.append([window.activity_examples()])
        return window

    def fit(self, seed: int) -> tuple[Heads, Heads]:
        """Those that have not learnt from the latest window, and those that have."""
        activity = self.activity.fit(seed) if self.activity.windows else (None, None)
        conversion = self.conversion.fit_stages(seed) if self.conversion.windows else (None, None)
        held_out, final = map(Heads, activity, self.engagement.fit_stages(seed), conversion)
        return held_out, final


def read_signal(timeline: Timeline, earns_money: bool, repeats: bool | None) -> Signal:
    """`repeats=None` allows them where users come back to items."""
    events = timeline.dataset.events
    kinds = set(events["kind"].unique())
    funnel = earns_money and Kind.PURCHASE in kinds and bool(kinds & {Kind.CLICK, Kind.CART})
    if repeats is None:
        counted = [Kind.PURCHASE] if funnel else [Kind.CLICK, Kind.CART, Kind.PURCHASE]
        repeats = _repeat_share(timeline, events.filter(pl.col("kind").is_in(counted))) >= _MIN_REPEAT_SHARE
    return Signal(per_impression=Kind.IMPRESSION in kinds, funnel=funnel, repeats=repeats)


def _repeat_share(timeline: Timeline, events: pl.DataFrame) -> float:
    """The share of pairs that recur on a later visit. A sample of users is enough to tell."""
    sample = events.filter(pl.col("user") % (len(events) // _LARGE_LOG + 1) == 0)
    clock = pl.col("clock")
    recurs = clock.max() - clock.min() > 0.01 if timeline.horizon else pl.len() > pl.col("kind").n_unique()
    return sample.group_by("user", "item").agg(recurs=recurs).select(pl.col("recurs").mean()).item() or 0.0


def fit_responder(timeline: Timeline, names: NameTerms, settings: FitSettings) -> FittedResponse:
    signal, rng = settings.signal, np.random.default_rng(settings.seed)
    values, prices = item_values(timeline.dataset, settings.objective), None
    if settings.objective != "engagement":
        prices, usual = fit_prices(timeline.dataset, timed=bool(timeline.clock))
        items = timeline.dataset.items.with_columns(
            price=pl.lit(pl.Series(usual, nan_to_null=True)).fill_null(pl.col("price"))
        )
        timeline = replace(timeline, dataset=replace(timeline.dataset, items=items))
    anchors = None if settings.content_vectors is None else nearest_anchors(settings.content_vectors)
    terms, windows = item_terms(timeline.dataset.items, names, anchors), window_count(timeline)
    embeddings, trainer, next_items = None, _HeadTrainer(signal), NextItemLearner.of(timeline, settings.seed)
    with step("Learning from earlier periods", windows) as advance:
        for horizons_ago in range(windows, 0, -1):
            window = None  # Free the last snapshot before the next is built.
            snapshot = next_items.added_to(_snapshot(timeline, horizons_ago, settings, terms, embeddings))
            later = timeline.next_horizon(horizons_ago)
            window = Window(snapshot, Outcomes.of(later), timeline.in_order(later, horizons_ago), signal, rng)
            embeddings = snapshot.embeddings
            del snapshot
            window = trainer.add(window, next_items)
            advance(1)
    assert window
    with step("Calibrating the response"):
        held_out, final = trainer.fit(settings.seed)
    del trainer, later  # Free the examples before the largest snapshot is built.
    with step("Embedding users and items"):
        snapshot = next_items.added_to(_snapshot(timeline, 0, settings, terms, embeddings))
        snapshot = replace(snapshot, item_value=values, prices=prices, item_anchors=anchors)
    return FittedResponse(
        Responder(signal, snapshot, final), Responder(signal, window.snapshot, held_out), window.outcomes
    )


def window_count(timeline: Timeline) -> int:
    """More windows teach what lasts from one horizon to the next. Each needs a fair part of the log before it."""
    clock = timeline.dataset.events["clock"]
    # Without times nothing changes from one to the next, and an earlier window is only a thinner log.
    limit = _MAX_WINDOWS if len(clock) <= (_LARGE_LOG if timeline.clock else _LARGE_UNTIMED_LOG) else 2
    return max(sum((clock <= -ago).sum() >= _MIN_PAST * len(clock) for ago in range(1, limit + 1)), 2)


def _snapshot(
    timeline: Timeline, horizons_ago: int, settings: FitSettings, terms: sparse.csr_matrix, earlier: Embeddings | None
) -> Snapshot:
    past = timeline.past(horizons_ago)
    histories = timeline.histories(past, horizons_ago)
    try:
        values = item_values(past, settings.objective)
    except InputError:  # This part of the log has no prices yet.
        values = np.ones(len(past.items))
    unsampled = timeline.unsampled.items[horizons_ago] if timeline.unsampled else None
    embeddings, guests = settings.embedding.fit(past, histories, earlier), timeline.guest_histories(past, horizons_ago)
    snapshot = take_snapshot(
        past, histories, embeddings, values, terms=terms, year=timeline.year, guests=guests, unsampled=unsampled
    )
    # Only the last two snapshots make slates: one for validation, and one for use.
    if settings.objective == "engagement" or horizons_ago > 1:
        return snapshot
    return replace(snapshot, quantities=fit_quantities(past))


def _with_slope(head: Head, parts: list[Examples]) -> StageHead:
    """The embedding's part of the logit: its least-squares slope on affinity, among like users.

    The head's own weight would understate it, since neighbours and categories say much of what affinity says.
    """
    examples = Examples.sampled(parts, _SLOPE_EXAMPLES, np.random.default_rng(0))
    features, root_weight = examples.features, np.sqrt(examples.weight)
    if not len(root_weight):
        return StageHead(head, 0.0)
    design = np.vstack((features[[ROW.affinity, ROW.seen, *feature_rows(USER)]], np.ones(len(root_weight))))
    logits = head.logit(features, len(root_weight))
    slopes = np.linalg.lstsq((design * root_weight).T, logits * root_weight, rcond=1e-6)[0]
    return StageHead(head, max(float(slopes[0]), 0.0))
