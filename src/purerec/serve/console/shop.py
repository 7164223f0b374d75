"""The console's own copy of what is in service. It follows the server's files and store, and writes to neither."""

from functools import cached_property
from itertools import count
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from purerec.data.store import Store, store_location
from purerec.recommender import Arm, Model, Plan, Query
from purerec.runtime.errors import PurerecError
from purerec.serve.config import ServeConfig
from purerec.serve.deploying import Deployment, PlanKey, Reloader
from purerec.serve.live import Live
from purerec.serve.messages import RecommendRequest
from purerec.serve.metrics import Metrics
from purerec.serve.requests import SlateReader, SlateRequest

_MAX_ID_LENGTH = 256
_POLL_SECONDS, _REST = 0.5, 5  # After a failed load, it rests so many times as long as that took.


class NotReadyError(PurerecError):
    """The model is still being loaded."""


class Visit(NamedTuple):
    """A request as the server would read it. `arm` is the one that a held-out user would have had."""

    account: str
    arm: Arm
    held_out: bool
    plan: Plan
    query: Query


class Served:
    def __init__(self, config: ServeConfig, store: Store) -> None:
        self.live = Live(store)
        self.reloader = Reloader(config, self.live, Metrics())
        self._reader = SlateReader(self.reloader, self.live)

    @property
    def deployment(self) -> Deployment:
        return self.reloader.current

    @property
    def arms(self) -> list[Arm]:
        """Those that show something, the largest first."""
        return sorted((arm for arm in self.deployment.inputs.arms.arms if not arm.holdout), key=lambda arm: -arm.share)

    def plan(self, arm: Arm, placement: str) -> Plan:
        return self.deployment.plans(self._key(placement)).experiment.plans[arm.name]

    def visit(self, user_id: str, placement: str, context: list[str], arm: Arm | None = None) -> Visit:
        """With no `user_id`, that of a new visitor. `arm` takes the place of the user's own."""
        deployment, key = self.deployment, self._key(placement)
        arms, usual = deployment.inputs.arms, (arm or self.arms[0]).name
        user_id = user_id or next(
            name for name in map("new-visitor-{}".format, count()) if arms.arm_of(name).name == usual
        )
        given = {"user_id": user_id[:_MAX_ID_LENGTH], "context": [item[:_MAX_ID_LENGTH] for item in context] or None}
        body = RecommendRequest.model_validate(given | {"placement": placement})
        request = SlateRequest(body, deployment, {key: deployment.plans(key)})
        recalled = self._reader.recall(request)
        arm = arm or arms.showing_arm_of(recalled.unit_id)
        plan = request.plans[key].experiment.plans[arm.name]
        query = self._reader.query(request, recalled, plan.model, key)
        return Visit(recalled.account, arm, arms.arm_of(recalled.unit_id).holdout, plan, query)

    def _key(self, placement: str) -> PlanKey:
        return PlanKey(self.deployment.inputs.config.k, placement)


class Shop:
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
                return _POLL_SECONDS + _REST * (monotonic() - started)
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
