"""Replaying the placements that have a context, on visits and orders that the model has not seen."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import cast

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from purerec.evaluation.baselines.cooccurrence import context_baselines, with_contexts
from purerec.evaluation.baselines.ranking import Interactions, SlateLimits, SlateQueries
from purerec.evaluation.replay.diagnostics import calibrate_cases
from purerec.evaluation.replay.scoring import Money, named_plans, score
from purerec.evaluation.replay.split import Split, TestSet, ground_truth
from purerec.evaluation.replay.tables import PlacementTable
from purerec.recommender import Plan, ResolvedQuery
from purerec.response import ItemLists, RepeatFilter, Timeline
from purerec.response.placements import Activity, Cases, ContextName, find_tasks
from purerec.runtime.progress import step

MAX_CASES = 5_000
_DESCRIPTIONS = {
    "next": "Given the start of a held-out visit, a hit is the item that came next.",
    "basket": "Given some items of a held-out order, a hit is one of its others.",
    "similar": "Given one item, a hit is one that its user went on to choose. Baselines often lead here, since "
    "hits reward what is popular or goes with the item, and this placement shows what is like it.",
}


def replay_placements(
    plans: Collection[Plan], split: Split, log: Interactions, money: Money, seed: int
) -> Iterator[tuple[ContextName, PlacementTable | None]]:
    """Each placement's scores, or None where nothing held out makes a case.

    The cases are cut as the model's own were, so what follows a context is what `response` speaks of.
    """
    if not plans:
        return
    of_users = replace(split.cases, guests=split.cases.guests.clear())
    earlier, later = (Activity.of(Timeline.of(part, seed), seed) for part in (split.train, of_users))
    tasks = find_tasks(earlier)[0]
    for plan in plans:
        name = cast(ContextName, plan.placement.name)
        model, task = plan.model, tasks[name]
        with step(f"Replaying the placement {name}"):
            sequences = task.sequences(later)
            chosen = np.flatnonzero(split.is_held_out(later, sequences.first_rows))
            cases = with_contexts(task.cases(later, sequences, chosen, MAX_CASES, np.random.default_rng(seed)))
            if not len(cases.sequence):
                yield name, None
                continue
            user_ids = split.cases.users["user_id"].gather(later.user[sequences.first_rows[cases.sequence]])
            shows_context = not plan.placement.beside_context and plan.repeat_filter != RepeatFilter.SEEN
            test = _test_set(
                plan, replace(log, repeat_filter=plan.repeat_filter), split, cases, user_ids, shows_context, money
            )
            # The model may know more items than the training log, such as those with embeddings of a caller's own.
            rows = model.catalogue.item_rows(split.train.items["item_id"]).astype(np.int32)
            training = replace(earlier, item=rows[earlier.item])
            baselines = context_baselines(training, task, test.queries, shows_context, money.values_if_any, seed)
            measures = money.measures(model.objective, recall="recall", hits="hits")
            table = score(test, named_plans(plan), dict(baselines.slates(test.queries)), measures).table
            scores = PlacementTable(
                **vars(table),
                cases=len(user_ids),
                description=_DESCRIPTIONS[name],
                meaning=plan.placement.meaning,
                influence=plan.settings.influence,
                calibration=calibrate_cases(plan, test),
                tuning=baselines.settings,
            )
        yield name, scores


def _test_set(
    plan: Plan, log: Interactions, split: Split, cases: Cases, user_ids: pl.Series, shows_context: bool, money: Money
) -> TestSet:
    model, limits, item_ids = plan.model, SlateLimits.of(plan), split.cases.items["item_id"]
    rows, item_rows = model.catalogue.user_rows(user_ids), model.catalogue.item_rows(item_ids)
    items = item_rows[cases.contexts.items]
    contexts = ItemLists.from_pairs(cases.contexts.user[items >= 0], items[items >= 0], len(rows))
    beside = csr_array((len(rows), log.shape[1]), dtype=np.bool_) if shows_context else limits.relatives(contexts)
    queries = SlateQueries(rows, log.barred(rows) + beside, limits, contexts)
    case, item = np.unique([cases.targets.user, cases.targets.items], axis=1)
    seen = log.of_users(rows).pairs()[rows] + replace(limits, family=None).relatives(contexts)
    earned = money.values[item_rows[item]] * model.snapshot.quantity_factors(rows[case], item_rows[item])
    truth = ground_truth(queries, case, item_rows[item], earned, seen)
    listed = np.split(item_ids.to_numpy()[cases.contexts.items], cases.contexts.offsets[1:-1])
    query = ResolvedQuery.of_cases(model, user_ids, [context.tolist() for context in listed], model.end)
    units = user_ids.rank("dense").to_numpy().astype(np.int64) - 1
    return TestSet(query, user_ids.n_unique(), queries, replace(truth, unit=units))
