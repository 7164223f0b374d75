"""Labels such as categories and groups: their numbers, and their mean vectors."""

import numpy as np
import polars as pl
from scipy import sparse

from purerec.runtime.arrays import Floats32, Ints32


def label_codes(labels: pl.Series, most: int) -> Ints32:
    """Number the `most` commonest labels. The others, and nulls, get -1."""
    counts = labels.drop_nulls().rename("label").value_counts().sort("count", "label", descending=[True, False])
    kept = counts["label"].head(most)
    codes = labels.replace_strict(kept, pl.int_range(len(kept), eager=True), default=-1, return_dtype=pl.Int32)
    return codes.fill_null(-1).to_numpy(writable=True)


def means_by_code(vectors: Floats32, codes: Ints32) -> Floats32:
    """(codes + 1, d): the mean of each code's non-zero vectors, leaning on the overall mean, which comes last."""
    known = np.flatnonzero(vectors.any(axis=1))
    size = codes.max(initial=-1) + 2
    members = sparse.csr_matrix((np.ones(len(known), np.float32), (codes[known] % size, known)), (size, len(codes)))
    sums, counts = members @ vectors, np.diff(members.indptr)
    overall = sums.sum(axis=0) / max(len(known), 1)
    means = (sums + overall) / (counts[:, None] + 1)
    means[-1] = overall
    return means.astype(np.float32)
