from types import SimpleNamespace

import numpy as np
import pytest

from purerec.response import Histories, UserStates, with_events
from purerec.response.embeddings.base import Embeddings

ITEMS = 60


def least_squares(embeddings, events):
    """The textbook's normal equations, over the whole catalogue."""
    totals = np.zeros(ITEMS)
    for item, time, _ in events:
        totals[item] += 0.25 + 0.75 * 2 ** (min(time, 0) / 4)
    confidence, items = 1 + 4 * np.log1p(totals), embeddings.items.astype(float)
    system = embeddings.gram + items.T @ np.diag(confidence - 1) @ items
    return np.linalg.solve(system, items.T @ (confidence * (totals > 0))) @ embeddings.projection


def as_histories(by_user):
    item, time, kind = np.array([event for events in by_user for event in events]).T
    offsets = np.cumsum([0, *map(len, by_user)])
    return Histories(offsets, item.astype(np.int32), time.astype(np.float32), kind.astype(np.uint8))


@pytest.mark.parametrize("size", [1, 7, 32, 45, 70])
def test_fresh_events_join_the_history_and_move_the_vector_by_least_squares(size):
    rng = np.random.default_rng(size)
    items = rng.normal(size=(ITEMS, size)).astype(np.float32)
    gram = (items.T @ items + 5 * np.eye(size)).astype(float)
    embeddings = Embeddings(items[:0], items, gram, projection=rng.normal(size=(size, size)))

    def events(count, times):
        drawn = [(rng.integers(ITEMS), rng.choice(times), rng.integers(1, 4)) for _ in range(count)]
        return sorted(drawn, key=lambda event: event[1])

    old = [events(count, [-9, -2, -0.5, 0]) for count in (0, 0, 1, 40, 300, 300)]
    new = [events(count, [-2, -1, 0, 0.25]) for count in (0, 6, 3, 0, 1, 50)]
    fitted, vectors = as_histories(old), rng.normal(size=(len(old), size)).astype(np.float32)
    blank = np.zeros(len(old), np.int32)
    states = UserStates(fitted.offsets[:-1], fitted.offsets[1:], *fitted[1:], vectors, blank, blank, blank > 0)

    merged = with_events(SimpleNamespace(embeddings=embeddings), states, as_histories(new))

    repeated = 0
    for user, (before, given) in enumerate(zip(old, new, strict=True)):
        fresh = [event for event in given if event[1] == 0 or event[:2] not in [one[:2] for one in before]]
        repeated += len(given) - len(fresh)
        rows = slice(merged.starts[user], merged.stops[user])
        got = list(zip(merged.item[rows], merged.time[rows], merged.kind[rows], strict=True))
        assert got == sorted(before + fresh, key=lambda event: event[1])
        change = least_squares(embeddings, before + fresh) - least_squares(embeddings, before)
        start = 0 if fresh and not before else vectors[user]
        np.testing.assert_allclose(merged.vectors[user], start + change, atol=2e-5)
    assert repeated
    assert len(merged.item) == merged.stops[-1]
