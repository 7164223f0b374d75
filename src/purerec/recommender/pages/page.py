"""A page: several blocks that are drawn in turn, each without the products of those before it."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple, Unpack

import numpy as np
import polars as pl

from purerec import defaults
from purerec.recommender.experiments import LOG_SCHEMA, Arms, ByModel, Experiment, LogRows
from purerec.recommender.fitted import FittedModel
from purerec.recommender.job import Job
from purerec.recommender.layout import SlateLayout
from purerec.recommender.placements import PLACEMENTS
from purerec.recommender.plan import Recommender
from purerec.recommender.planning import PlanMaker
from purerec.recommender.queries import Batch, Query, QueryKeywords, Users, moment_of
from purerec.recommender.rules import Rules, block_named
from purerec.recommender.settings import PlanKeywords, draw_seed
from purerec.response import ItemLists
from purerec.runtime.errors import InputError

MAX_BLOCKS = 12
_SLATE_COLUMNS = [
    "slate_id",
    "user_id",
    "slot",
    "item_id",
    "propensity",
    "slot_propensity",
    "response",
    "value",
    "cold",
    "lift",
]
_SLATE_SCHEMA = pl.Schema({name: LOG_SCHEMA[name] for name in _SLATE_COLUMNS} | {"block": pl.String()})


class BlockQuery(NamedTuple):
    """Blocks that share one `query` object also share the work of reading its users."""

    name: str
    experiment: Experiment
    query: ByModel


class Page(Recommender):
    """Several blocks, with no product twice. It never changes, and any number of threads may use it at once.

        page = Page(model, ["similar", "bought-together"], k=4)
        page.recommend("u1", context=["p3"])

    blocks: their names, in the order in which they choose. The rules may add blocks to the built-in ones.
    arms: as for `Experiment`. With them, `recommend` returns a slate log.
    k: the slots of every block. By default each block's own k, or else 10.
    settings: as for `Model.plan`.

    Its slates have a `block` column. A block's propensities are exact given the blocks before it.
    """

    def __init__(
        self,
        model: PlanMaker,
        blocks: str | Iterable[str],
        arms: Arms | str | os.PathLike[str] | None = None,
        k: int | None = None,
        **settings: Unpack[PlanKeywords],
    ) -> None:
        names = check_block_names([blocks] if isinstance(blocks, str) else list(blocks))
        settings["rules"] = rules = Rules.load(settings.get("rules"))
        self.model, self._is_log, self.experiments, reasons = model, arms is not None, dict[str, Experiment](), []
        for name in names:
            block = block_named(rules, name)
            if reason := PLACEMENTS[str(block.placement)](model).unsupported:
                reasons.append(f"The block {name!r} cannot be filled, as {reason}.")
            else:
                settings["block"] = name
                self.experiments[name] = Experiment(
                    model, arms, (block.k or defaults.K) if k is None else k, **settings
                )
        if not self.experiments:
            raise InputError(" ".join(reasons))
        for reason in reasons:
            warnings.warn(reason, stacklevel=2)

    def job(
        self, users: Users | Query = None, seed: int | None = None, **query: Unpack[QueryKeywords]
    ) -> Job[pl.DataFrame]:
        asked = Query.of(users, seed, **query)
        resolved, time = next(iter(self.experiments.values())).resolve(asked), moment_of(asked.time)
        blocks = [BlockQuery(name, experiment, resolved) for name, experiment in self.experiments.items()]
        size = min(one.batch_users for one in resolved.values())

        def work(start: int) -> pl.DataFrame:
            drawn = draw_page(blocks, start, start + size, time)
            return _as_log(drawn) if self._is_log else _as_slates(drawn)

        return Job(work, len(resolved[self.model].user_ids), size)

    def layout(self, *columns: str) -> SlateLayout:
        layouts = [experiment.layout(*columns) for experiment in self.experiments.values()]
        return replace(layouts[0], slots=max(layout.slots for layout in layouts))


def check_block_names(names: list[str]) -> list[str]:
    if not 1 <= len(names) <= MAX_BLOCKS:
        raise InputError(f"blocks: a page has from 1 to {MAX_BLOCKS} blocks, not {len(names)}.")
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"blocks: {twice[0]!r} is listed twice. To show more of a block, continue the page.")
    return names


def draw_page(
    blocks: Sequence[BlockQuery],
    start: int,
    stop: int,
    time: datetime,
    unit_ids: Sequence[str] | None = None,
    continued: tuple[list[str], list[int]] | None = None,
) -> list[LogRows]:
    """Each block's slates for some users of the queries.

    continued: for pages that go on, each one's `page_id` and how many slates it has. The queries exclude their items.
    """
    batches: dict[int, dict[FittedModel, Batch]] = {}
    contexts: dict[int, list[str | None]] = {}
    drawn: list[LogRows] = []
    taken: dict[FittedModel, ItemLists] = {}
    for name, experiment, query in blocks:
        first = query[experiment.model]
        if id(query) not in batches:
            contexts[id(query)] = first.logged_contexts(start, stop)
            batches[id(query)] = {model: one.batch(start, stop) for model, one in query.items()}
        own = batches[id(query)]
        for model, batch in own.items():
            earlier = drawn[-1].drawn_items(model.catalogue) if drawn else ItemLists.empty(len(batch.rows))
            taken[model] = taken[model].joined(earlier) if model in taken else earlier
        user_ids, before = own[experiment.model].ids, [block.name for block in blocks[: len(drawn)]]
        positions = [len(drawn) + 1 + count for count in (continued[1] if continued else [0] * len(user_ids))]
        seeds = first.seed if isinstance(first.seed, list) else [draw_seed(first.seed)] * len(user_ids)
        # With one seed for all, a block's draw would depend on those before it, and its propensities would be wrong.
        seeds = [_block_seed(seed, name, before, position) for seed, position in zip(seeds, positions, strict=True)]
        assignment = experiment.assignment(seeds, time, given_arm=bool(drawn or continued))
        policies = experiment.solve({model: _without(batch, taken[model], model) for model, batch in own.items()})
        rows = assignment.log_rows(user_ids, policies, contexts[id(query)], unit_ids)
        page_ids = continued[0] if continued else [f"p{one[1:]}" for one in [*drawn, rows][0].of_users["slate_id"]]
        rows.of_users.update(block=[name] * len(user_ids), page_id=page_ids, page_position=positions)
        drawn.append(rows)
    return drawn


def _as_log(drawn: list[LogRows]) -> pl.DataFrame:
    """Each user's blocks go together, and the users stay in their order."""
    rows = pl.concat(one.frame().with_columns(place=pl.col("user_id").rle_id()) for one in drawn)
    return rows.sort("place", maintain_order=True).drop("place")


