"""A model for the users of some part of a log, whether or not its fit learnt from them."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import polars as pl

from purerec.data import Dataset, Kind, in_canonical_order, in_sample, rejected_pairs
from purerec.data.logs import erased_among
from purerec.data.store import DAY, now
from purerec.recommender.catalogue import Catalogue
from purerec.recommender.fitted import FittedModel
from purerec.recommender.variants import Variants
from purerec.response import Histories, ItemLists, Timeline, states_of, with_events
from purerec.runtime.arrays import Flags, Ints32

AnyModel = TypeVar("AnyModel", bound=FittedModel)
_Cached = TypeVar("_Cached", FittedModel, Catalogue)
# What a model or a catalogue has worked out of its items alone. It is costly, and holds for any users.
_OF_ITEMS = ("table", "item_half", "item_family", "item_index", "created", "no_pools", "lift_predictors")


def with_log_users(model: AnyModel, log: Dataset, user_ids: pl.Series) -> AnyModel:
    """
    With these users in place of its own, but for the erased ones. `user_ids` are distinct and sorted.

    A user whom the fit had keeps all that it learnt, and gains the log's later events. Any other has their whole
    history from the log, and the vector that fits it.
    """
    user_ids = user_ids.filter(~user_ids.is_in(erased_among(user_ids, model.erased))).alias("user_id")
    old, rows, count = model.snapshot, model.catalogue.user_rows(user_ids), len(user_ids)
    users = user_ids.to_frame().join(log.users.select("user_id", "group"), "user_id", "left", maintain_order="left")
    users = users.update(model.users.select("user_id", "group"), on="user_id").rechunk()
    # A caller's own vectors give rows to users outside the sample too.
    is_fitted = (rows >= 0) & (in_sample(user_ids, model.sample.share) if model.sample else True)
    new = _new_events(model, log, user_ids, is_fitted)
    events = in_canonical_order(
        new.with_columns(item=model.catalogue.items_of(new["item"].to_numpy()).astype(np.int32))
    )
    timeline = Timeline(Dataset(events, users, model.catalogue.items), model.timeline_clock, np.empty(0, np.int32))
    fitted = states_of(old, rows)
    states = with_events(old, fitted, timeline.histories(timeline.dataset, 0)) if count else fitted
    offsets, own = states.event_rows()
    vectors = np.where(((rows >= 0) & ~is_fitted)[:, None], fitted.vectors, states.vectors)
    vectors[(rows < 0) & states.cold] = 0  # They then take their group's.
    pairs = rejected_pairs(events)
    rejected = ItemLists.from_pairs(pairs["user"].to_numpy(), pairs["item"].to_numpy(), count)
    unclicked = np.bincount(events["user"].filter(events["kind"] == Kind.IMPRESSION).to_numpy(), minlength=count)
    snapshot = replace(
        old,
        histories=Histories(offsets, states.item[own], states.time[own], states.kind[own]),
        prompted=old.prompted and old.prompted.of_users(rows),
        embeddings=replace(old.embeddings, users=vectors),
        rejected=old.rejected.of_users(rows).joined(rejected),
        quantities=old.quantities
        and old.quantities._replace(users=np.append(old.quantities.users, np.float32(0))[rows]),
        user_group=np.where(rows >= 0, fitted.group, _group_codes(model, users["group"])),
        user_unclicked=(fitted.unclicked + unclicked).astype(np.int32),
    )
    if variants := model.catalogue.variants:
        table = model.catalogue.table
        chosen = Variants.of(Dataset(new, users, table.rows), variants.item).chosen
        variants = replace(variants, chosen=variants.chosen.of_users(rows).joined(chosen))
    catalogue = _sharing_items(model.catalogue, replace(model.catalogue, users=users, variants=variants))
    responder = replace(model.responder, snapshot=snapshot)
    return _sharing_items(model, replace(model, catalogue=catalogue, responder=responder, sample=None))  # type: ignore[return-value]


def _new_events(model: FittedModel, log: Dataset, user_ids: pl.Series, is_fitted: Flags) -> pl.DataFrame:
    """Those that the model lacks, with their `clock`. `user` is a row of `user_ids`, and `item` one of the table."""
    places = user_ids.to_frame().with_row_index("place")
    user = log.users.select("user_id").join(places, "user_id", "left", maintain_order="left")["place"].cast(pl.Int32)
    item = pl.Series(model.catalogue.table.find(log.items["item_id"]).rows, dtype=pl.Int32).replace(-1, None)
    events = log.events.with_columns(user=user.gather(log.events["user"]), item=item.gather(log.events["item"]))
    events = events.drop_nulls(["user", "item"])
    clock = np.zeros(len(events), np.float32)
    if "time" in events.columns:
        times = events["time"].dt.epoch("us").to_numpy()
        clock = model.clock(times) * (times <= now() + DAY)  # As in a fit, a stray date counts as the log's end.
    return events.with_columns(clock=clock).filter(~is_fitted[events["user"].to_numpy()] | (clock > 0))


def _group_codes(model: FittedModel, groups: pl.Series) -> Ints32:
    known = model.users.select("group", code=model.snapshot.user_group).drop_nulls().unique("group")
    codes = groups.replace_strict(known["group"], known["code"], default=-1, return_dtype=pl.Int32)
    return codes.fill_null(-1).to_numpy()


def _sharing_items(old: _Cached, new: _Cached) -> _Cached:
    for name in _OF_ITEMS:
        if name in vars(old):
            vars(new)[name] = vars(old)[name]
    return new
