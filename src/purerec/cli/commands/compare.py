"""`purerec compare`."""

from typing import Annotated, Any

import typer

from purerec.cli.commands.serve import FoundStore
from purerec.cli.options import (
    AsJson,
    Columns,
    Encoding,
    Items,
    Log,
    MetricName,
    Outcomes,
    Report,
    TimeFormat,
    TimeZone,
    parse_columns,
)
from purerec.cli.tables import print_result
from purerec.runtime.progress import show_progress


def compare(
    log: Log,
    outcomes: Outcomes = None,
    earlier: Annotated[
        list[str] | None,
        typer.Option(metavar="EVENTS", help="Events from before the experiment, for narrower intervals."),
    ] = None,
    items: Items = None,
    metric: MetricName = None,
    window: Annotated[
        float | None,
        typer.Option(
            metavar="DAYS", help="How long outcomes count. Default: the days that a quarter of users have had."
        ),
    ] = None,
    control: Annotated[
        str | None, typer.Option(metavar="ARM", help="Take lifts over this arm, not the holdout.")
    ] = None,
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the log's latest.")] = None,
    report: Report = None,
    store: FoundStore = None,
    column: Columns = None,
    time_format: TimeFormat = None,
    encoding: Encoding = None,
    time_zone: TimeZone = None,
    as_json: AsJson = False,
) -> None:
    """Say what the slates added to sales in an experiment.

    It gives each arm's lift and checks the traffic split.
    For the columns of the outcomes, use --column outcomes.ROLE=NAME.
    """
    from purerec.data import with_encoding
    from purerec.evaluation import compare

    if report:
        from purerec.report import check_page_path, write_report

        check_page_path(report)
    options: dict[str, Any] = {"metric": metric, "window": window, "control": control, "experiment": experiment}
    options |= {"time_zone": time_zone, "store": store}
    files = {"outcomes": outcomes, "earlier": earlier, "items": items}
    options |= {name: with_encoding(given or None, encoding) for name, given in files.items()}
    with show_progress(not as_json):
        result = compare(log, columns=parse_columns(column), time_format=time_format, **options)
    print_result(result, as_json)
    if report:
        write_report(result, report)
