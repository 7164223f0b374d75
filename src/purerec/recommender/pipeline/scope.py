"""Where a plan looks for candidates, and which it keeps, so that its rules have enough to choose from."""

import warnings
from dataclasses import dataclass
from functools import reduce

import numpy as np

from purerec.recommender.fitted import FittedModel
from purerec.recommender.pipeline.shortlist import Cut
from purerec.recommender.rules import RuleId, Rules, match_rules
from purerec.recommender.settings import PlanSettings
from purerec.response import Breadth, CandidatePool, Pools, Snapshot, build_pools, standard_pools, value_weights
from purerec.runtime.arrays import Flags, Ints32
from purerec.runtime.errors import InputError

_SHORTLIST = 100
_SET_QUOTA, _LIFT_QUOTA, _RELEVANCE_QUOTA = 12, 24, 48
_NOTABLE_SPREAD = 0.3  # of items' lifts, as a share of the largest
_MOST_CLASSES = 32


@dataclass(frozen=True)
class Scope:
    eligible: Flags  # (items,)
    barred_by: dict[RuleId, Flags]  # the items that each rule keeps out
    exposure_sets: Flags  # (exposure rules, items)
    pools: Pools
    cut: Cut

    @classmethod
    def of(cls, model: FittedModel, rules: Rules, settings: PlanSettings) -> "Scope":
        snapshot, family, k = model.snapshot, model.catalogue.item_family, settings.k
        lift = model.lift_predictors.get(settings.placement)
        lift = lift if lift and lift.lift.found and settings.lift else None
        matched = match_rules(rules, model.catalogue.items)
        eligible, values = matched.eligible & snapshot.item_known, snapshot.item_value
        cap = rules.max_per_category if rules.max_per_category and rules.max_per_category < k else 0
        _check_slate_rules(rules, k, snapshot.item_category[eligible])
        classes = _favoured_classes(rules, matched.exposure_sets, eligible)
        pools = standard_pools(snapshot, eligible, least=k)
        pools += [CandidatePool(value_weights(values, members), max(k, _SET_QUOTA), cap) for members in classes]
        by_response = bool(rules.relevance_floor and np.ptp(values))
        if by_response:
            pools.append(CandidatePool(eligible.astype(np.float32), max(k, _RELEVANCE_QUOTA), cap))
        if lift and np.ptp(lifts := lift.of_new_items) > _NOTABLE_SPREAD * lifts.max() > 0:
            # The other pools favour what sells, and would miss a category or a price at which display does more.
            pools.append(CandidatePool(value_weights(values * lifts, eligible), max(k, _LIFT_QUOTA), cap))
        if family is not None:
            # One product's many sizes could fill a pool, so each has a twin with one item of each family.
            pools += [_one_of_each_family(pool, family, snapshot, cap) for pool in (pools[0], *pools[2:])]
        breadth = Breadth(categories=k, items=cap, uncategorised_items=k) if cap else None
        sets = [eligible, *classes] if cap or rules.min_new_items or by_response else classes
        cut = Cut(
            max(_SHORTLIST, 2 * k),
            2 * k,
            sets,
            cap,
            bool(rules.min_new_items),
            by_response,
            family,
            rules.max_per_family,
            lift,
            float(np.log(np.arange(1, k + 1)).mean()),
        )
        return cls(eligible, matched.barred_by, matched.exposure_sets, build_pools(snapshot, pools, breadth), cut)


def _one_of_each_family(pool: CandidatePool, family: Ints32, snapshot: Snapshot, cap: int) -> CandidatePool:
    best_first = np.argsort(-pool.weights * (1 + snapshot.item_buyers), kind="stable")
    kept = family < 0
    kept[best_first[np.unique(family[best_first], return_index=True)[1]]] = True
    return CandidatePool(pool.weights * kept, pool.quota, cap)


def _check_slate_rules(rules: Rules, k: int, categories: Ints32) -> None:
    if (rules.min_new_items or 0) > k:
        raise InputError(f"min_new_items = {rules.min_new_items} cannot fit in slates of {k}. Lower it, or raise k.")
    if rules.max_per_category:
        sizes = np.bincount(categories + 1, minlength=1)
        room = sizes[0] + np.minimum(sizes[1:], rules.max_per_category).sum()
        if room < min(k, len(categories)):
            message = f"max_per_category = {rules.max_per_category} leaves room for only {room} items, so every slate "
            warnings.warn(f"{message}is shorter than {k}. Raise it, or lower k.", stacklevel=2)


def _favoured_classes(rules: Rules, sets: Flags, eligible: Flags) -> list[Flags]:
    """
    The eligible items that some price could favour, split by which sets they are in. Prices never reorder the items of
    one class, so each class's best candidates are the right ones at any prices.
    """
    sides = [members for rule, members in zip(rules.exposure, sets, strict=True) if 0 < rule.min_share < 1]
    sides += [~members for rule, members in zip(rules.exposure, sets, strict=True) if 0 < rule.max_share < 1]
    if not sides:
        return []
    favoured = np.any(sides, axis=0) & eligible
    codes = reduce(lambda codes, side: np.unique_inverse(2 * codes + side)[1], sides, np.zeros(len(eligible), np.int64))
    present, first = np.unique(codes[favoured], return_index=True)
    if len(present) <= max(_MOST_CLASSES, len(sides)):
        return [favoured & (codes == code) for code in present]
    # Many rules overlap in more ways than are worth a search each: take the classes that most rules favour.
    favourites = present[np.argsort(-np.sum(sides, axis=0)[favoured][first], kind="stable")[:_MOST_CLASSES]]
    return [side & eligible for side in sides] + [favoured & (codes == code) for code in favourites]
