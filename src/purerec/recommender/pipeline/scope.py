"""Where a plan looks for candidates, and which it keeps, so that its rules have enough to choose from."""

import warnings
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from purerec.recommender.lift import LiftPredictor
from purerec.recommender.pipeline.pairings import Pairings
from purerec.recommender.pipeline.products import VariantScope, by_product
from purerec.recommender.pipeline.shortlist import ShortlistConfig
from purerec.recommender.placements import Placement
from purerec.recommender.rules import GroupCap, RuleId, Rules, match_rules
from purerec.recommender.settings import PlanSettings
from purerec.response import Breadth, CandidatePool, Pools, Snapshot, build_pools, standard_pools, value_weights
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints, Ints32
from purerec.runtime.errors import InputError

_SHORTLIST = 100
_SET_QUOTA, _LIFT_QUOTA, _RELEVANCE_QUOTA = 12, 24, 48
_NOTABLE_SPREAD = 0.3  # of items' lifts, as a share of the largest
_MAX_CLASSES = 32
# The caution about long shots was chosen on predicted responses. A log has measured lift by chance and by price, so
# only what lies far below the user's best items is still in doubt.
_MAX_CAUTION_IF_MEASURED = 0.25
_ROUND_POWER = 4.0
_OTHER_HALF = 1e-9  # The boost of the items outside a plan's half. They fill only the slots that would else be empty.
_COPIES_SHARE, _MIN_COPIES = 0.3, 2  # of a slate


@dataclass(frozen=True)
class PlanScope:
    eligible: Flags  # (items,)
    barred_by: dict[RuleId, Flags]  # the items that each rule keeps out
    exposure_sets: Flags  # (exposure rules, items)
    pools: Pools
    config: ShortlistConfig
    variants: VariantScope | None

    @classmethod
    def of(cls, placement: Placement, rules: Rules, settings: PlanSettings) -> "PlanScope":
        model = placement.model
        snapshot, family, k = model.snapshot, model.catalogue.item_family, settings.k
        lift = model.lift_to_maximise(settings.placement, settings.may_assume) if settings.lift else None
        matched, variants = by_product(match_rules(rules, model.catalogue.table), rules, model.catalogue)
        eligible, values = matched.eligible & snapshot.item_known, snapshot.item_value
        cap = rules.max_per_category if rules.max_per_category and rules.max_per_category < k else 0
        by_category = [GroupCap(f"max_per_category = {cap}", snapshot.item_category, cap)] if cap else []
        caps = [one for one in (*by_category, *matched.caps) if one.most < k]
        caps.sort(key=lambda one: _room(one, eligible))  # The solver takes the first, so let it be the tightest.
        by_family = [] if family is None else [GroupCap("max_per_family", family, rules.family_cap)]
        _check_slate_rules(rules, k, caps, eligible)
        if matched.pinned is not None:
            _check_pins(rules, k, [*caps, *by_family], matched.pinned)
        classes = _favoured_classes(rules, matched.exposure_sets, eligible)
        pools = standard_pools(snapshot, eligible, least=k)
        if (order := placement.item_order) is not None:
            values, listed = order, eligible & (order > 0)
            pools = [replace(pool, weights=value_weights(order, listed & (pool.weights > 0))) for pool in pools]
        pools += [CandidatePool(value_weights(values, members), max(k, _SET_QUOTA), cap) for members in classes]
        caution = model.cautions.get(settings.placement, 0.0)
        if lift and model.measured_lift(settings.placement):
            caution = min(caution, _MAX_CAUTION_IF_MEASURED)
        boost = matched.boost
        if settings.half and not placement.is_factual:
            boost = np.where(model.catalogue.item_half == settings.half, 1.0 if boost is None else boost, _OTHER_HALF)
        if boost is not None:
            pools = [replace(pool, weights=_boosted(pool.weights, boost)) for pool in pools]
        by_response = bool(rules.relevance_floor and np.ptp(values))
        if by_response:
            pools.append(CandidatePool(eligible.astype(np.float32), max(k, _RELEVANCE_QUOTA), cap))
        if isinstance(lift, LiftPredictor) and np.ptp(lifts := lift.of_new_items) > _NOTABLE_SPREAD * lifts.max() > 0:
            # The other pools favour what sells, and would miss a category or a price at which display does more.
            pools.append(CandidatePool(value_weights(values * lifts, eligible), max(k, _LIFT_QUOTA), cap))
        # One family, or one brand, could fill a pool. So each has a twin that takes a few of each in turn.
        few = [] if family is None else [(family, 1)]
        few += [(one.group, 2 * one.most) for one in matched.caps if one.most < k]
        pools += [_few_of_each(pool, *each, snapshot, cap) for pool in (pools[0], *pools[2:]) for each in few]
        breadth = Breadth(categories=k, items=cap, uncategorised_items=k) if cap else None
        sets = [eligible, *classes] if caps or rules.min_new_items or by_response else classes
        config = ShortlistConfig(
            k=k,
            size=max(_SHORTLIST, 2 * k),
            reserve=2 * k,
            sets=sets,
            caps=caps,
            min_new=rules.min_new_items or 0,
            by_response=by_response,
            family=family,
            max_per_family=rules.family_cap,
            near_copies=_near_copies(placement, rules, k),
            lift=lift,
            caution=caution,
            log_slot=float(np.log(np.arange(1, k + 1)).mean()),
            boost=boost,
            pinned=matched.pinned,
            pairings=Pairings.of(rules.pin, model.catalogue, eligible),
        )
        return cls(
            eligible,
            matched.barred_by,
            matched.exposure_sets,
            build_pools(snapshot, pools, breadth, by_weight=order is not None),
            config,
            variants,
        )


