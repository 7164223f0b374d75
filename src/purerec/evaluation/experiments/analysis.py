"""What each arm of an experiment earned. docs/experiments.md is the manual."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl

from purerec.data import Choices, Dataset, ItemTable, SlateLog, Source, read_log
from purerec.data.ledger import Ledger
from purerec.evaluation.attribution import Attribution
from purerec.evaluation.experiments.arms import arm_results, control_arm, is_holdout_arm, traffic_split_p_value
from purerec.evaluation.experiments.blocks import block_results
from purerec.evaluation.experiments.first_slates import first_page_candidates, first_slates
from purerec.evaluation.experiments.result import Comparison
from purerec.evaluation.experiments.spending import MIN_FOLLOWED, adjusted, earlier_spending, follow_up
from purerec.evaluation.experiments.within_slate import (
    Draws,
    ProductNumbers,
    Spending,
    WithinSlate,
    ages,
    estimate_within_slate,
)
from purerec.evaluation.outcomes import (
    Metric,
    OutcomeEvents,
    checked_settings,
    choices_for,
    feedback_notes,
    first_time,
    has_outcomes,
    ledger_for,
    logged_rewards,
    read_export,
    slate_responses,
)
from purerec.recommender import WITHIN_SLATE
from purerec.runtime.arrays import Floats
from purerec.runtime.errors import InputError


def compare(
    log: Source,
    outcomes: Source | Dataset | None = None,
    *,
    earlier: Source | Dataset | None = None,
    items: Source | None = None,
    metric: Metric | None = None,
    window: timedelta | float | None = None,
    control: str | None = None,
    experiment: str | None = None,
    columns: Choices | None = None,
    time_format: str | None = None,
    time_zone: str | None = None,
    store: str | None = None,
) -> Comparison:
    """Compare the arms in `log`: a file, a frame or the service's folder.

        print(purerec.compare("purerec-log", "orders.csv"))

    outcomes: the shop's events, and `items` its prices. Those that were sent to the service count too, once each.
    earlier: the events from before the experiment, unless the outcomes hold them too. They narrow the intervals.
    metric: "value", the default where outcomes have prices, "margin", or "clicks" for the number of events.
    window: the days that count after each user's first assignment. By default, all that a quarter of users have had.
    control: the arm that lifts are taken over. By default the holdout.
    experiment: which one, where the log holds several. By default the latest.
    columns: roles of the log's columns, and with "outcomes." or "items." before them, of those tables'.
    time_zone: that of any times which name none, such as "America/Chicago".
    store: the service's, where its folder does not lead to it.

    Returns a `Comparison`: a conclusion, each arm's mean and lift, and a check of the traffic split.
    """
    window = checked_settings(metric, window, time_zone)
    slates = read_log(log, ("user", "arm"), choices_for("", columns), time_format)
    given = outcomes is not None or items is not None
    export = read_export(outcomes, items, columns, time_format) if given else None
    ledger = ledger_for(log, slates, export, store, metric)
    if slates.feedback is not None:
        slates = ledger.people.known_in(slates, export.users["user_id"] if export else None)
    result = compare_arms(
        slates,
        ledger,
        earlier=None if earlier is None else read_export(earlier, items, columns, time_format),
        metric=metric,
        window=window,
        control=control,
        experiment=experiment,
        time_zone=time_zone,
    )
    return replace(result, blocks=block_results(_one_experiment(slates, experiment)[0], ledger))


def compare_arms(
    log: SlateLog,
    ledger: Ledger,
    *,
    earlier: Dataset | None = None,
    metric: Metric | None = None,
    window: timedelta | None = None,
    control: str | None = None,
    experiment: str | None = None,
    time_zone: str | None = None,
) -> Comparison:
    """Run `compare` on a log and a ledger that have been read. The log needs each unit's first slate."""
    if log.rows.is_empty():
        raise InputError(f"{log.name} has only slates for placeholders such as 'guest'. Send an id for each visitor.")
    rows, label, notes = _one_experiment(log, experiment)
    rows = rows.sort("time", maintain_order=True) if "time" in log else rows
    users = rows.unique("unit_id", keep="first", maintain_order=True).with_columns(user_id="unit_id")
    if moved := rows.select("unit_id", "arm").n_unique() - len(users):
        notes.append(f"{moved:,} times a user appears in a second arm. Each counts in their first.")
    split_p_value, since = traffic_split_p_value(users), first_time(log, users)
    window_days, on_slates, within_slate, responses_only = None, None, None, not has_outcomes(ledger, since)
    if responses_only:
        if earlier is not None:
            raise InputError(
                "Earlier events predict later purchases, not feedback. Give the purchases with --outcomes too."
            )
        users, metric, outcome_notes = _responses(
            log, rows, users, ledger, metric, is_requested=bool(metric or control)
        )
        control = control_arm(users, control, log.name)
    else:
        control = control_arm(users, control, log.name)
        units = users.select("unit_id", time=pl.col("time").dt.epoch("us") if "time" in log else 0)
        events = OutcomeEvents.in_ledger(ledger, metric, since, units, prefix="outcomes.")
        later = past = Attribution.of(log, users, events, time_zone).by_assignment().checked(log.name)
        if earlier is not None:
            past = _history(log, users, OutcomeEvents.of(earlier, events.metric, "outcomes."), events, time_zone)
        metric, outcome_notes = events.metric, [*events.notes, *later.notes]
        outcome_notes += later.notes_on_open_windows(window, 1 - MIN_FOLLOWED) if window else []
        first = first_slates(log, users, events.events)
        users, days = _spending(users, later, past, window, first and first.on_candidates)
        users = users.join(later.totals(), on="user_id", how="left", maintain_order="left")
        window_days = days if "time" in log and "time" in events.events.columns else None
        if first and is_holdout_arm(users, control) and users["arm"].n_unique() > 1:
            own, _ = _spending(users, later.on_items(first.pairs), past.on_items(first.pairs), window, first.on_slate)
            together = pl.when(pl.col("arm") == control).then("arm").otherwise(pl.lit("on the slates' own items"))
            own = own.with_columns(together).drop("arm_share", "count", "total", strict=False)
            on_slates = arm_results(own, control)[0][0]
        has_halves = {arm.name for arm in WITHIN_SLATE.arms} <= set(users["arm"].unique())
        if has_halves and (candidates := first_page_candidates(log, rows)) is not None:
            tables = [ledger.items, *([earlier.item_table] if earlier else [])]
            within_slate = _within_slate(candidates, users, later, past, window, tables)
        if "time" in log and not (past.events["time"] < past.rows["opens"].min()).any():
            notes.append("For narrower intervals, give the events from before the experiment with --earlier.")
    arms, overall = arm_results(users, control)
    raw_variance, adjusted_variance = users.select(pl.col("amount", "adjusted").var()).row(0)
    return Comparison(
        experiment=label,
        metric=metric,
        responses_only=responses_only,
        control=control,
        arms=arms,
        overall=overall,
        on_slates=on_slates,
        within_slate=within_slate,
        window_days=window_days,
        variance_removed=max(1 - adjusted_variance / raw_variance, 0.0)
        if raw_variance and not np.isclose(adjusted_variance, raw_variance)
        else 0.0,
        split_p_value=split_p_value,
        notes=(*([within_slate.limits] if within_slate else []), *log.notes, *outcome_notes, *notes),
    )


