"""From a slate log and the shop's events to lift in each placement, and the responses that the slates caused."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data import Dataset, Kind, SlateLog
from purerec.recommender.lift.basis import ItemTraits, PairTraits
from purerec.recommender.lift.evidence import Evidence, weigh
from purerec.recommender.lift.model import Lift, LiftPredictor, Measurement
from purerec.recommender.lift.trials import NothingToLearnError, Study, Timetable, pair_keys, slates_of
from purerec.runtime.arrays import Flags, Floats

_VISIT = timedelta(hours=1)  # the window of a slate that has a context
_MIN_RESPONSES = 20
_OWN_COLUMNS = "slate_id", "user_id", "item_id", "slot", "response", "time", "experiment", "arm", "arm_share", "holdout"
NONE_CAUSED = pl.DataFrame(schema={"user_id": pl.String, "item_id": pl.String, "opens": pl.Int64, "closes": pl.Int64})
_REMEDY = "Serve with --arms recommended"


class Measured(NamedTuple):
    lift: dict[str, Lift]  # by placement
    problems: list[str]  # what the log could not teach, and why
    caused: pl.DataFrame = NONE_CAUSED  # pairs, with the microseconds between which their responses were caused

    def caused_among(self, dataset: Dataset) -> Flags:
        """(events,) A pair with a return stays whole, or the return would cancel another purchase."""
        events, caused = dataset.events, self.caused
        if caused.is_empty():
            return np.zeros(len(events), np.bool_)
        for role, table in ("user", dataset.users), ("item", dataset.items):
            caused = caused.join(table.select(f"{role}_id").with_row_index(role), on=f"{role}_id")
        keys, pairs = (pair_keys(rows["user"], rows["item"]) for rows in (events, caused))
        rows = np.flatnonzero(np.isin(keys, pairs))
        time, kind = events["time"].gather(rows).dt.epoch("us").to_numpy(), events["kind"].gather(rows).to_numpy()
        opened = Timetable.of(pairs, caused["opens"].to_numpy()).find(keys[rows], stop=time)[1]
        closed = Timetable.of(pairs, caused["closes"].to_numpy()).find(keys[rows], stop=time - 1)[1]
        flags = np.zeros(len(events), np.bool_)
        flags[rows] = (
            (opened > closed) & (kind != Kind.IMPRESSION) & ~np.isin(keys[rows], keys[rows[kind > Kind.PURCHASE]])
        )
        return flags


@dataclass(frozen=True)
class Shop:
    """What a fit knows before it has a model. `dataset` holds the shop's own events, and no feedback on slates."""

    dataset: Dataset
    end: datetime | None
    horizon: timedelta | None
    funnel: bool
    values: Floats
    merges: Mapping[str, str] = field(default_factory=dict)  # from a visitor's id to the one that has their events


def measure_lift(log: SlateLog, shop: Shop, earlier: Mapping[str, Lift], seed: int) -> Measured:
    """`earlier` measurements count too, but for those of the time that this log covers."""
    if lacking := [name for name in _OWN_COLUMNS if name not in log or (name != "item_id" and _blank(log, name))]:
        problem = f"the log has no {lacking[0]!r}, so it is not one of purerec's experiments. {_REMEDY}"
        return Measured(dict(earlier), [problem])
    if shop.end is None or shop.horizon is None or shop.dataset.events.is_empty():
        return Measured(dict(earlier), ["the events have no usable times to match the log with"])
    end = min(shop.end, shop.dataset.events.select(pl.col("time").max()).item())
    first, last = log.rows.select(first=pl.col("time").min(), last=pl.col("time").max()).row(0)
    others = {
        name: [one for one in lift.measurements if one.last < first or one.first > last]
        for name, lift in earlier.items()
    }
    running = {name for kept in others.values() for one in kept if one.last < first for name in one.experiments}
    slates, traits = slates_of(log, shop.dataset, shop.merges, running), ItemTraits.of(shop.dataset.items, shop.values)
    lifts, problems, caused, rng = dict(earlier), [], [NONE_CAUSED], np.random.default_rng(seed)
    if not slates["split_ok"].all():
        problems.append(
            "the log's arms lack their shares of the users, so they are not compared. Keep the holdout's rows"
        )
    days = log.rows.get_column("horizon_days", default=pl.Series()).drop_nulls()
    horizon = timedelta(days=days[-1]) if len(days) and 0 < days[-1] <= 366 else shop.horizon
    for (name,), own in sorted(slates.partition_by("placement", as_dict=True).items()):
        least = least_response(name, shop.funnel)
        study = Study(log, own, shop.dataset, end, horizon if name == "home" else _VISIT, least)
        try:
            evidence, responses = _evidence(study, traits, shop.values)
        except NothingToLearnError as reason:
            problems.append(f"{reason}" if name == "home" else f"in the placement {name}, {reason}")
            continue
        fresh = Measurement(first, last, own["experiment"].unique().sort().to_list(), len(study.windows), evidence)
        lifts[name] = Lift.of([*others.get(name, ()), fresh])
        if lifts[name].found:
            caused += [part.caused(LiftPredictor(lifts[name], traits), rng) for part in responses]
    return Measured(lifts, problems, pl.concat(caused))


def least_response(placement: str, funnel: bool) -> Kind:
    """The weakest event that counts as a response to a slate."""
    return Kind.PURCHASE if funnel and placement in ("home", "basket") else Kind.CLICK


def _blank(log: SlateLog, name: str) -> bool:
    rows = log.rows.drop_nulls("item_id") if name in ("slot", "response") else log.rows
    return rows[name].has_nulls()


class _Responses(NamedTuple):
    """Those that followed a showing."""

    windows: pl.DataFrame  # as in `Measured.caused`
    pairs: PairTraits
    weight: Floats  # from a pair's lift to the chance that its response was caused

    @classmethod
    def of(cls, study: Study) -> "_Responses":
        trials, dataset = study.trials, study.dataset
        met = trials.responded & (trials.exposure > 0)
        rows, weight = study.pairs.filter(met), trials.exposure * trials.observed / trials.expected_given_display
        ids = dataset.users["user_id"].gather(rows["user"]), dataset.items["item_id"].gather(rows["item"])
        return cls(rows.select(*ids, "opens", "closes"), trials.as_shown.take(met), weight[met])

    def caused(self, predictor: LiftPredictor, rng: np.random.Generator) -> pl.DataFrame:
        """Each is drawn by its chance, so that the others are as if nothing had been shown."""
        return self.windows.filter(rng.random(len(self.weight)) < predictor.predict(self.pairs) * self.weight)


def _evidence(study: Study, traits: ItemTraits, values: Floats) -> tuple[Evidence, list[_Responses]]:
    if study.slates["candidates"].is_null().all():
        raise NothingToLearnError(
            f"the log lacks the column 'candidates', as version 1 logs do, so it teaches no lift. {_REMEDY}"
        )
    parts: list[Evidence] = []
    responses: list[_Responses] = []
    for users in study.parts():
        if not responses:
            users.check()
        random = users.trials.take(users.trials.random)
        parts += [weigh(random, traits, values)] if len(random.user) else []
        responses.append(_Responses.of(users))
    if not parts:
        raise NothingToLearnError(f"the log has no randomness: each item was sure to be shown, or not to be. {_REMEDY}")
    if (total := Evidence.total(parts)).responses < _MIN_RESPONSES:
        raise NothingToLearnError(f"the items that the log shows at random got only {total.responses} responses so far")
    return total, responses
