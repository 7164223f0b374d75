"""Held-out replay: fit on the past, and score our policies and the baselines on what followed (docs/evaluation.md)."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, cast

import numpy as np

from purerec import defaults
from purerec.data import Choices, Dataset, Source, has_prices, item_values, net_events
from purerec.evaluation.baselines.current import CURRENT, CurrentSlates
from purerec.evaluation.baselines.ranking import Interactions, SlateLimits
from purerec.evaluation.baselines.tuning import POPULARITY, home_baselines
from purerec.evaluation.replay.diagnostics import DEMAND, ExposureShares, calibrate
from purerec.evaluation.replay.result import DEFAULT, MOST_RELEVANT, PAPER, TOP_K, Evaluation, ScoreTable
from purerec.evaluation.replay.split import Moment, Split, TestUsers, warm_and_cold_users
from purerec.metrics import Score, ShownItems, Tally, slot_discounts
from purerec.recommender import (
    Job,
    Model,
    Plan,
    PlanSettings,
    Request,
    Rules,
    RulesSource,
    Solved,
    checked_seed,
    fit,
    read_training_data,
)
from purerec.runtime.arrays import Floats
from purerec.runtime.errors import InputError
from purerec.runtime.progress import show_progress, step

_EXPLORE = (0.0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_INFLUENCE = (0.0, 0.1, 0.25, 0.5, 0.75, 1.0)
_RELEVANCE_FLOORS = (0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 1.0)
_BATCH_USERS = 128

Sweeps = dict[str, dict[float, Plan]]


def evaluate(
    events: Source | Dataset,
    items: Source | None = None,
    users: Source | None = None,
    split_at: Moment | None = None,
    k: int = defaults.K,
    rules: RulesSource = None,
    *,
    baseline: Source | None = None,
    seed: int = 0,
    columns: Choices | None = None,
    time_format: str | None = None,
    progress: bool = False,
    **fitting: Any,
) -> Evaluation:
    """Fit on the earlier part of a log, and compare slates with what users did in the rest.

        print(purerec.evaluate("events.csv", "items.csv", split_at="2024-06-01"))

    split_at: the first moment held out. By default the log's last horizon, or a random eighth where it has no times.
    baseline: the shop's present slates, to set beside the others: a table of `item`, with any `user` and `position`.
    k, rules: as for `Model.plan`. The data and all other keywords are those of `purerec.fit`.

    Returns an `Evaluation`: each policy's and baseline's scores, with 95% intervals, and the `model` that was fitted.
    """
    PlanSettings(k)  # A bad setting should not cost a fit.
    rules, seed = Rules.load(rules), checked_seed(seed)
    with show_progress(progress):
        chosen = {key.strip().lower(): name for key, name in (columns or {}).items()}
        of_log = {key: name for key, name in chosen.items() if not key.startswith("baseline.")}
        of_baseline = {key.removeprefix("baseline."): name for key, name in chosen.items() if key not in of_log}
        dataset = read_training_data(events, items, users, of_log, time_format)
        current = None if baseline is None else CurrentSlates.read(baseline, of_baseline, dataset)
        with step("Splitting the log"):
            split = Split.of(dataset, split_at, time_format, seed)
        del dataset
        return _replay(fit(split.train, seed=seed, **fitting), k, rules, split, current, seed)


def _replay(model: Model, k: int, rules: Rules, split: Split, current: CurrentSlates | None, seed: int) -> Evaluation:
    plan, held_out = model.plan(k, rules), net_events(split.test)
    money, values = _money(model, split.train)
    log = Interactions.of(model)
    with step("Tuning the baselines"):
        baselines = home_baselines(log, SlateLimits.of(plan), values if money else None, seed)

    def others(users: TestUsers) -> dict[str, ShownItems]:
        shown = dict(baselines.slates(users.queries))
        return shown | (
            {CURRENT: current.slates(model, users.user_ids, users.queries, shown[POPULARITY])} if current else {}
        )

    with step("Replaying the held-out period"):
        warm, cold = warm_and_cold_users(plan, log, held_out, values, seed)
        main, other = (cold, warm) if cold.population and not warm.population else (warm, cold)
        named, sweeps = _plans_to_compare(plan)
        table, tallies, swept = _score(main, named, sweeps, others(main))
        tables = table, _score(other, named, {}, others(other))[0]
    with step("Checking calibration"):
        calibration = calibrate(plan, held_out, seed)
    exposure = {name: tally.exposure for name, tally in tallies.items()} | {DEMAND: 1.0 * main.truth.hits.sum(axis=0)}
    return Evaluation(
        model=model,
        plan=plan,
        split_at=split.at,
        last_time=split.at and cast(datetime, split.test["time"].max()),
        train_events=len(split.train.events),
        test_events=len(split.test),
        money=money,
        warm=tables[main is not warm],
        cold=tables[main is warm],
        sweeps=swept,
        exposure=ExposureShares.of(model, exposure),
        calibration=calibration,
        tuning=baselines.settings,
        remarks=[current.describe(main.user_ids, exposure[CURRENT].sum(), k)] if current else [],
    )


def _money(model: Model, train: Dataset) -> tuple[str | None, Floats]:
    """What money is counted, and each item's. A policy made for engagement matches revenue too."""
    if model.objective != "engagement":
        return model.objective, model.snapshot.item_value
    values = np.zeros(len(model.catalogue.items))
    if not has_prices(train):
        return None, values
    values[model.catalogue.item_rows(train.items["item_id"])] = item_values(train, "revenue")
    return "revenue", values


