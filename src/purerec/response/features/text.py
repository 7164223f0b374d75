"""What items are, whatever their events: the terms of their names, their attributes and a caller's vectors."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from purerec.response.features.compounds import THAI, kind_parts
from purerec.response.histories import Histories, rows_of
from purerec.response.labels import label_codes
from purerec.response.snapshot import MAX_ITEMS_PER_TERM, MAX_TERMS, ContentIndex
from purerec.response.sparse_rows import heaviest, unit_rows
from purerec.runtime.arrays import Floats32, Ints32

_NOT_ATTRIBUTES = ("item_id", "name", "category", "hidden")
_ATTRIBUTE_WEIGHT = 0.3  # against 1 for a whole name
_COMMONEST_LABEL = 0.1  # of the items
_MAX_SAMPLED_EVENTS = 300_000
_PRIOR_PAIRS, _PRIOR_CHANCE = 0.6, 0.15
_MAX_ANCHORS, _ANCHORS_PER_ITEM = 4096, 12


class NameTerms(NamedTuple):
    """Items' names as TF-IDF. A term is a word, two adjacent words, or the part of a compound that says its kind."""

    vectors: sparse.csr_matrix  # (items, terms) in float32. A row has length 1, or is empty
    terms: pl.Series
    parts: dict[str, str]  # for each compound word or Thai phrase, the term that says its kind


def name_terms(names: pl.Series) -> NameTerms:
    words = plain_words(names)
    if (words == "").all():
        return NameTerms(sparse.csr_matrix((len(names), 0), dtype=np.float32), words.clear(), {})
    from sklearn.feature_extraction.text import TfidfVectorizer

    phrases = thai_phrases(names)
    parts = kind_parts(pl.concat((words.str.split(" ").explode(), phrases.explode())))

    def terms_of(name: tuple[str, list[str]]) -> list[str]:
        own = name[0].split()
        return [*own, *map(" ".join, pairwise(own)), *(parts[word] for word in own + name[1] if word in parts)]

    vectorizer = TfidfVectorizer(analyzer=terms_of, binary=True, dtype=np.float32)
    vectors = sparse.csr_matrix(vectorizer.fit_transform(zip(words, phrases.to_list(), strict=True))).sorted_indices()
    return NameTerms(vectors, pl.Series(vectorizer.get_feature_names_out().tolist()), parts)


def thai_phrases(names: pl.Series) -> pl.Series:
    """Each name's runs of Thai letters, as a list."""
    return names.cast(pl.String).fill_null("").str.normalize("NFKD").str.extract_all(f"{THAI}+")


def plain_words(names: pl.Series) -> pl.Series:
    """Each name's words as terms spell them, with one space between two."""
    return (
        names.cast(pl.String)
        .fill_null("")
        .str.normalize("NFKD")
        .str.to_lowercase()
        .str.replace_all(r"[\u0300-\u036f'’]", "")
        .str.replace_all(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]", " $0 ")  # scripts written without spaces
        .str.replace_all(r"[^\p{L}\p{M}\p{N}]+", " ")
        .str.replace_all(r"(\p{L}{3})s\b", "$1")  # most plurals
        .str.strip_chars()
    )


def item_terms(items: pl.DataFrame, names: NameTerms, anchors: Ints32 | None = None) -> sparse.csr_matrix:
    """(items, terms), from the names, `nearest_anchors`, and labels that a few items share, such as a brand."""
    labels = items.drop(_NOT_ATTRIBUTES, strict=False).select(pl.col(pl.String))
    attributes = [vectors for vectors in map(_label_vectors, labels) if vectors.nnz]
    weight = _ATTRIBUTE_WEIGHT * min(3 / max(len(attributes), 1), 1) ** 0.5  # Many must not drown the name.
    parts = [_shared_terms(names.vectors), *(weight * vectors for vectors in attributes)]
    if anchors is not None:
        rows, ranks = np.nonzero(anchors >= 0)
        weights = (1 + np.arange(anchors.shape[1])) ** -0.5
        entries = weights[ranks] / np.linalg.norm(weights), (rows, anchors[rows, ranks])
        parts.append(sparse.csr_matrix(entries, (len(items), anchors.max() + 1)))
    return sparse.hstack(parts, "csr", np.float32)


