"""Drawing the slates of waiting requests: nothing is returned until it is in the log."""

import json
import secrets
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from hashlib import blake2b, sha256
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
from pydantic_core import to_json

from purerec.data import Kind, as_listed_ids
from purerec.data.ledger import NOBODY, is_placeholder
from purerec.data.logs import ASSIGNMENT_FILES, ITEM_FIELDS, record_line
from purerec.data.store import DAY, RecentEvents, ShownSlate, StoreError, UserEvent, now
from purerec.recommender import (
    ByModel,
    Event,
    Experiment,
    FittedModel,
    Plan,
    Query,
    Remembered,
    ResolvedQuery,
    SlateRecord,
    Steering,
)
from purerec.runtime.errors import InputError
from purerec.serve import history
from purerec.serve.deploying import Deployment, PlanKey, Plans, Reloader
from purerec.serve.live import Live, shown_slate
from purerec.serve.log import LogWriter
from purerec.serve.messages import RecommendRequest, SlateItem
from purerec.serve.metrics import Metrics

_SLATE_COLUMNS = tuple(SlateItem.model_fields)
_ITEM_COLUMNS = [name for name in _SLATE_COLUMNS if name in ITEM_FIELDS]
_LIVE_EVENTS, _REMEMBERED_SLATES = 200, 1000  # of one user, the latest


class Recalled(NamedTuple):
    """What the store knows for a request. `answer` is the cached one, if this is a retry."""

    account: str
    events: list[UserEvent]
    answer: str | None = None
    slates: Sequence[ShownSlate] = ()
    purchases: Sequence[tuple[str, int]] = ()
    visitors: Sequence[str] = ()  # whose fitted histories are the account's
    inherited_unit: str | None = None

    @property
    def unit_id(self) -> str:
        """The id whose hash chooses the arm."""
        return self.inherited_unit or self.account


@dataclass(eq=False)
class SlateRequest:
    body: RecommendRequest
    deployment: Deployment
    key: PlanKey
    plans: Plans
    recalled: Recalled | None = None  # where it was read ahead

    @cached_property
    def user_id(self) -> str:
        """A placeholder gets an id of its own, which is the same for a retry."""
        model = self.deployment.model
        user_id = as_listed_ids([self.body.user_id], model.catalogue.user_ids)[0]
        return f"{NOBODY}{_seed(self.body.request_id):x}" if is_anonymous(model, user_id) else user_id

    @cached_property
    def retry_key(self) -> str | None:
        if self.body.request_id is None:
            return None
        return _digest(to_json([self.deployment.files_fingerprint, self.body]))


class _Prepared(NamedTuple):
    request: SlateRequest
    account: str
    unit_id: str
    query: ByModel
    model: FittedModel  # that of the user's arm
    columns: dict[str, pl.Series]  # of the items, to add to the answer


class SlateReader:
    """What the service knows for a slate. It writes nothing."""

    def __init__(self, reloader: Reloader, live: Live) -> None:
        self._reloader, self._live = reloader, live

    def recall(self, request: SlateRequest) -> Recalled:
        """With the store down, the slate comes from the model alone."""
        live, user_id, key = self._live, request.user_id, request.retry_key
        with suppress(StoreError):
            if not live.read_fault:
                recent = live.tracked("read", lambda: live.store.recent_events(user_id, _LIVE_EVENTS))
                account, events, unit_id = (
                    recent.account,
                    history.distinct(recent.events),
                    self._unit_id(request, recent),
                )
                answer = key and (self._unsaved_answer(account, key) or live.store.answer_to(key))
                recalled = Recalled(account, events, answer, visitors=recent.first_visitors, inherited_unit=unit_id)
                if not request.plans.days_remembered:
                    return recalled
                since, unsaved = now() - round(request.plans.days_remembered * DAY), live.unsaved(account)
                slates = [*unsaved, *live.store.recent_slates(account, since, _REMEMBERED_SLATES)]
                return recalled._replace(slates=slates, purchases=live.store.recent_purchases(account, since))
        return Recalled(user_id, [])

    def query(self, request: SlateRequest, recalled: Recalled, model: FittedModel) -> Query:
        """The request's query, with what the store knows of the user, and the stock."""
        query, account = request.body.query(), recalled.account
        events, context = history.take_context(recalled.events, cast(list[str] | None, query.context), now())
        # The stock is read at the last moment, so that a request that has waited misses no sell-out.
        deployment, sold_out = request.deployment, self._live.sold_out
        lists = deployment.stock_of(deployment.inputs.arms.arm_of(recalled.unit_id), request.key, self._reloader.stock)
        fitted = history.FittedUser.of(model, account, recalled.visitors)
        added = [*fitted.inherited(), *fitted.unfitted(events, self._live.store_id)]
        unwanted = [*fitted.inherited_returns(), *history.unwanted(model, events, now())]
        return query._replace(
            user=[account],
            history=[*added, *cast(list[Event], query.history)] or None,
            exclude=[*cast(list[str], query.exclude), *unwanted] or None,
            context=context or None,
            remembered=self._remembered(recalled) if request.plans.days_remembered else None,
            in_stock=partial(request.plans.in_stock, lists=(*lists, sold_out)) if lists or sold_out.item_ids else None,
        )

    def _unit_id(self, request: SlateRequest, recent: RecentEvents) -> str | None:
        """An account that has no arm of its own takes that of the visitor who signed in to it last."""
        arms = request.deployment.inputs.arms
        if not recent.visitors or len(arms.arms) == 1:
            return None
        return self._live.store.unit_among(arms.label, [recent.account, *recent.visitors])

    def _unsaved_answer(self, account: str, key: str) -> str | None:
        return next((slate.answer for slate in reversed(self._live.unsaved(account)) if slate.request == key), None)

    def _remembered(self, recalled: Recalled) -> list[Remembered]:
        slates = {slate.slate_id: slate for slate in (*recalled.slates, *self._live.unsaved(recalled.account))}
        shown = [Remembered(item, Kind.IMPRESSION, slate.time) for slate in slates.values() for item in slate.items]
        return shown + [Remembered(item, Kind.PURCHASE, time) for item, time in recalled.purchases]


