"""Why one user is shown what they are, and why other items are absent."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from purerec.data import as_ids
from purerec.policy.batch import posterior_batch
from purerec.recommender.explain.dimensions import dimension_earnings
from purerec.recommender.explain.drivers import odds_factors
from purerec.recommender.explain.explanation import Explanation
from purerec.recommender.fitted import Id
from purerec.recommender.lift import Z_95
from purerec.recommender.pipeline import Planner, Solved, pairs_of
from purerec.recommender.queries import Batch
from purerec.recommender.rules import HIDDEN, RuleId, Rules
from purerec.response import ItemLists, RepeatFilter, Scores, Search
from purerec.runtime.arrays import Floats, Ints

_MIN_NOTABLE_CHANGE = 0.05  # of propensity
_IN_CONTEXT, _SIBLING_IN_CONTEXT = "it is in the context", "another size or colour of it is in the context"
_REPRESENTS_FAMILY = "stands for its family of sizes or colours"
_TYPICAL_ITEMS = 200
_MIN_DISPLACED_PROPENSITY = 0.5  # An item that would be this likely without a rule is always explained.


def explain_batch(plan: Planner, batch: Batch, asked: Id | Iterable[Id] | None) -> Explanation:
    """`batch` holds one user."""
    solved = plan.solve(batch, plan.shortlist(batch))
    without = {rule.label: _propensities(_solved_without(plan, rule, batch)) for rule in plan.rules.active}
    explainer = _Explainer(plan, solved, _propensities(solved), without)
    named = as_ids([] if asked is None else asked, plan.model.catalogue.table.ids)
    return Explanation(
        user_id=batch.user_ids[0],
        cold=bool(batch.cold[0]),
        influence=plan.settings.influence,
        adds_value=plan.adds_value,
        assumes_lift=plan.assumes_lift,
        drivers=tuple(plan.placement.drivers),
        items=explainer.shown(),
        absent=explainer.absent(named),
        dimensions=dimension_earnings(plan.model, solved.problems, solved.solution.policy, solved.chances().propensity),
    )


def _solved_without(plan: Planner, rule: RuleId, batch: Batch) -> Solved:
    """Solve without one rule. The others keep their prices, so that any change is due to that rule alone."""
    kept = np.array([other != rule for other in plan.rules.exposure_ids], np.bool_)
    pricing = replace(plan.pricing, prices=plan.pricing.prices[kept])
    variant = plan.with_rules(plan.rules.without(rule), pricing)
    return variant.solve(batch, variant.shortlist(batch))


def _propensities(solved: Solved) -> dict[int, float]:
    """Return the propensity of each item that can be shown, by catalogue row."""
    pairs = zip(solved.shortlist.lists.items.tolist(), solved.chances().propensity.tolist(), strict=True)
    return {item: propensity for item, propensity in pairs if propensity > 0}


@dataclass(frozen=True)
class _Explainer:
    plan: Planner
    solved: Solved
    propensity: dict[int, float]
    without: dict[str, dict[int, float]]  # the propensities without each rule

    def shown(self) -> pl.DataFrame:
        listed, solution = self.solved.shortlist, self.solved.solution
        propensity = self.solved.chances().propensity
        rows = np.lexsort((-solution.utility, -propensity))[: len(self.propensity)]
        items = listed.lists.items[rows].astype(np.int64)
        moves = [[f"{name} {move:+.2f}" for name, move in self._moves(item).items()] for item in items.tolist()]
        return self._labels(self.solved.item_ids(rows)).with_columns(
            propensity=propensity[rows],
            response=listed.response[rows],
            **self._drivers(items),
            new=~listed.seen[rows],
            times_had=listed.times_had[rows].astype(np.int64),
            value=listed.value[rows],
            counted_value=listed.counted_value[rows],
            display_effect=(posterior_batch(self.solved.problems, solution.policy) - solution.prior)[rows],
            utility=solution.utility[rows],
            exposure_bonus=(self.solved.problems.bonus - listed.boost)[rows],
            rules=pl.Series(["; ".join(entries) for entries in moves], dtype=pl.String),
            **self._lifts(rows),
        )

    def _lifts(self, rows: Ints) -> dict[str, Floats | pl.Series]:
        solved = self.solved
        lift = solved.lifts(rows, solved.log_slot)
        margin = Z_95 * solved.lift.errors(pairs_of(solved.shortlist, solved.log_slot, rows)) if solved.lift else 0.0
        assumed = solved.shortlist.gain[rows] if self.plan.assumes_lift else np.full(len(rows), np.nan)
        columns = {"lift": lift, "lift_low": lift - margin, "lift_high": lift + margin}
        return columns | {"assumed_lift": pl.Series(assumed, nan_to_null=True)}

    def absent(self, named: pl.Series) -> pl.DataFrame:
        """The named items that cannot be shown, then those that a rule pushed out."""
        catalogue = self.plan.model.catalogue
        pushed = [
            item
            for others in self.without.values()
            for item, chance in others.items()
            if chance >= _MIN_DISPLACED_PROPENSITY
        ]
        ids = pl.concat([named.alias("item_id"), catalogue.items["item_id"].gather(pushed)]).unique(maintain_order=True)
        reasons = pl.Series("reason", map(self._absence, *catalogue.table.find(ids)), pl.String)
        return self._labels(ids).with_columns(reasons).drop_nulls("reason")

    def _absence(self, row: int, whole: bool) -> str | None:
        """Why a product, or the variant in a row of the catalogue's table, cannot be shown. None if it can."""
        catalogue, variants = self.plan.model.catalogue, self.plan.scope.variants
        item = int(catalogue.items_of(np.array([row]))[0])
        if item not in self.propensity:
            reason, named = self._reason(item), self.solved.batch.variants
            is_sibling = reason == _IN_CONTEXT and not whole and named is not None and row not in named.item
            return _SIBLING_IN_CONTEXT if is_sibling else reason
        (shown,) = self.solved.table_rows(np.flatnonzero(self.solved.shortlist.lists.items == item))
        if whole or shown == row or not variants:
            return None
        hidden = None if variants.allowed[row] else catalogue.table.hidden[int(row)]
        return f"{f'hidden as {hidden}; ' if hidden else ''}{catalogue.table.ids[int(shown)]} {_REPRESENTS_FAMILY}"

    def _ineligibility(self, item: int) -> str | None:
        """Say why the item may not be shown to this user at all, or return None if it may."""
        model, batch, family = self.plan.model, self.solved.batch, self.plan.model.catalogue.item_family
        if item < 0 or not model.snapshot.item_known[item]:
            return "the model has no such item"
        if barred := [rule for rule, flags in self.plan.scope.barred_by.items() if flags[item]]:
            hidden = f"hidden as {model.catalogue.items['hidden'][item]}"
            if barred == [HIDDEN]:
                return f"{hidden}; the rule include_items would show it"
            by_rules = f"barred by {' and '.join(rule.label for rule in barred if rule != HIDDEN)}"
            return f"{hidden}, and {by_rules}" if HIDDEN in barred else by_rules
        if item in model.snapshot.rejected.of_users(batch.rows).items:
            return "the user sent it back, or rated it low"
        if item in batch.excluded.items or (batch.given and item not in batch.given.items):
            return "excluded in this call"
        if self.plan.scope.variants and not self.plan.scope.variants.on_sale(batch.filters).items[item]:
            return "excluded in this call"
        if item in self.plan.excluded(batch).items:
            return "held back by max_shows or not_bought_within_days"
        if self.plan.placement.beside_context:
            if item in batch.context.items:
                return _IN_CONTEXT
            if family is not None and family[item] >= 0 and family[item] in family[batch.context.items]:
                return _SIBLING_IN_CONTEXT
        return None

    def _reason(self, item: int) -> str:
        if reason := self._ineligibility(item):
            return reason
        model, listed = self.plan.model, self.solved.shortlist.lists.items
        family = model.catalogue.item_family
        scored = self._scored(np.array([item]), self.plan.repeat_filter)
        if not len(scored.lists.items):
            return "the user has had it, and repeats are excluded"
        relatives = listed[family[listed] == family[item]] if family is not None and family[item] >= 0 else listed[:0]
        if len(relatives) and item not in relatives:
            return f"{model.catalogue.items['item_id'][int(relatives[0])]} {_REPRESENTS_FAMILY}"
        if (copies := self.plan.scope.config.near_copies) and copies.group[item] >= 0 and item not in listed:
            alike = model.catalogue.items["item_id"][listed[copies.group[listed] == copies.group[item]]]
            if len(alike) >= copies.most:
                return f"its near-copies {', '.join(alike)} score higher; raise max_per_family to show more of them"
        if blocking := [name for name, others in self.without.items() if others.get(item, 0) >= _MIN_NOTABLE_CHANGE]:
            return "; ".join(
                f"kept out by {name}, else its propensity is {self.without[name][item]:.2f}" for name in blocking
            )
        return self._comparison(item, scored)

    def _comparison(self, item: int, scored: Scores) -> str:
        """Set an eligible item's utility against that of the weakest item shown."""
        batch, listed = self.solved.batch, self.solved.shortlist.lists.items
        gain, counted = self.plan.scope.config.gains(scored)[0], "lift" if self.plan.adds_value else "response"
        counted = "assumed lift" if self.plan.assumes_lift else counted
        values, config = self.plan.values(batch, scored.lists), self.plan.scope.config
        value, long_shots = values[0], self.solved.shortlist.long_shots
        if long_shots:
            value = long_shots.counted(scored.lists, config.gains(scored), values)[0]
        factor = 1.0 if config.boost is None else config.boost[item]
        worth = gain * value + (factor - 1) * abs(gain * value)
        competing = np.isin(listed, list(self.propensity)) & ~np.isin(listed, config.pins)
        weakest = min((self.solved.solution.prior + self.solved.shortlist.boost)[competing], default=-np.inf)
        cause = "outscored" if worth <= weakest else self.plan.placement.left_out_as
        if worth > weakest and (item in listed or len(config.caps) > 1):
            cause = "passed over for " + ("the rules together" if self.without else "items with more display effect")
        score = f"{counted} {gain:.3g} × value {value:.3g}{f' × boost {factor:g}' * bool(factor != 1)} = {worth:.3g}"
        note = f". It is a long shot, so not all of its value of {values[0]:.3g} counts" if value < values[0] else ""
        return f"{cause}: {score}, against {weakest:.3g} for the weakest item shown{note}"

    def _moves(self, item: int) -> dict[str, float]:
        moves = {name: self.propensity[item] - others.get(item, 0.0) for name, others in self.without.items()}
        return {name: move for name, move in moves.items() if abs(move) >= _MIN_NOTABLE_CHANGE}

    def _drivers(self, items: Ints) -> dict[str, Floats]:
        """Compare each item with the candidates of a plan without rules, so that no rule changes the factors."""
        if self.plan.placement.context_items:  # Its candidates all suit the context, so best sellers stand in.
            sellers = np.argsort(-self.plan.model.snapshot.item_buyers, kind="stable")[:_TYPICAL_ITEMS]
            typical = self._scored(sellers, RepeatFilter.NOTHING)
        else:
            pools = (self.plan.with_rules(Rules()) if self.without else self.plan).scope.pools
            nothing = ItemLists.empty(1)
            typical = self.plan.scores(self.solved.batch, Search(pools, int(RepeatFilter.NOTHING), nothing, nothing))
        scored = self._scored(items, RepeatFilter.NOTHING)
        columns = np.argsort(scored.lists.items)[np.searchsorted(np.sort(scored.lists.items), items)]
        return odds_factors(self.plan.placement, scored.features[:, columns], typical)

    def _scored(self, items: Ints, repeat_filter: RepeatFilter) -> Scores:
        wanted = ItemLists(np.array([0, len(items)]), items.astype(np.int32))
        return self.plan.scores(
            self.solved.batch, Search(self.plan.model.no_pools, int(repeat_filter), wanted, ItemLists.empty(1))
        )

    def _labels(self, ids: pl.Series) -> pl.DataFrame:
        return ids.to_frame("item_id").hstack(self.plan.model.catalogue.cells(ids, ["name", "category"]))
