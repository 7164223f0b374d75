"""Drawing one request's slate: nothing is returned until it is in the log."""

import json
import secrets
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from pydantic_core import to_json

from purerec.data import Kind, as_ids
from purerec.data.logs import ASSIGNMENT_FILES, assignment_line
from purerec.data.store import DAY, ShownSlate, StoreError, UserEvent, microseconds, now
from purerec.recommender import Columns, Experiment, FittedModel, Plan, Remembered, Steering
from purerec.runtime.arrays import Flags
from purerec.runtime.errors import InputError
from purerec.serve import history
from purerec.serve.deploying import Deployment, PlanKey, Plans, Reloader
from purerec.serve.live import Live
from purerec.serve.log import LogWriter
from purerec.serve.messages import RecommendRequest, SlateItem
from purerec.serve.metrics import Metrics

_SLATE_COLUMNS = tuple(SlateItem.model_fields)
_LIVE_EVENTS, _REMEMBERED_SLATES = 200, 1000  # of one user, the latest

_Among = Callable[[FittedModel], Flags]


class Recalled(NamedTuple):
    """What the store knows for a request. `answer` is the one that an earlier try of it got."""

    account: str
    events: list[UserEvent]
    answer: str | None = None
    slates: Sequence[ShownSlate] = ()
    purchases: Sequence[tuple[str, int]] = ()


@dataclass(frozen=True)
class SlateRequest:
    body: RecommendRequest
    deployment: Deployment
    key: PlanKey
    plans: Plans

    @cached_property
    def user_id(self) -> str:
        return as_ids([self.body.user_id], self.deployment.model.users["user_id"])[0]

    @cached_property
    def days_remembered(self) -> float:
        return max(plan.rules.days_remembered for plan in self.plans.experiment.plans.values())

    @cached_property
    def retry_key(self) -> str | None:
        if self.body.request_id is None:
            return None
        return _digest(to_json([self.deployment.files_fingerprint, self.body]))


