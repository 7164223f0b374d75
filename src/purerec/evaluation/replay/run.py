"""Held-out replay: fit on the past, and score our policies and the baselines on what followed (docs/evaluation.md)."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from typing import Any, cast

from purerec import defaults
from purerec.data import Choices, Dataset, Source, net_events
from purerec.data.ledger import gather
from purerec.evaluation.baselines.current import CURRENT, CurrentSlates
from purerec.evaluation.baselines.ranking import Interactions, SlateLimits
from purerec.evaluation.baselines.tuning import POPULARITY, home_baselines
from purerec.evaluation.replay.diagnostics import DEMAND, ExposureShares, calibrate
from purerec.evaluation.replay.placements import replay_placements
from purerec.evaluation.replay.result import Evaluation
from purerec.evaluation.replay.scoring import Money, Replayed, Sweeps, named_plans, score, sweeps_of
from purerec.evaluation.replay.split import Moment, Split, TestSet, warm_and_cold_users
from purerec.evaluation.replay.tables import DEFAULT, TOP_K
from purerec.recommender import Model, PlanSettings, Rules, RulesSource, checked_seed, fit, read_training_data
from purerec.response.placements import CONTEXT_NAMES
from purerec.runtime.errors import InputError
from purerec.runtime.progress import show_progress, step

_REPLAYABLE = ("home", *CONTEXT_NAMES)


def evaluate(
    events: Source | Dataset,
    items: Source | None = None,
    users: Source | None = None,
    split_at: Moment | None = None,
    k: int = defaults.K,
    rules: RulesSource = None,
    *,
    placement: str | Collection[str] | None = None,
    baseline: Source | None = None,
    log: Source | None = None,
    store: str | None = None,
    seed: int = 0,
    columns: Choices | None = None,
    time_format: str | None = None,
    progress: bool = False,
    **fitting: Any,
) -> Evaluation:
    """Fit on the earlier part of a log, and compare slates with what users did in the rest.

        print(purerec.evaluate("events.csv", "items.csv", split_at="2024-06-01"))

    split_at: the first moment held out. By default the log's last horizon, or a random eighth where it has no times.
    placement: "home", "next", "basket" or "similar", or several. By default all that the log supports.
    baseline: the shop's present slates, to set beside the others: a table of `item`, with any `user` and `position`.
    log, store: the events that a service collected join the others before the split.
    k, rules: as for `Model.plan`. The data and all other keywords are those of `purerec.fit`.

    Returns an `Evaluation`: each policy's and baseline's scores, with 95% intervals, and the `model` that was fitted.
    """
    requested = list(dict.fromkeys([placement] if isinstance(placement, str) else placement or ()))
    for name in requested or ["home"]:
        PlanSettings(k, placement=name)  # A bad setting should not cost a fit.
        if name not in _REPLAYABLE:
            raise InputError(f"{name} cannot be replayed. Give one of {', '.join(_REPLAYABLE)}.")
    if baseline is not None and requested and "home" not in requested:
        raise InputError("The baseline's slates are set beside those of home. Add --placement home, or leave one out.")
    rules, seed = Rules.load(rules), checked_seed(seed)
    with show_progress(progress):
        chosen = {key.strip().lower(): name for key, name in (columns or {}).items()}
        log_columns = {key: name for key, name in chosen.items() if not key.startswith("baseline.")}
        baseline_columns = {
            key.removeprefix("baseline."): name for key, name in chosen.items() if key not in log_columns
        }
        data = gather(read_training_data(events, items, users, log_columns, time_format), log, store)
        current = None if baseline is None else CurrentSlates.read(baseline, baseline_columns, data.dataset)
        with step("Splitting the log"):
            split = Split.of(data.dataset, split_at, time_format, seed, for_placements=bool({*requested} - {"home"}))
            for_lift = data.without_feedback.split(split.at)[0] if data.log and split.at else split.train
            data = data._replace(dataset=split.train, without_feedback=for_lift)
        model = fit(data, seed=seed, **fitting)
        names = requested or (_replayable(model) if split.keeps_orders else ["home"])
        if data.dataset.is_till and not (names := [name for name in names if name != "home"]):
            raise InputError(
                "The log names no users, so home cannot be replayed. It needs orders of several items, for basket."
            )
        return _replay(model, names, k, rules, split.by_product(model.catalogue), current, seed)


def _replayable(model: Model) -> list[str]:
    return [name for name in model.placements if name in _REPLAYABLE]


def _replay(
    model: Model,
    names: Collection[str],
    k: int,
    rules: Rules,
    split: Split,
    current: CurrentSlates | None,
    seed: int,
) -> Evaluation:
    unpriced = {name: model.plan(k, rules, placement=name, priced=False) for name in names}
    plans = {name: replace(plan, sample_time=model.end).priced() for name, plan in unpriced.items()}
    money, log = Money.of(model, split.train), Interactions.of(model)
    placements = dict(
        replay_placements([plan for plan in plans.values() if plan.placement.context_items], split, log, money, seed)
    )
    remarks = _notes_on_rules([plan.rules for plan in plans.values()])
    remarks += [
        f"Nothing held out makes a case for {name}. Split earlier." for name in placements if not placements[name]
    ]
    if not split.keeps_orders and (skipped := _replayable(model)[1:]):
        remarks.append(
            f"To replay {' or '.join(skipped)} too, give --placement. The log names no orders or visits, so each "
            "user's events then count as one, and whole users are held out."
        )
    result = Evaluation(
        model=model,
        plan=plans.get("home") or next(iter(plans.values())),
        split_at=split.at,
        last_time=split.at and cast(datetime, split.test["time"].max()),
        train_events=len(split.train.events) or len(split.train.guests),
        test_events=len(split.test),
        money=money.name,
        placements={name: scores for name, scores in placements.items() if scores},
        remarks=remarks,
    )
    return _with_home(result, split, log, money, current, seed) if "home" in plans else result


def _notes_on_rules(rules: list[Rules]) -> list[str]:
    unbound = dict.fromkeys(rule.keys[0] for own in rules for rule in own.active if rule not in own.eligibility)
    return [f"The baselines show only eligible items, but are not bound by {' or '.join(unbound)}."] if unbound else []


def _with_home(
    result: Evaluation, split: Split, log: Interactions, money: Money, current: CurrentSlates | None, seed: int
) -> Evaluation:
    plan, held_out, measures = result.plan, net_events(split.test), money.measures(result.model.objective, hits="hits")
    with step("Tuning the baselines"):
        baselines = home_baselines(log, SlateLimits.of(plan), money.values_if_any, seed)

    def replayed(users: TestSet, sweeps: Sweeps) -> Replayed:
        shown = dict(baselines.slates(users.queries))
        if current:
            shown[CURRENT] = current.slates(plan.model, users.user_ids, users.queries, shown[POPULARITY])
        return score(users, named, shown, measures, sweeps)

    with step("Replaying the held-out period"):
        warm, cold = warm_and_cold_users(plan, log, held_out, money.values, seed)
        main, other = (cold, warm) if cold.population and not warm.population else (warm, cold)
        sweeps = sweeps_of(plan)
        named = named_plans(plan, sweeps)
        table, exposure, swept = replayed(main, sweeps)
        tables = table, replayed(other, {}).table
    with step("Checking calibration"):
        calibration = calibrate(plan, held_out, seed)
    remarks = [current.describe(plan.model, main.user_ids, exposure[CURRENT].sum(), plan.settings.k)] if current else []
    return replace(
        result,
        warm=tables[main is not warm],
        cold=tables[main is warm],
        sweeps=swept,
        added={name: named[name].slate_value() for name in (DEFAULT, TOP_K) if plan.adds_value},
        exposure=ExposureShares.of(plan.model, exposure | {DEMAND: 1.0 * main.truth.hits.sum(axis=0)}),
        calibration=calibration,
        tuning=baselines.settings,
        remarks=[*result.remarks, *remarks],
    )