def _near_copies(placement: Placement, rules: Rules, k: int) -> GroupCap | None:
    """The cap on items with almost the same name. Beside a context there is none, as like things are asked for."""
    content, most = (
        placement.model.placement_models.content,
        max(round(_COPIES_SHARE * k), _MIN_COPIES, rules.family_cap),
    )
    if (
        content is None
        or placement.context_items
        or placement.beside_context
        or placement.model.catalogue.item_family is not None
        or most >= k
    ):
        return None
    return GroupCap("near-copies", content.near_copies, most) if content.near_copies.max(initial=-1) >= 0 else None


def _boosted(weights: Floats32, factors: Floats) -> Floats32:
    return value_weights(weights * factors, weights > 0)


def _few_of_each(pool: CandidatePool, group: Ints32, most: int, snapshot: Snapshot, cap: int) -> CandidatePool:
    best_first = np.argsort(-pool.weights * (1 + snapshot.item_buyers), kind="stable")
    rounds = np.empty(len(group))
    rounds[best_first] = _earlier_equals(group[best_first]) // most
    # A group's further items follow far behind, round by round, in case a query's filter leaves out its first ones.
    return CandidatePool(
        pool.weights * np.where(group < 0, 1, (1 + rounds) ** -_ROUND_POWER).astype(np.float32), pool.quota, cap
    )


def _earlier_equals(keys: Ints32) -> Ints:
    """For each key, how many of those before it are the same."""
    order, counts = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts


def _room(cap: GroupCap, eligible: Flags) -> int:
    sizes = np.bincount(cap.group[eligible] + 1, minlength=1)
    return int(sizes[0] + np.minimum(sizes[1:], cap.most).sum())


def _check_slate_rules(rules: Rules, k: int, caps: list[GroupCap], eligible: Flags) -> None:
    if (rules.min_new_items or 0) > k:
        raise InputError(f"min_new_items = {rules.min_new_items} cannot fit in slates of {k}. Lower it, or raise k.")
    if caps and (room := _room(caps[0], eligible)) < min(k, eligible.sum()):
        message = f"{caps[0].label} leaves room for only {room} items, so every slate is shorter than {k}."
        warnings.warn(f"{message} Raise it, or lower k.", stacklevel=2)


def _check_pins(rules: Rules, k: int, caps: list[GroupCap], pinned: Ints32) -> None:
    if beyond := [pin for pin in rules.pin if (pin.slot or 0) > k]:
        raise InputError(f"{beyond[0].label} takes slot {beyond[0].slot}, but slates have {k}. Lower it, or raise k.")
    for cap in caps:
        rows = np.flatnonzero(pinned * (cap.group >= 0))
        if len(over := rows[_earlier_equals(cap.group[rows]) >= cap.most]):
            slots = pinned[rows[cap.group[rows] == cap.group[over[0]]]]
            labels = " and ".join(pin.label for pin in rules.pin if pin.slot in slots and pin.beside is None)
            raise InputError(f"{labels} break {cap.label} together. Remove a pin, or raise the cap.")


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
    if len(present) <= max(_MAX_CLASSES, len(sides)):
        return [favoured & (codes == code) for code in present]
    # Many rules overlap in more ways than are worth a search each: take the classes that most rules favour.
    favourites = present[np.argsort(-np.sum(sides, axis=0)[favoured][first], kind="stable")[:_MAX_CLASSES]]
    return [side & eligible for side in sides] + [favoured & (codes == code) for code in favourites]
