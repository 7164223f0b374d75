"""What items are, whatever their events: the terms of their names and attributes."""

import numpy as np
import polars as pl
from scipy import sparse

from purerec.response.labels import label_codes
from purerec.response.snapshot import MOST_ITEMS_PER_TERM, MOST_TERMS, ContentIndex, Sparse

_NOT_ATTRIBUTES = ("item_id", "name", "category", "hidden")
_ATTRIBUTE_WEIGHT = 0.3  # against 1 for a whole name
_COMMONEST_LABEL = 0.1  # of the items


def name_vectors(names: pl.Series) -> sparse.csr_matrix:
    """(items, terms) in float32. A term is a word or two adjacent words. A row has length 1, or is empty."""
    return name_terms(names)[0]


def name_terms(names: pl.Series) -> tuple[sparse.csr_matrix, dict[str, int]]:
    """`name_vectors`, and the column of each term."""
    words = plain_words(names)
    if (words == "").all():
        return sparse.csr_matrix((len(names), 0), dtype=np.float32), {}
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(
        lowercase=False, token_pattern=r"\S+", ngram_range=(1, 2), binary=True, dtype=np.float32
    )
    return sparse.csr_matrix(vectorizer.fit_transform(words.to_list())).sorted_indices(), vectorizer.vocabulary_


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


def index_content(items: pl.DataFrame) -> ContentIndex:
    """From the names, and from the other columns of labels, such as a brand, that a few items share."""
    labels = items.drop(_NOT_ATTRIBUTES, strict=False).select(pl.col(pl.String))
    attributes = [_ATTRIBUTE_WEIGHT * _label_vectors(column) for column in labels]
    vectors = sparse.hstack([name_vectors(items["name"]), *attributes], "csr", np.float32)
    lengths = np.sqrt(np.asarray(vectors.multiply(vectors).sum(axis=1)).ravel())
    vectors.data /= np.repeat(lengths, np.diff(vectors.indptr))
    return ContentIndex(heaviest(vectors, MOST_TERMS), heaviest(vectors.T.tocsr(), MOST_ITEMS_PER_TERM))


def _label_vectors(labels: pl.Series) -> sparse.csr_matrix:
    codes = label_codes(labels, len(labels))
    sizes = np.bincount(codes[codes >= 0])
    telling = np.append((sizes > 1) & (sizes <= _COMMONEST_LABEL * len(labels)), False)
    rows = np.flatnonzero(telling[codes])
    columns = np.unique(codes[rows], return_inverse=True)[1]
    return sparse.csr_matrix((np.ones(len(rows), np.float32), (rows, columns)), (len(labels), telling.sum()))


def heaviest(matrix: sparse.csr_matrix, most: int) -> Sparse:
    """Each row's `most` largest entries, which must be positive and float32."""
    lengths = np.diff(matrix.indptr)
    row = np.repeat(np.arange(len(lengths), dtype=np.int64), lengths)
    # The bits of a positive float rise with it.
    order = np.argsort((row << 32) - matrix.data.view(np.int32), kind="stable")
    kept = order[np.arange(len(row)) - matrix.indptr[row] < most]
    offsets = np.concatenate(([0], np.cumsum(np.minimum(lengths, most), dtype=np.int64)))
    return Sparse(offsets, matrix.indices[kept].astype(np.int32), matrix.data[kept])
