"""What each endpoint does. Nothing is acknowledged until it is in the log or the store."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from time import monotonic
from typing import Literal, NamedTuple, TypeVar

from purerec.data import DELETED, as_listed_ids
from purerec.data.logs import FEEDBACK_FILES, LISTING, NO_FEEDBACK_ID, feedback_line
from purerec.data.store import (
    SECOND,
    Reach,
    Store,
    StoredFeedback,
    StoreError,
    microseconds,
    note_store,
    now,
    store_location,
)
from purerec.recommender import MAX_SLOTS, check_block_names, listing_placement
from purerec.runtime.errors import InputError
from purerec.serve.activity import SiteActivity
from purerec.serve.config import ServeConfig
from purerec.serve.deploying import Deployment, PlanKey, Reloader
from purerec.serve.events import EventsRequest, EventWriter, prices_and_products
from purerec.serve.listings import ListingSorter
from purerec.serve.live import Live
from purerec.serve.log import LogWriter
from purerec.serve.log_copy import LogCopier
from purerec.serve.messages import (
    ErasureReceipt,
    EventsReceipt,
    FaultyPart,
    Feedback,
    Health,
    ItemChange,
    ItemsReceipt,
    Merge,
    MergeReceipt,
    NewEvent,
    PageRequest,
    RecommendRequest,
    SortRequest,
    UserRequest,
)
from purerec.serve.metrics import Metrics
from purerec.serve.queues import BatchQueue, BusyError, WorkQueue
from purerec.serve.requests import Recalled, SlateRequest, UnknownPageError, is_anonymous
from purerec.serve.retention import Retention
from purerec.serve.slates import SlateDrawer, page_answer
from purerec.serve.webhooks import Webhooks
from purerec.serve.workers import Progress, Worker
from purerec.upkeep import read_status

Result = TypeVar("Result")

_POLL_SECONDS = 0.1
_READ_SECONDS, _WRITE_SECONDS, _EFFECT_SECONDS = 1, 10, 10
_PLANNERS = _CONNECTIONS = 4


class Ages(NamedTuple):
    """Seconds since the end of the model's log, and since the last event came. None if there is no such time."""

    model: float | None
    newest_event: float | None


