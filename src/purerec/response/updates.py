"""Changing a fitted snapshot without a fit: new or changed items, erased users, and what is selling now."""

from dataclasses import replace

import numpy as np
import polars as pl

from purerec.data import Kind
from purerec.data.windows import VISIT_GAP
from purerec.response.building import fill_vectors
from purerec.response.features.items import item_features
from purerec.response.features.table import ITEM_COLUMN
from purerec.response.features.text import NameTerms, index_content, item_terms
from purerec.response.histories import ItemLists, rows_of
from purerec.response.item_counts import FADING, ItemCounts
from purerec.response.labels import label_codes
from purerec.response.next_items import next_items_of
from purerec.response.prices import demand
from purerec.response.snapshot import Clusters, Neighbours, Prices, Snapshot
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints, Ints32


def with_items(
    snapshot: Snapshot,
    old_items: pl.DataFrame,
    items: pl.DataFrame,
    old_rows: Ints,
    values: Floats,
    names: NameTerms | None,
    share: float = 1.0,
) -> Snapshot:
    """`items` holds all of `old_items`, and `old_rows` gives each one's row there, or -1 for a new one.

    `names` are those of `items`, or None if the column of names is as it was. `share` is as in `with_trends`.
    """
    category = _category_codes(snapshot.item_category, old_items["category"], items["category"])
    shares = snapshot.category_shares
    added = max(category.max(initial=-1) + 2 - shares.shape[1], 0)
    shares = np.hstack((shares[:, :-1], np.full((len(shares), added), shares.min(), np.float32), shares[:, -1:]))
    changed = replace(snapshot, item_category=category, category_shares=shares, item_value=values)
    if names is not None:
        anchors = None if snapshot.item_anchors is None else _moved(snapshot.item_anchors, old_rows, -1)
        histories = snapshot.histories._replace(item=_new_rows(old_rows)[snapshot.histories.item])
        content = index_content(item_terms(items, names, anchors), histories if snapshot.content.learnt else None)
        changed = replace(changed, content=content, item_anchors=anchors)
    if len(items) != len(old_items):
        changed = _with_rows(changed, old_rows, share)
    if prices := snapshot.prices:
        listed, before = items["price"].to_numpy(), _moved(prices.current, old_rows, np.nan)
        current = np.where(listed > 0, listed, before)
        factor = _moved(prices.demand, old_rows, 1) * demand(np.nan_to_num(np.log(current / before)), prices.elasticity)
        quantity = None if prices.quantity is None else _moved(prices.quantity, old_rows, 1)
        changed = replace(changed, prices=Prices(current, np.round(factor, 6), prices.elasticity, quantity))
    return changed


def without_users(snapshot: Snapshot, kept: Flags) -> Snapshot:
    """The other users' rows close up. What the erased ones added to counts and vectors of items stays until a fit."""
    users = np.flatnonzero(kept)
    return replace(
        snapshot,
        histories=snapshot.histories.of_users(users),
        prompted=snapshot.prompted and snapshot.prompted.of_users(users),
        embeddings=replace(snapshot.embeddings, users=snapshot.embeddings.users[users]),
        rejected=snapshot.rejected.of_users(users),
        quantities=snapshot.quantities and snapshot.quantities._replace(users=snapshot.quantities.users[users]),
        user_group=snapshot.user_group[users],
        user_unclicked=snapshot.user_unclicked[users],
    )


def with_trends(snapshot: Snapshot, items: Ints, times: Floats32, kinds: np.ndarray, share: float = 1.0) -> Snapshot:
    """Popularity that takes in all the events since the fit. `share` is that of the users whom the snapshot holds.

    The fitted counts fade by those events' number and not by their times, as they may be only some of the shop's.
    """
    responses = np.isin(kinds, (Kind.CLICK, Kind.CART, Kind.PURCHASE))
    items = items[responses][np.argsort(times[responses], kind="stable")]
    if not len(items):
        return snapshot
    fitted, features = snapshot.histories.followed_by(snapshot.guests).time, snapshot.item_features.copy()
    ages = np.arange(len(items), 0, -1) / max(int(np.sum(fitted > -1) / share), len(items) / 4)
    for name, rate in FADING.items():
        column, total = getattr(ITEM_COLUMN, name), np.exp2(rate * fitted).sum() / share
        counts = np.maximum(np.exp(features[:, column]) * (total + 1) - 0.1, 0) * np.exp2(-rate * ages[0])
        counts += np.bincount(items, np.exp2(-rate * ages), len(features))
        features[:, column] = np.log((counts + 0.1) / (counts.sum() + 1))
    now, lasting = features[:, ITEM_COLUMN.popularity_now], features[:, ITEM_COLUMN.popularity_lasting]
    features[:, ITEM_COLUMN.trend] = now - lasting
    features[items, ITEM_COLUMN.item_idle] = np.log(VISIT_GAP)
    return replace(snapshot, item_features=features)


