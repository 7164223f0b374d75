"""Users who behave as the paper assumes, with a known influence. See "The simulator" in docs/experiments.md."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from purerec.policy.batch import posterior_batch
from purerec.recommender import (
    PROBABILITY_RANGE,
    ArmPolicy,
    Experiment,
    Model,
    Plan,
    Solved,
    Users,
)
from purerec.runtime.arrays import Floats
from purerec.runtime.errors import InputError

_PAIR = ["user_id", "item_id"]
_ADDED_VALUE = (pl.col("propensity") * (pl.col("shown_chance") - pl.col("unshown_chance")) * pl.col("value")).sum()
# What being shown multiplies the odds by: for an item that is new to the user, and for one of their own.
_ODDS_RATIOS = {"discovery": (3.0, 1.0), "reminder": (1.2, 2.0), "none": (1.0, 1.0)}

LiftShape = Literal["proportional", "discovery", "reminder", "none"] | Callable[[pl.DataFrame], ArrayLike]


class Earnings(NamedTuple):
    """A plan's true expected reward per impression."""

    clicks: float
    value: float


class Simulated(NamedTuple):
    """A slate log as `purerec recommend --arms` writes it, and the shop's later events."""

    log: pl.DataFrame
    outcomes: pl.DataFrame


@dataclass(frozen=True)
class Simulator:
    """Simulate the users of `model`, taking its Gaussians and display model as the truth about their beliefs.

        log, outcomes = Simulator(model).trial(purerec.Experiment(model, "arms.toml")).run(seed=0)

    influence: the true one. A shown item is bought with its prior chance, moved by this share of the display effect.
    miscalibration: how wrong the model's response is. At 1, the true logit is 0.7 of the model's, less 1, plus
        errors of standard deviation 0.5 for each item and for each category.
    organic: the chance of buying a candidate that is not shown, as a share of its prior chance.
    seed: fixes the errors.
    lift: what being shown adds to that chance. "proportional" restores the prior chance, which favours what users buy
        anyway. "discovery" triples the odds of new items alone, "reminder" doubles those of a user's own and raises the
        others' by a fifth, and "none" adds nothing. A function takes a frame of `user_id`, `item_id`, `category`,
        `value`, `new` and `unshown_chance`, and gives each row's rise in chance.
    """

    model: Model
    influence: float = 1.0
    miscalibration: float = 0.0
    organic: float = 0.5
    seed: int = 0
    lift: LiftShape = "proportional"

    def __post_init__(self) -> None:
        for name in ("influence", "miscalibration", "organic"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"{name} must be a number from 0 to 1, not {getattr(self, name)!r}.")
        if not callable(self.lift) and self.lift not in ("proportional", *_ODDS_RATIOS):
            raise InputError(f"lift must be proportional, {', '.join(_ODDS_RATIOS)} or a function, not {self.lift!r}.")

    def earnings(self, plan: Plan, users: Users = None) -> Earnings:
        """What `plan` truly earns on the items that it shows, which is what `estimate` estimates."""
        truth = self._truth_of(plan, users)
        clicks = pl.col("propensity") * pl.col("shown_chance") / pl.col("propensity").sum()
        return Earnings(*truth.select(clicks=clicks.sum(), value=(clicks * pl.col("value")).sum()).row(0))

    def added(self, plan: Plan, users: Users = None) -> float:
        """The value per user that `plan` truly adds to showing nothing, which is what `compare` estimates."""
        return float(self._truth_of(plan, users).select(_ADDED_VALUE / pl.col("user_id").n_unique()).item())

    def _truth_of(self, plan: Plan, users: Users) -> pl.DataFrame:
        self.require_known(plan)
        return pl.concat(plan.map_solved(self.truth, plan.resolve(users)))

    def trial(self, experiment: Experiment, users: Users = None) -> "Trial":
        """Solve the experiment's policies once, for any number of runs."""
        for plan in experiment.plans.values():
            self.require_known(plan)
        return Trial(self, experiment, experiment.arm_policies(users))

    def require_known(self, plan: Plan) -> None:
        if plan.placement.context_items:
            raise InputError("The simulator's users have no visits or carts. Give it plans for the placement home.")
        if self.influence > 0 and plan.model.fingerprint != self.model.fingerprint:
            raise InputError("The display effect is known only for the simulator's own model. Use influence=0.")

    def truth(self, solved: Solved) -> pl.DataFrame:
        """Each candidate's `propensity`, `value`, `unshown_chance`, `shown_chance`, and `chance` when shown with no
        display effect. Unknown items are never bought."""
        lists = solved.shortlist.lists
        user_ids, item_ids = solved.batch.user_ids.gather(lists.user), solved.item_ids(np.arange(len(lists.items)))
        pairs = self.model.predict(user_ids, item_ids)
        predicted = pairs["response"].fill_null(0.0).to_numpy()
        rows = self.model.catalogue.item_rows(item_ids)
        errors = self._item_errors[rows]
        chance = expit((1 - 0.3 * self.miscalibration) * logit(predicted) + self.miscalibration * (errors - 1))
        pairs = pairs.select(*_PAIR, pl.col("value").fill_null(0.0), unshown_chance=self.organic * chance)
        if self.lift != "proportional":
            category = self.model.catalogue.items["category"].gather(rows)
            chance = self._lifted(pairs.with_columns(category, new=~solved.shortlist.seen)) * (rows >= 0)
        moved = self.influence * (_posterior_chance(solved, chance) - chance) if self.influence > 0 else 0.0
        return pairs.with_columns(propensity=solved.chances().propensity, chance=chance, shown_chance=chance + moved)

    def _lifted(self, pairs: pl.DataFrame) -> Floats:
        unshown = pairs["unshown_chance"].to_numpy()
        if callable(self.lift):
            return np.clip(unshown + np.asarray(self.lift(pairs), np.float64), 0, 1)
        return expit(logit(unshown) + np.log(np.where(pairs["new"].to_numpy(), *_ODDS_RATIOS[self.lift])))

    @cached_property
    def _item_errors(self) -> Floats:
        random = np.random.default_rng(self.seed)
        categories = self.model.catalogue.items["category"].rank("dense").fill_null(0).to_numpy()
        return random.normal(0, 0.5, len(categories)) + random.normal(0, 0.5, categories.max() + 1)[categories]


