"""The console's own copy of what is in service. It follows the server's files and store."""

from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain, count
from pathlib import Path
from time import monotonic, time
from typing import NamedTuple

from purerec.data.logs import AUDIENCE, LISTING
from purerec.data.store import Store, store_location
from purerec.recommender import (
    BUILT_IN_BLOCKS,
    PLACEMENTS,
    Arm,
    Block,
    Model,
    Plan,
    Query,
    RuleEntry,
    RuleScope,
    blocks_of,
)
from purerec.recommender.storage import MANIFEST
from purerec.runtime.errors import PurerecError
from purerec.serve.config import ServeConfig
from purerec.serve.deploying import Deployment, PlanKey, Reloader, RulesFile, Watched
from purerec.serve.live import Live
from purerec.serve.messages import RecommendRequest
from purerec.serve.metrics import Metrics
from purerec.serve.requests import SlateReader, SlateRequest
from purerec.serve.stock import StockList

_MAX_ID_LENGTH, _CURRENCY_ROWS = 256, 1000
_POLL_SECONDS = 0.5
_PAUSE_FACTOR = 5  # After a failed load, it pauses so many times as long as that took.


class NotReadyError(PurerecError):
    """The model is still being loaded."""


class Visit(NamedTuple):
    """A request as the server would read it. `arm` is the one that a held-out user would have had."""

    account: str
    arm: Arm
    held_out: bool
    plan: Plan
    query: Query


class Place(NamedTuple):
    """A placement or a block. `name` is what addresses and forms call it."""

    name: str
    title: str
    scope: RuleScope
    key: PlanKey


class Served:
    """The loaded model and rules, and the plans and requests that pages make of them."""

    def __init__(self, config: ServeConfig, store: Store) -> None:
        self.live = Live(store)
        self.reloader = Reloader(config, self.live, Metrics(), records_rules=False)
        self._reader = SlateReader(self.reloader, self.live)

    @property
    def deployment(self) -> Deployment:
        return self.reloader.current

    @property
    def arms(self) -> list[Arm]:
        """Those that show something, the largest first."""
        return sorted((arm for arm in self.deployment.inputs.arms.arms if not arm.holdout), key=lambda arm: -arm.share)

    @property
    def arms_sharing_rules(self) -> list[Arm]:
        """Those that the console's rules hold for, or all if none."""
        return [arm for arm in self.arms if not self.deployment.inputs.has_own_rules(arm)] or self.arms

    def arm_sharing_rules(self, name: str) -> Arm:
        return next((arm for arm in self.arms_sharing_rules if arm.name == name), self.arms_sharing_rules[0])

    def places(self, rules_text: str | None = None) -> dict[str, Place]:
        """The placements, and then the blocks that the model can fill, under the rules in service or some others."""
        deployment, k = self.deployment, self.deployment.inputs.config.k
        blocks = deployment.blocks if rules_text is None else blocks_in(rules_text)
        found = [
            Place(name, PLACEMENTS[name].title, ("placement", name), PlanKey(k, name))
            for name in deployment.model.placements
        ]
        for name, block in blocks.items():
            if block.placement in deployment.placements:
                key = PlanKey(block.k or k, str(block.placement), block=name)
                found.append(Place(f"block.{name}", str(block.title), ("block", name), key))
        return {place.name: place for place in found}

    def place_of(self, entry: RuleEntry, rules_text: str) -> Place | None:
        """Where a rule holds, or None if it holds everywhere."""
        places = self.places(rules_text).values()
        own = (place for place in places if place.scope == entry.scope)
        within = (place for place in places if ("placement", place.key.placement) == entry.scope)
        return next(chain(own, within), None)

    def stock_files(self, rules: RulesFile) -> dict[Watched, StockList]:
        """The stock files in service, and any other that these rules name."""
        read = self.reloader.stock
        named = [stock for stock in rules.stocks.values() if isinstance(stock, Watched)]
        in_service = self.deployment.stock
        return {**read, **{file: file.read().value for file in named if file not in in_service}}

    def plan(self, arm: Arm, place: Place) -> Plan:
        return self.deployment.plans(place.key).experiment.plans[arm.name]

    def visit(self, user_id: str, place: Place, context: list[str], arm: Arm | None = None) -> Visit:
        """With no `user_id`, that of a new visitor. `arm` takes the place of the user's own."""
        deployment, key = self.deployment, place.key
        arms, usual = deployment.inputs.arms, (arm or self.arms[0]).name
        user_id = user_id or next(
            name for name in map("new-visitor-{}".format, count()) if arms.arm_of(name).name == usual
        )
        given = {"user_id": user_id[:_MAX_ID_LENGTH], "context": [item[:_MAX_ID_LENGTH] for item in context] or None}
        body = RecommendRequest.model_validate(given | {"placement": key.placement})
        request = SlateRequest(body, deployment, {key: deployment.plans(key)})
        recalled = self._reader.recall(request)
        arm = arm or arms.showing_arm_of(recalled.unit_id)
        plan = request.plans[key].experiment.plans[arm.name]
        query = self._reader.query(request, recalled, plan.model, key)
        return Visit(recalled.account, arm, arms.arm_of(recalled.unit_id).holdout, plan, query)


