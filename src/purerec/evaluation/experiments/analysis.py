"""What each arm of an experiment earned, and the influence that it shows. docs/experiments.md is the manual."""

from datetime import timedelta

import numpy as np
import polars as pl
from scipy.special import chdtrc

from purerec.data import Choices, SlateLog, Source, read_log
from purerec.evaluation.experiments.influence import Contrasts, estimate_influence
from purerec.evaluation.experiments.result import ArmResult, Comparison
from purerec.evaluation.outcomes import (
    Metric,
    amounts_after,
    checked_settings,
    choices_for,
    logged_outcomes,
    notes_on_timing,
    read_outcomes,
)
from purerec.metrics import Interval, lift_intervals, ratio_interval
from purerec.runtime.arrays import Floats
from purerec.runtime.errors import InputError


def compare(
    log: Source,
    outcomes: Source | None = None,
    *,
    items: Source | None = None,
    metric: Metric | None = None,
    window: timedelta | float | None = None,
    control: str | None = None,
    experiment: str | None = None,
    columns: Choices | None = None,
    time_format: str | None = None,
) -> Comparison:
    """Compare the arms in `log`: a file, a frame or the service's folder.

        print(purerec.compare("purerec-log", "orders.csv"))

    outcomes: the shop's events, and `items` its prices. Each user's events count from their first assignment, for
        `window` days or else to the end. Without outcomes, only responses to the slates themselves are compared.
    metric: "value", the default where outcomes have prices, "margin", or "clicks" for the number of events.
    control: the arm that lifts are taken over. By default the holdout.
    experiment: which one, where the log holds several. By default the latest.
    columns: roles of the log's columns, and with "outcomes." or "items." before them, of those tables'.

    Returns a `Comparison`: each arm's mean and lift, a check of the traffic split, and the influence.
    """
    window = checked_settings(metric, window)
    slates = read_log(log, ("user", "arm"), choices_for("", columns), time_format)
    rows, label, notes = _one_experiment(slates, experiment)
    rows = rows.sort("time", maintain_order=True) if "time" in slates else rows
    users = rows.unique("user_id", keep="first", maintain_order=True)
    if moved := rows.select("user_id", "arm").n_unique() - len(users):
        notes.append(f"{moved:,} times a user appears in a second arm. Each counts in their first.")
    split_p_value = _split_p_value(users)
    if outcomes is None:
        rewards, metric, on_outcomes = logged_outcomes(SlateLog(slates.name, rows, slates.feedback, ()), metric)
        totals = rows.select("user_id", amount=rewards).group_by("user_id").sum()
        users = users.join(totals, on="user_id", maintain_order="left")
        if "holdout" in slates and users["holdout"].any():
            users = users.filter(~pl.col("holdout"))
            notes.append("The holdout has no slates to respond to. For the lift over it, give events with --outcomes.")
    else:
        events = read_outcomes(outcomes, items, metric, columns, time_format)
        metric, on_outcomes = events.metric, [*events.notes, *notes_on_timing(slates, users, events, window)]
        users = users.with_columns(amount=amounts_after(users, ["user_id"], events, window))
        rewards = amounts_after(rows, ["user_id", "item_id"], events, window) if "item_id" in slates else pl.Series([0])
    control = _control(users, control, slates.name)
    influence = _influence(rows.with_columns(responded=rewards != 0)) if "display_effect" in slates else None
    everything = (*slates.notes, *on_outcomes, *notes)
    return Comparison(label, metric, control, arm_results(users, control), split_p_value, influence, everything)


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


def arm_results(users: pl.DataFrame, control: str) -> tuple[ArmResult, ...]:
    """`users` has a row for each: `user_id`, `arm`, `amount` and perhaps `arm_share`. The control comes last."""
    arms = {name: arm for (name,), arm in users.sort("arm", "user_id").group_by("arm", maintain_order=True)}
    baseline = arms.pop(control)
    unseen = 0.0, _typical_amount(users["amount"].to_numpy())

    def result(name: str, arm: pl.DataFrame) -> ArmResult:
        mean = ratio_interval(arm["amount"], np.ones(len(arm)), unseen=unseen)
        lift, share = (
            (None, None) if name == control else lift_intervals(arm["amount"], baseline["amount"], unseen=unseen)
        )
        return ArmResult(name, len(arm), arm["arm_share"][0] if "arm_share" in arm else None, mean, lift, share)

    return tuple(result(name, arm) for name, arm in (arms | {control: baseline}).items())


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


def _influence(rows: pl.DataFrame) -> Interval | None:
    columns = {
        "user": pl.col("user_id").rank("dense").cast(pl.Int64) - 1,
        "responded": pl.col("responded").cast(pl.Float64),
        "predicted": pl.col("response"),
        "effect": pl.col("display_effect"),
        "usual_effect": pl.col("usual_display_effect"),
        "log_slot": pl.col("slot").log(),
        "usual_log_slot": pl.col("usual_log_slot"),
    }
    contrasted = rows.drop_nulls("display_effect")
    needed = {name for column in columns.values() for name in column.meta.root_names()}
    if contrasted["arm"].n_unique() < 2 or not needed <= set(rows.columns):
        return None
    return estimate_influence(Contrasts(**{column.name: column.to_numpy() for column in contrasted.select(**columns)}))
