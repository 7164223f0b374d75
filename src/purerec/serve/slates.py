"""Drawing the slates of waiting requests: nothing is returned until it is in the log."""

import json
from collections.abc import Hashable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
from pydantic_core import to_json

from purerec.data.logs import ASSIGNMENT_FILES, ITEM_FIELDS, record_line
from purerec.data.store import ShownSlate
from purerec.recommender import (
    PLACEMENTS,
    BlockQuery,
    ByModel,
    Experiment,
    FittedModel,
    LogRows,
    Plan,
    ResolvedQuery,
    SingleQuery,
    Singles,
    SlateRecord,
    Steering,
    draw_page,
    joined_queries,
)
from purerec.runtime.errors import InputError
from purerec.serve.deploying import Deployment, Plans, Reloader
from purerec.serve.live import Live, shown_slate
from purerec.serve.log import LogWriter
from purerec.serve.messages import PageRequest, SlateItem
from purerec.serve.metrics import Metrics
from purerec.serve.requests import Recalled, SlateReader, SlateRequest, digest_of

_SLATE_COLUMNS = tuple(SlateItem.model_fields)
_ITEM_COLUMNS = [name for name in _SLATE_COLUMNS if name in ITEM_FIELDS]


class _Prepared(NamedTuple):
    request: SlateRequest
    recalled: Recalled
    queries: list[Singles]  # for each slate. Slates with the same query share one object
    model: FittedModel  # that of the user's arm
    columns: dict[str, pl.Series]  # of the items, to add to the answer
    earlier_slates: int  # of the page that it continues

    @property
    def batch_key(self) -> Hashable:
        """Requests with equal keys can be solved together."""
        sharing = tuple(next(at for at, one in enumerate(self.queries) if one is query) for query in self.queries)
        of_queries = (one.batch_key for query in self.queries for one in query.values())
        return *self.request.plans.values(), sharing, bool(self.earlier_slates), *of_queries


class SlateWriter(SlateReader):
    """It also logs slates. Any number of threads may use it at once."""

    def __init__(self, reloader: Reloader, live: Live, log: LogWriter, metrics: Metrics) -> None:
        super().__init__(reloader, live)
        self._log, self._metrics = log, metrics

    def write(self, slates: list[SlateRecord], recalled: Recalled) -> list[ShownSlate]:
        """Log one request's slates, all or none. The caller hands what this returns to `Live.remember`."""
        unit = {} if recalled.unit_id == recalled.account else {"unit_id": recalled.unit_id}
        records = [_with_content_id(slate.about | {"items": slate.items} | unit) for slate in slates]
        self._log.append(ASSIGNMENT_FILES, b"".join(line for _, line in records))
        shown = []
        for slate, (slate_id, _) in zip(slates, records, strict=True):
            self._metrics.slates.labels(_kind(slate)).inc()
            item_ids = [item["item_id"] for item in slate.items]
            shown.append(shown_slate(slate.about | {"slate_id": slate_id} | unit, item_ids))
        return shown


