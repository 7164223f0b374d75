"""One version of what is served: the files, the stock and the live state, with their plans."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial, reduce
from itertools import count
from typing import Any, NamedTuple

from purerec.data import ItemFields, Kind, with_item_changes
from purerec.recommender import (
    PLACEMENTS,
    Arm,
    Event,
    Experiment,
    Id,
    Model,
    Plan,
    Pricing,
    Query,
    Rules,
    SlateRules,
    block_named,
    blocks_of,
    fingerprint_of,
    joined_queries,
    match_rules,
    served_placements,
    with_catalogue,
    with_items,
    with_trends,
    without_users,
)
from purerec.runtime.errors import InputError
from purerec.serve.deploying.plans import PlanCache, PlanKey, Plans, in_stock
from purerec.serve.deploying.sources import Inputs, Watched
from purerec.serve.history import log_start, without_long_gap
from purerec.serve.live import LiveState
from purerec.serve.stock import StockList

_SIZES_CARRIED_OVER, _STOCK_FILTERS = 24, 32
_MAX_EVENTS_WARMED = 5_000_000  # A new item takes a pass over them, which would slow a large model's start.
_WARMING_RULES = SlateRules(min_new_items=1, relevance_floor=0.9)


class _Stages(NamedTuple):
    """A model after each kind of change, so that a frequent kind does not repeat a slow one."""

    fitted: Model
    erased: Model
    restocked: Model
    served: Model


class _Priced(NamedTuple):
    by_arm: dict[str, Pricing]
    shortfall: str | None


class Deployment:
    """Any number of threads may use it at once. What `previous` has worked out and still holds is reused."""

    def __init__(
        self,
        inputs: Inputs,
        stock: Mapping[Watched, StockList],
        live_state: LiveState,
        previous: "Deployment | None" = None,
    ) -> None:
        self.inputs, self.live_state, self.in_force = inputs, live_state, inputs.in_force()
        self.stock = {file: stock[file] for file in inputs.stock_files}
        self._stages = {model: _staged(model, live_state, previous) for model in inputs.models.values()}
        self.model = self.model_of(None)
        # Exposure prices take a pass over users, and a few changed items hardly move them. Steering does the rest.
        same_files = (
            previous
            and previous.inputs is inputs
            and (previous.stock, previous.in_force) == (self.stock, self.in_force)
        )
        self._priced: dict[PlanKey, _Priced] = previous._priced if previous and same_files else {}
        self.check_stock(self.stock)
        # A restock, or a change that an export has overruled, often leaves the models as they were.
        kept = previous if previous and same_files and previous._stages == self._stages else None
        self.usual: Plans = kept.usual if kept else self._build(PlanKey(inputs.config.k))
        # With two caches, requests' many rules cannot push out the plans whose exposure prices are slow to find.
        self._sizes: PlanCache = kept._sizes if kept else PlanCache(self.usual)
        self._narrowings: PlanCache = kept._narrowings if kept else PlanCache(self.usual)
        self.in_stock = lru_cache(_STOCK_FILTERS)(in_stock)
        self.blocks, self.placements = blocks_of(self.inputs.shared_rules.rules), served_placements(self.model)
        self.files_fingerprint = self._files_fingerprint()

    def ready(self, key: PlanKey) -> Plans | None:
        """The plans for `key`, if they are at hand."""
        return self.usual if key == PlanKey(self.inputs.config.k) else self._cache(key).get(key)

    def plans(self, key: PlanKey) -> Plans:
        """The plans for `key`. Making them reads the whole catalogue."""
        return self.ready(key) or self._cache(key).build(key, self._build)

    def block_key(self, name: str, k: int | None = None, rules: SlateRules | None = None) -> PlanKey:
        block = self.blocks.get(name) or block_named(self.inputs.shared_rules.rules, name)
        return PlanKey(k or block.k or self.inputs.config.k, str(block.placement), rules, name)

    def stock_of(self, arm: Arm, key: PlanKey, files: Mapping[Watched, StockList]) -> tuple[StockList, ...]:
        """The stock lists that hold for an arm there, as `files` has them now."""
        return self.inputs.rules_of(arm).stock_lists(_placement_of(arm, key), files)

    def check_stock(self, files: Mapping[Watched, StockList]) -> None:
        """Refuse a list that names none of the items, which must be another shop's or a wrong export."""
        for arm in self.inputs.arms.arms:
            for stock in self.inputs.rules_of(arm).stocks.values():
                if listed := files.get(stock) if isinstance(stock, Watched) else stock:
                    listed.flags(self.model_of(arm))

    def check_items(self, changes: Mapping[str, ItemFields]) -> None:
        """Refuse changes under which a rule could no longer be read, as they would hold up all later ones."""
        for arm in self.inputs.arms.arms:
            rules = self.inputs.rules_of(arm).rules
            if parts := [part for part in (rules, *rules.inner) if part.active]:
                table = with_item_changes(self.model_of(arm).catalogue.table, changes)
                try:
                    for part in parts:
                        match_rules(part, table)
                except InputError as error:
                    raise InputError(f"The server's rules would fail after this change: {error}") from error

    def warm(self, previous: "Deployment | None") -> None:
        """Take every path that a request can, so that each kernel is loaded and a model that cannot serve fails now."""
        usual, items, visitor = self.usual.experiment, self._items_in_every_arm(), self._new_visitor()
        usual.recommend([*self.model.users["user_id"].head(8), visitor], seed=0, threads=1)
        events = [*items, *(Event(item, Kind.CLICK) for item in items)]
        plain = Query(visitor, seed=0)
        usual.assign(joined_queries([*map(usual.prepare, (plain._replace(history=events, exclude=items), plain))]))
        usual.recommend(plain, items=items, probabilities=[0.5] * len(items))
        for stages in self._stages.values():
            log_start(stages.served)
            stages.served.catalogue.item_rows([visitor])  # An unknown id builds the index of other spellings.
        with_rules = {name for arm in self.inputs.arms.arms for name in self.inputs.rules_of(arm).rules.placement}
        files_changed = not (previous and previous.inputs is self.inputs)
        for name, block in self.blocks.items():
            if block.placement not in self.placements:
                continue
            if files_changed and name in self.inputs.shared_rules.rules.block:
                self.plans(self.block_key(name)).experiment.recommend(plain, context=items)
            elif self.inputs.config.prepares_blocks:
                with suppress(InputError):  # The rules do not fit this block, and its requests will be told so.
                    self.plans(self.block_key(name))
        for placement in self.placements:
            if PLACEMENTS[placement].is_factual and placement not in with_rules:
                continue  # Its kernels are those of home, and its plans are made when they are first needed.
            try:
                placed = self.plans(PlanKey(self.inputs.config.k, placement)).experiment
                placed.recommend(plain, context=items)
            except InputError:
                if placement in with_rules and files_changed:
                    raise
        for key in previous._sizes.keys()[-_SIZES_CARRIED_OVER:] if previous else ():
            with suppress(InputError):  # The new rules do not fit this k, and its requests will be told so.
                self.plans(key)

    def warm_once(self) -> None:
        """The kernels of a request's rules and of a new item are the same for every model."""
        narrowed = self._build(PlanKey(self.inputs.config.k, rules=_WARMING_RULES)).experiment
        narrowed.recommend(self._new_visitor(), 0)
        if len(self.model.snapshot.histories.item) <= _MAX_EVENTS_WARMED:
            with_items(self.model, {"": {}})

    def _new_visitor(self) -> str:
        return next(name for name in map("visitor-{}".format, count()) if not self.inputs.arms.arm_of(name).holdout)

    def _items_in_every_arm(self) -> list[Id]:
        items = self.model.catalogue.items["item_id"].head(1000)
        for plan in self.usual.experiment.plans.values():
            items = items.filter(plan.model.catalogue.item_rows(items) >= 0)
        return items.head(3).to_list()

    def model_of(self, arm: Arm | None) -> Model:
        path = self.inputs.config.model
        return self._stages[self.inputs.models[arm.settings.get("model", path) if arm else path]].served

    def _cache(self, key: PlanKey) -> PlanCache:
        return self._sizes if key.rules is None else self._narrowings

    def _build(self, key: PlanKey) -> Plans:
        if key.rules is not None:
            whole = self.plans(key._replace(rules=None))
            return Plans(whole.experiment.revised(partial(Plan.narrowed, asked=key.rules)), whole.shortfall)
        try:
            return self._with_prices(key, self._unpriced(key, with_stock=True), None)
        except InputError as error:
            if not any(self.stock_of(arm, key, self.stock) for arm in self.inputs.arms.arms):
                raise
            # Each request leaves out what is sold out, so these plans show none of it either.
            return self._with_prices(key, self._unpriced(key, with_stock=False), f"With today's stock, {error}")

    def _with_prices(self, key: PlanKey, experiment: Experiment, shortfall: str | None) -> Plans:
        if key not in self._priced:
            self._priced[key] = _Priced({arm: p.priced().pricing for arm, p in experiment.plans.items()}, shortfall)
        priced = self._priced[key]
        by_plan = {plan: priced.by_arm[arm] for arm, plan in experiment.plans.items()}
        return Plans(
            experiment.revised(lambda plan: replace(plan, pricing=by_plan[plan])), shortfall or priced.shortfall
        )

    def _unpriced(self, key: PlanKey, with_stock: bool) -> Experiment:
        def rules_of(arm: Arm) -> Rules:
            lists = self.stock_of(arm, key, self.stock) if with_stock else ()
            return reduce(lambda rules, listed: listed.added_to(rules), lists, self.inputs.rules_of(arm).rules)

        def with_files_read(arm: Arm) -> Arm:
            read = {"rules": rules_of(arm), "model": self.model_of(arm), "placement": _placement_of(arm, key)}
            return replace(arm, settings={name: read.get(name, value) for name, value in arm.settings.items()})

        arms = replace(self.inputs.arms, arms=tuple(map(with_files_read, self.inputs.arms.arms)))
        plain = [arm for arm in self.inputs.arms.arms if "rules" not in arm.settings and not arm.holdout]
        settings: dict[str, Any] = {
            **self.inputs.config.plan,
            "rules": rules_of(plain[0]) if plain else Rules(block=self.inputs.shared_rules.rules.block),
        }
        return Experiment(self.model, arms, key.k, **settings, placement=key.placement, block=key.block, priced=False)

    def _files_fingerprint(self) -> str:
        """The same on every replica that has the same model, rules, arms and settings."""
        arms, models = self.inputs.arms, self.inputs.models.values()
        rules = [self.inputs.rules_of(arm).rules.to_dict() for arm in arms.arms]
        settings = [vars(plan.settings) for plan in self.usual.experiment.plans.values()]
        return fingerprint_of(arms.label, [model.fingerprint for model in models], rules, settings)


def _placement_of(arm: Arm, key: PlanKey) -> str:
    """An arm's own placement is for the requests that have a context and name no block."""
    may_differ = PLACEMENTS[key.placement].context_items and key.block is None
    return arm.settings.get("placement", key.placement) if may_differ else key.placement


def _staged(fitted: Model, live_state: LiveState, previous: Deployment | None) -> _Stages:
    old, was = (previous._stages.get(fitted), previous.live_state) if previous else (None, live_state)
    erased = old.erased if old and was.erasures is live_state.erasures else without_users(fitted, live_state.erasures)
    old = old if old and old.erased is erased else None
    catalogue = old.restocked.catalogue if old and was.items is live_state.items else None
    catalogue = catalogue or erased.catalogue.with_changes(live_state.items)
    same = old and catalogue.table.rows.equals(old.restocked.catalogue.table.rows)
    if old and same and was.events is live_state.events:
        return old
    restocked = old.restocked if old and same else with_catalogue(erased, catalogue)
    if live_state.events is None:
        return _Stages(fitted, erased, restocked, restocked)
    events = live_state.events.with_columns(time=without_long_gap(fitted, live_state.events["time"].to_numpy()))
    return _Stages(fitted, erased, restocked, with_trends(restocked, events))
