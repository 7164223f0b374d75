"""The baselines of a placement with a context: popularity, and counts of items that occur together."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import csr_array

from purerec.evaluation.baselines.ranking import ItemScores, SlateLimits, SlateQueries, pairs_matrix
from purerec.evaluation.baselines.tuning import POPULARITY, TUNING_QUERIES, Baselines, Ranker, Tuner
from purerec.response import ItemLists
from purerec.response.placements import Activity, Cases, Sequences, Task
from purerec.runtime.arrays import Floats, Ints

COOCCURRENCE = "co-occurrence"
# A tie goes to the first value.
_HALF_LIVES = (0.1, 0.02, 0.5)  # of popularity, as shares of the log
_SETTINGS = {"decay": (0.6, 0.2, 1.0), "damping": (0.0, 0.25, 0.5), "revisit": (0.0, 0.1, 1.0)}
_VALIDATED_FROM = 0.9  # of the log
_NEIGHBOURS, _FARTHEST_STEP, _ITEMS_AT_ONCE = 200, 10, 500


@dataclass(frozen=True)
class _Cooccurrence:
    """
    shares: (items, items) of each item's pairs, the share that it has with each other item.
    settings: any of these three.
    decay: the weight of a context's item against that of the one after it.
    damping: the power of an item's own count by which its score is divided.
    revisit: what a context's item adds to its own score.
    """

    shares: csr_array
    counts: np.ndarray
    settings: Mapping[str, float] = field(default_factory=dict)

    def scores(self, queries: SlateQueries, weights: Floats) -> ItemScores:
        assert queries.contexts is not None
        (offsets, items), query = queries.contexts, queries.contexts.user
        age = offsets[query + 1] - 1 - np.arange(len(items))
        context = csr_array((self.settings.get("decay", 1.0) ** age, (query, items)), queries.barred.shape)
        damped = (context @ self.shares) * (self.counts / self.counts.mean()) ** -self.settings.get("damping", 0.0)
        found = (damped + self.settings.get("revisit", 0.0) * context).tocoo()
        return ItemScores(found.row, found.col, found.data * weights[found.col])


def context_baselines(
    activity: Activity, task: Task, queries: SlateQueries, shows_context: bool, values: Floats | None, seed: int
) -> Baselines:
    """Counted for the contexts of `queries`. `activity` is the training log, whose last tenth chooses the settings.

    shows_context: whether a slate may hold an item of its own context.
    """
    assert queries.contexts is not None
    items, earlier = queries.barred.shape[1], activity.progress[task.counted.rows] < _VALIDATED_FROM
    chosen = np.flatnonzero(activity.progress[task.cut.first_rows] >= _VALIDATED_FROM)
    cases = with_contexts(task.cases(activity, task.cut, chosen, TUNING_QUERIES, np.random.default_rng(seed)))
    tuner, past = _tuner(cases, queries.limits, shows_context, values), task.counted.where(earlier)

    rankers = [Ranker(None, _popularity(activity, past, items, half_life)) for half_life in _HALF_LIVES]
    best, power = tuner.best(rankers)
    settings = {POPULARITY: {"half_life": _HALF_LIVES[best], "power": power}}
    past_popularity, popularity = (
        rankers[best].popularity,
        _popularity(activity, task.counted, items, _HALF_LIVES[best]),
    )

    counted, tuned = _count(activity, past, cases.contexts, items), dict[str, float]()
    for name, options in _SETTINGS.items():
        if name == "damping" or (task.counted.ordered if name == "decay" else shows_context):
            hits = [
                tuner.total_hits(Ranker(replace(counted, settings=tuned | {name: one}), past_popularity))
                for one in options
            ]
            tuned[name] = options[np.argmax(hits)]
    settings[COOCCURRENCE] = tuned | {
        "power": tuner.best([Ranker(replace(counted, settings=tuned), past_popularity)])[1]
    }
    final = replace(_count(activity, task.counted, queries.contexts, items), settings=tuned)
    return Baselines({POPULARITY: Ranker(None, popularity), COOCCURRENCE: Ranker(final, popularity)}, settings, values)


def with_contexts(cases: Cases) -> Cases:
    return cases.take(np.flatnonzero(np.diff(cases.contexts.offsets)))


def _tuner(cases: Cases, limits: SlateLimits, shows_context: bool, values: Floats | None) -> Tuner:
    shape = len(cases.sequence), len(limits.eligible)
    barred = csr_array(shape, dtype=np.bool_) if shows_context else limits.relatives(cases.contexts)
    queries = SlateQueries(np.full(shape[0], -1), barred, limits, cases.contexts)
    return Tuner(queries, pairs_matrix(cases.targets.user, cases.targets.items, shape), values)


def _popularity(activity: Activity, sequences: Sequences, items: int, half_life: float) -> Floats:
    """Without times, all events count alike."""
    weights = None if activity.time is None else np.exp2((activity.progress[sequences.rows] - 1.0) / half_life)
    return np.bincount(activity.item[sequences.rows], weights, items).astype(np.float64)


def _count(activity: Activity, sequences: Sequences, contexts: ItemLists, items: int) -> _Cooccurrence:
    """Only the rows of the contexts' items are counted, a few at a time, and each keeps its largest entries."""
    item, sequence = activity.item[sequences.rows], np.repeat(np.arange(len(sequences.sizes)), sequences.sizes)
    if sequences.ordered:
        occurrences = csr_array((np.ones(len(item), np.float32), (item, np.arange(len(item)))), (items, len(item)))
    else:
        # A large order says less about any two of its items.
        weights = sequences.sizes[sequence].astype(np.float32) ** -0.25
        occurrences = csr_array((weights, (item, sequence)), (items, len(sequences.sizes)))
        members = occurrences.T.tocsr()
    wanted, parts = np.unique(contexts.items), [(np.zeros(0), np.zeros(0, np.int32), np.zeros(0, np.int32))]
    for start in range(0, len(wanted), _ITEMS_AT_ONCE):
        block = wanted[start : start + _ITEMS_AT_ONCE]
        pairs = (
            _nearby(occurrences[block], item, sequence, items) if sequences.ordered else occurrences[block] @ members
        )
        for own, first, last in zip(block, pairs.indptr, pairs.indptr[1:], strict=False):
            others, counts = pairs.indices[first:last], pairs.data[first:last]
            counts = counts if sequences.ordered else counts * (others != own)
            kept = np.argsort(-counts, kind="stable")[:_NEIGHBOURS]
            parts.append((counts[kept] / (counts.sum() or 1.0), np.full(len(kept), own), others[kept]))
    shares, *places = map(np.concatenate, zip(*parts, strict=True))
    return _Cooccurrence(csr_array((shares, tuple(places)), (items, items)), 1.0 + np.bincount(item, minlength=items))


def _nearby(steps: csr_array, item: np.ndarray, sequence: Ints, items: int) -> csr_array:
    """For each row of `steps`, the items near those steps in their visits, weighted by 1 / distance. Earlier ones
    count half."""
    (row, step), total = steps.tocoo().coords, csr_array((steps.shape[0], items))
    for distance in (*range(-_FARTHEST_STEP, 0), *range(1, _FARTHEST_STEP + 1)):
        there = np.clip(step + distance, 0, len(item) - 1)
        near = (there == step + distance) & (sequence[there] == sequence[step])
        weights = np.full(near.sum(), (1.0 if distance > 0 else 0.5) / abs(distance))
        total += csr_array((weights, (row[near], item[there[near]])), total.shape)
    return total
