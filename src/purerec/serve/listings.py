"""Sorted listings. A user's order is cached for their visit, so that its pages neither repeat nor skip an item."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from pydantic_core import to_json

from purerec.data.logs import LISTING
from purerec.data.store import ShownSlate, now
from purerec.data.windows import SESSION_TIMEOUT
from purerec.recommender import ByModel, Plan, listed_ids, sort_items
from purerec.serve.deploying import PlanKey
from purerec.serve.messages import SortRequest
from purerec.serve.requests import Recalled, SlateRequest
from purerec.serve.slates import SlateWriter, columns_asked

_VISIT = SESSION_TIMEOUT // timedelta(microseconds=1)
_RENEWED_AFTER = _VISIT // 10  # An order that is in use is stored again this often, and so lasts while the visit does.


class _Order(NamedTuple):
    """What the store caches, as JSON."""

    slate_id: str
    arm: str
    holdout: bool
    item_ids: list[str]
    chances: dict[str, list[float]]  # by slot, for the first page
    files: str  # the fingerprint of the model and the rules that made it
    time: int


class ListingSorter(SlateWriter):
    def sort(self, requests: list[SlateRequest]) -> list[bytes | Exception]:
        """Each request's answer as JSON, or its error."""
        answers: list[bytes | Exception] = []
        for request in requests:
            try:
                answers.append(self._answer(request))
            except Exception as error:
                answers.append(error)
        return answers

    def _answer(self, request: SlateRequest) -> bytes:
        body, recalled, time = request.body, request.recalled or self.recall(request), datetime.now(UTC)
        assert isinstance(body, SortRequest) and request.answer_key
        arm = request.deployment.inputs.arms.showing_arm_of(recalled.unit_id)
        # Where the model has `next`, its plan is the last, and it serves a visitor who has views in this visit.
        for key in reversed(request.plans):
            plan = (experiment := request.plans[key].experiment).plans[arm.name]
            if (query := self.query(request, recalled, plan.model, key)).context:
                break
        columns, resolved = (
            columns_asked(plan.model, body.with_),
            experiment.resolve(query._replace(seed=request.seed, time=time)),
        )
        order = self._cached(request, recalled, plan, resolved) or self._drawn(request, recalled, key, resolved, time)
        item_ids = order.item_ids[body.offset : body.offset + body.limit]
        items: list[dict[str, Any]] = []
        for slot, item_id in enumerate(item_ids, body.offset + 1):
            propensity, in_slot = order.chances.get(str(slot), (None, None))
            items.append({"item_id": item_id, "slot": slot, "propensity": propensity, "slot_propensity": in_slot})
        if columns and items:
            cells = plan.model.catalogue.cells(pl.Series(item_ids), list(columns)).iter_rows(named=True)
            items = [item | own for item, own in zip(items, cells, strict=True)]
        about = {"total": len(order.item_ids), "slate_id": order.slate_id, "arm": order.arm, "holdout": order.holdout}
        return to_json({"items": items, **about})

    def _drawn(self, request: SlateRequest, recalled: Recalled, key: PlanKey, query: ByModel, time: datetime) -> _Order:
        body, experiment = request.body, request.plans[key].experiment
        assert isinstance(body, SortRequest)
        plan = experiment.plans[experiment.arms.showing_arm_of(recalled.unit_id).name]
        item_ids = body.items or listed_ids(plan, body.where or {})
        first_page = body.limit if body.offset == 0 else 0  # Only a page that is shown is logged.
        result = sort_items(
            experiment, query, item_ids, ranked=body.ranked, first_page=first_page, time=time, unit_id=recalled.unit_id
        )
        (slate,) = result.log.records()
        (shown,) = self.write([slate], recalled)
        order = _Order(
            slate_id=shown.slate_id,
            arm=slate.about["arm"],
            holdout=shown.holdout,
            item_ids=[item_ids[place] for place in result.order.tolist()],
            chances={str(item["slot"]): [item["propensity"], item["slot_propensity"]] for item in slate.items},
            files=request.deployment.files_fingerprint,
            time=shown.time,
        )
        self._live.remember(shown._replace(request=request.answer_key, answer=to_json(order).decode()))
        return order

    def _cached(self, request: SlateRequest, recalled: Recalled, plan: Plan, query: ByModel) -> _Order | None:
        """The visit's order, with what has sold out since moved to its end. None if the listing must be drawn anew."""
        body, key = request.body, request.answer_key
        assert isinstance(body, SortRequest) and key
        if not (cached := self.unsaved_answer(recalled.account, key) or recalled.answer):
            return None
        order = stored = _Order(*json.loads(cached))
        if now() - order.time > _VISIT or (body.offset == 0 and order.files != request.deployment.files_fingerprint):
            return None
        if not order.holdout:
            # Items before the offset have been seen, and moving one of them would make a page skip another.
            seen, unseen = order.item_ids[: body.offset], order.item_ids[body.offset :]
            found = plan.model.catalogue.table.find(unseen)
            gone = ~plan.can_show(found, query[plan.model].filters) & (found.rows >= 0)
            if any(str(body.offset + at + 1) in order.chances for at in gone.nonzero()[0].tolist()):
                return None  # The first page would no longer be the one that the log has.
            known = (found.rows >= 0).nonzero()[0]
            places = np.arange(len(unseen))
            places[known] = known[gone[known].argsort(kind="stable")]
            order = order._replace(item_ids=[*seen, *(unseen[place] for place in places.tolist())])
        if order != stored or now() - order.time > _RENEWED_AFTER:
            order = order._replace(time=now())
            # The slate itself is stored already, so only its answer changes.
            again = ShownSlate(order.slate_id, recalled.account, order.time, [], key, to_json(order).decode(), LISTING)
            self._live.remember(again)
        return order
