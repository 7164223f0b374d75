"""`purerec estimate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from purerec.cli.commands.serve import FoundStore
from purerec.cli.options import AsJson, Columns, Encoding, Items, Log, Outcomes, TimeFormat, TimeZone, parse_columns
from purerec.cli.tables import print_result
from purerec.runtime.progress import show_progress


def estimate(
    log: Log,
    target: Annotated[
        Path, typer.Option(metavar="MODEL|FILE", help="A model, or a table of item, probability, user and position.")
    ],
    outcomes: Outcomes = None,
    items: Items = None,
    metric: Annotated[str | None, typer.Option(help="clicks (the default), value or margin.")] = None,
    window: Annotated[
        float | None, typer.Option(metavar="DAYS", help="How long outcomes count. Default: the model's horizon, or 7.")
    ] = None,
    clip: Annotated[float | None, typer.Option(metavar="WEIGHT", help="Cap the weights, at the price of bias.")] = None,
    k: Annotated[int | None, typer.Option("--k", help="A model's slate size. Default: the log's.")] = None,
    rules: Annotated[Path | None, typer.Option(metavar="FILE", help="A model's rules.")] = None,
    explore: Annotated[float | None, typer.Option(help="A model's explore, as for recommend.")] = None,
    influence: Annotated[float | None, typer.Option(help="A model's influence. Default: auto.")] = None,
    lift: Annotated[bool | None, typer.Option("--lift/--no-lift", help="A model's ranking, as for recommend.")] = None,
    placement: Annotated[
        str | None, typer.Option(help="Judge only this placement's slates. Default: each in its own.")
    ] = None,
    store: FoundStore = None,
    column: Columns = None,
    time_format: TimeFormat = None,
    encoding: Encoding = None,
    time_zone: TimeZone = None,
    as_json: AsJson = False,
) -> None:
    """Estimate what a model would have earned on logged traffic.

    For the columns of the other tables, use --column target.ROLE=NAME or --column outcomes.ROLE=NAME.
    """
    from purerec.data import with_encoding
    from purerec.evaluation import estimate

    options: dict[str, Any] = {
        "outcomes": with_encoding(outcomes or None, encoding),
        "items": with_encoding(items, encoding),
        "metric": metric,
        "window": window,
        "clip": clip,
        "time_format": time_format,
        "time_zone": time_zone,
        "store": store,
    }
    options |= {
        "k": k,
        "rules": rules,
        "explore": explore,
        "influence": influence,
        "lift": lift,
        "placement": placement,
    }
    given = {name: value for name, value in options.items() if value is not None}
    with show_progress(not as_json):
        result = estimate(log, target, columns=parse_columns(column), **given)
    print_result(result, as_json)
