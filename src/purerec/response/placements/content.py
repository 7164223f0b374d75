"""What items are, whatever was chosen with them: their names, categories and prices."""

from datetime import timedelta
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from purerec.data import Dataset, priced_events
from purerec.response.features.table import ITEM_COLUMN
from purerec.response.features.text import NameTerms, plain_words, thai_phrases
from purerec.response.labels import label_codes
from purerec.response.snapshot import MAX_ITEMS_PER_TERM, MAX_TERMS, Snapshot, Sparse
from purerec.response.sparse_rows import heaviest, unit_rows
from purerec.response.timeline import Timeline
from purerec.runtime.arrays import Flags, Floats, Floats32, Ints, Ints32

BEST_SELLERS = 32
_DORMANT_AFTER = timedelta(days=60)
_MAX_PRICED_EVENTS = 5_000_000
_PRICE_SCALE = 0.3  # a difference of log prices at which two items agree by 1/e
_PAIRS_PER_ENTRY, _PRIOR_PAIRS = 4, 2.0
_MIN_EXCESS = 0.01
_MIN_COPIES, _COPY_COSINE = 3, 0.9
# What follows the noun in "Dog bowl, steel" or "Bowl for dogs".
_AFTER_NOUN = r"(?is)(.{3,}?)(?:[,(\[|:]|\s[-–—/]\s|\s(?:with|for|in|by|mit|für|aus)\s).*"
# Catalogues with many of these words are in a Romance language, whose names start with the noun.
_ROMANCE_WORDS, _ROMANCE_SHARE = r"\b(?:de|du|des|del|di|da|en|con|com|avec|pour|para|per)\b", 0.08


class Content(NamedTuple):
    terms: Sparse  # the terms of each item's name, as a vector of length 1
    named: Sparse  # each term's items, only those in which it weighs most
    near_copies: Ints32  # the same for items whose names say that they are one thing in other designs; or -1
    usual_price: float
    log_price: Floats32  # of the ratio to `usual_price`; NaN where unknown
    by_price: Ints32  # the items by category, then by price
    price_rank: Ints32  # each item's place in `by_price`
    best_sellers: Sparse  # of each category
    family: Ints32  # the same for one product's sizes or colours; -1 for an item with no others
    dormant: Flags  # it once had events, and has had none for months

    @classmethod
    def of(cls, timeline: Timeline, snapshot: Snapshot, names: NameTerms) -> "Content":
        dataset = timeline.dataset
        prices = _unit_prices(dataset)
        usual_price = float(np.median(prices[prices > 0])) if (prices > 0).any() else 1.0
        items, log_price = dataset.items, _log_ratio(prices, usual_price)
        terms, named, copies = _by_name(items["name"], names, log_price, snapshot)
        idle = np.exp(snapshot.item_features[:, ITEM_COLUMN.item_idle])
        dormant = (snapshot.item_buyers > 0) & (
            idle > (_DORMANT_AFTER / timeline.horizon if timeline.horizon else np.inf)
        )
        by_group = _by_group(items["family"], log_price, snapshot)
        return cls(terms, named, copies, usual_price, log_price, *by_group, dormant=dormant)

    def with_items(self, items: pl.DataFrame, old_rows: Ints, snapshot: Snapshot, names: NameTerms | None) -> "Content":
        """As for `response.with_items`. An item with no listed price keeps the one that it had."""
        listed = _log_ratio(items["price"].cast(pl.Float32).to_numpy(), self.usual_price)
        log_price = np.where(np.isnan(listed) & (old_rows >= 0), self.log_price[old_rows], listed)
        terms, named, copies = self[:3] if names is None else _by_name(items["name"], names, log_price, snapshot)
        by_group = _by_group(items["family"], log_price, snapshot)
        return Content(
            terms,
            named,
            copies,
            self.usual_price,
            log_price,
            *by_group,
            dormant=self.dormant[old_rows] & (old_rows >= 0),
        )


def _by_name(
    text: pl.Series, names: NameTerms, log_price: Floats32, snapshot: Snapshot
) -> tuple[Sparse, Sparse, Ints32]:
    """`terms`, `named` and `near_copies`."""
    vectors = kind_vectors(text, names, log_price, snapshot.item_category)
    # Among items that a term suits alike, its list keeps those that sell.
    named = heaviest((sparse.diags(_appeal(snapshot) ** 0.25) @ vectors).T.tocsr(), MAX_ITEMS_PER_TERM)
    return heaviest(vectors, MAX_TERMS), named, _near_copies(vectors, names.terms)


def _by_group(family: pl.Series, log_price: Floats32, snapshot: Snapshot) -> tuple[Ints32, Ints32, Sparse, Ints32]:
    """`by_price`, `price_rank`, `best_sellers` and `family`."""
    category, rows = snapshot.item_category, np.arange(len(family))
    by_price = np.lexsort((log_price, category)).astype(np.int32)
    price_rank = np.empty_like(by_price)
    price_rank[by_price] = rows
    best_sellers = heaviest(sparse.csr_matrix((_appeal(snapshot), (category + 1, rows))), BEST_SELLERS)
    return by_price, price_rank, best_sellers, label_codes(family.set(family.is_unique(), None), len(family))


def _appeal(snapshot: Snapshot) -> Floats32:
    return np.log(np.e + snapshot.item_buyers).astype(np.float32)


