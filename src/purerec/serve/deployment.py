"""One version of what is served: a model, rules and arms, with the plans that requests have asked of them."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from purerec.data import Kind
from purerec.recommender import Event, Experiment, Id, Plan, Rules
from purerec.runtime.errors import InputError
from purerec.serve.settings import ServeConfig
from purerec.serve.shelf import PlanCache
from purerec.serve.sources import Inputs

_SIZES_CARRIED_OVER = 8
_WARMING_RULES = Rules(min_new_items=1, relevance_floor=0.9)


class Variant(NamedTuple):
    """The part of a request that needs a plan of its own."""

    k: int
    rules: Rules | None = None


class Deployment:
    """Any number of threads may use it at once."""

    def __init__(self, offering: ServeConfig, inputs: Inputs) -> None:
        self.inputs, self._offering = inputs, offering
        self.usual = self._build(Variant(offering.k))
        # Apart, so that requests' many rules cannot push out the sizes, whose exposure prices are slow to find.
        self._sizes, self._narrowings = PlanCache[Variant](), PlanCache[Variant]()

    def ready(self, variant: Variant) -> Experiment | None:
        """The variant's plans, if they are at hand."""
        return self.usual if variant == Variant(self._offering.k) else self._shelf(variant).get(variant)

    def experiment(self, variant: Variant) -> Experiment:
        """The variant's plans. Making them reads the whole catalogue."""
        if found := self.ready(variant):
            return found
        built = self._build(variant)
        self._shelf(variant).put(variant, built)
        return built

    def recent_sizes(self) -> list[Variant]:
        return self._sizes.oldest_first()[-_SIZES_CARRIED_OVER:]

    def warm(self, sizes: Iterable[Variant] = ()) -> None:
        """Take every path that a request can, so that each kernel is loaded and a model that cannot serve fails now."""
        items, stranger = self._items_in_every_arm(), self._stranger()
        self.usual.recommend([*self.inputs.model.users["user_id"].head(8), stranger], seed=0, threads=1)
        self.usual.assign(stranger, 0, history=[*items, *(Event(item, Kind.CLICK) for item in items)], exclude=items)
        self.usual.assign(stranger, 0, offers=(items, [0.5] * len(items)))
        for variant in sizes:
            with suppress(InputError):  # The new rules do not fit this k, and its requests will be told so.
                self.experiment(variant)

    def warm_request_rules(self) -> None:
        """Their kernels are the same for every model, so once in a process is enough."""
        self._build(Variant(self._offering.k, _WARMING_RULES)).assign(self._stranger(), 0)

    def _stranger(self) -> str:
        return next(name for name in map("visitor-{}".format, count()) if not self.inputs.arms.arm_of(name).holdout)

    def _items_in_every_arm(self) -> list[Id]:
        items = self.inputs.model.catalogue.items["item_id"].head(1000)
        for plan in self.usual.plans.values():
            items = items.filter(plan.model.catalogue.item_rows(items) >= 0)
        return items.head(3).to_list()

    def _shelf(self, variant: Variant) -> PlanCache[Variant]:
        return self._sizes if variant.rules is None else self._narrowings

    def _build(self, variant: Variant) -> Experiment:
        if variant.rules is not None:
            return self.experiment(Variant(variant.k)).revised(partial(_narrowed, asked=variant.rules))
        settings = self._offering.plan | {"rules": self.inputs.rules}
        built = Experiment(self.inputs.model, self.inputs.arms, variant.k, **settings)
        for plan in built.plans.values():
            plan.model.forget_plan()
        return built


def _narrowed(plan: Plan, asked: Rules) -> Plan:
    """The plan under its own rules and a request's. Exposure prices stay, so it needs no pass over users."""
    own = plan.rules
    tighter: dict[str, Any] = {
        key: stricter(filter(None, (getattr(own, key), getattr(asked, key))), default=None)
        for key, stricter in (("max_per_category", min), ("min_new_items", max), ("relevance_floor", max))
    }
    tighter["exclude_categories"] = [*(own.exclude_categories or ()), *(asked.exclude_categories or ())]
    if asked.allow_categories is not None:
        # Allow lists add to each other, while stock only takes away.
        items = plan.model.catalogue.items
        tighter["stock"] = items["item_id"].filter(asked.resolve(items).eligible & plan.scope.eligible).to_list()
        if not tighter["stock"]:
            raise InputError("The server's rules leave no item to show in allow_categories.")
    return Plan.of(plan.model, plan.settings, replace(own, **tighter), plan.pricing)
