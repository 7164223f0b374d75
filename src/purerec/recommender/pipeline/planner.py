"""From a batch of users to their optimal policies, for one model, settings and rules."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Self, TypeVar

import numpy as np

from purerec.data.store import now
from purerec.policy import BatchLimits
from purerec.policy.batch import ProblemBatch, Settings, solve_batch
from purerec.recommender.fitted import FittedModel
from purerec.recommender.lift import LiftPredictor
from purerec.recommender.memory import Memory
from purerec.recommender.pipeline.offers import read_offers
from purerec.recommender.pipeline.scope import Scope
from purerec.recommender.pipeline.shortlist import Scores, Shortlist, shortlist
from purerec.recommender.pipeline.solved import Solved
from purerec.recommender.request import Batch, Id, OnUnknown, Request, joined, warn_of_unknown
from purerec.recommender.rules import Rules
from purerec.recommender.settings import PlanSettings, fingerprint_of
from purerec.response import ROW, ItemLists, RepeatFilter, Search, find_candidates, without_prompted
from purerec.response.placements import Placement
from purerec.runtime.arrays import Flags, Floats

Result = TypeVar("Result")

PROBABILITY_RANGE = 1e-12, 1 - 1e-9


@dataclass(frozen=True)
class Pricing:
    prices: Floats  # (rules,) in the utility's units: above 0 where a min_share binds, below where a max_share does
    shares: Floats = field(default_factory=lambda: np.empty(0))  # (rules,) expected, on the sample
    tie_eta: float | None = None  # stands in for a smaller η, at which no price lands on the shares


def bonus_of(prices: Floats, members: Flags) -> Floats:
    """(rows,) from (rules,) and (rules, rows). Summed rule by rule: BLAS rounds differently by a row's position."""
    return sum((price * row for price, row in zip(prices, members, strict=True)), np.zeros(members.shape[1]))


def _in_range(probability: Floats) -> Floats:
    return np.minimum(np.maximum(probability, PROBABILITY_RANGE[0]), PROBABILITY_RANGE[1])


