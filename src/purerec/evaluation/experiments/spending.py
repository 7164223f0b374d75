"""Each user's spending after assignment, adjusted by regression on their earlier spending (CUPED)."""

from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.optimize import nnls

from purerec.evaluation.attribution import Attribution
from purerec.runtime.arrays import Floats

# A day after assignment counts only as far as this share of the users have reached it.
MIN_FOLLOWED = 0.25
_HALF_LIVES = (14, 56, 224)  # days
_MIN_GAIN = 0.02  # This is a share of the variance. For a smaller gain, plain averages are easier to check.
_MIN_BUYERS = 50  # These bought both before and after assignment. With fewer, the regression would fit noise.


class FollowUp(NamedTuple):
    """
    amount: (users,) in the window, weighted so that the mean is that of users who are followed for all of it.
    followed: (users,) what the weights would make of one unit spent each day.
    days: the window's length.
    events: the `user`'s row, the `item_id` and the weighted `amount` of each event that counts.
    """

    amount: Floats
    followed: Floats
    days: float
    events: pl.DataFrame


def follow_up(users: Attribution, window: timedelta | None) -> FollowUp:
    """Total each user's spending, allowing for those who were assigned late. `users` has one row per user.

    An event on a user's nth day is weighted by the inverse of the share of users who have had an nth day.
    """
    rows, date = users.rows.with_row_index("user"), pl.col("start").dt.date()
    last_days = rows.select((pl.lit(users.end.date()) - date).dt.total_days()).to_series().to_numpy()
    last_days = np.maximum(last_days, -1 + (rows["opens"] <= users.end).to_numpy())
    reached = np.cumsum(np.bincount(last_days + 1, minlength=2)[::-1])[::-1][1:] / len(rows)
    supported = int(np.count_nonzero(reached >= MIN_FOLLOWED * reached[0]))
    weights = 1 / np.maximum(reached, MIN_FOLLOWED * reached[0])
    day = (pl.col("time").dt.date() - date).dt.total_days().clip(0)
    within = day < supported if window is None else pl.col("time") < pl.col("start") + window
    events = (
        users.events.join(rows.select("user_id", "user", "start", "opens"), on="user_id", maintain_order="left")
        .filter(pl.col("time") >= pl.col("opens"), within)
        .select("user", "item_id", pl.col("amount") * pl.lit(pl.Series(weights)).gather(day))
    )
    days = supported if window is None else window / timedelta(days=1)
    followed = np.append(0, weights.cumsum())[np.minimum(last_days + 1, int(np.ceil(days)))]
    amount = np.bincount(events["user"].to_numpy(), events["amount"].to_numpy(), len(rows)).astype(np.float64)
    return FollowUp(amount, followed, float(days), events)


def earlier_spending(users: pl.DataFrame, events: pl.DataFrame) -> Floats:
    """(users, features) How much, how often and how lately each user bought before their time `opens`."""
    age = (pl.col("opens") - pl.col("time")) / timedelta(days=1)
    amount = pl.col("amount").clip(0)
    sums = [*(amount * 0.5 ** (age / days) for days in _HALF_LIVES)]
    sums += [size * 0.5 ** (age / _HALF_LIVES[1]) for size in (amount.sqrt(), pl.lit(1.0))]
    features = (
        events.group_by("user_id", "time", maintain_order=True)
        .agg(pl.col("amount").sum())
        .join(users.select("user_id", "opens"), on="user_id", maintain_order="left")
        .filter(pl.col("time") < pl.col("opens"))
        .group_by("user_id")
        .agg(each.sum().alias(str(number)) for number, each in enumerate(sums))
    )
    joined = users.select("user_id").join(features, on="user_id", how="left", maintain_order="left")
    return joined.drop("user_id").fill_null(0.0).to_numpy()


def adjusted(amount: Floats, earlier: Floats, followed: Floats | float = 1.0) -> Floats:
    """Subtract each user's predicted departure from the mean.

    One regression serves all the arms and ignores them, so differences between arms stay unbiased and lose variance.
    earlier: `earlier_spending`, and any further non-negative columns that the arm cannot have changed.
    """
    has_history = earlier.any(axis=1)
    if np.count_nonzero(has_history & (amount > 0)) < _MIN_BUYERS or amount.mean() <= 0:
        return amount
    features = np.column_stack([earlier, has_history, ~has_history]) * np.reshape(followed, (-1, 1))
    predicted = earlier[:, 1] + earlier[:, 1].mean() + 1e-9
    # Spending varies more where it is larger. Without weights, the fit would swallow the largest buyers' own lifts.
    for _ in range(2):
        weight = predicted**-0.5
        predicted = np.maximum(features @ nnls(features * weight[:, None], amount * weight)[0], 0.05 * amount.mean())
    residual = amount - predicted + predicted.mean()
    return residual if residual.var() < (1 - _MIN_GAIN) * amount.var() else amount
