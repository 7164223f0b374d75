"""Where `sort` puts the item that was chosen, in listings of about 100 like items, beside sorting by best sellers.

Neither log has categories, so a listing is a cluster of items: by their names in Online Retail, and by the visits that
they share in Diginetica. The clusters come from the training data alone.
"""

import argparse
import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from leaderboards import with_times
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

import purerec
from purerec.data.logs import LISTING
from purerec.recommender import FIRST_PAGE, MAX_SLOTS, Experiment, Query, listing_placement, sort_items

SIZE, CASES = 100, 1500


class Replay(NamedTuple):
    model: purerec.Model
    sales: pl.DataFrame  # each `item_id` with its `count` of recent users, and a row for each of `vectors`
    vectors: np.ndarray
    cases: list[tuple[str, list[str] | None, str]]  # the user, their visit so far, and the item that they chose


def diginetica(folder: Path) -> Replay:
    train = with_times(pl.read_parquet(folder / "train.parquet"), json.loads((folder / "about.json").read_text()))
    train = train.cast({"user_id": pl.String, "item_id": pl.String})
    recent = pl.col("timestamp") > train["timestamp"].max() - 28 * 86_400
    sales = train.group_by("item_id").agg(count=pl.col("user_id").filter(recent).n_unique()).sort("item_id")
    codes = train.select(pl.col("item_id", "user_id").rank("dense") - 1)
    visits = normalize(sparse.csr_matrix((np.ones(len(codes)), tuple(codes.to_numpy().T))))
    vectors = np.random.default_rng(0).normal(size=(len(sales), 64))
    for _ in range(6):  # Items that share visits drift together.
        vectors = normalize(visits @ (visits.T @ vectors))
        vectors -= vectors.mean(axis=0)
    cases = pl.read_parquet(folder / "cases.parquet").sample(CASES, seed=0)
    listed = [("new", [*map(str, context)], str(targets[0])) for context, targets in cases["context", "targets"].rows()]
    return Replay(purerec.fit(train), sales, vectors, listed)


def online_retail(log: Path, at: datetime) -> Replay:
    rows = pl.read_csv(log, infer_schema=False).with_columns(at=pl.col("InvoiceDate").str.to_datetime(time_zone="UTC"))
    model = purerec.fit(rows.filter(pl.col("at") < at).drop("at"))
    bought = rows.filter(pl.col("Quantity").cast(int) > 0).select(
        "at", user_id=pl.col("CustomerID").str.strip_suffix(".0"), item_id="StockCode"
    )
    recent = bought.filter(pl.col("at").is_between(at - timedelta(days=28), at, closed="left"))
    items = model.items.filter(pl.col("hidden").is_null()).select("item_id", pl.col("name").fill_null(""))
    sales = items.join(recent.group_by("item_id").agg(count=pl.len()), on="item_id", how="left").fill_null(0)
    vectors = TruncatedSVD(64, random_state=0).fit_transform(TfidfVectorizer().fit_transform(sales["name"]))
    later = bought.filter(pl.col("at").is_between(at, at + timedelta(days=28))).drop_nulls()
    cases = later.select("user_id", "item_id").unique(maintain_order=True).sample(CASES, seed=0)
    return Replay(model, sales, vectors, [(user, None, item) for user, item in cases.rows()])


def clusters(vectors: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Split along the main axis until each part has about SIZE items."""
    if (parts := round(len(rows) / SIZE)) < 2:
        return [rows]
    own = normalize(vectors[rows])
    axis = np.linalg.svd(own - own.mean(axis=0), full_matrices=False)[2][0]
    halves = np.split(rows[np.argsort(own @ axis)], [len(rows) * (parts // 2) // parts])
    return [part for half in halves for part in clusters(vectors, half)]


def sorter(model: purerec.Model, has_visit: bool) -> Callable[[Query, list[str]], np.ndarray]:
    """`Model.sort` with its plan kept, as a server keeps it."""
    experiment = Experiment(model, None, MAX_SLOTS, placement=listing_placement(model, has_visit), block=LISTING)
    now = datetime.now(UTC)
    return lambda query, ids: (
        sort_items(experiment, experiment.resolve(query), ids, ranked=False, first_page=FIRST_PAGE, time=now).order
    )


def report(name: str, replay: Replay) -> None:
    sales, sort = replay.sales, sorter(replay.model, replay.cases[0][1] is not None)
    parts = [sales[rows] for rows in clusters(replay.vectors, np.arange(len(sales)))]
    best_first = [part.sort("count", "item_id", descending=[True, False])["item_id"].to_list() for part in parts]
    listing_of, ranks = {item: listing for listing in best_first for item in listing}, []
    for number, (user, visit, chosen) in enumerate(replay.cases):
        if listing := listing_of.get(chosen):
            order = sort(Query(user, context=visit, seed=number, quiet=True), sorted(listing))
            ranks.append((listing.index(chosen), order.tolist().index(sorted(listing).index(chosen))))
    best_sellers, ours = (1 / (1 + np.array(ranks))).mean(axis=0)
    print(
        f"{name}, {len(ranks):,} choices: MRR {ours:.3f}, best sellers {best_sellers:.3f}: {ours / best_sellers:.2f} x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--diginetica", type=Path, help="its folder, as for leaderboards.py")
    parser.add_argument("--online-retail", type=Path, help="online-retail.csv.gz")
    parser.add_argument("--at", default="2011-11-01", help="where Online Retail is split")
    options = parser.parse_args()
    if options.online_retail:
        at = datetime.fromisoformat(options.at).replace(tzinfo=UTC)
        report("Online Retail", online_retail(options.online_retail, at))
    if options.diginetica:
        report("Diginetica", diginetica(options.diginetica))


if __name__ == "__main__":
    main()
