"""From a slate log and the shop's events to lift in each placement, and the responses that the slates caused."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from purerec.data import Dataset, Kind, SlateLog
from purerec.recommender.lift.evidence import Evidence, evidence_from
from purerec.recommender.lift.loss_trials import loss_evidence_from
from purerec.recommender.lift.losses import CATEGORY, LIKE, PRICE, SHOP, LossEvidence
from purerec.recommender.lift.model import Lift, Measurement
from purerec.recommender.lift.predictor import LiftPredictor
from purerec.recommender.lift.prior import LiftPrior
from purerec.recommender.lift.substitutes import Amounts, Substitutes
from purerec.recommender.lift.traits import ItemTraits
from purerec.recommender.lift.trials import NothingToLearnError, Study, TimeIndex, pair_keys, slates_of
from purerec.runtime.arrays import Flags, Floats, Ints

_MIN_RESPONSES = 20
_OWN_COLUMNS = "slate_id", "user_id", "item_id", "slot", "response", "time", "experiment", "arm", "arm_share", "holdout"
_NO_PAIRS = pl.DataFrame(schema={"user_id": pl.String, "item_id": pl.String, "opens": pl.Int64, "closes": pl.Int64})
_REMEDY = "Serve with --arms recommended"


class Measured(NamedTuple):
    lift: dict[str, Lift]  # by placement
    problems: list[str]  # why some or all of the log could not be used
    caused: pl.DataFrame = _NO_PAIRS  # pairs, with the microseconds between which their responses were caused

    def caused_among(self, dataset: Dataset) -> Flags:
        """(events,) Flag the responses that slates caused. Pairs with a return are spared, or it would undo another
        sale.
        """
        events, caused = dataset.events, self.caused
        if caused.is_empty():
            return np.zeros(len(events), np.bool_)
        for role, table in ("user", dataset.users), ("item", dataset.items):
            caused = caused.join(table.select(f"{role}_id").with_row_index(role), on=f"{role}_id")
        keys, pairs = (pair_keys(rows["user"], rows["item"]) for rows in (events, caused))
        rows = np.flatnonzero(np.isin(keys, pairs))
        time, kind = events["time"].gather(rows).dt.epoch("us").to_numpy(), events["kind"].gather(rows).to_numpy()
        opened = TimeIndex.of(pairs, caused["opens"].to_numpy()).find(keys[rows], stop=time)[1]
        closed = TimeIndex.of(pairs, caused["closes"].to_numpy()).find(keys[rows], stop=time - 1)[1]
        flags = np.zeros(len(events), np.bool_)
        flags[rows] = (
            (opened > closed) & (kind != Kind.IMPRESSION) & ~np.isin(keys[rows], keys[rows[kind > Kind.PURCHASE]])
        )
        return flags


class ResponseDefinition(NamedTuple):
    """What counts as a response to a slate in one placement, and what is assumed of its lift."""

    window: Callable[[timedelta], timedelta]  # from the model's horizon to how long after the slate an event counts
    min_kind: Kind  # the weakest event that counts
    prior: LiftPrior | None


@dataclass(frozen=True)
class ShopOutcomes:
    """What a fit knows before it has a model. `dataset` holds the shop's own events, and no feedback on slates."""

    dataset: Dataset
    end: datetime | None
    horizon: timedelta | None
    placements: Mapping[str, ResponseDefinition]
    values: Floats
    merges: Mapping[str, str] = field(default_factory=dict)  # from a visitor's id to the one that has their events


def measure_lift(log: SlateLog, shop: ShopOutcomes, earlier: Mapping[str, Lift], seed: int) -> Measured:
    """Measure lift in each placement. `earlier` measurements count too, unless this log overlaps them in time."""
    if (log := log.without_listings()).rows.is_empty():
        return Measured(dict(earlier), [f"the log has no slates but sorted listings, which show every item. {_REMEDY}"])
    if lacking := [name for name in _OWN_COLUMNS if name not in log or (name != "item_id" and _has_blanks(log, name))]:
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
    slates, traits = slates_of(log, shop.dataset, shop.merges, running), _traits(shop)
    lifts, problems, caused, rng = dict(earlier), [], [_NO_PAIRS], np.random.default_rng(seed)
    if not slates["split_ok"].all():
        problems.append(
            "the log's arms lack their shares of the users, so they are not compared. Keep the holdout's rows"
        )
    days = log.rows.get_column("horizon_days", default=pl.Series()).drop_nulls()
    horizon = timedelta(days=days[-1]) if len(days) and 0 < days[-1] <= 366 else shop.horizon
    for (name,), own in sorted(slates.partition_by("placement", as_dict=True).items()):
        if (counted := shop.placements.get(name)) is None:
            problems.append(f"its placement {name!r} is not one of purerec's")
            continue
        study = Study(log, own, shop.dataset, end, counted.window(horizon), horizon, counted.min_kind)
        try:
            evidence, randomised = _evidence(study, traits, counted.prior)
        except NothingToLearnError as reason:
            problems.append(f"{reason}" if name == "home" else f"in the placement {name}, {reason}")
            continue
        fresh = Measurement(first, last, own["experiment"].unique().sort().to_list(), len(study.windows), evidence)
        lifts[name] = Lift.of([*others.get(name, ()), fresh])
        if lifts[name].found:
            losses, responses = _losses_and_caused(study, LiftPredictor(lifts[name], traits), randomised, rng)
            lifts[name], caused = lifts[name].net(replace(fresh, losses=losses)), caused + responses
    return Measured(lifts, problems, pl.concat(caused))