def _category_codes(old_codes: Ints32, old_labels: pl.Series, labels: pl.Series) -> Ints32:
    """Known categories keep their codes, and new ones follow them."""
    known = pl.DataFrame({"label": old_labels, "code": old_codes}).drop_nulls().unique("label")
    codes = labels.replace_strict(known["label"], known["code"], default=None, return_dtype=pl.Int32)
    new = label_codes(labels.set(codes.is_not_null(), None), len(labels))
    return np.where(new < 0, codes.fill_null(-1).to_numpy(), new + old_codes.max(initial=-1) + 1).astype(np.int32)


def _with_rows(snapshot: Snapshot, old_rows: Ints, share: float) -> Snapshot:
    """Move the other arrays by item to the rows that `item_category` has. A new item is as one with no events."""
    is_new, category, count = old_rows < 0, snapshot.item_category, len(old_rows)
    new_row = _new_rows(old_rows)
    histories = snapshot.histories._replace(item=new_row[snapshot.histories.item])
    guests = snapshot.guests and snapshot.guests._replace(item=new_row[snapshot.guests.item])
    counts = ItemCounts.empty(count)
    counts.add(histories, guests, np.zeros(count, np.int64), np.inf)
    if share < 1:
        counts = counts._replace(totals=np.rint(counts.totals / share).astype(np.int32), faded=counts.faded / share)
    blank = item_features(counts, histories, snapshot.item_value, category, np.inf)
    blank[:, ITEM_COLUMN.item_click_rate] = np.median(snapshot.item_features[:, ITEM_COLUMN.item_click_rate])
    has_vector = _moved(snapshot.item_has_vector, old_rows, False)
    vectors = _moved(snapshot.embeddings.items, old_rows, 0)
    vectors[is_new] = fill_vectors(vectors, has_vector, category, snapshot.content)[is_new]
    clusters = snapshot.item_clusters
    if clusters:
        nearest = np.argmax(vectors[is_new] @ clusters.centres.T, axis=1)
        clusters = Clusters(clusters.centres, _moved(clusters.of_item, old_rows, nearest))
    if len((following := snapshot.next_items).bias):
        bias, successors = (
            _moved(following.bias, old_rows, following.bias.min()),
            _moved_links(following.successors, old_rows),
        )
        following = next_items_of(_moved(following.vectors, old_rows, 0), bias, successors, snapshot)
    return replace(
        snapshot,
        histories=histories,
        guests=guests,
        prompted=snapshot.prompted and snapshot.prompted._replace(item=new_row[snapshot.prompted.item]),
        embeddings=replace(snapshot.embeddings, items=vectors),
        neighbours=_moved_links(snapshot.neighbours, old_rows),
        next_items=following,
        quantities=snapshot.quantities
        and snapshot.quantities._replace(items=_moved(snapshot.quantities.items, old_rows, 0)),
        rejected=ItemLists(snapshot.rejected.offsets, new_row[snapshot.rejected.items]),
        item_features=_moved(snapshot.item_features, old_rows, blank[is_new]),
        item_buyers=_moved(snapshot.item_buyers, old_rows, 0),
        item_has_vector=has_vector,
        item_known=_moved(snapshot.item_known, old_rows, True),
        item_clusters=clusters,
    )


def _new_rows(old_rows: Ints) -> Ints32:
    """For each old row, the new one."""
    kept = np.flatnonzero(old_rows >= 0)
    return kept[np.argsort(old_rows[kept])].astype(np.int32)


def _moved_links(neighbours: Neighbours, old_rows: Ints) -> Neighbours:
    offsets, links = rows_of(neighbours.offsets, old_rows)
    return Neighbours(offsets, _new_rows(old_rows)[neighbours.item[links]], neighbours.similarity[links])


def _moved(by_item: np.ndarray, old_rows: Ints, for_new: np.ndarray | float) -> np.ndarray:
    moved = by_item[old_rows]
    moved[old_rows < 0] = for_new
    return moved
