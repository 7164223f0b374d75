"""What each arm of an experiment earned. docs/experiments.md is the manual."""

from datetime import timedelta

import numpy as np
import polars as pl
from scipy.special import chdtrc

from purerec.data import Choices, Dataset, SlateLog, Source, read_log
from purerec.evaluation.attribution import Attribution
from purerec.evaluation.experiments.first_slates import first_slates
from purerec.evaluation.experiments.result import ArmResult, Comparison
from purerec.evaluation.experiments.spending import MIN_FOLLOWED, adjusted, earlier_spending, follow_up
from purerec.evaluation.outcomes import (
    Metric,
    OutcomeEvents,
    checked_settings,
    choices_for,
    logged_outcomes,
    read_outcomes,
)
from purerec.evaluation.visitors import read_merges
from purerec.metrics import lift_intervals, ratio_interval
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
) -> Comparison:
    """Compare the arms in `log`: a file, a frame or the service's folder.

        print(purerec.compare("purerec-log", "orders.csv"))

    outcomes: the shop's events, and `items` its prices. Without them, only responses to the slates are compared.
    earlier: the events from before the experiment, unless the outcomes hold them too. They narrow the intervals.
    metric: "value", the default where outcomes have prices, "margin", or "clicks" for the number of events.
    window: the days that count after each user's first assignment. By default, all that a quarter of users have had.
    control: the arm that lifts are taken over. By default the holdout.
    experiment: which one, where the log holds several. By default the latest.
    columns: roles of the log's columns, and with "outcomes." or "items." before them, of those tables'.
    time_zone: that of any times which name none, such as "America/Chicago".

    Returns a `Comparison`: a conclusion, each arm's mean and lift, and a check of the traffic split.
    """
    window = checked_settings(metric, window, time_zone)
    slates = read_log(log, ("user", "arm"), choices_for("", columns), time_format)
    rows, label, notes = _one_experiment(slates, experiment)
    rows = rows.sort("time", maintain_order=True) if "time" in slates else rows
    users = rows.unique("user_id", keep="first", maintain_order=True)
    if moved := rows.select("user_id", "arm").n_unique() - len(users):
        notes.append(f"{moved:,} times a user appears in a second arm. Each counts in their first.")
    split_p_value = _split_p_value(users)
    window_days, on_slates = None, None
    if outcomes is None:
        if earlier is not None:
            raise InputError("Earlier events foretell later ones, and not feedback. Give those with --outcomes too.")
        rewards, metric, on_outcomes = logged_outcomes(slates, rows, metric)
        totals = rows.select("user_id", amount=rewards).group_by("user_id").sum()
        users = users.join(totals, on="user_id", maintain_order="left")
        users = users.with_columns(adjusted="amount")
        if "holdout" in slates and users["holdout"].any():
            users = users.filter(~pl.col("holdout"))
            notes.append("The holdout has no slates to respond to. For the lift over it, give events with --outcomes.")
        control = _control(users, control, slates.name)
    else:
        control = _control(users, control, slates.name)
        events = read_outcomes(outcomes, items, metric, columns, time_format)
        merges, on_merges = read_merges(log)
        later = past = Attribution.of(slates, users, events, time_zone).by_assignment(merges).checked(slates.name)
        if earlier is not None:
            before = read_outcomes(earlier, items, events.metric, columns, time_format)
            past = _history(slates, users, before, events, time_zone)
        metric, on_outcomes = events.metric, [*events.notes, *later.notes, *on_merges]
        on_outcomes += later.notes_on_open_windows(window, 1 - MIN_FOLLOWED) if window else []
        first = first_slates(slates, users, events.events)
        users, days = _spending(users, later, past, window, first and first.on_candidates)
        window_days = days if "time" in slates and "time" in events.events.columns else None
        if first and _is_holdout(users, control) and users["arm"].n_unique() > 1:
            own, _ = _spending(users, later.on_items(first.pairs), past.on_items(first.pairs), window, first.on_slate)
            together = pl.when(pl.col("arm") == control).then("arm").otherwise(pl.lit("on the slates' own items"))
            on_slates = arm_results(own.with_columns(together).drop("arm_share", strict=False), control)[0][0]
        if "time" in slates and not (past.events["time"] < past.rows["opens"].min()).any():
            notes.append("For narrower intervals, give the events from before the experiment with --earlier.")
    arms, overall = arm_results(users, control)
    spread, left = users.select(pl.col("amount", "adjusted").var()).row(0)
    return Comparison(
        experiment=label,
        metric=metric,
        control=control,
        arms=arms,
        overall=overall,
        on_slates=on_slates,
        window_days=window_days,
        variance_removed=1 - left / spread if spread else 0.0,
        split_p_value=split_p_value,
        notes=(*slates.notes, *on_outcomes, *notes),
    )