def _as_slates(drawn: list[LogRows]) -> pl.DataFrame:
    """The shown rows of `_as_log`, in `_SLATE_SCHEMA`. For one user, the log's joins would cost more than the page."""
    parts = [(rows.of_users, part) for rows in drawn for part in rows.parts]
    if not parts:
        return _SLATE_SCHEMA.to_frame()

    def column(name: str) -> pl.Series:
        if name in parts[0][0]:
            cells: Any = [of_users[name][user] for of_users, part in parts for user in part["user"].tolist()]
        elif name == "item_id":
            cells = [item_id for _, part in parts for item_id in part[name]]
        else:  # A block has no lift until it is measured.
            cells = np.concatenate([part.get(name, np.full(len(part["user"]), np.nan)) for _, part in parts])
        return pl.Series(name, cells, _SLATE_SCHEMA[name], nan_to_null=True)

    by_user = np.concatenate([part["user"] for _, part in parts]).argsort(kind="stable")
    return pl.DataFrame([column(name) for name in _SLATE_SCHEMA])[by_user]


def _without(batch: Batch, taken: ItemLists, model: FittedModel) -> Batch:
    """The context is on the page too."""
    taken = model.catalogue.with_families(taken.joined(batch.context))
    return batch._replace(excluded=batch.excluded.joined(taken))


def _block_seed(seed: int, name: str, before: list[str], position: int) -> int:
    return int.from_bytes(blake2b(f"{seed} {before} {name} {position}".encode(), digest_size=8).digest())
