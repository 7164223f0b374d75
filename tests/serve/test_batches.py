"""Requests that wait together are solved together, and nobody can tell."""

import asyncio
import json

import pytest

from purerec import InputError
from purerec.recommender import Experiment
from purerec.serve.config import ServeConfig
from purerec.serve.messages import EventBatch, ItemChange, RecommendRequest, RerankRequest
from purerec.serve.service import Service

BODIES = [
    {},
    {"k": 3},
    {"history": ["p002"], "exclude": ["p009"]},
    {"placement": "similar", "context": ["p003", "absent"]},
    {"placement": "similar", "context": ["p005"], "history": ["absent", "p003"]},
    {"placement": "similar", "context": ["absent", "p007", "gone", "absent"]},
    {"where": {"category": "c1"}, "with": ["price"]},
    {"with": ["colour"]},
    {"items": [{"item_id": "p004", "probability": 0.1}, {"item_id": "absent", "probability": 0.1}]},
]


def request(**body):
    return (RerankRequest if "items" in body else RecommendRequest)(**body)


async def together(service, requests):
    await service.slate(request(user_id="first"))  # It tells the queue how many fit in a batch.
    return await asyncio.gather(*map(service.slate, requests), return_exceptions=True)


@pytest.fixture
def sizes(monkeypatch):
    """Of the batches solved."""
    sizes, assign = [], Experiment.assign
    monkeypatch.setattr("purerec.serve.queues._BATCH_SECONDS", 60)
    monkeypatch.setattr(
        Experiment,
        "assign",
        lambda self, query, time=None, ids=(): sizes.append(len(ids)) or assign(self, query, time, ids),
    )
    return sizes


@pytest.mark.parametrize("threads", [1, 2])
def test_each_gets_the_answer_or_the_refusal_that_it_gets_alone(model_path, tmp_path, sizes, threads):
    (tmp_path / "rules.toml").write_text("not_bought_within_days = 30")
    requests = [request(user_id=f"u{at:03}", request_id="r", **BODIES[at % len(BODIES)]) for at in range(0, 280, 10)]
    events = [{"user_id": one.user_id, "item_id": "p010", "event": "purchase"} for one in requests[::2]]

    async def answers(name, groups):
        service = Service(ServeConfig(model_path, tmp_path / "rules.toml", threads=threads), tmp_path / name)
        await service.add_events(EventBatch(events=[event | {"time": "2024-08-01"} for event in events]).events)
        await service.change_items([ItemChange(item_id="p001", in_stock=False)])
        return [answer for group in groups for answer in await together(service, group)]

    alone, at_once = asyncio.run(answers("a", zip(requests))), asyncio.run(answers("b", [requests]))
    assert list(map(str, at_once)) == list(map(str, alone))
    assert {type(answer) for answer in alone} == {bytes, InputError}
    assert max(sizes) > 2
    assert {json.loads(answer)["unknown_items"] for answer in at_once if isinstance(answer, bytes)} == {0, 1, 2}


def test_a_users_requests_in_one_batch_know_of_each_other(model_path, tmp_path, sizes):
    (tmp_path / "rules.toml").write_text("max_shows = { times = 1, days = 7 }")
    service = Service(ServeConfig(model_path, tmp_path / "rules.toml"), tmp_path / "log")
    one, retry, two = asyncio.run(together(service, [request(user_id="u001", request_id=name) for name in "aab"]))
    assert one == retry
    assert len({item["item_id"] for answer in (one, two) for item in json.loads(answer)["items"]}) == 20


def test_waiting_events_share_a_transaction_and_each_request_gets_its_own_receipt(model_path, tmp_path, monkeypatch):
    monkeypatch.setattr("purerec.serve.queues._BATCH_SECONDS", 60)
    service, sizes = Service(ServeConfig(model_path), tmp_path / "log"), []
    store = service.live.store
    add = store.add_event_lists
    monkeypatch.setattr(store, "add_event_lists", lambda lists: sizes.append(len(lists)) or add(lists))

    def send(*items, user="u001"):
        events = [{"user_id": user, "item_id": item, "event": "view", "event_id": item} for item in items]
        return service.add_events(EventBatch(events=events).events)

    async def receipts():
        await send("p001")
        waiting = send("p001", "p002"), send("p009", user=" "), send("p002", "absent", "p003")
        return await asyncio.gather(*waiting, return_exceptions=True)

    first, blank, last = asyncio.run(receipts())
    assert sizes == [1, 2]
    assert isinstance(blank, InputError)
    assert [(one.stored, one.repeated, one.unknown_items) for one in (first, last)] == [(1, 1, 0), (2, 1, 1)]
    assert [event.item_id for event in store.recent_events("u001", 9).events] == ["p001", "p002", "absent", "p003"]