class SlateDrawer(SlateReader):
    """Any number of threads may use it at once."""

    def __init__(self, reloader: Reloader, live: Live, log: LogWriter, metrics: Metrics) -> None:
        super().__init__(reloader, live)
        self._log, self._metrics = log, metrics
        self._steerings: dict[Hashable, Steering] = {}
        self._last_steered = WeakKeyDictionary[Plans, tuple[list[int], Experiment]]()

    def draw(self, requests: list[SlateRequest]) -> list[bytes | Exception]:
        """Each request's answer as JSON, or its error. Neither depends on the other requests."""
        answers: dict[SlateRequest, bytes | Exception] = {}
        time, batches = datetime.now(UTC), dict[Hashable, list[_Prepared]]()

        def finish() -> None:
            while batches:
                answers.update(self._answers(batches.popitem()[1], time))

        for request in requests:
            try:
                recalled = request.recalled or self.recall(request)
                if (request.retry_key or request.plans.days_remembered) and any(
                    one.account == recalled.account for batch in batches.values() for one in batch
                ):
                    finish()  # A retry, or a rule that looks back, must know of the user's last slate.
                if isinstance(prepared := self._prepare(request, recalled, time), bytes):
                    answers[request] = prepared
                else:
                    key = request.plans, *(query.batch_key for query in prepared.query.values())
                    batches.setdefault(key, []).append(prepared)
            except Exception as error:
                answers[request] = error
        finish()
        return [answers[request] for request in requests]

    def _prepare(self, request: SlateRequest, recalled: Recalled, time: datetime) -> _Prepared | bytes:
        """Resolve the request's query, or return the cached answer of a retried request."""
        body, key, (account, _, earlier, *_) = request.body, request.retry_key, recalled
        arm = request.deployment.inputs.arms.arm_of(recalled.unit_id)
        plan = request.plans.experiment.plans.get(arm.name)
        model = plan.model if plan else request.deployment.model
        query, columns = self.query(request, recalled, model), _columns_asked(model, body.with_)
        earlier = key and (self._unsaved_answer(account, key) or earlier)
        resolved = request.plans.experiment.resolve(query._replace(seed=_seed(body.request_id), time=time))
        if earlier and (plan is None or _still_on_sale(earlier, plan, query, resolved[model])):
            return earlier.encode()
        return _Prepared(request, account, recalled.unit_id, resolved, model, columns)

    def _answers(self, batch: list[_Prepared], time: datetime) -> dict[SlateRequest, bytes | Exception]:
        first, queries = batch[0], [one.query for one in batch]
        try:
            rows = self._steered(first.request.plans).assign(queries, time, [one.unit_id for one in batch])
        except Exception as error:
            if len(batch) == 1:
                return {first.request: error}
            return {one.request: self._answers([one], time)[one.request] for one in batch}
        answers: dict[SlateRequest, bytes | Exception] = {}
        for one, slate in zip(batch, rows.records(), strict=True):
            try:
                answers[one.request] = self._answer(one, slate)
            except Exception as error:
                answers[one.request] = error
        return answers

    def _answer(self, prepared: _Prepared, slate: SlateRecord) -> bytes:
        request, account, unit_id, queries, model, columns = prepared
        unknown = {field: len(item_ids) for field, item_ids in queries[model].unknown.items()}
        about, arm, key = slate.about, slate.about["arm"], request.retry_key
        unit = {} if unit_id == account else {"unit_id": unit_id}
        slate_id, line = _with_content_id(about | {"items": slate.items} | unit)
        self._log.append(ASSIGNMENT_FILES, line)
        ids = {"slate_id": slate_id, "user_id": about["user_id"]}
        items: list[dict[str, Any]] = [ids | {name: item.get(name) for name in _ITEM_COLUMNS} for item in slate.items]
        item_ids, plan = [item["item_id"] for item in items], request.plans.experiment.plans.get(arm)
        if plan and items and (columns or plan.rules.exposure):
            rows = model.catalogue.table.index.rows(item_ids)
            item_rows = model.catalogue.items_of(rows)
            if steering := self._steering(request.plans, arm):
                steering.record(plan, item_rows, np.array([item["response"] * item["value"] for item in items]))
            for name, cells in columns.items():
                for item, row in zip(items, rows.tolist(), strict=True):
                    item[name] = cells[row]
        skipped = unknown.get("context", 0) + unknown.get("rerank", 0)
        answer = to_json(
            {"items": items, "slate_id": slate_id, "arm": arm, "holdout": about["holdout"], "unknown_items": skipped}
        )
        shown = shown_slate(about | ids | unit, item_ids)
        self._live.remember(shown._replace(request=key, answer=answer.decode()) if key else shown)
        self._metrics.slates.labels(_kind(slate)).inc()
        if queries[model].rows[0] < 0:
            self._metrics.unknown_users.labels("slates").inc()
        for field, count in unknown.items():
            self._metrics.unknown_items.labels(field).inc(count)
        return answer

    def _steering(self, plans: Plans, arm: str) -> Steering | None:
        plan = plans.experiment.plans[arm]
        if not plan.rules.exposure:
            return None
        key = (arm, plan.settings, tuple(plan.rules.exposure), plans.shortfall is None)
        return self._steerings.get(key) or self._steerings.setdefault(key, Steering(plan))

    def _steered(self, plans: Plans) -> Experiment:
        steerings = {plan: self._steering(plans, arm) for arm, plan in plans.experiment.plans.items()}
        steps = [steering.steps for steering in steerings.values() if steering]

        def steered(plan: Plan) -> Plan:
            return plan.with_prices(steering.prices(plan)) if (steering := steerings[plan]) else plan

        if not steps:
            return plans.experiment
        if (last := self._last_steered.get(plans)) is None or last[0] != steps:
            last = self._last_steered[plans] = steps, plans.experiment.revised(steered)
        return last[1]


