"""The options that several commands share for reading data and reporting results."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from purerec.runtime.errors import InputError

if TYPE_CHECKING:
    from purerec.data import Budget, Dataset

_FORMATS = "CSV, TSV, Parquet, JSON Lines or xlsx, also gzipped or zipped"

# Sources are text, since a Path would mangle a URL.
EVENTS = typer.Argument(
    metavar="EVENTS...",
    help=f"The log, one row an event: {_FORMATS}. Also several files, a pattern, a folder, https://..., s3://... or "
    "postgresql://...?table=NAME.",
)
Events = Annotated[list[str], EVENTS]
Items = Annotated[
    str | None, typer.Option("--items", metavar="FILE", help="A table of items: category, price, cost and more.")
]
Users = Annotated[str | None, typer.Option("--users", metavar="FILE", help="A table of users: age, gender or group.")]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="ROLE=NAME",
        help="A role's column, by header or by number from 1, such as user=client or item=2. ROLE= uses none. "
        "Repeat for more roles.",
    ),
]
TimeFormat = Annotated[
    str | None,
    typer.Option(
        "--time-format",
        metavar="FORMAT",
        help="day-first, month-first, a format such as '%d/%m/%Y %H:%M', or a unit: days, s, ms, us, ns.",
    ),
]
Encoding = Annotated[
    str | None,
    typer.Option(
        "--encoding",
        metavar="NAME",
        help="Of the text files that are not Unicode, such as cp1250, shift_jis or gbk. Default: Windows-1252.",
    ),
]
Memory = Annotated[
    str | None,
    typer.Option(metavar="8GB", help="The most memory to use. By default 80% of the machine's or the container's."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Log = Annotated[str, typer.Argument(metavar="LOG", help="A log of what was shown: a file, or the service's folder.")]
Outcomes = Annotated[
    list[str] | None,
    typer.Option("--outcomes", metavar="EVENTS", help="The shop's events, to join to the log. Repeat it for parts."),
]
TimeZone = Annotated[
    str | None, typer.Option("--time-zone", metavar="ZONE", help="For times that have no zone, such as Europe/Paris.")
]
MetricName = Annotated[
    str | None, typer.Option(help="value (the default where there are prices), margin, or clicks for any event.")
]
Report = Annotated[Path | None, typer.Option("--report", metavar="FILE", help="Write an HTML report, with plots.")]


def parse_columns(choices: list[str] | None) -> dict[str, str]:
    """The `--column` options as the `columns=` of the Python API."""
    columns: dict[str, str] = {}
    for choice in choices or ():
        role, sign, name = (part.strip() for part in choice.partition("="))
        if not role or not sign:
            raise InputError(f"--column {choice!r} must be ROLE=NAME or ROLE=NUMBER, such as --column user=client.")
        if columns.setdefault(role.lower(), name) != name:
            raise InputError(f"--column gives the role {role!r} twice. Keep one.")
    return columns


def read_data(
    events: list[str] | None,
    items: Items,
    users: Users,
    column: Columns,
    time_format: TimeFormat,
    *,
    encoding: Encoding = None,
    may_be_empty: bool = False,
    budget: "Budget | None" = None,
) -> "Dataset":
    from purerec.data import read_dataset

    return read_dataset(
        events,
        items,
        users,
        columns=parse_columns(column),
        time_format=time_format,
        encoding=encoding,
        may_be_empty=may_be_empty,
        budget=budget,
    )
