"""`purerec compare`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from purerec.cli.estimate import Log, Outcomes
from purerec.cli.options import AsJson, Columns, Items, TimeFormat, parse_columns
from purerec.runtime.progress import show_progress


def compare(
    log: Log,
    outcomes: Outcomes = None,
    items: Items = None,
    metric: Annotated[
        str | None, typer.Option(help="value (the default where there are prices), margin, or clicks for any event.")
    ] = None,
    window: Annotated[
        float | None,
        typer.Option(metavar="DAYS", help="How long after assignment outcomes count. Default: to the end."),
    ] = None,
    control: Annotated[
        str | None, typer.Option(metavar="ARM", help="Take lifts over this arm, not the holdout.")
    ] = None,
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the log's latest.")] = None,
    update: Annotated[Path | None, typer.Option(metavar="MODEL", help="Store the influence in this model.")] = None,
    column: Columns = None,
    time_format: TimeFormat = None,
    as_json: AsJson = False,
) -> None:
    """Compare an experiment's arms: each one's lift, the traffic split, and the influence that they show.

    For the columns of the outcomes, use --column outcomes.ROLE=NAME.
    """
    from purerec.evaluation import compare
    from purerec.recommender import load

    model = None if update is None else load(update)
    options: dict[str, Any] = {"metric": metric, "window": window, "control": control, "experiment": experiment}
    with show_progress(not as_json):
        result = compare(log, outcomes, items=items, columns=parse_columns(column), time_format=time_format, **options)
    typer.echo(json.dumps(result.to_dict(), indent=2) if as_json else str(result))
    if model is not None and update is not None:
        model = result.update(model)
        model.save(update)
        typer.echo(f"{update} now uses influence {model.influence:.2f}.", err=True)
