"""Ids, numbers, times and labels as people write them."""

from datetime import UTC, date, datetime

import numpy as np
import polars as pl
import pytest

from purerec.data import Roles, as_ids, parse_time, read_table
from purerec.data.parse.labels import parse_ages, parse_genders
from purerec.data.parse.numbers import parse_numbers
from purerec.runtime.errors import InputError


def column(values):
    return read_table(pl.DataFrame({"cell": values}), Roles({"cell": ("cell",)}))


@pytest.mark.parametrize(
    ("values", "ids"),
    [
        (["1230.0", "", "12.0"], ["1230", None, "12"]),
        (["1.0", "1.5", "1"], ["1.0", "1.5", "1"]),
        ([" 007 ", "NA", "1e5", "12E45"], ["007", "NA", "1e5", "12E45"]),
        ([17850.0, float("nan"), 1e15], ["17850", None, "1000000000000000"]),
        ([b"a1"], ["a1"]),
        ([2**63 + 1], ["9223372036854775809"]),
        (["e\u0301", "é"], ["é", "é"]),
    ],
)
def test_ids(values, ids):
    assert column(values).ids("cell").to_list() == ids


@pytest.mark.parametrize("values", [["1.23457E+12", "5"], [2.0**60], pl.Series([2.0**25], dtype=pl.Float32), [[1]]])
def test_ids_that_lost_digits_are_refused(values):
    with pytest.raises(InputError, match="row 1"):
        column(values).ids("cell")


def test_python_ids_become_the_tables_text():
    assert as_ids([17850, 17850.0, np.int32(7), np.float32(7), " 007"]).to_list() == ["17850", "17850", "7", "7", "007"]
    assert as_ids("17850.0").to_list() == as_ids(17850).to_list() == ["17850"]
    assert as_ids(["1.0", "2.0", "x"], known=pl.Series(["1.0", "2"])).to_list() == ["1.0", "2", "x"]
    assert as_ids([]).dtype == pl.String
    for bad in ([None], [float("nan")], [""], [True], [[1]]):
        with pytest.raises(InputError):
            as_ids(bad)


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        (["1.255", "2", None], [1.255, 2, None]),
        (["1.250", "2.000"], [1.25, 2]),
        (["1,250", "2.5"], [1250, 2.5]),
        (["1.250", "2,5", None], [1250, 2.5, None]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["$1,250", "USD 3"], [1250, 3]),
        (["1\xa0234,5 zł", "12,- zł"], [1234.5, 12]),
        (["CHF 1'234.50"], [1234.5]),
        (["€1.299", "€8.50"], [1.299, 8.5]),
        (["USD 1,299"], [1299]),
        (["₹1,23,456.5"], [123456.5]),
        (["(2)", "2-", "−2", "-$2", "$-2", "($2.00)"], [-2] * 6),
        (["1,5E+02", "１２"], [150, 12]),
    ],
)
def test_numbers(values, numbers):
    assert column(values).numbers("cell").to_list() == numbers


@pytest.mark.parametrize(
    "values",
    [
        ["1,250", "3"],
        ["1.250", "3"],
        ["€1.299", "€899"],
        ["Rp 15.000", "Rp 25.000"],
        ["1,250", "2.5", "2,5"],
        ["inf"],
        ["NaN"],
        ["#N/A"],
        ["about 3"],
        ["1,2,3"],
        ["10-20"],
        ["$"],
        ["5%"],
    ],
)
def test_doubtful_numbers_are_refused(values):
    with pytest.raises(InputError, match=r"column 'cell'.*row 1"):
        column(values).numbers("cell")


def test_a_lone_point_is_doubtful_among_semicolons():
    with pytest.raises(InputError, match="thousands"):
        parse_numbers(pl.Series(["1.255", "3"]), ";")
    assert parse_numbers(pl.Series(["1.250", "3.5"]), ";").to_list() == [1.25, 3.5]


def test_mixed_currencies_are_refused():
    with pytest.raises(InputError, match=r"currencies.*row 3"):
        column(["$1", "$2", "€3"]).numbers("cell")


def test_a_refusal_lists_several_rows():
    with pytest.raises(InputError, match=r"row 2 \('x'\), row 4 \('x'\),.* and 2 more"):
        column(["1", "x"] * 10).numbers("cell")


def test_flags():
    assert column(["TRUE", "no", "1.0", "0", "", "2"]).flags("cell").to_list() == [True, False, True, False, None, True]
    with pytest.raises(InputError, match=r"row 1.*row 2"):
        column(["maybe", "0.3"]).flags("cell")


MOMENT = datetime(2024, 1, 13, 14, 5, tzinfo=UTC)
SPELLINGS = [
    "2024-01-13T14:05:00Z",
    "2024-01-13 14:05",
    "2024-01-13 19:35:00.000+05:30",
    "2024-01-13 09:05:00 -0500",
    "2024-01-14T00:05+10",
    "2024-01-13 14:05:00 UTC",
    "2024/1/13 14:05",
    "2024年1月13日 14:05",
    "13.01.2024 14:05:00",
    "13-Jan-24 14:05",
    "Sat, 13 Jan 2024 14:05:00 GMT",
    "January 13th, 2024 at 2:05 PM",
]