def index_content(terms: sparse.csr_matrix, histories: Histories | None) -> ContentIndex:
    """`terms` are from `item_terms`. Each weighs more the more that users keep to its items, as they do to a brand."""
    vectors = unit_rows(terms @ sparse.diags(_loyalty(terms, histories)) if histories and terms.nnz else terms)
    return ContentIndex(heaviest(vectors, MAX_TERMS), heaviest(vectors.T.tocsr(), MAX_ITEMS_PER_TERM), bool(histories))


def _loyalty(terms: sparse.csr_matrix, histories: Histories) -> Floats32:
    """For each term, log(1 + r), where two of its items have the same user r times as often as by chance."""
    users = np.arange(0, len(histories.offsets) - 1, len(histories.item) // _MAX_SAMPLED_EVENTS + 1)
    offsets, rows = rows_of(histories.offsets, users)
    chosen = sparse.csr_matrix(
        (np.ones(len(rows), np.float32), histories.item[rows], offsets), (len(users), terms.shape[0])
    )
    chosen.sum_duplicates()
    chosen, holds = chosen.sign(), terms.sign()
    # A pair from a short history says more than a pair from a long one.
    others = np.maximum(np.diff(chosen.indptr) - 1, 0)
    weight = np.maximum(others, 1) ** -0.5
    pairs = chosen @ holds
    pairs.data *= pairs.data - 1
    of_item = chosen.T @ (weight * others)
    by_chance = ((holds.T @ of_item) ** 2 - holds.T @ of_item**2) / (of_item.sum() or 1)
    return np.log1p((pairs.T @ weight + _PRIOR_PAIRS) / (by_chance + _PRIOR_CHANCE)).astype(np.float32)


def nearest_anchors(vectors: Floats32) -> Ints32:
    """A caller's text or image vectors as terms: each item's nearest among a sample of items, or -1 for zeros.

    Items that lie close share anchors, as items with like names share words.
    """
    given = np.flatnonzero(vectors.any(axis=1))
    centred = vectors[given] - vectors[given].sum(axis=0) / max(len(given), 1)
    sample = centred[np.random.default_rng(0).permutation(len(given))[: min(len(given) // 2 + 1, _MAX_ANCHORS)]]
    sample /= np.linalg.norm(sample, axis=1, keepdims=True) + np.float32(1e-30)
    count = min(_ANCHORS_PER_ITEM, len(sample) // 16 + 1)
    anchors = np.full((len(vectors), count), -1, np.int32)
    for start in range(0, len(given), _MAX_ANCHORS):
        distances = -centred[start : start + _MAX_ANCHORS] @ sample.T
        nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
        order = np.argsort(np.take_along_axis(distances, nearest, 1), axis=1, kind="stable")
        anchors[given[start : start + _MAX_ANCHORS]] = np.take_along_axis(nearest, order, 1)
    return anchors


def _shared_terms(vectors: sparse.csr_matrix) -> sparse.csr_matrix:
    """A term of one item alone matches nothing, and would only shorten the rest of its vector."""
    return unit_rows(vectors[:, np.bincount(vectors.indices, minlength=vectors.shape[1]) > 1])


def _label_vectors(labels: pl.Series) -> sparse.csr_matrix:
    codes = label_codes(labels, len(labels))
    sizes = np.bincount(codes[codes >= 0])
    telling = np.append((sizes > 1) & (sizes <= _COMMONEST_LABEL * len(labels)), False)
    rows = np.flatnonzero(telling[codes])
    columns = np.unique(codes[rows], return_inverse=True)[1]
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), (len(labels), telling.sum()))
