"""Items' names as TF-IDF vectors."""

import numpy as np
import polars as pl
from scipy import sparse


def name_vectors(names: pl.Series) -> sparse.csr_matrix:
    """(items, terms) in float32. A term is a word or two adjacent words. A row has length 1, or is empty."""
    words = (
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
    if (words == "").all():
        return sparse.csr_matrix((len(names), 0), dtype=np.float32)
    from sklearn.feature_extraction.text import TfidfVectorizer

    vectorizer = TfidfVectorizer(
        lowercase=False, token_pattern=r"\S+", ngram_range=(1, 2), binary=True, dtype=np.float32
    )
    return sparse.csr_matrix(vectorizer.fit_transform(words.to_list())).sorted_indices()