def _responses(
    log: SlateLog, rows: pl.DataFrame, users: pl.DataFrame, ledger: Ledger, metric: Metric | None, is_requested: bool
) -> tuple[pl.DataFrame, Metric, list[str]]:
    """Return the users who were shown slates, with the `amount` of their responses, then the metric and notes."""
    shown = users.filter(~pl.col("holdout").fill_null(False)) if "holdout" in log else users
    has_holdout = len(shown) < len(users)
    if log.feedback is None:
        reward, metric = logged_rewards(log, metric)
        responses, notes = rows.select("unit_id", reward), []
    elif has_holdout and not (is_requested and shown["arm"].n_unique() > 1):
        raise InputError(
            f"What the slates added cannot be told from {log.name} alone: it has no purchases since they began, but "
            "for feedback, which a holdout cannot give. Give the shop's orders with --outcomes FILE, or send them to "
            "/v1/events. To compare only the responses to two arms' slates, add --metric clicks."
        )
    else:
        metric, notes = metric or "clicks", feedback_notes(ledger, log)
        responses = slate_responses(ledger, metric)
        if "experiment" in log and not rows["experiment"].has_nulls():
            responses = responses.filter(experiment=rows["experiment"][0])
    if has_holdout:
        notes.append("The holdout has no slates to respond to. For the lift over it, give events with --outcomes.")
    sums = responses.group_by("unit_id").agg(amount=pl.sum("reward"), count=(pl.col("reward") != 0).sum())
    shown = shown.join(sums, on="unit_id", how="left", maintain_order="left")
    amount = pl.col("amount").fill_null(0.0)
    return shown.with_columns(amount, adjusted=amount, total=amount), metric, notes


