"""Fitting the placements: tables count the earlier part of the log, and a head learns from the cases that follow."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TypeVar

import numpy as np
from scipy.special import expit

from purerec.response.features.text import NameTerms
from purerec.response.heads.boosting import Boosting
from purerec.response.heads.examples import Examples
from purerec.response.heads.fitting import fit_head
from purerec.response.heads.inference import Head
from purerec.response.histories import ItemLists
from purerec.response.placements.candidates import Sources
from purerec.response.placements.cases import Cases
from purerec.response.placements.content import Content
from purerec.response.placements.features import CONTEXT_FEATURES, FEATURES
from purerec.response.placements.model import ContextModel, ContextName, Finder, LearntPlacement, Placements
from purerec.response.placements.sequences import Activity, Sequences
from purerec.response.placements.similar import LIKENESS, SIMILAR_FEATURES
from purerec.response.placements.spreading import Queries
from purerec.response.placements.support import Task, find_tasks
from purerec.response.placements.table import ITEM_FEATURES, PairTable, count_pairs
from purerec.response.placements.together import MIN_AFFINITY
from purerec.response.placements.trimming import SlateShape
from purerec.response.retrieval.pools import value_weights
from purerec.response.search import RepeatFilter
from purerec.response.snapshot import Snapshot
from purerec.response.timeline import Timeline
from purerec.response.user_states import UserStates, states_of
from purerec.runtime.arrays import Floats32, Ints, Ints32
from purerec.runtime.progress import step
from purerec.runtime.threads import map_in_order

_WINDOW, _MAX_WINDOWS = 0.08, 5  # a window is this share of the log
_MAX_CASES = {"next": 60_000, "basket": 30_000, "similar": 10_000}
_HELD_OUT_SHARE, _MAX_HELD_OUT = 0.25, 4000
_ANONYMOUS_SHARE = 0.4  # of cases, those whose user's history is hidden
_BATCH, _QUOTA, _SLATE, _RANDOM_ITEMS = 256, 48, 10, 4
_MIN_KEPT, _KEPT_PER_STRENGTH, _SMALL_ORDER = 0.03, 8.0, 8
_CASES_PER_TREE, _MIN_TREES = 100, 40
_BOOSTING = {
    "next": Boosting(trees=350, learning_rate=0.25, feature_fraction=0.25),
    "basket": Boosting(trees=350, learning_rate=0.12, feature_fraction=0.5),
}
_MIN_REPEAT_SHARE = 0.02
# What a log too small to say otherwise is assumed to show, in logits per standard deviation.
_PRIOR = {
    "context_near": 0.5,
    "lead_near": 0.2,
    "company": 0.2,
    "popularity_recent": 0.2,
    "category_match": 0.1,
    "borrowed": 0.1,
}
_NEAR, _LEAD, _IN_CONTEXT = map(FEATURES.index, ("context_near", "lead_near", "context_count"))
_HAD, _HAD_SHARE = map(FEATURES.index, ("had", "had_share"))

Verdict = TypeVar("Verdict")


@dataclass(frozen=True)
class Validation:
    """Cases, and the placement as it stood before them: its table and its head have not learnt from them."""

    placement: ContextModel
    users: Ints  # rows of the snapshot, or -1 for a user whose history is hidden
    contexts: ItemLists
    targets: ItemLists
    queries: Queries = field(repr=False)

    def states(self, snapshot: Snapshot, start: int, stop: int) -> UserStates:
        """The users of those cases, each with the history that they had then."""
        starts, stops, item, time, kind = self.queries[:5]
        starts, stops = starts[start:stop], stops[start:stop]
        known = states_of(snapshot, self.users[start:stop])
        return known._replace(starts=starts, stops=stops, item=item, time=time, kind=kind, anonymous=starts == stops)


def fit_placements(
    timeline: Timeline, snapshot: Snapshot, names: NameTerms, seed: int, validate: Callable[[Validation], Verdict]
) -> tuple[Placements, dict[ContextName, Verdict]]:
    """Every placement that the log supports, and what `validate` made of each. `snapshot` is of the whole log."""
    with step("Learning from visits and orders"):
        activity = Activity.of(timeline, seed)
        tasks, reasons = find_tasks(activity)
        if not tasks:
            return Placements({}, reasons, {}, None), {}
        content, category = Content.of(timeline, snapshot, names), snapshot.item_category
        weights = value_weights(snapshot.item_value, snapshot.item_known)
        verdicts, learnt, tables = {}, {}, {}
        for table, counted in {task.table: task.counted for task in tasks.values()}.items():
            trainer = _Trainer(activity.paced_by(counted), counted, content, category, weights, seed)
            earlier = trainer.table_until(1 - _WINDOW)
            for name in (name for name, task in tasks.items() if task.table == table):
                held_out = trainer.fit(name, tasks[name], earlier)
                model = held_out.placement
                learnt[name] = LearntPlacement(model.meaning, model.repeats, model.head, table, model.min_affinity)
                verdicts[name] = validate(held_out)
            del earlier, held_out, model  # Free one table before the next is counted.
            tables[table] = trainer.table_until(1.0)
        return Placements({name: learnt[name] for name in tasks}, reasons, tables, content), verdicts


@dataclass(frozen=True)
class _Window:
    """Cases, with a table of the log before them."""

    table: PairTable
    cases: Cases
    users: Ints
    queries: Queries


@dataclass(frozen=True)
class _Trainer:
    """Fits the placements that share a pair table."""

    activity: Activity
    counted: Sequences
    content: Content
    category: Ints32
    weights: Floats32  # of the items, as in a plan with no rules
    seed: int

    def table_until(self, progress: float) -> PairTable:
        return count_pairs(self.activity, self.counted, len(self.category), progress)

    def fit(self, name: ContextName, task: Task, earlier: PairTable) -> Validation:
        """`earlier` counts the log before its latest window."""
        rng = np.random.default_rng(self.seed)
        windows = self._windows(name, task, earlier, rng)
        held_out = next(windows)
        train, cases = [], 0
        for window in windows:
            train += self._examples(name, window, rng)
            cases += len(window.users)
        if name == "similar":
            head, repeats = _similar_head(train, self.seed), True
        else:
            boosting = replace(_BOOSTING[name], trees=min(cases // _CASES_PER_TREE, _BOOSTING[name].trees))
            prior = {feature: _PRIOR.get(feature, 0.0) for feature in FEATURES}
            if boosting.trees < _MIN_TREES:
                head = fit_head(_with_equal_positives(train), prior, self.seed)
            else:
                validation = _with_equal_positives(self._examples(name, held_out, rng))
                head = fit_head(_with_equal_positives(train), prior, self.seed, boosting, validation)
            if name == "basket":
                head = _recalibrated(head, train, CONTEXT_FEATURES, min_slope=0.1, seed=self.seed)
            repeats = _repeats(train)
        placement = ContextModel(
            name, task.meaning, repeats, head, held_out.table, self.content, MIN_AFFINITY * (name == "basket")
        )
        return Validation(placement, held_out.users, held_out.cases.contexts, held_out.cases.targets, held_out.queries)

    def _windows(
        self, name: ContextName, task: Task, earlier: PairTable, rng: np.random.Generator
    ) -> Iterator[_Window]:
        """The held-out cases; then those to learn from, going back through the log until there are enough."""
        progress, wanted = self.activity.progress[task.cut.first_rows], _MAX_CASES[name]
        for stop, start in pairwise(1 - _WINDOW * np.arange(_MAX_WINDOWS + 1)):
            chosen = rng.permutation(np.flatnonzero((progress >= start) & (progress < stop)))
            table = earlier if stop == 1 else self.table_until(float(start))
            if stop == 1:
                # Whole sequences are held out, since the cases of one share their targets.
                held = min(int(np.ceil(_HELD_OUT_SHARE * len(chosen))), _MAX_HELD_OUT // 2)
                yield self._window(task, table, chosen[:held], _MAX_HELD_OUT, rng)
                chosen = chosen[held:]
            window = self._window(task, table, chosen, wanted, rng)
            yield window
            wanted -= len(window.users)
            if wanted < _MAX_CASES[name] / 4:
                return

    def _window(self, task: Task, table: PairTable, chosen: Ints, max_cases: int, rng: np.random.Generator) -> _Window:
        activity = self.activity
        cases = task.cases(activity, task.cut, chosen, max_cases, rng)
        rows = task.cut.first_rows[cases.sequence]
        starts, stops = activity.earlier_rows(rows)
        known = (stops > starts) & (rng.random(len(rows)) >= _ANONYMOUS_SHARE)
        history = starts, np.where(known, stops, starts), activity.item, activity.clock, activity.kind
        none = ItemLists.empty(len(rows))
        queries = Queries(*history, cases.contexts, none, none, int(RepeatFilter.NOTHING))
        return _Window(table, cases, np.where(known, activity.user[rows], -1).astype(np.int64), queries)

    def _examples(self, name: ContextName, window: _Window, rng: np.random.Generator) -> list[Examples]:
        """Candidates as a plan finds them, and some others, since rules and callers may ask about any item."""
        popularity = np.exp(window.table.item_features[:-1, ITEM_FEATURES.index("popularity_recent")])
        popular = np.argsort(-popularity * self.weights, kind="stable").astype(np.int32)
        quota = np.array([_QUOTA])
        sources = Sources(self.weights[None], quota, np.array([0, len(popular)]), popular, quota, 0)

        finder = Finder(name, window.table, self.content, self.category, borrows=name == "basket")

        def examples(task: tuple[int, np.random.Generator]) -> Examples:
            start, rng = task
            chosen = np.arange(start, min(start + _BATCH, len(window.users)))
            cases, queries = window.cases.take(chosen), window.queries
            others = rng.integers(len(popular), size=len(chosen) * _RANDOM_ITEMS, dtype=np.int32)
            queries = queries._replace(
                starts=queries.starts[chosen],
                stops=queries.stops[chosen],
                contexts=cases.contexts,
                included=ItemLists(np.arange(len(chosen) + 1) * _RANDOM_ITEMS, others),
                excluded=ItemLists.empty(len(chosen)),
            )
            found = finder.describe(sources, queries)
            if name == "similar":
                found = finder.most_alike(found, sources, queries, SlateShape(_SLATE, ()))
            label = cases.hits(found.lists)
            whole = Examples(found.features, label, np.ones(len(label)))
            return whole if name == "similar" else _thinned(whole, found.lists.user, cases, rng)

        starts = range(0, max(len(window.users), 1), _BATCH)
        return list(map_in_order(examples, zip(starts, rng.spawn(len(starts)), strict=True)))


def _thinned(examples: Examples, user: Ints, cases: Cases, rng: np.random.Generator) -> Examples:
    """Drop most unlikely candidates that were not chosen, and most lines of a large order. They teach little."""
    features, targets = examples.features, np.diff(cases.targets.offsets)
    kept_targets = np.minimum(1.0, _SMALL_ORDER / (targets + 2))
    strength = np.exp(features[_NEAR]) + np.exp(features[_LEAD]) / 2 + np.exp(features[_HAD_SHARE]) / 2
    wanted = np.maximum(_KEPT_PER_STRENGTH * strength + (features[_IN_CONTEXT] > 0), _MIN_KEPT)
    kept = np.minimum(wanted * max(targets @ kept_targets / max(len(targets), 1), 1) ** 0.5, 1.0, dtype=np.float64)
    return examples.thinned(np.where(examples.label, kept_targets[user], kept), rng)


def _with_equal_positives(parts: Sequence[Examples]) -> list[Examples]:
    """Give every positive a weight of 1, however large its order. Else wholesale orders would decide every ranking."""
    return [replace(part, weight=np.where(part.label, 1.0, part.weight)) for part in parts]


def _recalibrated(
    head: Head, parts: Sequence[Examples], of_context: Sequence[str], *, min_slope: float, seed: int
) -> Head:
    """A head that ranks each context's candidates as `head` does, with the odds that the examples show."""
    from scipy.optimize import brentq  # It is slow to import, and only a fit needs it.

    def logits_of(head: Head) -> Floats32:
        return np.concatenate([head.logit(part.features, len(part.label)) for part in parts])

    rows, logits = [head.features.index(name) for name in of_context], logits_of(head)
    examples = Examples.joined([replace(part, features=part.features[rows]) for part in parts])
    examples = replace(examples, features=np.vstack((logits, examples.features)))
    prior = {"logit": float(logits.std()) if len(logits) else 1.0} | dict.fromkeys(of_context, 0.0)
    fitted = fit_head([examples], prior, seed)
    slope = max(fitted.weights[0], np.float32(min_slope))
    weights = slope * head.weights
    weights[rows] += fitted.weights[1:]
    head = replace(head, intercept=0.0, weights=weights, leaves=slope * head.leaves)
    logits, hits = logits_of(head), examples.weight @ examples.label + 0.5

    def surplus(intercept: float) -> float:
        return float(examples.weight @ expit(logits + intercept) + 5 * expit(intercept) - hits)

    return replace(head, intercept=brentq(surplus, -1000, 1000))


def _repeats(parts: Sequence[Examples]) -> bool:
    """Whether enough of the chosen items were the user's own, or in the context already."""
    own = np.concatenate([part.features[[_HAD, _IN_CONTEXT]].max(axis=0)[part.label] > 0 for part in parts])
    return bool(own.sum() >= _MIN_REPEAT_SHARE * len(own))


def _similar_head(parts: Sequence[Examples], seed: int) -> Head:
    """The log sets only how steeply the chance rises with likeness, and it always rises."""
    bounded = fit_head(parts, dict.fromkeys(SIMILAR_FEATURES, 0.0), seed)
    likeness = replace(bounded, weights=np.array([LIKENESS.get(name, 0) for name in SIMILAR_FEATURES], np.float32))
    return _recalibrated(likeness, parts, SIMILAR_FEATURES[len(LIKENESS) :], min_slope=1.0, seed=seed)
