"""Each arm's mean and lift over the control, and the check of the traffic split."""

import numpy as np
import polars as pl
from scipy.special import chdtrc

from purerec.evaluation.experiments.result import ArmResult
from purerec.metrics import lift_intervals, ratio_interval
from purerec.runtime.arrays import Floats
from purerec.runtime.errors import InputError


def is_holdout_arm(users: pl.DataFrame, arm: str) -> bool:
    return users.filter(arm=arm)["holdout"].all() if "holdout" in users.columns else arm.lower() == "holdout"


def control_arm(users: pl.DataFrame, wanted: str | None, log_name: str) -> str:
    """Return the `wanted` arm, or else a holdout, an arm with a control's usual name, or the first."""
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

    `users` has a row for each: `user_id`, `arm`, `amount`, that amount `adjusted`, and perhaps `arm_share`, and
    the `count` and `total` of their events.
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
        count, total = (arm.get_column(name, default=pl.Series([0])).sum() for name in ("count", "total"))
        share = None if shares.has_nulls() else float(shares.sum())
        return ArmResult(name, len(arm), share, mean, lifts[0], lifts[1], count=int(count), total=float(total))

    several = len(arms) > 1 and is_holdout_arm(users, control)
    overall = result("all but the holdout", pl.concat(arms.values())) if several else None
    return tuple(result(name, arm) for name, arm in (arms | {control: baseline}).items()), overall


def _typical_amount(amounts: Floats) -> float:
    """Estimate what one more buyer would add, which an arm with few or no buyers cannot tell by itself."""
    return float(amounts[amounts > 0].mean() - amounts.mean()) if (amounts > 0).any() else 1.0


def traffic_split_p_value(users: pl.DataFrame) -> float | None:
    """
    Test for a sample ratio mismatch by chi-square. Any share that no logged arm has belongs to arms with no users.
    """
    if "arm_share" not in users.columns or users["arm_share"].has_nulls():
        return None
    counts, shares = users.group_by("arm").agg(pl.len(), pl.col("arm_share").first()).drop("arm").to_numpy().T
    if (unlogged := 1 - shares.sum()) > 1e-3:
        counts, shares = np.append(counts, 0), np.append(shares, unlogged)
    expected = len(users) * shares / shares.sum()
    return float(chdtrc(len(counts) - 1, ((counts - expected) ** 2 / expected).sum())) if len(counts) > 1 else 1.0
