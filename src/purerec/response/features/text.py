"""What items are, whatever their events: the terms of their names, their attributes and a caller's vectors."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from purerec.response.labels import label_codes
from purerec.response.snapshot import MAX_ITEMS_PER_TERM, MAX_TERMS, ContentIndex
from purerec.response.sparse_rows import heaviest, unit_rows
from purerec.runtime.arrays import Floats32, Ints32

_NOT_ATTRIBUTES = ("item_id", "name", "category", "hidden")
_ATTRIBUTE_WEIGHT = 0.3  # against 1 for a whole name
_COMMONEST_LABEL = 0.1  # of the items
_MAX_ANCHORS, _ANCHORS_PER_ITEM = 4096, 12


class NameTerms(NamedTuple):
    """Items' names as TF-IDF. A term is a word or two adjacent words."""

    vectors: sparse.csr_matrix  # (items, terms) in float32. A row has length 1, or is empty
    terms: pl.Series


def name_terms(names: pl.Series) -> NameTerms:
    words = plain_words(names)
    if (words == "").all():
        return NameTerms(sparse.csr_matrix((len(names), 0), dtype=np.float32), words.clear())
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(
        lowercase=False, token_pattern=r"\S+", ngram_range=(1, 2), binary=True, dtype=np.float32
    )
    vectors = sparse.csr_matrix(vectorizer.fit_transform(words.to_list())).sorted_indices()
    return NameTerms(vectors, pl.Series(vectorizer.get_feature_names_out().tolist()))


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


def index_content(items: pl.DataFrame, names: NameTerms, anchors: Ints32 | None = None) -> ContentIndex:
    """From the names, the other columns of labels that a few items share, such as a brand, and `nearest_anchors`."""
    labels = items.drop(_NOT_ATTRIBUTES, strict=False).select(pl.col(pl.String))
    attributes = [vectors for vectors in map(_label_vectors, labels) if vectors.nnz]
    weight = _ATTRIBUTE_WEIGHT * min(3 / max(len(attributes), 1), 1) ** 0.5  # Many must not drown the name.
    parts = [_shared_terms(names.vectors), *(weight * vectors for vectors in attributes)]
    if anchors is not None:
        rows, ranks = np.nonzero(anchors >= 0)
        weights = (1 + np.arange(anchors.shape[1])) ** -0.5
        entries = weights[ranks] / np.linalg.norm(weights), (rows, anchors[rows, ranks])
        parts.append(sparse.csr_matrix(entries, (len(items), anchors.max() + 1)))
    vectors = unit_rows(sparse.hstack(parts, "csr", np.float32))
    return ContentIndex(heaviest(vectors, MAX_TERMS), heaviest(vectors.T.tocsr(), MAX_ITEMS_PER_TERM))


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