def kind_vectors(text: pl.Series, names: NameTerms, log_price: Floats32, category: Ints32) -> sparse.csr_matrix:
    """The names' vectors, with more weight on the terms that say what kind of thing an item is.

    Plain TF-IDF favours a design's rare words, and so likens a dog bowl to the mug with the same picture.
    """
    vectors, terms, parts = names
    if not len(terms):
        return vectors
    by_term = vectors.T.tocsr()
    nouns = _nouns(text, parts).replace_strict(terms, pl.int_range(len(terms), eager=True), default=None).drop_nulls()
    sizes = np.diff(by_term.indptr)
    as_noun = (np.bincount(nouns, minlength=len(terms)) + 0.25) / (sizes + 1)
    shared = (sizes / (sizes + 3)) ** 2  # A term of one or two items names no kind.
    weighted = vectors @ sparse.diags((0.2 + as_noun) * (0.35 + _coherence(by_term, log_price, category)) * shared)
    return sparse.csr_matrix(unit_rows(weighted), dtype=np.float32)


def _near_copies(vectors: sparse.csr_matrix, terms: pl.Series) -> Ints32:
    """Items go by their weightiest pair of words, such as "lunch bag", if they lie close to that group's mean."""
    shared = np.flatnonzero(terms.str.contains(" ").to_numpy() & (vectors.getnnz(axis=0) >= _MIN_COPIES))
    offsets, pair, _ = heaviest(vectors[:, shared], 1)
    rows, groups = np.flatnonzero(np.diff(offsets)), np.full(vectors.shape[0], -1, np.int32)
    own = vectors[rows].tocoo()
    # Each group's sum is read only at its members' terms, so this stays linear in the names.
    cells = np.unique_inverse(pair[own.row].astype(np.int64) * vectors.shape[1] + own.col)
    sums = np.bincount(cells.inverse_indices, own.data)
    lengths = np.sqrt(np.bincount(cells.values // max(vectors.shape[1], 1), sums**2))
    close = np.bincount(own.row, own.data * sums[cells.inverse_indices]) >= _COPY_COSINE * lengths[pair]
    groups[rows[close]] = pair[close]
    return groups


def _nouns(names: pl.Series, parts: dict[str, str]) -> pl.Series:
    """The word of each name that most likely says what the item is, and that word's part in `parts`, in no order."""
    phrases = plain_words(names.cast(pl.String).str.replace(_AFTER_NOUN, "$1"))
    romance = phrases.str.contains(_ROMANCE_WORDS).sum() > _ROMANCE_SHARE * names.count()
    nouns = thai_phrases(names).list.first().fill_null(phrases.str.split(" ").list.get(0 if romance else -1))
    return pl.concat((nouns, nouns.replace_strict(parts, default=None, return_dtype=pl.String)))


def _coherence(by_term: sparse.csr_matrix, log_price: Floats32, category: Ints32) -> Floats:
    """How far each term's items agree in price and category: 0 for no more than any two items, and 1 on average."""
    sizes, rng = np.diff(by_term.indptr), np.random.default_rng(0)

    def agreement(one: np.ndarray, other: np.ndarray) -> Floats:
        near = np.exp(-np.abs(log_price[one] - log_price[other]) / _PRICE_SCALE)
        priced = ~np.isnan(near)
        return np.where(priced, near, near[priced].mean() if priced.any() else 1.0) * (category[one] == category[other])

    term = np.repeat(np.arange(len(sizes)), sizes)
    start, others = by_term.indptr[term], sizes[term] - 1
    agreed = np.zeros(len(sizes))
    for _ in range(_PAIRS_PER_ENTRY):
        partner = start + (np.arange(len(term)) - start + 1 + rng.integers(np.maximum(others, 1))) % (others + 1)
        agreed += np.bincount(term, agreement(by_term.indices, by_term.indices[partner])) / _PAIRS_PER_ENTRY
    pairs = sizes - 1
    agreed *= pairs / sizes
    usual = agreed.sum() / max(pairs.sum(), 1)
    by_chance = agreement(*rng.integers(len(category), size=(2, 20_000))).mean()
    if usual - by_chance < _MIN_EXCESS:
        return np.ones(len(sizes))
    return np.maximum((agreed + _PRIOR_PAIRS * usual) / (pairs + _PRIOR_PAIRS) - by_chance, 0) / (usual - by_chance)


def _unit_prices(dataset: Dataset) -> Floats32:
    """The items table's price, or else the median paid. NaN where nothing says."""
    prices, events = dataset.items["price"], priced_events(dataset)
    if "revenue" in events.columns and prices.has_nulls():
        unit = pl.col("revenue") / (pl.col("quantity") if "quantity" in events.columns else 1)
        sample = events.lazy().gather_every(len(events) // _MAX_PRICED_EVENTS + 1).filter(pl.col("revenue") > 0)
        paid = sample.group_by("item").agg(unit.median()).collect()
        prices = prices.fill_null(prices.clear(len(prices)).scatter(paid["item"], paid["revenue"]))
    return prices.cast(pl.Float32).to_numpy()


def _log_ratio(prices: Floats32, usual_price: float) -> Floats32:
    """Relative and rounded, so that a change of currency unit changes nothing."""
    return np.round(np.log(np.where(prices > 0, prices / usual_price, np.nan)), 3).astype(np.float32)
