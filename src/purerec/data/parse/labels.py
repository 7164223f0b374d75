"""Categories, names, ages, genders and groups. A value's label never depends on the other values."""

import html
import re

import polars as pl

from purerec.data.parse.cells import Parser, decoded, require, to_text
from purerec.data.parse.roles import header_key

_AGE_BANDS = ((18, "under 18"), (25, "18-24"), (35, "25-34"), (45, "35-44"), (55, "45-54"), (65, "55-64"), (121, "65+"))
_ENTITY = r"&(?:amp;)*([a-zA-Z]{2,8}|#[0-9]{1,7}|#x[0-9a-fA-F]{1,6});"
_YOUNGEST = 13  # A smaller number is the code of a band, as in Taobao's age_level.
_NO_LABEL = ["", "(not set)", "#N/A", "#DIV/0!", "#REF!", "#VALUE!", "#NAME?"]  # GA4's and spreadsheets'
_NOT_GIVEN = ["", "-", "?", "u", "na", "n/a", "nan", "null", "none", "\\n", "unknown", "unspecified", "not specified"]
_GENDERS = {
    **dict.fromkeys(["m", "male", "man", "men", "männlich", "homme", "masculino", "男"], "M"),
    **dict.fromkeys(["f", "w", "female", "woman", "women", "weiblich", "femme", "femenino", "女"], "F"),
}


def parse_labels(values: pl.Series) -> pl.Series:
    text = parse_names(decoded(to_text(values))).str.replace(r"^(-?\d+)\.0$", "$1")
    return text.replace(dict.fromkeys(_NO_LABEL))


def parse_names(values: pl.Series) -> pl.Series:
    """Names are only ever shown, so one with a lost byte will do."""
    plain = (
        without_entities(to_text(values)).str.normalize("NFC").str.replace_all(r"\x1b\[[\d;]*m", "")
    )  # terminal colours
    return plain.str.replace_all(r"[\s\p{Cc}]+", " ").str.strip_chars()


def without_entities(text: pl.Series) -> pl.Series:
    """WooCommerce and many feeds write "Beer &amp; Cider", and some escape it twice."""
    escaped = text.filter(text.str.contains(_ENTITY)).unique()
    if not len(escaped):
        return text
    return text.replace(
        escaped, [re.sub(_ENTITY, lambda found: html.unescape(f"&{found[1]};"), cell) for cell in escaped]
    )


def list_entries(cell: str, commas: bool = False) -> list[str]:
    """The entries of `a|b`, `a; b` or `["a", "b"]`, and with `commas` those of `a, b` too."""
    if re.fullmatch(r"[\[{].*[\]}]", cell):
        quoted = [first or second for first, second in re.findall(r"""'([^']*)'|"([^"]*)\"""", cell)]
        return quoted or list_entries(cell[1:-1], commas=True)
    parts = re.split(r"\||;" + (r"|(?<!\\)," if commas else ""), cell)
    return [entry for part in parts if (entry := part.replace("\\,", ",").strip())]


def main_category(header: str) -> Parser:
    """The parser of a column of categories. Of a list it takes the first."""

    def parse(values: pl.Series) -> pl.Series:
        commas = header_key(header).endswith(("s", "ien")) and not values.dtype.is_nested()
        labels = parse_labels(values)
        lists = labels.filter(labels.str.contains(r"[|;,]|^[\[{]")).unique()
        firsts = [next(iter(list_entries(cell, commas)), None) for cell in lists]
        return labels.replace(lists, pl.Series(firsts, dtype=pl.String))

    return parse


def further_categories(header: str) -> Parser:
    """The parser of what `main_category` leaves: the lists of a column, and null for its other cells."""

    def parse(values: pl.Series) -> pl.Series:
        return parse_lists(values).set((parse_labels(values) == main_category(header)(values)).fill_null(False), None)

    return parse


def parse_lists(values: pl.Series) -> pl.Series:
    """Labels, with each list in brackets written `a|b`, so that several can be joined."""
    labels = parse_labels(values)
    lists = labels.filter(labels.str.contains(r"^[\[{]")).unique()
    return labels.replace(lists, pl.Series(["|".join(list_entries(cell)) or None for cell in lists], dtype=pl.String))


def parse_genders(values: pl.Series) -> pl.Series:
    return _words(values).replace(_GENDERS)


def parse_ages(values: pl.Series) -> pl.Series:
    """Years fall into fixed bands, and a written band is kept. An impossible age is unknown."""
    words = _words(values).str.replace_all(r"^aged?\s*|\s*(?:years?(?: old)?|yrs?|y)$", "")
    require(
        words.str.contains(r"\b(?:19|20)\d\d\b"), "holds years of birth", "Give ages, or use --column age= for none."
    )
    bands = words.str.replace(r"^(\d+)\s*(?:[-–—_]|to)\s*(\d+)$", "$1-$2").str.replace(
        r"\s*(\+|and over|or older)$", "+"
    )
    years = pl.lit(words.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False))
    label = (
        pl.when(years.is_null()).then(bands).when(years < 0).then(None).when(years < _YOUNGEST).then("level " + bands)
    )
    for end, band in _AGE_BANDS:
        label = label.when(years < end).then(pl.lit(band))
    return pl.select(label).to_series()


def _words(values: pl.Series) -> pl.Series:
    words = parse_labels(values).str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    return words.replace(dict.fromkeys(_NOT_GIVEN))


def with_usual_spelling(labels: pl.Series) -> pl.Series:
    """Words that differ only in case, width or a closing period take the spelling that is most common."""
    label = pl.col("label")
    folded = label.str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    counts = labels.alias("label").drop_nulls().value_counts().filter(~label.str.contains(r"\d"))
    usual = counts.sort("count", "label", descending=True).select(label, usual=label.first().over(folded))
    return labels.replace(usual["label"], usual["usual"])


PARSERS: dict[str, Parser] = {
    "categories": parse_lists,
    "family": parse_labels,
    "name": parse_names,
    "group": parse_labels,
    "age": parse_ages,
    "gender": parse_genders,
}