@dataclass(frozen=True)
class Trial:
    """An experiment on a simulator's users. Made by `Simulator.trial`."""

    simulator: Simulator
    experiment: Experiment
    policies: list[ArmPolicy]

    def run(self, seed: int = 0, copies: int = 1) -> Simulated:
        """Assign the users to the arms afresh, draw their slates, and let them buy.

        With several `copies`, each user takes part that many times, as people with ids such as "u1/0" and "u1/1".
        """
        random = np.random.default_rng(seed)
        runs = [self._run_once(random) for _ in range(copies)]
        if copies == 1:
            return runs[0]
        tables = zip(*runs, strict=True)
        renamed = ((part.with_columns(pl.col("user_id") + f"/{n}") for n, part in enumerate(parts)) for parts in tables)
        return Simulated(*(pl.concat(parts) for parts in renamed))

    @cached_property
    def true_lifts(self) -> dict[str, float]:
        """Each arm's true lift over a holdout in value per user, which is what `compare` estimates."""
        totals = self._truth.group_by("arm").agg(_ADDED_VALUE)
        return {arm: total / len(self._user_ids) for arm, total in totals.iter_rows()}

    @property
    def _user_ids(self) -> pl.Series:
        return self.policies[0].solved.batch.user_ids

    @cached_property
    def _truth(self) -> pl.DataFrame:
        """Each arm's candidates. `pair` numbers the distinct pairs of user and item."""
        truths = (self.simulator.truth(each.solved).with_columns(arm=pl.lit(each.arm)) for each in self.policies)
        return pl.concat(truths).with_columns(pair=pl.struct(_PAIR).rank("dense") - 1)

    @cached_property
    def _pairs(self) -> pl.DataFrame:
        return self._truth.unique("pair").sort("pair").select(*_PAIR, "unshown_chance", price="value").rechunk()

    @cached_property
    def _showable(self) -> pl.DataFrame:
        return self._truth.filter(pl.col("propensity") > 0).select(*_PAIR, "arm", "pair", "shown_chance")

    def _run_once(self, random: np.random.Generator) -> Simulated:
        seed, arms = int(random.integers(2**62)), self.experiment.arms
        start = (self.simulator.model.end or datetime(2000, 1, 1, tzinfo=UTC)) + timedelta(days=1)
        assignment = replace(self.experiment.assignment(seed, start), arms=replace(arms, name=f"{arms.name} {seed}"))
        log = assignment.log_rows(self._user_ids, self.policies).frame().with_columns(experiment=pl.lit(arms.label))
        shown = self._showable.join(log, on=[*_PAIR, "arm"], how="semi")
        chance = self._pairs["unshown_chance"].to_numpy().copy()
        chance[shown["pair"].to_numpy()] = shown["shown_chance"].to_numpy()
        bought = self._pairs.filter(random.random(len(chance)) < chance).drop("unshown_chance")
        window = (self.simulator.model.horizon or timedelta(days=7)) / timedelta(microseconds=1)
        delays = pl.Series((random.random(len(bought)) * window).astype(np.int64)).cast(pl.Duration("us"))
        return Simulated(log, bought.with_columns(time=pl.lit(start) + delays))


def _posterior_chance(solved: Solved, chance: Floats) -> Floats:
    """The paper's posterior under the solved policy, for users whose prior chances are `chance`."""
    first, *later = solved.problems.stages
    others = np.prod([stage.probability for stage in later], axis=0)
    stages = replace(first, probability=np.clip(chance / others, *PROBABILITY_RANGE)), *later
    return posterior_batch(replace(solved.problems, stages=stages, value=np.ones(len(chance))), solved.solution.policy)