class Service:
    """It is ready to answer as soon as it is made. Run its `tasks` beside the requests."""

    def __init__(self, config: ServeConfig, log: Path, store: str | None = None, worker: Worker | None = None) -> None:
        self.metrics, self.log, self._worker = Metrics(worker), LogWriter(log), worker
        self.live = Live(Store(store_location(log, store)))
        note_store(log, store)
        self.activity = SiteActivity(self.live.store)
        self._copier = LogCopier(log, self.live.store)
        self._copier.copy()  # A process that was killed had its last slates in the log, but not yet in the store.
        self.reloader = Reloader(config, self.live, self.metrics)
        self.metrics.followed |= {
            self.metrics.store_failing: lambda: bool(self.live.fault),
            self.metrics.model_age: lambda: _or_nan(self.ages().model),
            self.metrics.event_age: lambda: _or_nan(self.ages().newest_event),
        }
        self._config, self._retention = config, Retention(self.reloader, self.live, log)
        self.webhooks = Webhooks(self.live.store, config.shop) if config.shop else None
        self._read_jobs()
        self._drawer = SlateDrawer(self.reloader, self.live, self.log, self.metrics)
        # Each kind of work has its own queue, so that a slow one holds up only the requests that need it.
        self._slates = BatchQueue(self._drawer.draw, config.threads)
        self._listings = BatchQueue(
            ListingSorter(self.reloader, self.live, self.log, self.metrics).sort, config.threads
        )
        self._events = BatchQueue(EventWriter(self.live, self.metrics).store, threads=1, may_block=True)
        self._sizes, self._narrowings = WorkQueue(_PLANNERS), WorkQueue(_PLANNERS)
        self._readers, self._writers = WorkQueue(_CONNECTIONS), WorkQueue(_CONNECTIONS)

    def catch_up(self) -> None:
        """Call it just before the first request, as items may have sold out while the model was loaded."""
        self._tell_workers()
        with suppress(StoreError):
            self.live.catch_up()

    def tasks(self) -> dict[Callable[[], None], float]:
        """Each needs a thread, and is repeated after so many seconds."""
        optional = {self._tell_workers: _POLL_SECONDS / 4} if self._worker else {}
        optional |= {self.webhooks.reread: _POLL_SECONDS} if self.webhooks else {}
        return optional | {
            self._read_jobs: 1,
            self.reloader.check: 0.5,
            self.reloader.check_stock: 0.5,
            self.reloader.refresh: _POLL_SECONDS / 2,
            self.live.poll: _POLL_SECONDS,
            self.live.save_slates: _POLL_SECONDS,
            self.live.count_trends: 5,
            self.log.sync: 1,
            self.activity.save: 1,
            self._copier.copy: 2,
            self._retention.erase: _POLL_SECONDS,
            self._retention.expire: 600,
        }

    async def slate(self, body: RecommendRequest) -> bytes:
        """The answer, as JSON."""
        key = PlanKey(body.k or self._config.k, body.placement, body.own_rules())
        return await self._slates.run(await self._request(body, self.reloader.current, [key]))

    async def page(self, body: PageRequest) -> bytes:
        deployment, rules = self.reloader.current, body.own_rules()
        keys = [deployment.block_key(name, body.k, rules) for name in check_block_names(body.blocks)]
        if not (keys := [key for key in keys if key.placement in deployment.placements]):
            return page_answer(body, deployment, body.page_id, {})
        try:
            return await self._slates.run(await self._request(body, deployment, keys))
        except UnknownPageError:
            await asyncio.sleep(3 * _POLL_SECONDS)  # Another replica may be about to store that page.
            return await self._slates.run(await self._request(body, deployment, keys))

    async def sort(self, body: SortRequest) -> bytes:
        deployment = self.reloader.current
        placements = dict.fromkeys(listing_placement(deployment.model, has_visit) for has_visit in (False, True))
        keys = [PlanKey(MAX_SLOTS, placement, block=LISTING) for placement in placements]
        return await self._listings.run(await self._request(body, deployment, keys))

    async def feedback(self, feedback: Feedback, reach: Reach = Reach.EVERYTHING) -> None:
        item_ids, time = self._ids("item", [feedback.item_id]), datetime.now(UTC)
        value, feedback_id = (
            feedback.value if feedback.event == "purchase" else None,
            feedback.feedback_id or NO_FEEDBACK_ID,
        )
        stored = StoredFeedback(
            feedback.slate_id,
            item_ids[0],
            microseconds(time),
            feedback.event,
            value,
            feedback_id,
            *prices_and_products(self.reloader.current.model.catalogue.table, item_ids)[0],
        )

        def store() -> bool:
            self.live.save_slates()
            return self.live.store.add_feedback(stored, reach)

        if not await self._write(store):
            await asyncio.sleep(3 * _POLL_SECONDS)  # Another replica may be about to store that slate.
            if not await self._write(store):
                await self._write(lambda: self.live.store.copy_feedback([stored], unmatched=True))
        line = feedback_line(feedback.slate_id, stored.item_id, feedback.event, value, feedback_id, time)
        await self._writers.run(self.log.append, FEEDBACK_FILES, line)
        self.metrics.feedback.labels(feedback.event).inc()

    async def add_events(self, events: list[NewEvent], reach: Reach = Reach.EVERYTHING) -> EventsReceipt:
        return await self._in_time(self._events.run(EventsRequest(events, reach, self.reloader.current.model)))

    async def change_items(self, items: list[ItemChange]) -> ItemsReceipt:
        changes = [item.changed() for item in items]
        needs_plans = any(fields != {"in_stock": False} for fields in changes)

        def store() -> None:
            named = list(zip(self._ids("item", [item.item_id for item in items]), changes, strict=True))
            if any(fields.keys() - {"in_stock"} for fields in changes):
                self.live.check_columns(changes)
                self.reloader.current.check_items(dict(named))
            self.live.store.change_items(named)
            self.live.catch_up()

        await self._write(store)
        return ItemsReceipt(stored=len(items), in_service=await self._in_effect("planned" if needs_plans else "read"))

    async def delete_item(self, item_id: str) -> ItemsReceipt:
        def store() -> None:
            self.live.store.change_items([(self._ids("item", [item_id])[0], {DELETED: True})])
            self.live.catch_up()

        await self._write(store)
        return ItemsReceipt(stored=1, in_service=await self._in_effect("read"))

    async def take_webhook(self, webhooks: Webhooks, body: bytes, headers: Mapping[str, str]) -> None:
        def store() -> None:
            webhooks.take(body, headers)
            self.live.catch_up()

        await self._write(store)
        await self._in_effect("read")

    async def merge(self, merge: Merge) -> MergeReceipt:
        visitor, account = users = self._ids("user", [merge.from_user_id, merge.into_user_id])
        if anonymous := [user_id for user_id in users if is_anonymous(self.reloader.current.model, user_id)]:
            raise InputError(
                f"{min(anonymous)!r} stands for any user whom the site does not know, so it cannot be merged."
            )

        def store() -> str:
            self.live.save_slates()  # The account's next request looks for the visitor's arm.
            return self.live.store.merge(visitor, account, microseconds(merge.time) if merge.time else None)

        return MergeReceipt(user_id=await self._write(store))

    async def erase(self, user_id: str) -> ErasureReceipt:
        def store() -> None:
            self.live.save_slates()
            self.live.store.erase(self._ids("user", [user_id])[0])
            self.live.catch_up()

        await self._write(store)
        return ErasureReceipt(finished=await self._in_effect("erased"))

    async def read(self, read: Callable[[], Result]) -> Result:
        """Run a short read of the store. It raises a StoreError where the store is down or does not answer."""
        if fault := self.live.read_fault:
            raise StoreError(fault)
        if not self.live.store.is_remote:
            return read()
        try:
            async with asyncio.timeout(_READ_SECONDS):
                return await self._readers.run(read)
        except TimeoutError:
            self.live.set_fault("read", fault := f"the store at {self.live.store.name} does not answer")
            raise StoreError(fault) from None

    def health(self, with_causes: bool) -> Health:
        causes: dict[FaultyPart, str | None] = {
            "reload": self.reloader.fault,
            "log": self.log.fault,
            "store": self.live.fault,
            "erasure": self._retention.fault,
            "webhooks": self.webhooks.fault if self.webhooks else None,
        }
        for job, status in self.jobs.items():
            causes[job] = status.fault(job)
        faults = {part: cause if with_causes else "failing" for part, cause in causes.items() if cause}
        deployment = self.reloader.current
        return Health(
            status="degraded" if faults else "ok",
            model=deployment.inputs.models[self._config.model].fingerprint,
            version=deployment.usual.experiment.fingerprint,
            faults=faults,
        )

    def ages(self) -> Ages:
        end = self.reloader.current.model.end
        moments = microseconds(end) if end else None, self.live.last_received
        return Ages(*(None if moment is None else max(now() - moment, 0) / SECOND for moment in moments))

    def _ids(self, role: str, ids: list[str]) -> list[str]:
        catalogue = self.reloader.current.model.catalogue
        return as_listed_ids(ids, catalogue.user_ids if role == "user" else catalogue.table.ids)

    async def _request(self, body: UserRequest, deployment: Deployment, keys: list[PlanKey]) -> SlateRequest:
        """With its plans, which may have to be made first, and with what a remote store knows."""
        plans = {}
        for key in keys:
            if key.k > self._config.max_k and key.block != LISTING:
                raise InputError(f"k: this server allows at most {self._config.max_k}. Its --max-k sets that.")
            size = key._replace(rules=None)
            plans[key] = deployment.ready(size) or await self._sizes.run_once(deployment.plans, size)
            if key.rules:
                plans[key] = deployment.ready(key) or await self._narrowings.run_once(deployment.plans, key)
        request = SlateRequest(body, deployment, plans)
        if self.live.store.is_remote:
            request.recalled = await self._recall(request)
        return request

    async def _recall(self, request: SlateRequest) -> Recalled:
        with suppress(StoreError):
            return await self.read(lambda: self._drawer.recall(request))
        return Recalled(request.user_id, [])

    async def _write(self, write: Callable[[], Result]) -> Result:
        return await self._in_time(self._writers.run(self.live.tracked, "write", write))

    async def _in_time(self, writing: Awaitable[Result]) -> Result:
        try:
            async with asyncio.timeout(_WRITE_SECONDS):
                return await writing
        except TimeoutError:
            raise BusyError(f"the store at {self.live.store.name} does not answer") from None

    async def _in_effect(self, stage: Literal["read", "planned", "erased"]) -> bool:
        """Wait a while for the changes so far, so that the caller's next request finds it, on any worker."""
        until, deadline = self.live.until, monotonic() + _EFFECT_SECONDS
        while getattr(self._worker.slowest() if self._worker else self._progress(), stage) < until:
            if monotonic() > deadline:
                return False
            await asyncio.sleep(0.01)
        return True

    def _progress(self) -> Progress:
        planned, erased = map(self.live.covered_by, (self.reloader.current.live_state.until, self._retention.until))
        return Progress(self.live.until, planned, min(planned, erased))

    def _read_jobs(self) -> None:
        """`purerec up` may run them in another process, or on another replica."""
        self.jobs = read_status(self._config.model, self.log.folder)
        for job, status in self.jobs.items():
            self.metrics.job_failing.labels(job).set(status.fault(job) is not None)
            self.metrics.job_succeeded.labels(job).set(status.succeeded)

    def _tell_workers(self) -> None:
        if self._worker:
            self._worker.publish(self._progress())
            self.metrics.refresh()


def _or_nan(value: float | None) -> float:
    return math.nan if value is None else value