class SlateDrawer:
    """Any number of threads may use it at once."""

    def __init__(self, reloader: Reloader, live: Live, log: LogWriter, metrics: Metrics) -> None:
        self._reloader, self._live, self._log, self._metrics = reloader, live, log, metrics
        self._steerings: dict[Hashable, Steering] = {}

    def recall(self, request: SlateRequest) -> Recalled:
        """With the store down, the slate comes from the model alone."""
        live, user_id, key = self._live, request.user_id, request.retry_key
        with suppress(StoreError):
            if not live.read_fault:
                account, events = live.noting("read", lambda: live.store.recent_events(user_id, _LIVE_EVENTS))
                answer = key and (self._unsaved_answer(account, key) or live.store.answer_to(key))
                recalled = Recalled(account, history.distinct(events), answer)
                if not request.days_remembered:
                    return recalled
                since, unsaved = now() - round(request.days_remembered * DAY), live.unsaved(account)
                slates = [*unsaved, *live.store.recent_slates(account, since, _REMEMBERED_SLATES)]
                return recalled._replace(slates=slates, purchases=live.store.recent_purchases(account, since))
        return Recalled(user_id, [])

    def draw(self, request: SlateRequest, recalled: Recalled | None = None) -> bytes:
        """The answer, as JSON."""
        body, key = request.body, request.retry_key
        recalled = recalled or self.recall(request)
        account, events, earlier, *_ = recalled
        arm = request.deployment.inputs.arms.arm_of(account)
        plan = request.plans.experiment.plans.get(arm.name)
        model = plan.model if plan else request.deployment.model
        among, extra_columns = self._among(request, account), _columns_asked(model, body.with_)
        earlier = key and (self._unsaved_answer(account, key) or earlier)
        if earlier and _still_allowed(earlier, model, among):
            return earlier.encode()
        events, context = history.take_context(events, body.context_ids(), now())
        unknown: dict[str, int] = {}
        columns = self._steered(request.plans).assign(
            account,
            _seed(body.request_id),
            history=[*history.unfitted(model, account, events), *body.events()] or None,
            exclude=[*(body.exclude or ()), *history.unwanted(events, now())] or None,
            context=context or None,
            offers=body.offers(),
            among=among,
            remembered=self._remembered(recalled) if request.days_remembered else None,
            on_unknown=lambda field, item_ids: unknown.update({field: len(item_ids)}),
        )
        columns["slate_id"] = [_content_id(columns)] * len(columns["slate_id"])
        rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        self._log.append(ASSIGNMENT_FILES, assignment_line(rows))
        items = [{name: row[name] for name in _SLATE_COLUMNS} for row in rows if row["item_id"]]
        item_ids = [item["item_id"] for item in items]
        if plan and items and (extra_columns or plan.rules.exposure):
            item_rows = model.catalogue.item_rows(pl.Series(item_ids))
            if steering := self._steering(request.plans, arm.name):
                steering.record(plan, item_rows, np.multiply(columns["response"], columns["value"]))
            for name, cells in extra_columns.items():
                for item, row in zip(items, item_rows.tolist(), strict=True):
                    item[name] = cells[row]
        about = {name: rows[0][name] for name in ("slate_id", "arm", "holdout")}
        answer = to_json(
            {"items": items, **about, "unknown_items": unknown.get("context", 0) + unknown.get("rerank", 0)}
        )
        kept_answer = answer.decode() if key else None
        shown_at = microseconds(rows[0]["time"])
        self._live.remember(ShownSlate(about["slate_id"], account, shown_at, item_ids, key, kept_answer))
        self._metrics.slates.labels(_kind(rows[0])).inc()
        self._metrics.unknown_users.labels("slates").inc(int(model.catalogue.user_rows(pl.Series([account]))[0] < 0))
        for field, count in unknown.items():
            self._metrics.unknown_items.labels(field).inc(count)
        return answer

    def _unsaved_answer(self, account: str, key: str) -> str | None:
        return next((slate.answer for slate in reversed(self._live.unsaved(account)) if slate.request == key), None)

    def _remembered(self, recalled: Recalled) -> list[Remembered]:
        slates = {slate.slate_id: slate for slate in (*recalled.slates, *self._live.unsaved(recalled.account))}
        shown = [Remembered(item, Kind.IMPRESSION, slate.time) for slate in slates.values() for item in slate.items]
        return shown + [Remembered(item, Kind.PURCHASE, time) for item, time in recalled.purchases]

    def _among(self, request: SlateRequest, account: str) -> _Among | None:
        """The stock is read at the last moment, so that a request that has waited misses no sell-out."""
        deployment, plans = request.deployment, request.plans
        lists = deployment.stock_of(deployment.inputs.arms.arm_of(account), request.key, self._reloader.stock)
        matching = deployment.filter(request.body.where) if request.body.where else None
        models = {deployment.model, *(plan.model for plan in plans.experiment.plans.values())}
        in_stock = {model: plans.in_stock(model, (*lists, self._live.sold_out)) for model in models}
        if matching is None and all(flags is None for flags in in_stock.values()):
            return None

        def among(model: FittedModel) -> Flags:
            flags = matching(model) if matching else np.ones(len(model.catalogue.items), np.bool_)
            return flags if (stocked := in_stock[model]) is None else flags & stocked

        return among

    def _steering(self, plans: Plans, arm: str) -> Steering | None:
        plan = plans.experiment.plans[arm]
        if not plan.rules.exposure:
            return None
        key = (arm, plan.settings, tuple(plan.rules.exposure), plans.shortfall is None)
        return self._steerings.get(key) or self._steerings.setdefault(key, Steering(plan))

    def _steered(self, plans: Plans) -> Experiment:
        steerings = {plan: self._steering(plans, arm) for arm, plan in plans.experiment.plans.items()}

        def steered(plan: Plan) -> Plan:
            return plan.with_prices(steering.prices(plan)) if (steering := steerings[plan]) else plan

        return plans.experiment.revised(steered) if any(steerings.values()) else plans.experiment


def _columns_asked(model: FittedModel, names: list[str] | None) -> dict[str, pl.Series]:
    items = model.catalogue.items
    if absent := [name for name in names or () if name not in items.columns]:
        raise InputError(f"with: the catalogue has no column {absent[0]!r}. It has {', '.join(items.columns)}.")
    return {name: items[name] for name in names or () if name not in _SLATE_COLUMNS}


def _still_allowed(answer: str, model: FittedModel, among: _Among | None) -> bool:
    item_ids = pl.Series([item["item_id"] for item in json.loads(answer)["items"]], dtype=pl.String)
    return among is None or bool(among(model)[model.catalogue.item_rows(item_ids)].all())


def _seed(request_id: str | None) -> int:
    if request_id is None:
        return secrets.randbits(64)
    return int.from_bytes(blake2b(request_id.encode(), digest_size=8).digest())


def _digest(content: bytes) -> str:
    return blake2b(content, digest_size=12).hexdigest()


def _content_id(columns: Columns) -> str:
    """An id that covers the contents too. A retry that meets another CPU or release may differ in the last digit of a
    propensity, and one id on two different records would spoil the log."""
    return "s" + _digest(to_json([values for name, values in columns.items() if name != "time"]))


def _kind(row: dict[str, Any]) -> str:
    if row["item_id"] is None:
        return "holdout" if row["holdout"] else "empty"
    return "cold" if row["cold"] else "personal"