class SlateDrawer(SlateWriter):
    """It answers requests for one slate, and for a page of them."""

    def __init__(self, reloader: Reloader, live: Live, log: LogWriter, metrics: Metrics) -> None:
        super().__init__(reloader, live, log, metrics)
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
                if (request.answer_key or request.days_remembered or request.page_id) and any(
                    one.recalled.account == recalled.account for batch in batches.values() for one in batch
                ):
                    finish()  # A retry, or a rule that looks back, must know of the user's last slate.
                if isinstance(prepared := self._prepare(request, recalled, time), bytes):
                    answers[request] = prepared
                else:
                    batches.setdefault(prepared.batch_key, []).append(prepared)
            except Exception as error:
                answers[request] = error
        finish()
        return [answers[request] for request in requests]

    def _prepare(self, request: SlateRequest, recalled: Recalled, time: datetime) -> _Prepared | bytes:
        """Resolve the request's queries, or return the cached answer of a retried request."""
        arm = request.deployment.inputs.arms.arm_of(recalled.unit_id)
        plans = [one.experiment.plans.get(arm.name) for one in request.plans.values()]
        model = plans[0].model if plans[0] else request.deployment.model
        columns, shared, queries = columns_asked(model, request.body.with_), dict[Hashable, Singles](), []
        for key, of_key in request.plans.items():
            if (
                kind := (PLACEMENTS[key.placement].follows_visit, self.stock_lists(request, recalled, key))
            ) not in shared:
                query = self.query(request, recalled, model, key)._replace(seed=request.seed, time=time)
                shared[kind] = of_key.experiment.prepare(query)
            queries.append(shared[kind])
        if earlier := request.answer_key and (
            self.unsaved_answer(recalled.account, request.answer_key) or recalled.answer
        ):
            answer = json.loads(earlier)
            slates = [answer["blocks"][key.block] if key.block else answer for key in request.plans]
            checks = zip(slates, plans, queries, strict=True)
            if all(not plan or _still_on_sale(slate, plan, query[model]) for slate, plan, query in checks):
                return earlier.encode()
        earlier_slates = len(self.earlier_slates(request, recalled))
        return _Prepared(request, recalled, queries, model, columns, earlier_slates)

    def _answers(self, batch: list[_Prepared], time: datetime) -> dict[SlateRequest, bytes | Exception]:
        try:
            queries = _joined(batch)
            by_slate = [rows.records() for rows in self._drawn(batch, queries, time)]
        except Exception as error:
            if len(batch) == 1:
                return {batch[0].request: error}
            return {one.request: self._answers([one], time)[one.request] for one in batch}
        answers: dict[SlateRequest, bytes | Exception] = {}
        for user, (one, *slates) in enumerate(zip(batch, *by_slate, strict=True)):
            try:
                answers[one.request] = self._answer(one, slates, queries[0][one.model], user)
            except Exception as error:
                answers[one.request] = error
        return answers

    def _drawn(self, batch: list[_Prepared], queries: list[ByModel], time: datetime) -> list[LogRows]:
        first, unit_ids = batch[0], [one.recalled.unit_id for one in batch]
        experiments = [self._steered(plans) for plans in first.request.plans.values()]
        if not isinstance(first.request.body, PageRequest):
            return [experiments[0].assign(queries[0], time, unit_ids)]
        parts = zip(first.request.plans, experiments, queries, strict=True)
        blocks = [BlockQuery(str(key.block), experiment, query) for key, experiment, query in parts]
        continued = [str(one.request.page_id) for one in batch], [one.earlier_slates for one in batch]
        return draw_page(blocks, 0, len(batch), time, unit_ids, continued if first.earlier_slates else None)

    def _answer(self, prepared: _Prepared, slates: list[SlateRecord], query: ResolvedQuery, user: int) -> bytes:
        """`user` is the request's place in the batch's `query`."""
        request, unknown = prepared.request, query.unknown[user]
        shown, answers = self.write(slates, prepared.recalled), {}
        for (key, plans), slate, stored in zip(request.plans.items(), slates, shown, strict=True):
            answers[key.block] = {
                "items": self._items(prepared, plans, slate, stored),
                "slate_id": stored.slate_id,
                "arm": slate.about["arm"],
                "holdout": slate.about["holdout"],
                "unknown_items": unknown.get("context", 0) + unknown.get("rerank", 0),
            }
        if isinstance(request.body, PageRequest):
            answer = page_answer(request.body, request.deployment, shown[0].page_id, answers)
        else:
            answer = to_json(answers[None])
        if request.answer_key:
            shown[0] = shown[0]._replace(request=request.answer_key, answer=answer.decode())
        for stored in shown:
            self._live.remember(stored)
        if query.rows[user] < 0:
            self._metrics.unknown_users.labels("slates").inc()
        for field, count in unknown.items():
            self._metrics.unknown_items.labels(field).inc(count)
        return answer

    def _items(self, prepared: _Prepared, plans: Plans, slate: SlateRecord, stored: ShownSlate) -> list[dict[str, Any]]:
        """A slate's items, as the answer has them. They also count towards the exposure rules' shares."""
        ids, catalogue = {"slate_id": stored.slate_id, "user_id": stored.user_id}, prepared.model.catalogue
        items: list[dict[str, Any]] = [ids | {name: item.get(name) for name in _ITEM_COLUMNS} for item in slate.items]
        plan = plans.experiment.plans.get(arm := slate.about["arm"])
        if plan and items and (prepared.columns or plan.rules.exposure):
            rows = catalogue.table.index.rows(stored.items)
            if steering := self._steering(plans, arm):
                utilities = np.array([item["response"] * item["value"] for item in items])
                steering.record(plan, catalogue.items_of(rows), utilities)
            for name, cells in prepared.columns.items():
                for item, row in zip(items, rows.tolist(), strict=True):
                    item[name] = cells[row]
        return items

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


def page_answer(body: PageRequest, deployment: Deployment, page_id: str | None, slates: Mapping[Any, Any]) -> bytes:
    """`slates` are by block. One that the model cannot fill is empty, so that the rest of the page still shows."""
    blocks = {}
    for name in body.blocks:
        block, slate = deployment.blocks[name], slates.get(name)
        if slate is None:
            reason = PLACEMENTS[str(block.placement)](deployment.model).unsupported
            slate = {"items": [], "slate_id": None, "arm": None, "holdout": False, "unknown_items": 0}
            slate["unavailable"] = reason
        blocks[name] = {"title": block.title, **slate}
    return to_json({"page_id": page_id, "blocks": blocks})


def _joined(batch: list[_Prepared]) -> list[ByModel]:
    """All the requests' queries for each slate. Slates that shared a query still do."""
    places = {id(query): at for at, query in enumerate(batch[0].queries)}
    joined = {key: joined_queries([one.queries[at] for one in batch]) for key, at in places.items()}
    return [joined[id(query)] for query in batch[0].queries]


def columns_asked(model: FittedModel, names: list[str] | None) -> dict[str, pl.Series]:
    items = model.catalogue.table.rows
    if absent := [name for name in names or () if name not in items.columns]:
        raise InputError(f"with: the catalogue has no column {absent[0]!r}. It has {', '.join(items.columns)}.")
    return {name: model.catalogue.column(name) for name in names or () if name not in _SLATE_COLUMNS}


def _still_on_sale(slate: dict[str, Any], plan: Plan, single: SingleQuery) -> bool:
    item_ids, in_stock = [item["item_id"] for item in slate["items"]], single.query.in_stock
    filters = dict.fromkeys([*single.filters, *([in_stock(plan.model)] if in_stock else [])])
    return bool(plan.can_show(plan.model.catalogue.table.find(item_ids), tuple(filters)).all())


def _with_content_id(record: dict[str, Any]) -> tuple[str, bytes]:
    """An id that covers the contents too, and the log's line. A retry that meets another CPU or release may differ in
    the last digit of a propensity, and one id on two different records would spoil the log."""
    drawn_id, line = record["slate_id"].encode(), record_line(record)
    slate_id = "s" + digest_of(drawn_id + line.partition(b',"experiment":')[2])  # what follows the time
    return slate_id, line.replace(drawn_id, slate_id.encode(), 1)


def _kind(slate: SlateRecord) -> str:
    if not slate.items:
        return "holdout" if slate.about["holdout"] else "empty"
    return "cold" if slate.items[0]["cold"] else "personal"
