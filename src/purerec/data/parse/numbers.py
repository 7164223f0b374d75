"""Numbers and flags as people write them."""

import polars as pl

from purerec.data.parse.cells import decoded, require, to_text

_CODES = (
    "USD|EUR|GBP|JPY|CNY|RMB|INR|CAD|AUD|NZD|CHF|SEK|NOK|DKK|PLN|CZK|HUF|RON|BRL|MXN|ARS|CLP|COP|RUB|UAH|TRY|ZAR|KRW|"
    "SGD|HKD|TWD|THB|IDR|MYR|PHP|VND|AED|SAR|ILS|EGP|NGN|KES|PKR"
)
CURRENCY = rf"(?i)(?:US|CA|AU|NZ|HK|NT|MX|[RCAS])?\p{{Sc}}|{_CODES}|(?:kr|zł|Kč|Ft|lei|Rs|Rp|RM|Fr|TL|руб)\.?|[元円원]"
_SIGNS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "INR": "₹"}
_SPACED = r"\d{1,3}(?:[ '’]\d{3})+"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_WITH_POINT = rf"^(?:\d*|[1-9]\d{{0,2}}(?:,\d{{2,3}})*,\d{{3}}|{_SPACED})(?:\.\d*)?{_EXPONENT}$"
_WITH_COMMA = rf"^(?:\d*|[1-9]\d{{0,2}}(?:\.\d{{3}})+|{_SPACED})(?:,\d+)?{_EXPONENT}$"
_AMBIGUOUS_MARK = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
NOT_A_NUMBER = "holds values that are not numbers", "Write a number, or leave the cell empty if it is unknown."

_TRUE = ["true", "t", "yes", "y", "click", "clicked"]
_FALSE = ["false", "f", "no", "n"]


def parse_numbers(values: pl.Series, separator: str | None = None) -> pl.Series:
    """Float64, with one decimal mark for the whole column. `separator` is that of the file, if it has one."""
    if values.dtype.is_numeric() or values.dtype == pl.Boolean:
        numbers = values.cast(pl.Float64)
    else:
        values = to_text(values)
        numbers = values.cast(pl.Float64, strict=False)
        if numbers.null_count() > values.null_count() or _point_may_group(values, separator):
            numbers = _parse_written(decoded(values).str.normalize("NFKC"), separator)
    require(values.is_not_null() & ~numbers.is_finite().fill_null(False), *NOT_A_NUMBER)
    return numbers


def _point_may_group(text: pl.Series, separator: str | None) -> bool:
    """Whether 1.250 could be 1250: semicolons hint at such a locale, and so does that needless 0 beside a bare 2."""
    either = text.filter(text.str.contains(_AMBIGUOUS_MARK))
    padded = either.str.ends_with("0").any() and text.str.contains(r"^-?\d+$").any()
    return len(either) > 0 and (separator == ";" or padded)


def _parse_written(text: pl.Series, separator: str | None) -> pl.Series:
    currency = text.str.extract(CURRENCY, 0).str.to_uppercase().replace(_SIGNS)
    bare = text.str.replace_all(CURRENCY, "").str.replace_all("[−–]", "-").str.strip_chars()
    bare = bare.str.replace(r"(\d)[.,]-+$", "$1")  # "12,-" is twelve
    negative = bare.str.contains(r"^-|-$|^\(.*\)$")
    digits = bare.str.replace(r"^(?:[-+](.*)|(.*)-|\((.*)\))$", "$1$2$3").str.strip_chars()
    point = _read(digits, _WITH_POINT, r"[, '’]")
    comma = _read(digits, _WITH_COMMA, r"[. '’]")
    require(text.is_not_null() & point.is_null() & comma.is_null(), *NOT_A_NUMBER)
    _require_one_currency(currency)
    uses_point, uses_comma = (
        (point.is_not_null() & comma.is_null()).any(),
        (comma.is_not_null() & point.is_null()).any(),
    )
    if not uses_point and not uses_comma:
        # Money seldom has three decimals, so €1.299 is in doubt as well.
        is_ambiguous = (digits.str.contains(",", literal=True) | currency.is_not_null()).any()
        uses_point = currency.is_in(["$", "£", "¥", "₹", "円"]).any() or not (
            is_ambiguous or _point_may_group(digits, separator)
        )
    if uses_point == uses_comma:
        require(
            point != comma,
            "holds numbers whose mark could be a decimal mark or a thousands separator",
            "Write them without thousands separators, and not with exactly three decimals: 1250 or 1.2500.",
        )
    numbers = point.fill_null(comma) if uses_point else comma.fill_null(point)
    return (-numbers).zip_with(negative.fill_null(False), numbers)


def _read(digits: pl.Series, pattern: str, grouping: str) -> pl.Series:
    plain = digits.str.replace_all(grouping, "").str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    return pl.select(pl.when(digits.str.contains(pattern)).then(plain)).to_series()


def _require_one_currency(signs: pl.Series) -> None:
    if signs.drop_nulls().n_unique() > 1:
        usual = signs.drop_nulls().mode().sort()[0]
        require(signs != usual, f"mixes other currencies with {usual}", "Convert all to one currency.")


def parse_flags(values: pl.Series) -> pl.Series:
    """Yes or no. A count of 1 or more is yes."""
    words = to_text(values).str.to_lowercase()
    counts = words.replace(dict.fromkeys(_TRUE, "1") | dict.fromkeys(_FALSE, "0")).cast(pl.Float64, strict=False)
    whole = (counts >= 0) & (counts % 1 == 0)
    require(words.is_not_null() & ~whole.fill_null(False), "holds values that are not yes or no", "Write 1 or 0.")
    return counts > 0