def _plans_to_compare(default: Plan) -> tuple[dict[str, Plan], Sweeps]:
    """The named policies, and for each setting the plans that vary it. A sweep's first plan is its reference."""
    varied = default.with_settings
    named = {DEFAULT: default, TOP_K: varied(explore=0.0, influence=0.0), PAPER: varied(influence=1.0)}
    sweeps = {
        "explore": {explore: varied(explore=explore, influence=0.0) for explore in _EXPLORE},
        "influence": {level: varied(influence=level) for level in sorted({*_INFLUENCE, default.settings.influence})},
    }
    if np.ptp(default.model.snapshot.item_value):
        frontier = sweeps["relevance_floor"] = {}
        scope = None  # Every floor above 0 has the same one.
        for floor in (0.0, *_RELEVANCE_FLOORS):
            with suppress(InputError):  # The exposure rules may leave no room for so high a floor.
                rules = replace(default.rules, relevance_floor=floor)
                frontier[floor] = named[TOP_K].with_rules(rules, scope=scope).priced()
                scope = frontier[floor].scope if floor else None
        named |= {MOST_RELEVANT: frontier[1.0]} if 1.0 in frontier else {}
    return named, sweeps


def _score(
    users: TestUsers, named: Mapping[str, Plan], sweeps: Sweeps, baselines: Mapping[str, ShownItems]
) -> tuple[ScoreTable, dict[str, Tally], dict[str, dict[float, Score]]]:
    """The policies' scores and tallies, and each sweep's scores."""
    solved = _tally_plans([*named.values(), *(plan for plans in sweeps.values() for plan in plans.values())], users)
    tallies = {name: solved[plan.fingerprint] for name, plan in named.items()}
    for name, shown in baselines.items():
        tallies[name] = Tally(users.truth, users.queries.limits.k).add(shown)
    swept = {}
    for setting, plans in sweeps.items():
        first = solved[next(iter(plans.values())).fingerprint]
        swept[setting] = {value: Score.of(solved[plan.fingerprint], first) for value, plan in plans.items()}
    scores = {name: Score.of(tally, tallies[DEFAULT]) for name, tally in tallies.items()}
    return ScoreTable(len(users.user_ids), users.population, scores), tallies, swept


def _tally_plans(plans: Collection[Plan], users: TestUsers) -> dict[str, Tally]:
    """By fingerprint. Plans of one scope share their candidates, which cost more than solving."""
    distinct = {plan.fingerprint: plan for plan in plans}
    scopes = {id(plan.scope): plan for plan in distinct.values()}
    request = Request.of(next(iter(plans)).model, users.user_ids)

    def work(start: int) -> list[ShownItems]:
        batch = request.batch(start, start + _BATCH_USERS)
        shortlists = {scope: plan.shortlist(batch) for scope, plan in scopes.items()}
        return [_shown(plan.solve(batch, shortlists[id(plan.scope)]), start) for plan in distinct.values()]

    tallies = {fingerprint: Tally(users.truth, users.queries.limits.k) for fingerprint in distinct}
    for results in Job(work, len(users.user_ids), _BATCH_USERS).run():
        for tally, shown in zip(tallies.values(), results, strict=True):
            tally.add(shown)
    return tallies


def _shown(solved: Solved, first_user: int) -> ShownItems:
    lists, chances = solved.shortlist.lists, solved.chances()
    rows = np.flatnonzero(chances.propensity)
    discount = chances.slot_propensity[rows] @ slot_discounts(chances.slot_propensity.shape[1])
    return ShownItems(first_user + lists.user[rows], lists.items[rows], chances.propensity[rows], discount)