@lru_cache(16)
def blocks_in(rules_text: str) -> dict[str, Block]:
    return blocks_of(RulesFile.parse(rules_text, None).rules)


class Mirror:
    """Call `keep_up` and `listen` at intervals. The Overview works before the model has loaded, and if it cannot."""

    def __init__(self, config: ServeConfig, log: Path, store: str | None) -> None:
        self.config, self._location = config, store_location(log, store)
        self._served: Served | None = None
        self._fault: str | None = None

    @cached_property
    def store(self) -> Store:
        return Store(self._location, create=False)

    @property
    def model(self) -> Model | None:
        return self._served.deployment.model if self._served else None

    @property
    def currency(self) -> str:
        """As the server was told, or else the catalogue's. Empty if neither names one."""
        if self.config.currency or not self.model:
            return self.config.currency or ""
        items = self.model.catalogue.table.rows
        named = (items[name].head(_CURRENCY_ROWS) for name in items.columns if name.lower() == "currency")
        return next((str(code) for column in named for code in column.drop_nulls().mode()), "")

    def title_of(self, name: str) -> str:
        """For a `placement` of the store, which is a block's name where the slate had one."""
        block = (self._served.deployment.blocks if self._served else BUILT_IN_BLOCKS).get(name)
        titles = {LISTING: "Sorted listings", AUDIENCE: "Audiences"} | {n: one.title for n, one in PLACEMENTS.items()}
        return str(block.title) if block else titles.get(name, name)

    @property
    def seconds_since_saved(self) -> float | None:
        """Of the model, or None if its folder cannot be read."""
        with suppress(OSError):
            return time() - (self.config.model / MANIFEST).stat().st_mtime
        return None

    @property
    def is_loading(self) -> bool:
        return not (self._served or self._fault)

    @property
    def served(self) -> Served:
        if self._served:
            return self._served
        if self._fault:
            raise PurerecError(f"The console cannot load what the server is serving. {self._fault}")
        raise NotReadyError

    def keep_up(self) -> float:
        """Returns the seconds until the next call."""
        if not (served := self._served):
            started = monotonic()
            try:
                self._served = Served(self.config, self.store)
            except Exception as error:  # Whatever a bad file sets off, the pages must say so.
                self._fault = str(error) if isinstance(error, PurerecError | OSError) else repr(error)
                return _POLL_SECONDS + _PAUSE_FACTOR * (monotonic() - started)
            return _POLL_SECONDS
        served.reloader.check()
        served.reloader.refresh()
        return _POLL_SECONDS

    def listen(self) -> float:
        """As `keep_up`, for the stock and the store, which must not wait for new plans."""
        if served := self._served:
            served.reloader.check_stock()
            served.live.poll()
            served.live.count_trends()
        return _POLL_SECONDS
