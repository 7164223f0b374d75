"""Choosing each placement's caution about long shots, on a period that its model has not learnt from."""

from dataclasses import replace

import numpy as np
import polars as pl

from purerec.recommender.item_lists import sliced
from purerec.recommender.model import Model
from purerec.recommender.plan import Plan
from purerec.recommender.queries import BATCH_USERS, Batch
from purerec.response import HeldOut, ItemLists, Outcomes, Scores, choose_caution
from purerec.response.placements import Placements, Validation
from purerec.runtime.arrays import Flags

_MAX_CASES = 4000


def caution_in_home(model: Model, outcomes: Outcomes, seed: int) -> float:
    """`model` was fitted before `outcomes`."""
    outcomes = outcomes.where(outcomes.purchased if model.funnel else outcomes.clicks > 0)
    users = np.sort(np.random.default_rng(seed).permutation(np.unique(outcomes.user))[:_MAX_CASES])
    plan = model.plan(lift=False)

    def held_out(batch: Batch) -> HeldOut:
        scores = plan.candidates(batch)
        return _held_out(plan, batch, scores, outcomes.rows(batch.rows, scores.lists) >= 0)

    return choose_caution(list(plan.resolve(model.users["user_id"].gather(users)).job(held_out).run()))


def caution_in_context(model: Model, cases: Validation) -> float:
    """As for home, on visits or orders."""
    model = replace(model, placement_models=Placements.of(cases.placement))
    plan, count, batches = model.plan(placement=cases.placement.name, lift=False), min(_MAX_CASES, len(cases.users)), []
    for start in range(0, count, BATCH_USERS):
        stop = min(start + BATCH_USERS, count)
        context, targets = (ItemLists(*sliced(lists, start, stop)) for lists in (cases.contexts, cases.targets))
        user_ids, states = pl.Series([""] * (stop - start)), cases.states(model.snapshot, start, stop)
        batch = Batch(user_ids, cases.users[start:stop], states, context, excluded=ItemLists.empty(stop - start))
        scores = plan.candidates(batch)
        batches.append(_held_out(plan, batch, scores, scores.lists.among(targets)))
    return choose_caution(batches)


def _held_out(plan: Plan, batch: Batch, scores: Scores, hit: Flags) -> HeldOut:
    return HeldOut(scores.lists, scores.response, plan.model.snapshot.values(batch.rows, scores.lists), hit)
