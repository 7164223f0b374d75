"""The measured effect of display beside the paper's formula, by how well a household knows the product."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import polars as pl

from purerec.data import Dataset
from purerec.data.journey import StoreDisplays
from purerec.metrics import Interval
from purerec.paper.display.predictions import Predictions, predict_pairs
from purerec.paper.display.regression import Cells, LogFactor, log_factor
from purerec.recommender import Model, fit
from purerec.recommender.lift import LiftPrior, normal_interval
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints
from purerec.runtime.progress import step

FAMILIARITY = {"never": 0, "once": 1, "2 to 4 times": 2, "5 times or more": 5}  # the fewest times that it was bought
FITTED_WEEKS, PLACEBO_WEEKS = 20, 5
_PRODUCTS, _PERIOD_WEEKS, _THIRDS = 2000, 4, 3


@dataclass(frozen=True)
class Row:
    """The pairs of one degree of familiarity. Each figure multiplies their rate of purchase."""

    familiarity: str
    measured: Interval
    placebo: Interval  # of a display that is still some weeks off
    formula: float
    assumed: float  # by the prior on lift


@dataclass(frozen=True)
class Thirds:
    """Each degree of familiarity in thirds, by some quantity. The lists run by familiarity, and then by third."""

    means: list[list[float]]  # of the quantity
    measured: list[list[Interval]]
    slope: Interval  # of the log factor in the quantity's logarithm, within a degree of familiarity


@dataclass(frozen=True)
class DisplayStudy:
    rows: list[Row]
    new_over_habit: Interval  # the first row's factor over the last one's
    by_formula: Thirds  # its slope is 1 if the formula is right, and 0 if it says nothing
    by_rate: Thirds  # by the predicted rate of purchase, which shows whether the study can see any slope
    households: int
    products: int
    weeks: int


def fit_first_weeks(dataset: Dataset, displays: StoreDisplays, seed: int) -> Model:
    start = displays.sales.filter(pl.col("week") > FITTED_WEEKS).select(pl.col("time").min()).item()
    return fit(dataset.split(start)[0], seed=seed)


def study_displays(model: Model, displays: StoreDisplays) -> DisplayStudy:
    """`model` has seen only the first weeks of the sales. Each later period, it is given the purchases since."""
    data = _StudyData.of(model, displays)
    weeks = range(data.first_week, data.displayed.shape[2] - PLACEBO_WEEKS)
    tallies: dict[str, list[pl.DataFrame]] = defaultdict(list)
    with step("Studying the displays", len(weeks[::_PERIOD_WEEKS])) as advance:
        for start in weeks[::_PERIOD_WEEKS]:
            history = data.sales.filter(pl.col("week") < start).select("user_id", "item_id", "time")
            predicted = predict_pairs(model, data.products, history if len(history) else None)
            for name, (classes, quantities) in _classes(predicted).items():
                for week in range(start, min(start + _PERIOD_WEEKS, weeks.stop)):
                    tallies[name].append(data.tally(week, classes, predicted.rate, quantities))
            advance(1)
    by_row, by_formula, by_rate = (pl.concat(tallies[name]) for name in ("familiarity", "formula", "rate"))
    parts = [by_row.filter(kind=row) for row in range(len(FAMILIARITY))]
    measured, rows = [data.log_factor(part) for part in parts], []
    for name, part, own in zip(FAMILIARITY, parts, measured, strict=True):
        placebo = data.log_factor(part, placebo=True)
        rows.append(Row(name, _factor(own), _factor(placebo), _mean(part, "formula"), _mean(part, "assumed")))
    return DisplayStudy(
        rows,
        _factor(LogFactor(measured[0].value - measured[-1].value, measured[0].errors - measured[-1].errors)),
        _thirds(data, by_formula),
        _thirds(data, by_rate),
        households=len(model.users),
        products=len(data.products),
        weeks=len(weeks),
    )


def _classes(predicted: Predictions) -> dict[str, tuple[Ints, dict[str, Floats32]]]:
    """Three ways to sort the pairs, each with the logarithms whose means are wanted."""
    row = np.digitize(predicted.times_had, list(FAMILIARITY.values())[1:])
    assumed, log_rate = np.log(LiftPrior().factor(predicted.times_had), dtype=np.float32), np.log(predicted.rate)
    found = {"familiarity": (row, {"formula": predicted.log_factor, "assumed": assumed})}
    for name, quantity in ("formula", predicted.log_factor), ("rate", log_rate):
        classes = row * _THIRDS
        for own in filter(np.any, (row == number for number in range(len(FAMILIARITY)))):
            # The thirds hold equal numbers of expected purchases, so they are measured about equally well.
            borders = np.quantile(quantity[own], [1 / 3, 2 / 3], weights=predicted.rate[own], method="inverted_cdf")
            classes[own] += np.digitize(quantity[own], borders)
        found[name] = classes, {"quantity": quantity}
    return found


@dataclass(frozen=True)
class _StudyData:
    """The data of the study, with numbers in place of ids."""

    sales: pl.DataFrame  # since the model's fit, with `user`, `store` and `product`, which is null outside the study
    first_week: int
    products: Ints  # rows of the model's catalogue
    category: Ints  # (products,)
    displayed: Flags  # (products, stores, weeks)
    mailed: Flags

    @classmethod
    def of(cls, model: Model, displays: StoreDisplays) -> "_StudyData":
        """The products are the best sellers, before the study, among those that are ever on display."""
        items = model.items.select("item_id", "category", buyers=model.snapshot.item_buyers).with_row_index("row")
        items = items.join(displays.promotions.filter("displayed"), on="item_id", how="semi")
        items = items.filter(pl.col("buyers") > 0).top_k(_PRODUCTS, by=["buyers", "row"]).sort("row")
        products = items.select("item_id").with_row_index("product")
        stores = displays.promotions.select(pl.col("store_id").unique().sort()).with_row_index("store")
        promotions = displays.promotions.join(products, on="item_id").join(stores, on="store_id")
        flags = np.zeros((2, len(products), len(stores), promotions["week"].to_numpy().max() + 1), np.bool_)
        for table, column in zip(flags, ("displayed", "mailed"), strict=True):
            table[*promotions.filter(column).select("product", "store", "week").to_numpy().T] = True
        first_week = 1 + displays.sales.filter(pl.col("time") <= model.end)["week"].to_numpy().max()
        sales = (
            displays.sales.filter(pl.col("week") >= first_week)
            .join(model.users.select("user_id").with_row_index("user"), on="user_id")
            .join(model.items, on="item_id", how="semi")
            .join(products, on="item_id", how="left")
            .join(stores, on="store_id", how="left")
        )
        category = items["category"].rank("dense").fill_null(0).to_numpy().astype(np.int64)
        return cls(sales, int(first_week), items["row"].to_numpy().astype(np.int64), category, *flags)

    def tally(self, week: int, classes: Ints, rate: Floats32, quantities: dict[str, Floats32]) -> pl.DataFrame:
        """For each `kind` of pair, product and store: the households that `bought`, and their `usual` rates."""
        lines = self.sales.filter(week=week).drop_nulls("store")
        visits = lines.select("user", "store").unique().sort("user", "store").with_row_index("visit")
        user, store = visits.select("user", "store").to_numpy().astype(np.int64).T
        shape = classes.max() + 1, *self.displayed.shape[:2]
        cell = np.ravel_multi_index((classes[user], np.arange(shape[1]), store[:, None]), shape)
        purchases = lines.drop_nulls("product").join(visits, on=["user", "store"]).select("visit", "product").unique()
        bought = np.bincount(cell[*purchases.to_numpy().T], minlength=np.prod(shape)).reshape(shape)
        usual = np.bincount(cell.ravel(), rate[user].ravel(), bought.size).reshape(shape)
        # A product that sold nowhere in the week says nothing of display.
        kept = (usual > 0) & bought.any(axis=2, keepdims=True)
        sums = {
            name: np.bincount(cell.ravel(), (rate[user] * quantity[user]).ravel(), bought.size)[kept.ravel()]
            for name, quantity in quantities.items()
        }
        places = dict(zip(("kind", "product", "store"), np.array(kept.nonzero(), np.int32), strict=True))
        return pl.DataFrame({**places, "bought": bought[kept], "usual": usual[kept], **sums}).with_columns(week=week)

    def log_factor(self, tally: pl.DataFrame, placebo: bool = False) -> LogFactor:
        """A placebo takes the display of some weeks later, where there is none now."""
        if placebo:
            tally = tally.filter(~self.displayed[*tally.select("product", "store", "week").to_numpy().T])
        tally = tally.filter(pl.col("bought").sum().over("product", "store") > 0)
        product, store, week = tally.select("product", "store", "week").to_numpy().astype(np.int64).T
        _, stores, weeks = self.displayed.shape
        cells = Cells(
            bought=tally["bought"].to_numpy().astype(np.float64),
            usual=tally["usual"].to_numpy(),
            displayed=self.displayed[product, store, week + PLACEBO_WEEKS * placebo],
            product_week=(product * weeks + week) * 2 + self.mailed[product, store, week],
            product_store=product * stores + store,
            cluster=self.category[product],
        )
        return log_factor(cells, self.category.max() + 1)


def _thirds(data: _StudyData, tally: pl.DataFrame) -> Thirds:
    parts = [tally.filter(kind=kind) for kind in range(len(FAMILIARITY) * _THIRDS)]
    factors, means = [data.log_factor(part) for part in parts], np.array([_mean(part, "quantity") for part in parts])
    rows = [slice(start, start + _THIRDS) for start in range(0, len(parts), _THIRDS)]
    return Thirds(
        [means[row].tolist() for row in rows],
        [list(map(_factor, factors[row])) for row in rows],
        _slope(np.log(means), factors),
    )


def _slope(places: Floats, factors: list[LogFactor]) -> Interval:
    """By weighted least squares, with a level for each degree of familiarity."""
    values, errors = np.array([one.value for one in factors]), np.array([one.errors for one in factors])
    known = np.isfinite(values) & (np.linalg.norm(errors, axis=1) > 0)
    row, weights = (np.arange(len(factors)) // _THIRDS)[known], np.linalg.norm(errors[known], axis=1) ** -2
    centred = places[known] - np.bincount(row, weights * places[known])[row] / np.bincount(row, weights)[row]
    shares = weights * centred / (weights @ centred**2)
    return normal_interval(shares @ values[known], float(np.linalg.norm(shares @ errors[known])))


def _mean(tally: pl.DataFrame, column: str) -> float:
    """The geometric mean over the expected purchases."""
    return float(np.exp(tally[column].to_numpy().sum() / tally["usual"].to_numpy().sum())) if len(tally) else np.nan


def _factor(logarithm: LogFactor) -> Interval:
    limits = normal_interval(logarithm.value, float(np.linalg.norm(logarithm.errors)))
    return Interval(math.exp(limits.value), math.exp(limits.low), math.exp(limits.high))
