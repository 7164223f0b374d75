"""How much of the display effect to count on before an experiment has measured it ("Influence" in docs/method.md)."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from purerec.metrics import ratio_interval
from purerec.recommender.fitted import InfluenceChoice
from purerec.recommender.model import Model
from purerec.recommender.pipeline import Solved
from purerec.recommender.request import Request
from purerec.response import Outcomes
from purerec.runtime.arrays import Floats

_LEVELS = (0.05, 0.1, 0.25, 0.5, 1.0)
_TOLERATED_LOSS = 0.01
_MOST_USERS = 4000
_MOST_SAMPLED_USERS = 600  # a non-linear head is solved by sampling, which costs far more a user
# With fewer users whose outcomes any policy meets, an interval is too unreliable to clear a level.
_LEAST_EARNING_USERS = 100


@dataclass(frozen=True)
class Validated:
    influence: InfluenceChoice
    personal: bool  # whether a user's own history narrows their uncertainty


def validate(model: Model, outcomes: Outcomes, personal: bool | None, seed: int) -> Validated:
    """`model` was fitted before `outcomes`. `personal=None` narrows if that earns no less at influence 1."""
    outcomes = outcomes.where(outcomes.purchased if model.funnel else outcomes.clicks > 0)
    most_users = _MOST_SAMPLED_USERS if model.snapshot.embeddings.head else _MOST_USERS
    users = np.sort(np.random.default_rng(seed).permutation(np.unique(outcomes.user))[:most_users])
    user_ids = model.users["user_id"].gather(users)
    plain = model.plan(influence=0)
    solved = list(plain.map_solved(lambda batch: batch, Request.of(model, user_ids)))
    gains = [_gains(model, batch, outcomes) for batch in solved]

    @cache
    def earned(influence: float, narrowed: bool) -> Floats:
        """Each user's held-out value, in expectation over their policy."""
        variant = replace(model, gaussians=replace(model.gaussians, personal=narrowed))
        plan = replace(plain, model=variant, settings=replace(plain.settings, influence=influence))
        again = (plan.solve(batch.batch, batch.shortlist) for batch in solved)
        return np.concatenate([_per_user(batch, gain) for batch, gain in zip(again, gains, strict=True)])

    base = np.concatenate([_per_user(batch, gain) for batch, gain in zip(solved, gains, strict=True)])
    if np.count_nonzero(base) < _LEAST_EARNING_USERS or base.sum() <= 0:
        return Validated(InfluenceChoice(0.0, "the log is too small to show what more would cost"), bool(personal))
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


def _gains(model: Model, solved: Solved, outcomes: Outcomes) -> Floats:
    responded = outcomes.rows(model.catalogue.user_rows(solved.batch.user_ids), solved.shortlist.lists) >= 0
    return responded * solved.shortlist.value


def _per_user(solved: Solved, gains: Floats) -> Floats:
    earned = solved.solution.policy * gains
    return np.bincount(solved.shortlist.lists.user, earned, len(solved.batch.user_ids)).astype(np.float64)
