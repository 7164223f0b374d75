"""A request for slates, and all that the service knows of its user."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from hashlib import blake2b, sha256
from typing import NamedTuple, cast

from pydantic_core import to_json

from purerec.data import Kind, as_listed_ids
from purerec.data.ledger import NOBODY, is_placeholder
from purerec.data.logs import LISTING
from purerec.data.store import DAY, RecentEvents, ShownSlate, StoreError, UserEvent, now
from purerec.recommender import (
    PLACEMENTS,
    EventColumns,
    FittedModel,
    Query,
    Remembered,
)
from purerec.runtime.errors import InputError
from purerec.serve import history
from purerec.serve.deploying import Deployment, PlanKey, Plans, Reloader
from purerec.serve.live import Live
from purerec.serve.messages import PageRequest, SlatesRequest, SortRequest, UserRequest
from purerec.serve.queues import BusyError
from purerec.serve.stock import StockList

_LIVE_EVENTS, _REMEMBERED_SLATES = 200, 1000  # of one user, the latest


class UnknownPageError(InputError):
    """A page that is to be continued is not in the store."""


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
    body: UserRequest
    deployment: Deployment
    plans: dict[PlanKey, Plans]  # for each slate, in order
    recalled: Recalled | None = None  # where it was read ahead

    @cached_property
    def user_id(self) -> str:
        """A placeholder gets an id of its own, which is the same for a retry."""
        model = self.deployment.model
        user_id = as_listed_ids([self.body.user_id], model.catalogue.user_ids)[0]
        return f"{NOBODY}{self.seed:x}" if is_anonymous(model, user_id) else user_id

    @cached_property
    def seed(self) -> int:
        return seed_of(self.body.request_id if isinstance(self.body, SlatesRequest) else None)

    @cached_property
    def answer_key(self) -> str | None:
        """What its answer is cached under: for a retry, or for the other pages of a listing."""
        if isinstance(body := self.body, SortRequest):
            return digest_of(to_json([LISTING, self.user_id, body.items, body.where, body.ranked]))
        is_repeatable = isinstance(body, SlatesRequest) and body.request_id is not None
        return digest_of(to_json([self.deployment.files_fingerprint, body])) if is_repeatable else None

    @property
    def page_id(self) -> str | None:
        """Of the page that it continues."""
        return self.body.page_id if isinstance(self.body, PageRequest) else None

    @property
    def days_remembered(self) -> float:
        return max(plans.days_remembered for plans in self.plans.values())


class SlateReader:
    """What the service knows for a slate. It writes nothing."""

    def __init__(self, reloader: Reloader, live: Live) -> None:
        self._reloader, self._live = reloader, live

    def recall(self, request: SlateRequest) -> Recalled:
        """With the store down, the slate comes from the model alone."""
        live, user_id, key = self._live, request.user_id, request.answer_key
        with suppress(StoreError):
            if not live.read_fault:
                recent = live.tracked("read", lambda: live.store.recent_events(user_id, _LIVE_EVENTS))
                account, events, unit_id = (
                    recent.account,
                    history.distinct(recent.events),
                    self._unit_id(request, recent),
                )
                answer = key and (self.unsaved_answer(account, key) or live.store.answer_to(key))
                recalled = Recalled(account, events, answer, visitors=recent.first_visitors, inherited_unit=unit_id)
                if not (days := max(request.days_remembered, bool(request.page_id))):
                    return recalled
                since, unsaved = now() - round(days * DAY), live.unsaved(account)
                slates = [*unsaved, *live.store.recent_slates(account, since, _REMEMBERED_SLATES)]
                return recalled._replace(slates=slates, purchases=live.store.recent_purchases(account, since))
        return Recalled(user_id, [])

    def query(self, request: SlateRequest, recalled: Recalled, model: FittedModel, key: PlanKey) -> Query:
        """The request's query for one of its slates, with what the store knows of the user, and the stock."""
        query, account = request.body.query(PLACEMENTS[key.placement].follows_visit), recalled.account
        events, context = history.take_context(recalled.events, cast(list[str] | None, query.context), now())
        # The stock is read at the last moment, so that a request that has waited misses no sell-out.
        lists, sold_out = self.stock_lists(request, recalled, key), self._live.sold_out
        in_stock = partial(request.deployment.in_stock, tuple(request.plans.values()), lists=(*lists, sold_out))
        earlier = [item for slate in self.earlier_slates(request, recalled) for item in slate.items]
        fitted = history.FittedUser.of(model, account, recalled.visitors)
        added = [*fitted.inherited(), *fitted.unfitted(events, self._live.store_id)]
        added += [EventColumns.of(query.history)] if query.history else []
        unwanted = [*fitted.inherited_returns(), *history.unwanted(model, events, now())]
        return query._replace(
            user=[account],
            fitted_as=fitted.first_id,
            history=EventColumns.chained(added) if added else None,
            exclude=[*cast(list[str], query.exclude), *unwanted, *earlier] or None,
            context=context or None,
            remembered=self._remembered(recalled) if request.days_remembered else None,
            in_stock=in_stock if lists or sold_out.item_ids else None,
        )

    def stock_lists(self, request: SlateRequest, recalled: Recalled, key: PlanKey) -> tuple[StockList, ...]:
        arm = request.deployment.inputs.arms.arm_of(recalled.unit_id)
        return request.deployment.stock_of(arm, key, self._reloader.stock)

    def earlier_slates(self, request: SlateRequest, recalled: Recalled) -> list[ShownSlate]:
        """Those of the page that the request continues."""
        if request.page_id is None:
            return []
        if self._live.read_fault:
            raise BusyError(self._live.read_fault)
        if not (slates := [slate for slate in self._slates(recalled) if slate.page_id == request.page_id]):
            raise UnknownPageError("page_id: this user has had no such page in the last day. Ask for a new one.")
        return slates

    def _unit_id(self, request: SlateRequest, recent: RecentEvents) -> str | None:
        """An account that has no arm of its own takes that of the visitor who signed in to it last."""
        arms = request.deployment.inputs.arms
        if not recent.visitors or len(arms.arms) == 1:
            return None
        return self._live.store.unit_among(arms.label, [recent.account, *recent.visitors])

    def unsaved_answer(self, account: str, key: str) -> str | None:
        return next((slate.answer for slate in reversed(self._live.unsaved(account)) if slate.request == key), None)

    def _slates(self, recalled: Recalled) -> list[ShownSlate]:
        return [
            *{slate.slate_id: slate for slate in (*recalled.slates, *self._live.unsaved(recalled.account))}.values()
        ]

    def _remembered(self, recalled: Recalled) -> list[Remembered]:
        slates = [slate for slate in self._slates(recalled) if slate.placement != LISTING]
        shown = [Remembered(item, Kind.IMPRESSION, slate.time) for slate in slates for item in slate.items]
        return shown + [Remembered(item, Kind.PURCHASE, time) for item, time in recalled.purchases]


def is_anonymous(model: FittedModel, user_id: str) -> bool:
    """A placeholder is nobody, unless the shop's own files have a customer of that name."""
    return is_placeholder(user_id) and model.catalogue.user_rows([user_id])[0] < 0


def seed_of(request_id: str | None) -> int:
    if request_id is None:
        return secrets.randbits(64)
    return int.from_bytes(blake2b(request_id.encode(), digest_size=8).digest())


def digest_of(content: bytes) -> str:
    return sha256(content).hexdigest()[:24]
