"""Rules and filters name variants, while plans rank products. This goes from the one to the other, and back."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from purerec.recommender.catalogue import Catalogue
from purerec.recommender.queries import Batch, GivenCandidates, ItemFilter
from purerec.recommender.rules import MatchedRules, Rules
from purerec.recommender.variants import Offers, VariantRules, pick_variants
from purerec.response import Histories, ItemLists
from purerec.runtime.arrays import Flags, Floats, Ints, Ints32
from purerec.runtime.errors import InputError

_CACHE_BYTES, _MIN_CACHED, _MAX_CACHED = 32 * 2**20, 8, 1024  # for all the plans of a catalogue
_BYTES_PER_ROW = 8  # of an entry and of the filters that it keeps alive
_NO_OFFERS = Offers(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0), np.empty(0, np.int32))


class OnSale(NamedTuple):
    """What a plan may show under a query's filters."""

    rules: VariantRules
    items: Flags  # (items,) those with a variant to show
    left_out: Ints32  # the items that the plan and each filter allow, but in no one variant


@dataclass(frozen=True, eq=False)
class VariantScope:
    """The rows of the catalogue's table that a plan's rules allow, and those that they prefer."""

    catalogue: Catalogue
    allowed: Flags
    preferred: Flags

    def on_sale(self, filters: tuple[ItemFilter, ...]) -> OnSale:
        """It reads the whole catalogue once for each new set of filters."""
        with _lock:
            if (cache := _on_sale.get(self.catalogue)) is None:
                fitting = _CACHE_BYTES // (_BYTES_PER_ROW * len(self.allowed))
                cache = _on_sale[self.catalogue] = LRUCache(min(max(fitting, _MIN_CACHED), _MAX_CACHED))
            found = cache.get((self._digest, filters))
        if found is None:
            allowed = np.all([self.allowed, *(one.variants for one in filters)], axis=0)
            items = self.catalogue.items_with(allowed)
            each = np.all([self.catalogue.items_with(self.allowed), *(one.allowed for one in filters)], axis=0)
            rules = VariantRules(allowed, self.catalogue.showable(allowed), self.preferred)
            found = OnSale(rules, items, np.flatnonzero(each & ~items).astype(np.int32))
            with _lock:
                cache[self._digest, filters] = found
        return found

    @cached_property
    def _digest(self) -> bytes:
        return sha256(np.packbits([self.allowed, self.preferred]).data).digest()

    def among(self, given: GivenCandidates, filters: tuple[ItemFilter, ...]) -> GivenCandidates:
        """A caller's candidates that are on sale, with each product once."""
        rules, items, _ = self.on_sale(filters)
        given = given.where(items[given.items] & ((given.variants < 0) | rules.allowed[given.variants]))
        return given.where(np.diff(given.lists.user << 32 | given.items, prepend=-1) != 0)

    def pick(self, batch: Batch, user: Ints, items: Ints32) -> Ints:
        """The row of the catalogue's table to show for each pair of a user of the batch and an item on sale."""
        fresh = batch.variants or Histories(
            *ItemLists.empty(len(batch.rows)), np.empty(0, np.float32), np.empty(0, np.uint8)
        )
        offers = _NO_OFFERS if batch.given is None else Offers(*batch.given)
        index, rules = self.catalogue.variant_index, self.on_sale(batch.filters).rules
        return pick_variants(index, rules, batch.rows, fresh, offers, user, items)


_on_sale = WeakKeyDictionary[Catalogue, LRUCache[tuple[bytes, tuple[ItemFilter, ...]], OnSale]]()
_lock = threading.Lock()


def by_product(matched: MatchedRules, rules: Rules, catalogue: Catalogue) -> tuple[MatchedRules, VariantScope | None]:
    """
    From rules that were matched with the catalogue's table to their effect on its items.

    A product is eligible if any variant is. It is in an exposure rule's set, or boosted, if any eligible variant is,
    and then that one is preferred. Under `max_per` it has the value of its best seller, and shows no other.
    """
    if catalogue.variants is None:
        return matched, None
    item, allowed, caps = catalogue.variants.item, matched.eligible, []
    for cap in matched.caps:
        groups = cap.group[_best_variants(catalogue, allowed)]
        allowed = allowed & (cap.group == groups[item])
        caps.append(cap._replace(group=groups))
    preferred, sets = np.zeros(len(item), np.bool_), np.zeros((len(rules.exposure), len(catalogue.items)), np.bool_)
    for number, (rule, members) in enumerate(zip(rules.exposure, matched.exposure_sets, strict=True)):
        sets[number] = catalogue.items_with(members & allowed)
        preferred |= members & (rule.min_share > 0)
    boost = None
    if matched.boost is not None:
        boost = matched.boost[_best_variants(catalogue, allowed, matched.boost)]
        preferred |= (matched.boost == boost[item]) & catalogue.items_with(allowed & (matched.boost != boost[item]))[
            item
        ]
    paired = catalogue.table.find([pin.item for pin in rules.pin if pin.beside])
    preferred[paired.rows[(paired.rows >= 0) & ~paired.whole]] = True
    pinned = None
    if matched.pinned is not None:
        pinned = _pinned_items(catalogue, matched.pinned * allowed, rules)
        preferred = np.where(pinned[item] > 0, matched.pinned > 0, preferred)
    eligible = catalogue.items_with(allowed)
    # A rule bars a product if it bars all its variants. Where no one rule does, those that bar any of them count.
    wholly = {rule: ~catalogue.items_with(~flags) for rule, flags in matched.barred_by.items()}
    unexplained = ~np.any([eligible, *wholly.values()], axis=0)
    barred_by = {rule: wholly[rule] | (unexplained & catalogue.items_with(matched.barred_by[rule])) for rule in wholly}
    products = replace(
        matched, eligible=eligible, barred_by=barred_by, exposure_sets=sets, caps=caps, boost=boost, pinned=pinned
    )
    return products, VariantScope(catalogue, allowed, preferred)


def _best_variants(catalogue: Catalogue, allowed: Flags, merit: Floats | None = None) -> Ints:
    """(items,) Each one's allowed variant of most `merit`, and then of most sales."""
    assert catalogue.variants
    item, sales = catalogue.variants.item, catalogue.variants.sales
    barred = ~allowed | catalogue.table.is_product_row
    order = np.lexsort((-sales, np.zeros(len(item)) if merit is None else -merit, barred, item))
    return order[np.minimum(item[order].searchsorted(np.arange(len(catalogue.items))), len(order) - 1)]


def _pinned_items(catalogue: Catalogue, slots: Ints32, rules: Rules) -> Ints32:
    pinned = np.zeros(len(catalogue.items), np.int32)
    plain = [pin for pin in rules.pin if pin.beside is None]
    for pin in plain:
        for item in np.flatnonzero(catalogue.items_with(slots == pin.slot))[:1]:
            if other := next((one for one in plain if one.slot == pinned[item]), None):
                raise InputError(f"{other.label} and {pin.label} are one product, which takes one slot. Remove a pin.")
            pinned[item] = pin.slot or 0
    return pinned
