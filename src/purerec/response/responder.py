"""The fitted response model: a snapshot of the log, and the heads that turn it into probabilities."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from purerec.data import Kind
from purerec.policy.batch import HiddenLayer, Stage
from purerec.response.features.table import ROW
from purerec.response.heads.inference import Head
from purerec.response.search import Candidates, RepeatFilter
from purerec.response.snapshot import Snapshot
from purerec.response.user_states import UserStates
from purerec.runtime.arrays import Floats, Floats32


@dataclass(frozen=True)
class Signal:
    """What the log can teach, and so what `response` means."""

    per_impression: bool  # the log has unclicked impressions: predict a click per impression, not within a horizon
    funnel: bool  # it has views or clicks and purchases, and the objective is money: predict the purchase too
    repeats: bool  # users may be shown their own items again

    @property
    def repeat_filter(self) -> RepeatFilter:
        if self.repeats:
            return RepeatFilter.NOTHING
        return RepeatFilter.PURCHASED if self.funnel else RepeatFilter.SEEN


@dataclass(frozen=True)
class StageHead:
    head: Head
    affinity_slope: float  # logit per unit of affinity: it makes a user's vector the utility's w


@dataclass(frozen=True)
class Heads:
    """P(response) = activity × engagement, and × conversion in a funnel."""

    activity: Head | None  # that a known user responds to anything within the horizon
    engagement: StageHead
    conversion: StageHead | None

    @property
    def stages(self) -> tuple[StageHead, ...]:
        return (self.engagement, self.conversion) if self.conversion else (self.engagement,)


@dataclass(frozen=True)
class Responder:
    signal: Signal
    snapshot: Snapshot
    heads: Heads

    @cached_property
    def _owned_row(self) -> int:
        """The feature that says that a user has had an item. Where the log has purchases, a view is not enough."""
        return ROW.purchases if (self.snapshot.histories.kind == Kind.PURCHASE).any() else ROW.seen

    def probabilities(self, states: UserStates, candidates: Candidates) -> list[Floats]:
        """Each stage's probability for each candidate. An anonymous user is taken to be present."""
        count = len(candidates.lists.items)
        stages = [stage.head.probability(candidates.features, count) for stage in self.heads.stages]
        # What no head can learn from a few items: that one is bought only once, and that its price has just changed.
        demand = np.exp(candidates.feature(ROW.item_recurs) * (candidates.feature(self._owned_row) > 0))
        if prices := self.snapshot.prices:
            demand = demand * prices.demand.take(candidates.lists.items)
        (moved,) = (demand != 1).nonzero()
        stages[-1][moved] = -np.expm1(demand.take(moved) * np.log1p(-stages[-1].take(moved)))
        if self.heads.activity:
            active = self.heads.activity.probability(candidates.user_features, len(states.starts))
            active[states.anonymous] = 1
            stages[0] *= active.repeat(candidates.lists.lengths)
        return stages

    def utility_stage(self, head: StageHead, vectors: Floats32, probability: Floats) -> Stage:
        """A stage for the solver, for users with these `vectors`. A non-linear head sends it through sampling."""
        slope, mlp = np.float32(head.affinity_slope), self.snapshot.embeddings.head
        if mlp is None:
            return Stage(vectors * slope, probability)
        bias = np.einsum("ui,ih->uh", vectors, mlp.user_weights) + mlp.bias  # BLAS would round by the batch
        return Stage(vectors * slope, probability, HiddenLayer(mlp.item_weights, bias, slope * mlp.output))
