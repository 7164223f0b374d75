"""Slates for all the users of a log, a part of it at a time."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cache, partial
from math import ceil
from typing import NamedTuple, TypeVar

import polars as pl

from purerec.data import Budget, Choices, Source
from purerec.data.read import partition_log
from purerec.data.streaming.partitions import PartFiles, PartReader, parts_of
from purerec.recommender import Experiment, FittedModel, Job, Page, Plan, Query, draw_seed
from purerec.recommender.job import Footprint
from purerec.recommender.log_users import with_log_users
from purerec.recommender.queries import ResolvedQuery, moment_of
from purerec.recommender.storage import to_record

Slates = TypeVar("Slates", Plan, Experiment, Page)


def log_job(
    plan: Plan | Experiment | Page,
    events: Source,
    items: Source | None = None,
    users: Source | None = None,
    *,
    query: Query | None = None,
    columns: Choices | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
    memory: str | int | Budget | None = None,
) -> Job[pl.DataFrame]:
    """A slate for each user of a log of any size, from their own history, whether or not the fit sampled them.

        for rows in batch.log_job(model.plan(k=10), "events/", query=purerec.Query(seed=1)).run(): ...

    events, items, users, columns, time_format, encoding: as they were given to `fit`. The log may have grown since.
    query: the seed, and anything else that `recommend` takes.
    memory: such as "8GB". By default most of the machine's.

    The log is copied to the temporary folder now, and stays there for as long as the job is in use.
    """
    query, budget, model = query or Query(), Budget.of(memory), plan.model
    arrays = to_record(model)[1].values()
    model_bytes = sum(part.estimated_size() if isinstance(part, pl.DataFrame) else part.nbytes for part in arrays)
    footprint = Footprint(budget, budget.costs.base + model_bytes, model_bytes, batch=1)
    footprint.workers(1)  # A budget that is too small for the model is refused before the log is read.
    query = query._replace(seed=draw_seed(query.seed), time=moment_of(query.time))
    is_named = any(given is not None for given in (query.user, query.context, query.history, query.items))
    # Also checks the query, before the log is read.
    asked = ResolvedQuery.of(model, query._replace(user=query.user if is_named else [], segment=None, log=None))
    log, listed = partition_log(
        events, items, users, columns=columns, time_format=time_format, encoding=encoding, budget=budget
    )
    others = asked.user_ids if is_named else model.catalogue.user_ids
    size = max(ceil(log.size.users / log.files.count), 1)
    log.files.add_table("listed", pl.DataFrame() if listed is None else listed)
    log.files.add_table("others", others.alias("user_id").to_frame())
    batch = log.largest_part * budget.part_row_bytes(log.size) + size * budget.costs.slate
    return Job(
        work=partial(_slates, plan, log.reader, query, is_named),
        users=size * log.files.count,
        batch_users=size,
        load=partial(_load, log.files, size),
        footprint=footprint._replace(batch=batch),
    )


class _Part(NamedTuple):
    """`listed` is its share of the users table. `others` are the users who were named, or else the model's."""

    number: int
    of: int
    content: bytes
    listed: pl.DataFrame | None
    others: pl.Series


def _load(files: PartFiles, batch_users: int, start: int) -> _Part:
    number = start // batch_users
    listed, others = (files.table(name, number) for name in ("listed", "others"))
    return _Part(number, files.count, files.content(number), listed if listed.width else None, others.to_series())


def _slates(
    plan: Plan | Experiment | Page, reader: PartReader, query: Query, is_named: bool, part: _Part
) -> pl.DataFrame:
    log = reader.dataset(part.content, part.listed)
    user_ids = part.others
    if not is_named:
        logged = log.users["user_id"]
        user_ids = pl.concat([user_ids, logged.filter(parts_of(logged, part.of) == part.number)])
    change = cache(partial(with_log_users, log=log, user_ids=user_ids.unique().sort()))
    local = _with_models(plan, change)  # type: ignore[type-var]
    job = local.job(query._replace(user=local.model.catalogue.user_ids, quiet=True))
    return pl.concat(map(job.work, job.starts), rechunk=True)


def _with_models(slates: Slates, change: Callable[[FittedModel], FittedModel]) -> Slates:
    """For other users. Candidate pools and exposure prices stay, so every part has the same plan."""
    model = change(slates.model)
    if isinstance(slates, Plan):
        variants = slates.scope.variants and replace(slates.scope.variants, catalogue=model.catalogue)
        placement, scope = replace(slates.placement, model=model), replace(slates.scope, variants=variants)
        return replace(slates, model=model, placement=placement, scope=scope)
    changed = copy(slates)
    changed.model = model  # type: ignore[assignment]
    if isinstance(changed, Experiment):
        changed.plans = {name: _with_models(plan, change) for name, plan in changed.plans.items()}
    else:
        changed.experiments = {name: _with_models(one, change) for name, one in changed.experiments.items()}
    return changed