@dataclass(frozen=True, eq=False)
class Planner:
    model: FittedModel
    settings: PlanSettings
    rules: Rules
    scope: Scope = field(repr=False)
    pricing: Pricing = field(repr=False)
    fingerprint: str  # equal for plans that give the same slates
    placement: Placement | None = field(repr=False)  # None for "home"
    sample_time: datetime | None = field(default=None, repr=False)  # when its `Sample` is shown slates; None for now

    @classmethod
    def unpriced(cls, model: FittedModel, settings: PlanSettings, rules: Rules, scope: Scope | None = None) -> Self:
        """Its exposure rules have no effect yet. Plans can share a `scope` if they have the same candidates."""
        placement = None if settings.placement == "home" else model.placement(settings.placement)
        scope = scope or Scope.of(model, rules, settings)
        fingerprint = fingerprint_of(model.fingerprint, asdict(settings), rules.to_dict())
        return cls(model, settings, rules, scope, Pricing(np.zeros(len(rules.exposure))), fingerprint, placement)

    def with_rules(self, rules: Rules, pricing: Pricing | None = None, scope: Scope | None = None) -> Self:
        """Under other rules. Without a `pricing`, its exposure rules have no effect yet."""
        plan = self.unpriced(self.model, self.settings, rules, scope)
        return replace(plan, pricing=pricing or plan.pricing, sample_time=self.sample_time)

    def with_prices(self, prices: Floats) -> Self:
        """With other prices for its exposure rules. That gives other slates, so the fingerprint changes too."""
        pricing = replace(self.pricing, prices=prices)
        return replace(self, pricing=pricing, fingerprint=fingerprint_of(self.fingerprint, prices.tolist()))

    def map_solved(
        self, read: Callable[[Solved], Result], request: Request, threads: int | None = None
    ) -> Iterator[Result]:
        """Solve the request a batch at a time, and yield what `read` makes of each, in order."""
        return request.job(lambda batch: read(self.solve(batch))).run(threads)

    def shortlist(self, batch: Batch) -> Shortlist:
        """The batch's scored candidates. Plans with the same model, k and rules have the same ones."""
        users, pins = len(batch.user_ids), self.scope.config.pins
        pinned = (
            ItemLists(len(pins) * np.arange(users + 1), np.tile(pins, users)) if len(pins) else ItemLists.empty(users)
        )
        search = Search(self.scope.pools, int(self.repeat_filter), pinned, self.excluded(batch))
        return self._shortlist(batch, self.scores(batch, search))

    def offered(
        self, batch: Batch, items: Iterable[Id], probabilities: Iterable[float], on_unknown: OnUnknown = warn_of_unknown
    ) -> tuple[Batch, Shortlist]:
        """Another ranker's candidates for the one user of `batch`, ready for `solve`."""
        offers = read_offers(self.model.catalogue, items, probabilities, on_unknown).among(self.scope.eligible)
        batch = batch._replace(said=["".join(batch.said or []) + offers.digest])
        scores = self.scores(
            batch, Search(self.model.no_pools, int(self.repeat_filter), offers.lists, self.excluded(batch))
        )
        return batch, self._shortlist(batch, scores._replace(stages=[offers.probabilities_of(scores.lists)]))

    def solve(self, batch: Batch, listed: Shortlist | None = None) -> Solved:
        listed = listed or self.shortlist(batch)
        problems = self.problems(batch, listed)
        eta = self.pricing.tie_eta or self.settings.eta
        solution = solve_batch(problems, Settings(self.settings.influence, self.settings.explore, eta))
        return Solved(
            batch,
            listed,
            problems,
            solution,
            self.model.catalogue,
            self.fingerprint,
            self.lift,
            self.scope.config.log_slot,
        )

    def problems(self, batch: Batch, listed: Shortlist) -> ProblemBatch:
        model, states = self.model, batch.states
        vectors = batch.with_views(model.snapshot).vectors if self.placement is None else batch.vectors(model.snapshot)
        beliefs = model.gaussians.beliefs(model.snapshot, states.group, listed.lists, listed.category_events)
        stages = tuple(
            model.responder.utility_stage(head, vectors, _in_range(probability))
            for head, probability in zip(model.responder.heads.stages, listed.stages, strict=False)
        )
        return ProblemBatch(
            offsets=listed.lists.offsets,
            means=beliefs.means,
            covariances=model.gaussians.covariances,
            cells=beliefs.cells,
            spread=beliefs.spread,
            # The display effect then raises an item's lift by the share by which it raises its response.
            value=listed.value * listed.gain / _in_range(listed.response) if self.adds_value else listed.value,
            bonus=bonus_of(self.pricing.prices, self.scope.exposure_sets.take(listed.lists.items, axis=1))
            + listed.boost,
            stages=stages,
            display=model.display,
            limits=self._limits(listed),
            roots=model.gaussians.roots if stages[0].layer else None,
        )

    def _limits(self, listed: Shortlist) -> BatchLimits:
        limits, rules = BatchLimits(self.settings.k, self.settings.floor), self.rules
        config, items = self.scope.config, listed.lists.items
        if config.caps:
            limits = limits._replace(category=config.caps[0].group[items], max_per_category=config.caps[0].most)
        if config.pinned is not None:
            limits = limits._replace(pinned=config.pinned[items])
        if rules.min_new_items:
            limits = limits._replace(new=~listed.seen, min_new=rules.min_new_items)
        if rules.relevance_floor:
            limits = limits._replace(relevance=listed.response, relevance_floor=rules.relevance_floor)
        return limits

    def excluded(self, batch: Batch) -> ItemLists:
        """The call's own exclusions, and those of the rules that look back."""
        if not self.rules.days_remembered:
            return batch.excluded
        memory = batch.memory or Memory(now())
        return joined(batch.excluded, memory.held_back(self.rules, self.model, batch.states))

    def scores(self, batch: Batch, search: Search) -> Scores:
        model, placement = self.model, self.placement
        if placement is None:
            return self._home_scores(batch, search)
        scored = placement.score(model.snapshot, batch.states, batch.context, search, self.settings.k)
        return Scores(scored.lists, [scored.probability], scored.seen, scored.category_events, scored.features)

    @property
    def lift(self) -> LiftPredictor | None:
        """Where it is measured in this placement, whether or not any was found."""
        return self.model.lift_predictors.get(self.settings.placement)

    @property
    def adds_value(self) -> bool:
        """Whether the plan maximises lift × value, and not response × value."""
        return self.scope.config.lift is not None

    @property
    def repeat_filter(self) -> RepeatFilter:
        """Which of a user's own items they may not be shown."""
        if self.placement is None:
            return self.model.repeat_filter
        return (
            RepeatFilter.NOTHING
            if self.placement.repeats
            else RepeatFilter.PURCHASED
            if self.model.funnel
            else RepeatFilter.SEEN
        )

    def _home_scores(self, batch: Batch, search: Search) -> Scores:
        model, states, prompted = self.model, batch.with_views(self.model.snapshot), None
        if model.snapshot.prompted:
            users = model.catalogue.user_rows(batch.user_ids)
            states, prompted, barred = without_prompted(
                model.snapshot, states, users, RepeatFilter(search.repeat_filter)
            )
            search = search._replace(excluded=joined(search.excluded, barred))
        found = find_candidates(model.snapshot, states, search)
        seen, category_events = found.feature(ROW.seen) > 0, np.rint(np.expm1(found.feature(ROW.category_events)))
        if prompted and len(prompted.items):
            seen |= found.lists.among(prompted)
        stages = model.responder.probabilities(states, found)
        return Scores(found.lists, stages, seen, category_events, found.features)

    def _shortlist(self, batch: Batch, scores: Scores) -> Shortlist:
        beside = batch.context if self.settings.placement in ("basket", "similar") else None
        return shortlist(scores, self.model.snapshot, self.scope.config, beside)
