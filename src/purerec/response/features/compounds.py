"""Finding the kind of thing inside a longer word, from the catalogue's own words and with no dictionary.

A German compound ends with its kind ("Gartenschirm"), and a Thai phrase, which has no spaces, starts with it. Such a
part is known by the many different letters that other words join to it.
"""

import polars as pl

THAI = r"\p{Thai}"
_MIN_REST, _MAX_PART = 2, 16  # in letters
# A long word is taken for a compound. So is a shorter one, in a language in which this share of the words is long.
_LONG_WORD, _SHORTER_WORD, _COMPOUNDING_SHARE = 11, 7, 0.1
_MIN_PART, _MIN_ENDING = 3, 4  # A shorter ending that is no word itself is grammar, such as "ing".
_MIN_VARIETY, _VARIETY_OF_A_WORD = 3, 2


def kind_parts(words: pl.Series) -> dict[str, str]:
    """The part of each word that says its kind, for the words that have one."""
    words = words.drop_nulls().unique()
    is_thai = words.str.contains(f"^{THAI}+$")
    starts = _best_starts(words.filter(is_thai), _MIN_PART, _MIN_PART)
    backwards = words.filter(~is_thai & words.str.contains(r"^\p{L}+$")).str.reverse()
    compounding = (backwards.str.len_chars() >= _LONG_WORD).sum() >= _COMPOUNDING_SHARE * len(backwards)
    endings = _best_starts(backwards, _SHORTER_WORD if compounding else _LONG_WORD, _MIN_ENDING)
    endings = endings.select(pl.all().str.reverse())
    return dict(pl.concat((starts, endings)).iter_rows())


def _best_starts(words: pl.Series, min_word: int, min_start: int) -> pl.DataFrame:
    """Each `word` with its `start` that is long and goes on in many ways. Only a word may be below `min_start`."""
    word, start, length = pl.col("word"), pl.col("start"), pl.col("length")
    is_word = start.is_in(words.implode())
    return (
        words.to_frame("word")
        .lazy()
        .filter(word.str.len_chars() >= min_word)
        .with_columns(length=pl.int_ranges(_MIN_PART, (word.str.len_chars() - _MIN_REST).clip(0, _MAX_PART) + 1))
        .explode("length")
        .drop_nulls()
        .with_columns(start=word.str.head(length), following=word.str.slice(length, 1))
        .with_columns(variety=pl.col("following").n_unique().over("start") + _VARIETY_OF_A_WORD * is_word)
        .filter(pl.col("variety") >= _MIN_VARIETY, is_word | (length >= min_start))
        .group_by("word")
        .agg(start.sort_by(pl.col("variety") * length**2, length).last())
        .collect()
    )
