"""How much of the display effect to count on before an experiment has measured it ("Influence" in docs/method.md)."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import polars as pl

from purerec.metrics import ratio_interval
from purerec.recommender.fitted import InfluenceChoice
from purerec.recommender.item_lists import sliced
from purerec.recommender.model import Model
from purerec.recommender.pipeline import Solved
from purerec.recommender.plan import Plan
from purerec.recommender.queries import BATCH_USERS, Batch
from purerec.response import ItemLists, Outcomes
from purerec.response.placements import Placements, Validation
from purerec.runtime.arrays import Flags, Floats

_LEVELS = (0.05, 0.1, 0.25, 0.5, 1.0)
_TOLERATED_LOSS = 0.01
_MAX_USERS, _MAX_CONTEXTS = 4000, 2000
# With fewer users whose outcomes any policy meets, an interval is too unreliable to clear a level.
_MIN_EARNING_USERS = 100
_TOO_SMALL = InfluenceChoice(0.0, "the log is too small to show what more would cost")


@dataclass(frozen=True)
class Validated:
    influence: InfluenceChoice
    personal: bool  # whether a user's own history narrows their uncertainty


def validate_home(model: Model, outcomes: Outcomes, personal: bool | None, seed: int) -> Validated:
    """`model` was fitted before `outcomes`. `personal=None` narrows if that earns no less at influence 1."""
    outcomes = outcomes.where(outcomes.purchased if model.funnel else outcomes.clicks > 0)
    users = np.sort(np.random.default_rng(seed).permutation(np.unique(outcomes.user))[:_MAX_USERS])
    plain = model.plan(influence=0)
    solved = list(plain.map_solved(lambda batch: batch, plain.resolve(model.users["user_id"].gather(users))))
    met = [outcomes.rows(model.catalogue.user_rows(one.batch.user_ids), one.shortlist.lists) >= 0 for one in solved]
    return _validate(plain, solved, met, personal)


def validate_placement(model: Model, cases: Validation) -> InfluenceChoice:
    """As for home, on visits or orders that the placement has not learnt from."""
    plain = replace(model, placement_models=Placements.of(cases.placement)).plan(
        influence=0, placement=cases.placement.name
    )
    count, solved, met = min(_MAX_CONTEXTS, len(cases.users)), [], []
    if count < _MIN_EARNING_USERS:
        return _TOO_SMALL
    for start in range(0, count, BATCH_USERS):
        stop = min(start + BATCH_USERS, count)
        context, targets = (ItemLists(*sliced(lists, start, stop)) for lists in (cases.contexts, cases.targets))
        states = cases.states(model.snapshot, start, stop)
        user_ids, nothing = pl.Series([""] * (stop - start)), ItemLists.empty(stop - start)
        solved.append(plain.solve(Batch(user_ids, cases.users[start:stop], states, context, nothing)))
        met.append(solved[-1].shortlist.lists.among(targets))
    return _validate(plain, solved, met, model.gaussians.personal).influence


def _validate(plain: Plan, solved: list[Solved], met: list[Flags], personal: bool | None) -> Validated:
    """`solved` is at influence 0, and `met` says which of its candidates got a response."""
    model, gains = plain.model, [flags * batch.shortlist.value for flags, batch in zip(met, solved, strict=True)]

    @cache
    def earned(influence: float, narrowed: bool) -> Floats:
        """Each user's held-out value, in expectation over their policy."""
        variant = replace(model, gaussians=replace(model.gaussians, personal=narrowed))
        plan = replace(plain, model=variant, settings=replace(plain.settings, influence=influence))
        again = (plan.solve(batch.batch, batch.shortlist) for batch in solved)
        return np.concatenate([_per_user(batch, gain) for batch, gain in zip(again, gains, strict=True)])

    base = np.concatenate([_per_user(batch, gain) for batch, gain in zip(solved, gains, strict=True)])
    if np.count_nonzero(base) < _MIN_EARNING_USERS or base.sum() <= 0:
        return Validated(_TOO_SMALL, bool(personal))
    if personal is None:
        personal = bool(earned(1.0, True).sum() >= earned(1.0, False).sum())
    chosen = 0.0
    for level in _LEVELS:
        worst_loss = ratio_interval(base - earned(level, personal), base, level=0.90).high
        if worst_loss >= _TOLERATED_LOSS:
            reason = f"{level:g} could lose {worst_loss:.1%} on the validation period if display has no effect"
            return Validated(InfluenceChoice(chosen, reason), personal)
        chosen = level
    return Validated(
        InfluenceChoice(chosen, f"it loses under {_TOLERATED_LOSS:.0%} on the validation period"), personal
    )


def _per_user(solved: Solved, gains: Floats) -> Floats:
    earned = solved.solution.policy * gains
    return np.bincount(solved.shortlist.lists.user, earned, len(solved.batch.user_ids)).astype(np.float64)
