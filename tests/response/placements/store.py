"""A made-up phone shop with planted structure, and its placements fitted without the rest of a model."""

import numpy as np
import polars as pl

from purerec.data import read_dataset
from purerec.response import (
    Embeddings,
    ItemLists,
    RepeatFilter,
    Search,
    Timeline,
    build_pools,
    name_terms,
    standard_pools,
    states_of,
    take_snapshot,
)
from purerec.response.placements import fit_placements

LINES, MODELS = 12, 5
ITEMS = 2 * LINES * MODELS


def phone(line, model):
    return line * 2 * MODELS + model


def cover(line, model):
    return phone(line, model) + MODELS


def make_events(users=500, visits=4, seed=0):
    """A visit walks along one line's phones, mostly to the next model, then orders a phone and a cover of that line.

    Four times in five, user u's cover is of model u % 5. Most orders also hold a random item. Ids are item rows.
    """
    rng, rows = np.random.default_rng(seed), []
    for user in range(users):
        for start in rng.integers(0, 100 * 86_400, visits) + 1_700_000_000:
            line, model = rng.integers(LINES), rng.integers(MODELS)
            for step in range(rng.integers(2, 6)):
                model = (model + 1) % MODELS if rng.random() < 0.7 else rng.integers(MODELS)
                rows.append((user, phone(line, model), start + 60 * step, "view"))
            bought = {phone(line, model), cover(line, user % MODELS if rng.random() < 0.8 else rng.integers(MODELS))}
            bought |= {rng.integers(ITEMS)} if rng.random() < 0.3 else set()
            rows += [(user, item, start + 600, "purchase") for item in bought]
    events = pl.DataFrame(
        [tuple(map(int, row[:3])) + row[3:] for row in rows], ["u", "i", "timestamp", "event"], orient="row"
    )
    return events.select("timestamp", "event", user_id=ids(events["u"]), item_id=ids(events["i"]))


def ids(rows):
    return pl.Series(rows).cast(pl.String).str.zfill(4).str.replace("^", "x")


def lists(rows):
    return ItemLists(np.cumsum([0, *map(len, rows)]), np.array([item for row in rows for item in row], np.int32))


class Store:
    def __init__(self, events, items=None, validate=lambda held_out: held_out):
        timeline = Timeline.of(read_dataset(events, items), 0)
        dataset = timeline.dataset
        vectors = (np.ones((len(table), 2), np.float32) for table in (dataset.users, dataset.items))
        embeddings, values = Embeddings(*vectors, np.eye(2), np.eye(2)), np.ones(len(dataset.items))
        self.snapshot = take_snapshot(dataset, timeline.histories(dataset, 0), embeddings, values)
        self.items, self.names = dataset.items, name_terms(dataset.items["name"])
        self.placements, self.validation = fit_placements(timeline, self.snapshot, self.names, 0, validate)
        self.pools = build_pools(self.snapshot, standard_pools(self.snapshot, self.snapshot.item_known))

    def score(
        self,
        name,
        contexts,
        users=None,
        k=10,
        pools=None,
        repeat_filter=RepeatFilter.NOTHING,
        included=None,
        excluded=None,
        caps=(),
    ):
        states = states_of(self.snapshot, np.full(len(contexts), -1) if users is None else np.array(users))
        listed = (lists(given or [[]] * len(contexts)) for given in (included, excluded))
        search = Search(pools or self.pools, int(repeat_filter), *listed, caps=caps)
        return self.placements.fitted[name].score(self.snapshot, states, lists(contexts), search, k)

    def best(self, name, context, k, user=-1):
        scored = self.score(name, [context], [user], k)
        return scored.lists.items[np.argsort(-scored.response)][:k].tolist()
