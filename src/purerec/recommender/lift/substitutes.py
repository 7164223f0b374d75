"""The items that a shown one may take sales from, and a user's spending on them ("Net lift" in docs/method.md)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from purerec.recommender.lift.basis import sparse_rows
from purerec.recommender.lift.traits import category_codes
from purerec.response import heaviest, name_terms, unit_rows
from purerec.response.placements import kind_vectors
from purerec.runtime.arrays import Flags, Floats, Ints, Ints32

LIKE_ITEMS = 20
HALF_LIVES = 28, 224  # In days. Earlier spending decays by these when it predicts later spending.
_PRICE_BANDS = 12
# These bound the work and the memory of the search for like items.
_ITEMS_PER_TERM, _ITEMS_AT_ONCE, _MAX_BUYERS = 256, 500, 20_000


class Amounts(NamedTuple):
    """(entries,) A `row` stands for one user in one window. The same row and item may recur."""

    row: Ints
    item: Ints | Ints32
    amount: Floats  # or (entries, n)

    def times(self, by_item: Floats) -> "Amounts":
        return self._replace(amount=(self.amount.T * by_item[self.item]).T)


class Substitutes(NamedTuple):
    """Items fall into groups. Item i and its substitutes are the items of the groups `watched[i]`."""

    group: Ints  # (items,)
    watched: Ints | Ints32  # (items, n), padded with −1

    @classmethod
    def none(cls, count: int) -> "Substitutes":
        return cls(np.arange(count), np.arange(count)[:, None])

    @classmethod
    def everything(cls, count: int) -> "Substitutes":
        return cls(np.zeros(count, np.int64), np.zeros((count, 1), np.int64))

    @classmethod
    def by_category(cls, items: pl.DataFrame) -> "Substitutes | None":
        """None if no item has a category. One without a category stands alone."""
        codes = category_codes(items["category"])
        group = np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)
        return cls(group, group[:, None]) if (codes >= 0).any() else None

    @classmethod
    def by_price(cls, log_price: Floats) -> "Substitutes | None":
        """Bands that hold equal numbers of items. None if nearly all cost the same."""
        borders = np.unique(np.quantile(log_price, np.arange(1, _PRICE_BANDS) / _PRICE_BANDS))
        group = borders.searchsorted(log_price)
        return cls(group, group[:, None]) if len(borders) > 1 else None

    @classmethod
    def by_likeness(cls, items: pl.DataFrame, wanted: Ints, sells: Flags, earlier: Amounts) -> "Substitutes | None":
        """The items most like each of `wanted`, among those of its category that the shop `sells`.

        Likeness goes by the kind of thing that a name says, by its other words, and by shared buyers `earlier`.
        None where there are categories and no names, since buyers alone would only guess at those categories.
        """
        category, used = category_codes(items["category"]), np.union1d(np.flatnonzero(sells), wanted)
        parts, text = [unit_rows(_buyers(earlier, len(items))[used])], items["name"].gather(used)
        if len((names := name_terms(text)).terms):
            prices = items["price"].gather(used).cast(pl.Float32).to_numpy()
            log_price = np.log(np.where(prices > 0, prices, np.nan))
            parts += [names.vectors, kind_vectors(text, names, log_price, category[used].astype(np.int32))]
        elif (category >= 0).any():
            return None
        vectors = sparse.hstack(parts, "csr")
        watched = np.full((len(items), 1 + LIKE_ITEMS), -1, np.int32)
        watched[:, 0] = np.arange(len(items))
        row, rank, nearest = _nearest(vectors, used.searchsorted(np.unique(wanted)), sells[used], category[used])
        watched[used[row], 1 + rank] = used[nearest]
        return cls(np.arange(len(items)), watched)

    def shared_with(self, other: "Substitutes", weights: Floats) -> Floats:
        """(items,) The sum of `weights` over the items that are each one's substitutes both here and in `other`."""
        if self.watched.shape[1] < other.watched.shape[1]:
            return other.shared_with(self, weights)
        if self.watched.shape[1] == 1:
            cell = np.unique_inverse(self.group << 32 | other.group).inverse_indices
            return np.bincount(cell, weights)[cell] - weights
        alike = self.watched[:, 1:]
        inside = (alike >= 0) & ((other is self) | (other.group[alike] == other.group[:, None]))
        return np.sum(weights[alike] * inside, axis=1)


