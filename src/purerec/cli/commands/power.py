"""`purerec power`."""

from typing import Annotated, Any

import typer

from purerec import defaults
from purerec.cli.options import AsJson, Columns, Encoding, Events, Items, MetricName, TimeFormat, parse_columns
from purerec.cli.tables import print_result
from purerec.runtime.errors import InputError
from purerec.runtime.progress import show_progress


def power(
    events: Events,
    items: Items = None,
    lift: Annotated[str, typer.Option(metavar="SHARE", help="Rise to detect: 5% or 0.05.")] = f"{defaults.LIFT:.0%}",
    holdout: Annotated[str, typer.Option(metavar="SHARE", help="The users shown nothing.")] = f"{defaults.HOLDOUT:.0%}",
    metric: MetricName = None,
    column: Columns = None,
    time_format: TimeFormat = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Say how many users and weeks an experiment needs."""
    from purerec.data import with_encoding
    from purerec.evaluation import power

    options: dict[str, Any] = {"lift": _share("lift", lift), "holdout": _share("holdout", holdout), "metric": metric}
    log, table = with_encoding(events, encoding), with_encoding(items, encoding)
    with show_progress(not as_json):
        result = power(log, table, columns=parse_columns(column), time_format=time_format, **options)
    print_result(result, as_json)


def _share(option: str, text: str) -> float:
    """Read 5% or 0.05. A bare 5 is refused, since it could mean 5% or 500%."""
    try:
        number = float(text.strip().removesuffix("%").replace(",", "."))
    except ValueError:
        number = float("nan")
    if not (number < 1 or ("%" in text and number > 0)):
        raise InputError(f"--{option} {text!r} is not a share. Write it like 5% or 0.05.")
    return number / 100 if "%" in text else number