def _spending(
    users: pl.DataFrame, later: Attribution, past: Attribution, window: timedelta | None, predicted: Floats | None
) -> tuple[pl.DataFrame, float]:
    """`users` with their `amount` and that amount `adjusted`, and the window's days."""
    amount, followed, days = follow_up(later, window)
    known = np.column_stack([earlier_spending(past.rows, past.events), *([] if predicted is None else [predicted])])
    return users.with_columns(amount=amount, adjusted=adjusted(amount, known, followed)), days


def _is_holdout(users: pl.DataFrame, arm: str) -> bool:
    return users.filter(arm=arm)["holdout"].all() if "holdout" in users.columns else arm.lower() == "holdout"


def _history(
    log: SlateLog, users: pl.DataFrame, earlier: OutcomeEvents, outcomes: OutcomeEvents, time_zone: str | None
) -> Attribution:
    """No event of the experiment may count as earlier, or the lift would be taken out with the variance."""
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


def _control(users: pl.DataFrame, wanted: str | None, log_name: str) -> str:
    names = users["arm"].unique().sort().to_list()
    if not names:
        raise InputError(f"{log_name} holds only holdout users. Serve more, and compare again.")
    if wanted is not None and wanted not in names:
        raise InputError(f"{log_name} has no arm {wanted!r} to compare with. It has {', '.join(map(repr, names))}.")
    holdouts = users.filter("holdout")["arm"].unique().sort().to_list() if "holdout" in users.columns else []
    by_name = [name for usual in ("holdout", "control", "default") for name in names if name.lower() == usual]
    return wanted or [*holdouts, *by_name, *names][0]


def arm_results(users: pl.DataFrame, control: str) -> tuple[tuple[ArmResult, ...], ArmResult | None]:
    """Each arm's result, with the control's last, and that of the others together where the control is a holdout.

    `users` has a row for each: `user_id`, `arm`, `amount`, that amount `adjusted`, and perhaps `arm_share`.
    """
    arms = {name: arm for (name,), arm in users.sort("arm", "user_id").group_by("arm", maintain_order=True)}
    baseline = arms.pop(control)
    unseen = 0.0, _typical_amount(users["amount"].to_numpy())

    def result(name: str, arm: pl.DataFrame) -> ArmResult:
        mean = ratio_interval(arm["adjusted"], np.ones(len(arm)), unseen=unseen)
        lifts = (
            (None, None) if arm is baseline else lift_intervals(arm["adjusted"], baseline["adjusted"], unseen=unseen)
        )
        shares = arm.unique("arm").get_column("arm_share", default=pl.Series([None]))
        return ArmResult(name, len(arm), None if shares.has_nulls() else float(shares.sum()), mean, *lifts)

    several = len(arms) > 1 and _is_holdout(users, control)
    overall = result("all but the holdout", pl.concat(arms.values())) if several else None
    return tuple(result(name, arm) for name, arm in (arms | {control: baseline}).items()), overall


def _typical_amount(amounts: Floats) -> float:
    """What one more buyer would add, which an arm with few or no buyers cannot tell by itself."""
    return float(amounts[amounts > 0].mean() - amounts.mean()) if (amounts > 0).any() else 1.0


def _split_p_value(users: pl.DataFrame) -> float | None:
    """Pearson's test. Shares that no logged arm accounts for belong to arms with no users at all."""
    if "arm_share" not in users.columns or users["arm_share"].has_nulls():
        return None
    counts, shares = users.group_by("arm").agg(pl.len(), pl.col("arm_share").first()).drop("arm").to_numpy().T
    if (unlogged := 1 - shares.sum()) > 1e-3:
        counts, shares = np.append(counts, 0), np.append(shares, unlogged)
    expected = len(users) * shares / shares.sum()
    return float(chdtrc(len(counts) - 1, ((counts - expected) ** 2 / expected).sum())) if len(counts) > 1 else 1.0