@pytest.mark.parametrize(
    "value",
    [
        *SPELLINGS,
        "1/13/24 2:05 pm",
        "1705154700",
        "1705154700.0",
        1705154700000,
        1705154700e6,
        1705154700 * 10**9,
        "20240113T140500Z",
        "20240113140500",
        202401131405,
        "45304.586805556",
        MOMENT.replace(tzinfo=None),
    ],
)
def test_times(value):
    assert column([value, None]).times("cell").to_list() == [MOMENT, None]


def test_one_column_may_mix_spellings_that_read_one_way():
    assert set(column(SPELLINGS).times("cell")) == {MOMENT}


@pytest.mark.parametrize(
    ("values", "time_format", "first"),
    [
        (["02/01/2024", "13/01/2024"], None, (2024, 1, 2)),
        (["02/01/2024", "01/13/2024"], None, (2024, 2, 1)),
        (["02/01/24", "28/01/24"], None, (2024, 1, 2)),
        (["02/01/2024 12:30 AM"], "day-first", (2024, 1, 2, 0, 30)),
        (["02/01/2024"], "month-first", (2024, 2, 1)),
        (["02/01/2024 08:00"], "%d/%m/%Y", (2024, 1, 2, 8)),
        (["02/01/2024"], "%m/%d/%Y", (2024, 2, 1)),
        (["02/01/2024 08:00:01.5 +0100"], "%m/%d/%Y %H:%M:%S.%f %z", (2024, 2, 1, 7, 0, 1, 500_000)),
        (["24-01-15"], "%y-%m-%d", (2024, 1, 15)),
        ([2024011509], None, (2024, 1, 15, 9)),
        (["2024-01-15 09"], "%Y-%m-%d %H", (2024, 1, 15, 9)),
        ([15012024], "%d%m%Y", (2024, 1, 15)),
        ([20240115], None, (2024, 1, 15)),
        ([date(2024, 1, 15)], None, (2024, 1, 15)),
        ([3, 0], "days", (1970, 1, 4)),
        ([3, 0], None, (1970, 1, 1, 0, 0, 3)),
    ],
)
def test_the_column_or_the_format_settles_the_order(values, time_format, first):
    assert column(values).times("cell", time_format)[0] == datetime(*first, tzinfo=UTC)


@pytest.mark.parametrize(
    ("values", "time_format", "words"),
    [
        (["02/01/2024", "03/04/2024"], None, "day-first and month-first.*--time-format"),
        (["24-01-15", "24-02-28"], None, "year-first"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], None, r"row 3 \('01/15/2024'\)"),
        (["2024-02-30", "2024-02-01 25:00", "soon"], None, "row 1.*row 2.*row 3"),
        (["2024-01-13 14:05 IST"], None, "row 1"),
        (["2024-01-13 14:05:00", "0001-01-01 00:00:00"], None, "outside the years.*row 2"),
        ([1705154700000, 1705154700000, 1705154700], None, "one unit"),
        ([1705154700, 1705154700, 1705154700000], None, "one unit"),
        (["1.70515E+12"], None, "rounded"),
        ([13012024, 1022024], None, "may be dates"),
        ([240113], None, "may be dates"),
        ([float("inf")], None, "not times"),
        (["10:30"], None, "not times"),
        (["13/01/2024"], "month-first", "row 1"),
        (["13/01/2024"], "%m/%d/%Y", "do not fit the format"),
        (["13/01/2024"], "dd/mm/yyyy", "is not a format"),
        (["13/01/2024"], "%Q", "format"),
    ],
)
def test_doubtful_times_are_refused(values, time_format, words):
    with pytest.raises(InputError, match=words):
        column(values).times("cell", time_format)


def test_a_typed_time():
    assert parse_time("2024-01-13 15:05+01:00", "%d/%m/%Y") == parse_time("1705154700") == parse_time(MOMENT) == MOMENT
    assert parse_time("02/01/2024", "%d/%m/%Y") == parse_time(date(2024, 1, 2)) == datetime(2024, 1, 2, tzinfo=UTC)
    assert parse_time("2024-01-13T14:05", "ms") == MOMENT
    for bad in ("02/01/2024", "soon", ""):
        with pytest.raises(InputError):
            parse_time(bad)


@pytest.mark.parametrize("born", ["1985", "1985-03-02"])
def test_a_date_of_birth_is_no_age(born):
    with pytest.raises(InputError, match="birth"):
        parse_ages(pl.Series([born]))


def test_ages_and_genders():
    ages = {"17": "under 18", "24.9": "18-24", "25.0": "25-34", "90": "65+", "Age 25 – 34": "25-34", "65+": "65+"}
    ages |= {"41 years": "35-44", "3": "level 3", "Unknown": None, "-1": None, "999": None, "#N/A": None}
    assert parse_ages(pl.Series(list(ages))).to_list() == list(ages.values())
    assert parse_genders(pl.Series(["Male", "m", "FEMALE", "2.0", "Non-binary", "N/A"])).to_list() == [
        *("M", "M", "F", "2", "non-binary", None)
    ]