def _buyers(earlier: Amounts, count: int) -> sparse.csr_matrix:
    """(items, rows) 1 where the row had the item, for a sample of the rows."""
    rows = int(earlier.row.max(initial=0)) + 1
    kept = earlier.row % (rows // _MAX_BUYERS + 1) == 0
    entries = np.ones(kept.sum(), np.float32), (earlier.item[kept], earlier.row[kept])
    return sparse.csr_matrix(entries, (count, rows)).sign()


def _nearest(vectors: sparse.csr_matrix, wanted: Ints, sells: Flags, category: Ints) -> tuple[Ints, Ints, Ints]:
    """Each wanted row, a rank from 0, and the row of that rank among the others of its category that sell."""
    by_term = sparse.csr_matrix(vectors.T.multiply(sells), dtype=np.float32)
    by_term.eliminate_zeros()
    offsets, holders, weights = heaviest(by_term, _ITEMS_PER_TERM)
    by_term, parts = sparse.csr_matrix((weights, holders, offsets), by_term.shape), [np.empty((3, 0), np.int64)]
    for start in range(0, len(wanted), _ITEMS_AT_ONCE):
        rows = wanted[start : start + _ITEMS_AT_ONCE]
        scores = (vectors[rows] @ by_term).tocoo()
        scores.data *= (rows[scores.row] != scores.col) & (category[rows[scores.row]] == category[scores.col])
        scores.eliminate_zeros()
        offsets, nearest, _ = heaviest(sparse.csr_matrix(scores, dtype=np.float32), LIKE_ITEMS)
        place = np.repeat(np.arange(len(rows)), np.diff(offsets))
        parts.append(np.array([rows[place], np.arange(len(place)) - offsets[place], nearest]))
    row, rank, nearest = np.hstack(parts)
    return row, rank, nearest


@dataclass(frozen=True)
class Neighbourhoods:
    """For some pairs of a row and an item, sums over that row's entries for the item and its substitutes."""

    substitutes: Substitutes
    rows: Ints  # (pairs,)
    items: Ints | Ints32
    cells: Ints  # the rows and groups that some pair watches, as ascending keys
    watching: sparse.csr_array  # (pairs, cells)

    @classmethod
    def of(cls, substitutes: Substitutes, rows: Ints, items: Ints | Ints32) -> "Neighbourhoods":
        watched = substitutes.watched[items].astype(np.int64)
        keys = rows.astype(np.int64)[:, None] << 32 | np.where(watched < 0, watched[:, :1], watched)
        cells, columns = np.unique(keys, return_inverse=True)
        watching = sparse_rows(columns.reshape(keys.shape), (watched >= 0).astype(np.float64), len(cells))
        return cls(substitutes, rows, items, cells, watching)

    def cells_of(self, rows: Ints, items: Ints | Ints32) -> sparse.csr_array:
        """(entries, cells) 1 at each entry's cell, if some pair watches it."""
        keys = rows.astype(np.int64) << 32 | self.substitutes.group[items]
        place = np.minimum(self.cells.searchsorted(keys), len(self.cells) - 1)
        return sparse_rows(place[:, None], 1.0 * (self.cells[place] == keys)[:, None], len(self.cells))

    def sums(self, entries: Amounts) -> Floats:
        """(pairs,), or (pairs, n) for `amount`s of n columns."""
        return self.watching @ (self.cells_of(entries.row, entries.item).T @ entries.amount)

    def covariates(self, earlier: Amounts, predicted: Amounts, later: Amounts) -> Floats:
        """(pairs, columns) Predictors of the sums of `later` that are independent of the user's own draw.

        That is what a model expects, the user's past there (a column for each of the `HALF_LIVES`), and what the other
        rows spend there, alone and times the user's whole past.
        """
        group, later = self.substitutes.group, later._replace(amount=later.amount.clip(0))
        by_group = np.bincount(group[later.item], later.amount, group.max() + 2)  # The last is for the padding.
        others = np.maximum(by_group[self.substitutes.watched[self.items]].sum(axis=1) - self.sums(later), 0)
        activity = np.bincount(earlier.row, earlier.amount[:, -1], self.rows.max() + 1)[self.rows]
        return np.column_stack([self.sums(predicted), self.sums(earlier), others, others * activity])


def regression_fit(spent: Floats, covariates: Floats) -> Floats:
    """Regress `spent` (pairs,) on non-negative covariates that are independent of the draw, to remove noise.

    Spending varies more where it is larger. Without weights, the fit would follow the few largest buyers.
    """
    from scipy.optimize import nnls

    covariates = covariates / np.maximum(covariates.mean(axis=0), 1e-12)
    floor = max(0.05 * np.abs(spent).mean(), 1e-12)
    fitted = covariates.mean(axis=1) + 0.05
    for _ in range(2):
        weighted = covariates / fitted[:, None]
        # The normal equations, through a square root of their matrix, spare `nnls` the millions of rows.
        gram = weighted.T @ covariates
        root = np.linalg.cholesky(gram + (1e-9 * np.trace(gram) + 1e-12) * np.eye(len(gram)))
        fitted = np.maximum(covariates @ nnls(root.T, np.linalg.solve(root, weighted.T @ spent))[0], floor)
    return fitted