def _has_blanks(log: SlateLog, name: str) -> bool:
    rows = log.rows.drop_nulls("item_id") if name in ("slot", "response") else log.rows
    return rows[name].has_nulls()


def _traits(shop: ShopOutcomes) -> ItemTraits:
    items, pairs = (
        shop.dataset.items,
        shop.dataset.events.filter(pl.col("kind") != Kind.IMPRESSION).unique(["user", "item"]),
    )
    return ItemTraits.of(items, shop.values, np.bincount(pairs["item"].to_numpy(), minlength=len(items)))


def _evidence(study: Study, traits: ItemTraits, prior: LiftPrior | None) -> tuple[Evidence, Ints]:
    """Return the evidence on the items' own lift, and the items that were shown at random."""
    if study.slates["candidates"].is_null().all():
        raise NothingToLearnError(
            f"the log lacks the column 'candidates', as version 1 logs do, so it teaches no lift. {_REMEDY}"
        )
    parts, randomised = [], np.zeros(len(traits.value), np.bool_)
    for number, users in enumerate(study.parts()):
        if number == 0:
            users.check()
        random = users.trials.take(users.trials.random)
        parts += [evidence_from(random, traits, prior)] if len(random.user) else []
        randomised[random.pairs.item] = True
    if not parts:
        raise NothingToLearnError(f"the log has no randomness: each item was sure to be shown, or not to be. {_REMEDY}")
    if (total := Evidence.total(parts)).responses < _MIN_RESPONSES:
        raise NothingToLearnError(f"the items that the log shows at random got only {total.responses} responses so far")
    return total, np.flatnonzero(randomised)


def _losses_and_caused(
    study: Study, predictor: LiftPredictor, randomised: Ints, rng: np.random.Generator
) -> tuple[LossEvidence | None, list[pl.DataFrame]]:
    """Once the items' own lift is known: what it took from other sales, and the responses that it caused."""
    traits, substitutes = predictor.traits, _substitutes(study, predictor.traits, randomised)
    losses, caused = [], []
    for users in study.parts():
        caused.append(_caused(users, predictor, rng))
        if trials := users.window_trials():
            lifts = predictor.own(trials.pairs)
            losses.append(loss_evidence_from(trials, lifts, traits, substitutes, predictor.lift.basis.categories))
    return LossEvidence.total(losses) if losses else None, caused


def _substitutes(study: Study, traits: ItemTraits, randomised: Ints) -> dict[str, Substitutes]:
    items, began = study.dataset.items, study.slates["time"].min()
    earlier = study.dataset.events.filter(pl.col("time") < began, pl.col("kind") != Kind.IMPRESSION)
    entries = Amounts(earlier["user"].to_numpy(), earlier["item"].to_numpy(), np.ones(len(earlier)))
    sells = np.bincount(study.dataset.events["item"].to_numpy(), minlength=len(items)) > 0
    found = {
        LIKE: Substitutes.by_likeness(items, randomised, sells, entries),
        PRICE: Substitutes.by_price(traits.log_price),
        CATEGORY: Substitutes.by_category(items),
        SHOP: Substitutes.everything(len(items)),
    }
    return {source: substitutes for source, substitutes in found.items() if substitutes}


def _caused(study: Study, predictor: LiftPredictor, rng: np.random.Generator) -> pl.DataFrame:
    """Sample the responses that a showing caused, each by its chance of that. The rest would have happened anyway."""
    trials, dataset = study.trials, study.dataset
    responded = trials.responded & (trials.exposure > 0)
    chance = (
        predictor.own(trials.as_shown.take(responded))
        * (trials.exposure * trials.observed / trials.expected_given_display)[responded]
    )
    rows = study.pairs.filter(responded).filter(rng.random(len(chance)) < chance)
    ids = dataset.users["user_id"].gather(rows["user"]), dataset.items["item_id"].gather(rows["item"])
    return rows.select(*ids, "opens", "closes")