def _spending(
    users: pl.DataFrame, later: Attribution, past: Attribution, window: timedelta | None, predicted: Floats | None
) -> tuple[pl.DataFrame, float]:
    """Return `users` with their `amount` and its variance-reduced form `adjusted`, and the window's days."""
    amount, followed, days, _ = follow_up(later, window)
    covariates = np.column_stack(
        [earlier_spending(past.rows, past.events), *([] if predicted is None else [predicted])]
    )
    # An event that counts for two users raises every arm's mean alike, so it is subtracted from them all.
    repeated = follow_up(replace(later, events=later.events.filter("repeat")), window).amount.mean()
    return users.with_columns(amount=amount, adjusted=adjusted(amount, covariates, followed) - repeated), days


def _within_slate(
    candidates: pl.DataFrame,
    users: pl.DataFrame,
    later: Attribution,
    past: Attribution,
    window: timedelta | None,
    tables: list[ItemTable],
) -> WithinSlate | None:
    """Estimate the within-slate lift among the users whose slate has logged `candidates`."""
    is_shown = users["user_id"].is_in(candidates["user_id"].unique().implode())
    is_shown &= ~users.get_column("holdout", default=pl.repeat(False, len(users), eager=True))
    if (users := users.filter(is_shown)).is_empty():
        return None
    candidates = candidates.join(users.select("user_id").with_row_index("user"), on="user_id").sort("user", "item_id")
    window_events = follow_up(replace(later, rows=later.rows.filter(is_shown)), window)
    frames = candidates, window_events.events, ages(past.events, past.rows.filter(is_shown))
    products = ProductNumbers.of(tables, pl.concat(frame["item_id"].unique() for frame in frames))
    candidates, spent, earlier = map(products.numbered, frames)
    columns = candidates.select(pl.col("user", "item").cast(pl.Int64), "chance", "drawn", "response")
    draws, block = Draws(*(column.to_numpy() for column in columns)), candidates["block"]
    blocks = {name: block.eq_missing(name).to_numpy() for name in block.drop_nulls().unique().sort()}
    spending = Spending.of(spent, earlier, window_events.followed, len(products.rows))
    substitutes, mean = products.substitutes(draws.item, spending), float(users["adjusted"].to_numpy().mean())
    return estimate_within_slate(draws, spending, substitutes, mean, blocks)


def _history(
    log: SlateLog, users: pl.DataFrame, earlier: OutcomeEvents, outcomes: OutcomeEvents, time_zone: str | None
) -> Attribution:
    """Align the earlier events. None from the experiment may count as earlier, or adjusting would remove the lift."""
    if "time" not in earlier.events.columns:
        raise InputError(
            "The earlier events have no times, so they could hold the experiment's own. Name their column with "
            "--column outcomes.time=NAME, or leave out --earlier."
        )
    if "time" in log:
        return Attribution.of(log, users, earlier, time_zone)
    if "time" not in outcomes.events.columns:
        raise InputError(f"{log.name} has no times, so nothing says which events are earlier. Leave out --earlier.")
    start = outcomes.events["time"].sort()[0]
    return Attribution(users.with_columns(opens=start), earlier.events, start, [])


def _one_experiment(log: SlateLog, wanted: str | None) -> tuple[pl.DataFrame, str | None, list[str]]:
    """The rows of the latest experiment with the `wanted` name or label, its label, and a note on the others."""
    if "experiment" not in log or log.rows["experiment"].has_nulls():
        if wanted is not None:
            raise InputError(f"{log.name} does not name the experiment in every row. Leave out --experiment.")
        return log.rows, None, []
    latest = pl.col("time").max() if "time" in log else pl.lit(0)
    found = log.rows.group_by("experiment", maintain_order=True).agg(
        several=pl.col("arm").n_unique() > 1, latest=latest
    )
    labels = found.sort("several", "latest", maintain_order=True)["experiment"].to_list()
    matching = [label for label in labels if wanted in (None, label, label.rpartition("#")[0])]
    if not matching:
        raise InputError(f"{log.name} has no experiment {wanted!r}. It has {', '.join(map(repr, labels))}.")
    others = ", ".join(repr(label) for label in labels if label != matching[-1])
    notes = [f"This is experiment {matching[-1]!r}. For {others}, use --experiment."] if others else []
    return log.rows.filter(pl.col("experiment") == matching[-1]), matching[-1], notes
