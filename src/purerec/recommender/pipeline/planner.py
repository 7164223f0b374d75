"""From a batch of users to their optimal policies, for one model, settings and rules."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from typing import Self, TypeVar, Unpack

import numpy as np

from purerec.data import FoundItems
from purerec.data.store import now
from purerec.policy import BatchLimits
from purerec.policy.batch import PriorBatch, ProblemBatch, Settings, solve_batch, solve_priors
from purerec.recommender.fitted import FittedModel
from purerec.recommender.lift import LiftPredictor
from purerec.recommender.memory import Memory
from purerec.recommender.pipeline.scope import PlanScope
from purerec.recommender.pipeline.shortlist import Shortlist, shortlist
from purerec.recommender.pipeline.solved import Solved
from purerec.recommender.placements import Placement, placement_in
from purerec.recommender.queries import Batch, GivenCandidates, ItemFilter, Query, QueryKeywords, ResolvedQuery, Users
from purerec.recommender.rules import Rules
from purerec.recommender.settings import PlanSettings, fingerprint_of
from purerec.response import ItemLists, RepeatFilter, Scores, Search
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
    scope: PlanScope = field(repr=False)
    pricing: Pricing = field(repr=False)
    fingerprint: str  # equal for plans that give the same slates
    placement: Placement = field(repr=False)
    sample_time: datetime | None = field(default=None, repr=False)  # when its `Sample` is shown slates; None for now

    @classmethod
    def unpriced(cls, model: FittedModel, settings: PlanSettings, rules: Rules, scope: PlanScope | None = None) -> Self:
        """Its exposure rules have no effect yet. Plans can share a `scope` if they have the same candidates."""
        placement = placement_in(model, settings.placement)
        scope = scope or PlanScope.of(placement, rules, settings)
        fingerprint = fingerprint_of(model.fingerprint, asdict(settings), rules.to_dict())
        return cls(model, settings, rules, scope, Pricing(np.zeros(len(rules.exposure))), fingerprint, placement)

    def with_rules(self, rules: Rules, pricing: Pricing | None = None, scope: PlanScope | None = None) -> Self:
        """Under other rules. Without a `pricing`, its exposure rules have no effect yet."""
        plan = self.unpriced(self.model, self.settings, rules, scope)
        return replace(plan, pricing=pricing or plan.pricing, sample_time=self.sample_time)

    def with_prices(self, prices: Floats) -> Self:
        """With other prices for its exposure rules. That gives other slates, so the fingerprint changes too."""
        pricing = replace(self.pricing, prices=prices)
        return replace(self, pricing=pricing, fingerprint=fingerprint_of(self.fingerprint, prices.tolist()))

    def resolve(self, users: Users | Query = None, **query: Unpack[QueryKeywords]) -> ResolvedQuery:
        return ResolvedQuery.of(self.model, Query.of(users, **query))

    def map_solved(
        self, read: Callable[[Solved], Result], query: ResolvedQuery, threads: int | None = None
    ) -> Iterator[Result]:
        """Solve the query a batch at a time, and yield what `read` makes of each, in order."""
        return query.job(lambda batch: read(self.solve(batch))).run(threads)

    def shortlist(self, batch: Batch) -> Shortlist:
        """The batch's scored candidates. Plans with the same model, k and rules have the same ones."""
        scores = self.candidates(batch) if batch.given is None else self._score_given(batch, batch.given)
        if self.settings.block and self.placement.beside_context and self.placement.context_items:
            # A title such as "Often bought together" would be false beside nothing, or beside an unknown product.
            scores = scores.where((batch.context.lengths > 0)[scores.lists.user])
        return self.shortlist_of(batch, scores)

    def shortlist_of(self, batch: Batch, scores: Scores) -> Shortlist:
        config = self.scope.config
        if batch.given is not None and not np.isnan(batch.given.probabilities).all():
            # Another ranker's chances are those of an item that is shown, and our validation says nothing of them.
            config = replace(config, lift=None if self.assumes_lift else config.lift, caution=0.0)
        values, category = self.values(batch, scores.lists), self.model.snapshot.item_category
        return shortlist(
            scores, config, batch, value=values, item_category=category, beside_context=self.placement.beside_context
        )

    def values(self, batch: Batch, lists: ItemLists) -> Floats:
        """What one purchase of each listed product brings from its user, in the variant that they would be shown."""
        values, catalogue = self.model.snapshot.values(batch.rows, lists), self.model.catalogue
        if not self.scope.variants or self.model.objective == "engagement":
            return values
        if own := catalogue.variant_margins if self.model.objective == "margin" else catalogue.variant_revenues:
            (pairs,) = own.differ.take(lists.items).nonzero()
            values[pairs] *= own.ratios[self.scope.variants.pick(batch, lists.user[pairs], lists.items[pairs])]
        return values

    def candidates(self, batch: Batch, among: ItemLists | None = None) -> Scores:
        """All that the search finds, before they are cut down to a shortlist."""
        pins = ItemLists.for_all(self.scope.config.pins, len(batch.rows))
        if pairings := self.scope.config.pairings:
            pins = pins.joined(pairings.items(batch.context))
        caps = [(cap.group, cap.most) for cap in self.scope.config.caps]
        search = Search(self.scope.pools, int(self.repeat_filter), pins, self.excluded(batch), among=among, caps=caps)
        return self.scores(batch, search)

    def _score_given(self, batch: Batch, given: GivenCandidates) -> Scores:
        given = given.where(self.scope.eligible[given.items])
        if self.scope.variants:
            given = self.scope.variants.among(given, batch.filters)
        if np.isnan(given.probabilities).all():
            return self.candidates(batch, given.lists)
        search = Search(self.model.no_pools, int(self.repeat_filter), given.lists, self.excluded(batch))
        scores = self.scores(batch, search)
        return scores._replace(stages=[given.probabilities_of(scores.lists)], priority=None)

    def solve(self, batch: Batch, listed: Shortlist | None = None, fingerprint: str | None = None) -> Solved:
        """`fingerprint` goes into the slates' ids, in place of the plan's own."""
        listed = listed or self.shortlist(batch)
        priors = self._priors(listed)
        problems = partial(self.problems, batch, listed, priors)
        settings = self._solver_settings
        return Solved(
            batch,
            listed,
            limits=priors.limits,
            make_problems=problems,
            solution=solve_batch(problems(), settings) if settings.influence else solve_priors(priors, settings),
            catalogue=self.model.catalogue,
            fingerprint=fingerprint or self.fingerprint,
            lift=self.lift,
            log_slot=self.scope.config.log_slot,
            variants=self.scope.variants,
        )

    def problems(self, batch: Batch, listed: Shortlist, priors: PriorBatch | None = None) -> ProblemBatch:
        model, vectors, priors = self.model, self.placement.vectors(batch), priors or self._priors(listed)
        beliefs = model.gaussians.beliefs(model.snapshot, batch.states.group, listed.lists, listed.category_events)
        stages = tuple(
            model.responder.utility_stage(head, vectors, probability)
            for head, probability in zip(model.responder.heads.stages, priors.probabilities, strict=False)
        )
        return ProblemBatch(
            offsets=priors.offsets,
            means=beliefs.means,
            covariances=model.gaussians.covariances,
            cells=beliefs.cells,
            spread=beliefs.spread,
            value=priors.value,
            bonus=priors.bonus,
            stages=stages,
            display=model.display,
            limits=priors.limits,
            roots=model.gaussians.roots if stages[0].layer else None,
        )

    def _priors(self, listed: Shortlist) -> PriorBatch:
        value, stages, items = listed.counted_value, list(map(_in_range, listed.stages)), listed.lists.items
        if self.adds_value:
            # The display effect then raises an item's lift by the share by which it raises its response.
            value = value * listed.gain / _in_range(listed.response)
        bonus = bonus_of(self.pricing.prices, self.scope.exposure_sets.take(items, axis=1))
        return PriorBatch(listed.lists.offsets, value, stages, bonus + listed.boost, self._limits(listed))

    @cached_property
    def _solver_settings(self) -> Settings:
        return Settings(self.settings.influence, self.settings.explore, self.pricing.tie_eta or self.settings.eta)

    def _limits(self, listed: Shortlist) -> BatchLimits:
        limits, rules = BatchLimits(self.settings.k, self.settings.floor), self.rules
        config, items = self.scope.config, listed.lists.items
        if config.caps:
            limits = limits._replace(category=config.caps[0].group[items], max_per_category=config.caps[0].most)
        if listed.pinned is not None:
            limits = limits._replace(pinned=listed.pinned)
        if rules.min_new_items:
            limits = limits._replace(new=~listed.seen, min_new=rules.min_new_items)
        if rules.relevance_floor:
            limits = limits._replace(relevance=listed.response, relevance_floor=rules.relevance_floor)
        return limits

    def excluded(self, batch: Batch) -> ItemLists:
        """The query's own exclusions, and those of the rules that look back."""
        excluded = batch.excluded
        if self.scope.variants and batch.filters and batch.given is None:
            left_out = self.scope.variants.on_sale(batch.filters).left_out
            excluded = excluded.joined(ItemLists.for_all(left_out, len(batch.rows))) if len(left_out) else excluded
        if not self.rules.days_remembered:
            return excluded
        memory = batch.memory or Memory(now())
        return excluded.joined(memory.held_back(self.rules, self.model, batch.states))

    def can_show(self, found: FoundItems, filters: tuple[ItemFilter, ...] = ()) -> Flags:
        """Whether the rules and these filters leave each product, or each very variant, on sale."""
        rows, whole = found
        items = self.model.catalogue.items_of(rows)
        allowed = (rows >= 0) & self.scope.eligible[items]
        if self.scope.variants is None:
            return np.all([allowed, *(one.allowed[items] for one in filters)], axis=0)
        on_sale = self.scope.variants.on_sale(filters)
        return allowed & on_sale.items[items] & (whole | on_sale.rules.allowed[rows])

    def scores(self, batch: Batch, search: Search) -> Scores:
        return self.placement.score(batch, search, self.settings.k)

    @property
    def lift(self) -> LiftPredictor | None:
        """Where it is measured in this placement, whether or not any was found."""
        return self.model.measured_lift(self.settings.placement)

    @property
    def adds_value(self) -> bool:
        """Whether the plan maximises lift × value, and not response × value."""
        return self.scope.config.lift is not None

    @property
    def assumes_lift(self) -> bool:
        """Whether that lift is assumed, and not yet measured."""
        return self.adds_value and self.lift is None

    @property
    def repeat_filter(self) -> RepeatFilter:
        """Which of a user's own items they may not be shown."""
        return self.placement.repeat_filter
