"""What slates without `candidates` say of lift, as in version 1 logs ("Older logs" in docs/lift.md).

Such a log lacks the chances of what was not shown, but the arms are random. So the arms' differences in users' total
responses, by kind of item, are set against their differences in what they showed.
"""

import numpy as np
import polars as pl

from purerec.recommender.lift.basis import Basis, ItemTraits
from purerec.recommender.lift.evidence import Evidence, likelihood, ratio_totals
from purerec.recommender.lift.trials import MICROSECOND, Study, pair_keys
from purerec.runtime.arrays import Floats

_CLASSES = 4  # own and new items, each cheap and dear
_LEAST_ARM = 20  # users


def weigh_arms(study: Study, traits: ItemTraits, values: Floats) -> Evidence | None:
    """From each user's first window. None where no two arms can be compared."""
    usable = pl.col("first") & pl.col("split_ok") & pl.col("candidates").is_null() & (pl.col("period") == 0)
    users = (
        study.windows.filter(usable).sort("user", "time", "slate_id").unique("user", keep="first", maintain_order=True)
    )
    users = users.filter(pl.len().over("experiment", "arm") >= _LEAST_ARM)
    users = users.filter(pl.n_unique("arm").over("experiment") > 1).with_row_index("row")
    rows = study.pairs.select("user", "period", "time").with_row_index("pair").filter(pl.col("period") == 0)
    rows = rows.join(users.select("user", "row", began="time", span="observed"), on="user", maintain_order="left")
    shown = study.trials.take(rows["pair"].to_numpy())
    if not (shown.exposure > 0).any():
        return None
    delay = ((rows["time"] - rows["began"]) / (study.window // MICROSECOND)).to_numpy()
    effort = np.maximum(rows["span"].to_numpy() - delay, 0) * (shown.exposure > 0)
    basis = Basis.of(shown.pairs, traits, shown.pairs.room)
    dear = traits.log_price > np.median(traits.log_price[shown.pairs.item])

    events = study.events.filter("response", pl.col("item").is_in(np.unique(shown.pairs.item)))
    events = events.join(users.select("user", "row", "opens", "closes"), on="user", maintain_order="left")
    later = events.filter(pl.col("time").is_between("opens", "closes")).unique(["row", "item"], maintain_order=True)
    item = later["item"].to_numpy()
    new = study.meetings.find(pair_keys(later["user"], item), stop=later["opens"].to_numpy() - 1)[1] == 0

    def by_class(row: pl.Series, classes: np.ndarray, amounts: Floats) -> np.ndarray:
        return np.bincount(row.to_numpy() * _CLASSES + classes, amounts, len(users) * _CLASSES).reshape(-1, _CLASSES)

    shown_class = 2 * shown.pairs.new + dear[shown.pairs.item]
    counts, worth = (
        by_class(later["row"], 2 * new + dear[item], amounts) for amounts in (np.ones(len(item)), values[item])
    )
    efforts = by_class(rows["row"], shown_class, effort)

    past = events.filter(pl.col("time") < pl.col("opens"))
    recent = past.filter(pl.col("time") > 2 * pl.col("opens") - pl.col("closes"))
    habits = [np.bincount(part.unique(["row", "item"])["row"], minlength=len(users)) for part in (past, recent)]
    known = np.column_stack([users.select("experiment").to_dummies().to_numpy(), users["observed"], *habits])
    arms = _unexplained(users.select(pl.concat_str("experiment", "arm")).to_dummies().to_numpy(), known)

    design, row = basis.design(shown.pairs, traits), rows["row"].to_numpy()
    moved = [arms[row].T * (effort * shown.pairs.room * (shown_class == each)) @ design for each in range(_CLASSES)]
    noise = _unexplained(counts, np.hstack([known, arms]))
    scores = (noise[:, :, None] * arms[:, None, :]).reshape(len(users), -1)
    fitted = likelihood(np.vstack(moved), (counts.T @ arms).ravel(), scores.T @ scores)

    totals = []
    for kind in (slice(0, 2), slice(2, 4)):
        count = _unexplained(efforts[:, kind].sum(axis=1), known)
        surprise = count - _unexplained(count, arms)
        outcomes = (_unexplained(outcome[:, kind].sum(axis=1), known) for outcome in (counts, worth))
        totals.append([ratio_totals(surprise * outcome, surprise * count) for outcome in outcomes])
    return Evidence(basis, *fitted, np.array(totals), int(counts.sum()))


def _unexplained(columns: np.ndarray, known: Floats) -> Floats:
    return columns - known @ np.linalg.lstsq(known, columns, rcond=1e-9)[0]