def is_anonymous(model: FittedModel, user_id: str) -> bool:
    """A placeholder is nobody, unless the shop's own files have a customer of that name."""
    return is_placeholder(user_id) and model.catalogue.user_rows([user_id])[0] < 0


def _columns_asked(model: FittedModel, names: list[str] | None) -> dict[str, pl.Series]:
    items = model.catalogue.table.rows
    if absent := [name for name in names or () if name not in items.columns]:
        raise InputError(f"with: the catalogue has no column {absent[0]!r}. It has {', '.join(items.columns)}.")
    return {name: model.catalogue.column(name) for name in names or () if name not in _SLATE_COLUMNS}


def _still_on_sale(answer: str, plan: Plan, query: Query, resolved: ResolvedQuery) -> bool:
    item_ids = [item["item_id"] for item in json.loads(answer)["items"]]
    filters = dict.fromkeys([*resolved.filters, *([query.in_stock(plan.model)] if query.in_stock else [])])
    return bool(plan.can_show(item_ids, tuple(filters)).all())


def _seed(request_id: str | None) -> int:
    if request_id is None:
        return secrets.randbits(64)
    return int.from_bytes(blake2b(request_id.encode(), digest_size=8).digest())


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:24]


def _with_content_id(record: dict[str, Any]) -> tuple[str, bytes]:
    """An id that covers the contents too, and the log's line. A retry that meets another CPU or release may differ in
    the last digit of a propensity, and one id on two different records would spoil the log."""
    drawn_id, line = record["slate_id"].encode(), record_line(record)
    slate_id = "s" + _digest(drawn_id + line.partition(b',"experiment":')[2])  # what follows the time
    return slate_id, line.replace(drawn_id, slate_id.encode(), 1)


def _kind(slate: SlateRecord) -> str:
    if not slate.items:
        return "holdout" if slate.about["holdout"] else "empty"
    return "cold" if slate.items[0]["cold"] else "personal"
