"""Held-out replay: fit on the past, and score our policies and the baselines on what followed (docs/evaluation.md)."""

import warnings
from collections.abc import Mapping
from datetime import datetime
from typing import Any, cast

import numpy as np

from purerec.data import Choices, Dataset, Source, has_prices, item_values, net_events, read_dataset
from purerec.evaluation.baselines import Baselines
from purerec.evaluation.baselines_log import Log
from purerec.evaluation.replay_calibration import calibrate
from purerec.evaluation.replay_cohort import Cohort, cohorts
from purerec.evaluation.replay_exposure import DEMAND, ExposureShares
from purerec.evaluation.replay_plans import DEFAULT, Sweeps, plans_to_compare, tally_plans
from purerec.evaluation.replay_result import Evaluation, Standings
from purerec.evaluation.replay_split import Moment, Split
from purerec.metrics import Score, Tally
from purerec.recommender import Model, Plan, PlanSettings, Rules, checked_seed, fit
from purerec.runtime.arrays import Floats
from purerec.runtime.progress import show_progress, step


def evaluate(
    events: Source,
    items: Source | None = None,
    users: Source | None = None,
    split_at: Moment | None = None,
    k: int = 10,
    rules: Any = None,
    *,
    seed: int = 0,
    columns: Choices | None = None,
    time_format: str | None = None,
    progress: bool = False,
    **fitting: Any,
) -> Evaluation:
    """Fit on the events strictly before `split_at`, and compare slates of `k` with what users did from then on.

    By default the log's last horizon is held out, or a random eighth where it has no times. `rules` are those of
    `Model.plan`. The data and all other keywords are those of `purerec.fit`.
    """
    PlanSettings.checked(k, 0.0, 0.0, 0.0, None)  # A bad setting should not cost a fit.
    rules, seed = Rules.load(rules), checked_seed(seed)
    with show_progress(progress):
        dataset = read_dataset(events, items, users, columns=columns, time_format=time_format)
        for warning in dataset.account.warnings if dataset is not events else ():
            warnings.warn(warning, stacklevel=2)
        with step("Splitting the log"):
            split = Split.of(dataset, split_at, time_format, seed)
        del dataset
        return _replay(fit(split.train, seed=seed, **fitting).plan(k, rules), split, seed)


def _replay(plan: Plan, split: Split, seed: int) -> Evaluation:
    model, held_out = plan.model, net_events(split.test)
    money, values = _money(model, split.train)
    log = Log.of(model.snapshot.histories, len(values), model.responder.signal)
    with step("Tuning the baselines"):
        baselines = Baselines.tuned(log, plan.scope.eligible, plan.settings.k, values if money else None, seed)
    with step("Replaying the held-out period"):
        warm, cold = cohorts(plan, log, held_out, values, seed)
        main, other = (cold, warm) if cold.population and not warm.population else (warm, cold)
        named, sweeps = plans_to_compare(plan)
        tallies, swept = _tallies(main, named, sweeps, baselines)
        standings = _standings(main, tallies), _standings(other, _tallies(other, named, {}, baselines)[0])
    with step("Checking calibration"):
        calibration = calibrate(plan, held_out, seed)
    exposure = {name: tally.exposure for name, tally in tallies.items()} | {DEMAND: 1.0 * main.truth.hits.sum(axis=0)}
    return Evaluation(
        plan=plan,
        split_at=split.at,
        last_time=split.at and cast(datetime, split.test["time"].max()),
        train_events=len(split.train.events),
        test_events=len(split.test),
        money=money,
        warm=standings[main is not warm],
        cold=standings[main is warm],
        sweeps=swept,
        exposure=ExposureShares.of(model, exposure),
        calibration=calibration,
        tuning=baselines.settings,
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


def _tallies(
    cohort: Cohort, named: Mapping[str, Plan], sweeps: Sweeps, baselines: Baselines
) -> tuple[dict[str, Tally], dict[str, dict[float, Score]]]:
    """Each policy's tally, and each sweep's scores."""
    solved = tally_plans([*named.values(), *(plan for plans in sweeps.values() for plan in plans.values())], cohort)
    tallies = {name: solved[plan.fingerprint] for name, plan in named.items()}
    for name, shown in baselines.slates(cohort.contest):
        tallies[name] = Tally(cohort.truth, cohort.contest.k).add(shown)
    swept = {}
    for setting, plans in sweeps.items():
        first = solved[next(iter(plans.values())).fingerprint]
        swept[setting] = {value: Score.of(solved[plan.fingerprint], first) for value, plan in plans.items()}
    return tallies, swept


def _standings(cohort: Cohort, tallies: Mapping[str, Tally]) -> Standings:
    scores = {name: Score.of(tally, tallies[DEFAULT]) for name, tally in tallies.items()}
    return Standings(len(cohort.user_ids), cohort.population, scores)
