"""Fitting the response model: learn, from earlier horizons of the log, what predicts the next one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from purerec.data import Dataset, Kind
from purerec.response.embeddings.base import Embeddings
from purerec.response.examples import Outcomes, Window
from purerec.response.features.pairs import AFFINITY, FEATURES, SEEN, USER_FEATURES
from purerec.response.heads.fitting import Examples, fit_head
from purerec.response.heads.inference import Head
from purerec.response.responder import Heads, Responder, Signal, StageHead
from purerec.response.snapshot import Snapshot, take_snapshot
from purerec.response.timeline import Histories, Timeline
from purerec.runtime.arrays import Floats
from purerec.runtime.progress import step

# (the log so far, its histories, the embeddings of the snapshot before) -> embeddings
Embedder = Callable[[Dataset, Histories, Embeddings | None], Embeddings]

_LEAST_REPEAT_SHARE = 0.02
_LARGE_LOG = 5_000_000
_MOST_WINDOWS, _LEAST_PAST = 6, 0.2
_SLOPE_EXAMPLES = 100_000
# What a log too small to say otherwise is assumed to show, in logits per standard deviation.
_ENGAGEMENT_PRIOR = {"popularity_recent": 0.5, "affinity": 0.3, "near": 0.3, "lasting": 0.1, "category_lift": 0.1}
_CLICK_PRIOR = {"item_click_rate": 0.4, "affinity": 0.2, "near": 0.2, "category_lift": 0.1}
_CONVERSION_PRIOR = {"item_conversion_rate": 0.3, "affinity": 0.1}
_ACTIVITY_PRIOR = {"user_recent": 0.5}


@dataclass(frozen=True)
class Recipe:
    signal: Signal
    embed: Embedder
    values: Callable[[Dataset], Floats]
    seed: int


@dataclass(frozen=True)
class Fitted:
    responder: Responder
    # The same model as it would have been fitted one horizon earlier, and what then happened.
    validation: Responder
    validation_outcomes: Outcomes


@dataclass
class TrainingSet:
    """One head's examples, a part for each window, the latest last."""

    prior: Floats
    parts: list[Examples] = field(default_factory=list)

    def fit(self, seed: int) -> tuple[Head, Head]:
        """A head that has not learnt from the latest window, which chooses the number of trees; and one that has."""
        *earlier, latest = self.parts
        held_out = fit_head(Examples.joined(earlier), self.prior, latest, seed)
        return held_out, fit_head(Examples.joined(self.parts), self.prior, len(held_out.leaves), seed)

    def fit_stages(self, seed: int) -> tuple[StageHead, StageHead]:
        held_out, final = self.fit(seed)
        return _with_slope(held_out, self.parts[-2]), _with_slope(final, self.parts[-1])


def read_signal(timeline: Timeline, earns_money: bool, repeats: bool | None) -> Signal:
    """`repeats=None` allows them where users come back to items."""
    events = timeline.dataset.events
    kinds = set(events["kind"].unique())
    funnel = earns_money and Kind.PURCHASE in kinds and bool(kinds & {Kind.CLICK, Kind.CART})
    if repeats is None:
        counted = [Kind.PURCHASE] if funnel else [Kind.CLICK, Kind.CART, Kind.PURCHASE]
        repeats = _repeat_share(timeline, events.filter(pl.col("kind").is_in(counted))) >= _LEAST_REPEAT_SHARE
    return Signal(per_impression=Kind.IMPRESSION in kinds, funnel=funnel, repeats=repeats)


def _repeat_share(timeline: Timeline, events: pl.DataFrame) -> float:
    """The share of pairs that recur on a later visit. A sample of users is enough to tell."""
    sample = events.filter(pl.col("user") % (len(events) // _LARGE_LOG + 1) == 0)
    clock = pl.col("clock")
    recurs = clock.max() - clock.min() > 0.01 if timeline.horizon else pl.len() > pl.col("kind").n_unique()
    return sample.group_by("user", "item").agg(recurs=recurs).select(pl.col("recurs").mean()).item() or 0.0


def fit_responder(timeline: Timeline, recipe: Recipe) -> Fitted:
    signal, rng = recipe.signal, np.random.default_rng(recipe.seed)
    activity = TrainingSet(_prior(USER_FEATURES, _ACTIVITY_PRIOR))
    engagement = TrainingSet(_prior(FEATURES, _CLICK_PRIOR if signal.per_impression else _ENGAGEMENT_PRIOR))
    conversion = TrainingSet(_prior(FEATURES, _CONVERSION_PRIOR))
    windows = _window_count(timeline)
    embeddings = None
    with step("Learning from earlier periods", windows) as advance:
        for horizons_ago in range(windows, 0, -1):
            window = None  # Free the last snapshot before the next is built.
            snapshot = _snapshot(timeline, horizons_ago, recipe, embeddings)
            window = Window(snapshot, Outcomes.of(timeline.next_horizon(horizons_ago)), signal, rng)
            embeddings = snapshot.embeddings
            del snapshot
            engagement.parts.append(window.engagement_examples())
            if signal.funnel:
                conversion.parts.append(window.conversion_examples())
            if not signal.per_impression:
                activity.parts.append(window.activity_examples())
            advance(1)
    assert window
    with step("Calibrating the response"):
        held_out, final = (
            Heads(*heads)
            for heads in zip(
                activity.fit(recipe.seed) if activity.parts else (None, None),
                engagement.fit_stages(recipe.seed),
                conversion.fit_stages(recipe.seed) if conversion.parts else (None, None),
                strict=True,
            )
        )
    with step("Embedding users and items"):
        responder = Responder(signal, _snapshot(timeline, 0, recipe, embeddings), final)
    return Fitted(responder, Responder(signal, window.snapshot, held_out), window.outcomes)


def _window_count(timeline: Timeline) -> int:
    """More windows teach what lasts from one horizon to the next. Each needs a fair part of the log before it."""
    clock = timeline.dataset.events["clock"]
    most = _MOST_WINDOWS if len(clock) <= _LARGE_LOG else 2
    return max(sum((clock <= -ago).sum() >= _LEAST_PAST * len(clock) for ago in range(1, most + 1)), 2)


def _snapshot(timeline: Timeline, horizons_ago: int, recipe: Recipe, earlier: Embeddings | None) -> Snapshot:
    past = timeline.past(horizons_ago)
    histories = timeline.histories(past, horizons_ago)
    return take_snapshot(past, histories, recipe.embed(past, histories, earlier), recipe.values(past))


def _prior(names: Sequence[str], weights: Mapping[str, float]) -> Floats:
    prior = np.zeros(len(names))
    prior[[names.index(name) for name in weights]] = list(weights.values())
    return prior


def _with_slope(head: Head, examples: Examples) -> StageHead:
    """The embedding's part of the logit: its least-squares slope on affinity, among like users.

    The head's own weight would understate it, since neighbours and categories say much of what affinity says.
    """
    sample = slice(None, None, len(examples.label) // _SLOPE_EXAMPLES + 1)
    features, root_weight = np.ascontiguousarray(examples.features[:, sample]), np.sqrt(examples.weight[sample])
    if not len(root_weight):
        return StageHead(head, 0.0)
    design = np.vstack((features[[AFFINITY, SEEN]], features[-len(USER_FEATURES) :], np.ones(len(root_weight))))
    logits = head.logit(features, len(root_weight))
    slopes = np.linalg.lstsq((design * root_weight).T, logits * root_weight, rcond=1e-6)[0]
    return StageHead(head, max(float(slopes[0]), 0.0))
