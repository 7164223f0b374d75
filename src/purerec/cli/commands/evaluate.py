"""`purerec evaluate`."""

from typing import Annotated

import typer

from purerec import defaults
from purerec.cli.commands.fit import FitSeed, LongShots, Means, ModelName, Objective, Repeats, Uncertainty
from purerec.cli.options import (
    AsJson,
    Columns,
    Encoding,
    Events,
    Items,
    Report,
    TimeFormat,
    Users,
    parse_columns,
    read_data,
)
from purerec.cli.plan_options import K, RulesFile
from purerec.cli.tables import print_result
from purerec.runtime.progress import show_progress, step


def evaluate(
    events: Events,
    items: Items = None,
    users: Users = None,
    column: Columns = None,
    time_format: TimeFormat = None,
    encoding: Encoding = None,
    split_at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Score from then on. Default: a long log's last 28 days.")
    ] = None,
    placement: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="home, next, basket or similar. Repeat for more. Default: all that suit the log."
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The shop's current slates, to compare with: user, item, position."),
    ] = None,
    report: Report = None,
    as_json: AsJson = False,
    k: K = defaults.K,
    rules: RulesFile = None,
    objective: Objective = None,
    seed: FitSeed = 0,
    repeats: Repeats = "auto",
    long_shots: LongShots = "auto",
    model: ModelName = "factors",
    means: Means = "item",
    uncertainty: Uncertainty = "auto",
) -> None:
    """Compare purerec with simple baselines on your own log.

    It fits on the earlier part, and scores on the rest.
    """
    from purerec.data import parse_time
    from purerec.evaluation import evaluate
    from purerec.recommender import check_model

    check_model(model)
    moment = None if split_at is None else parse_time(split_at, time_format)
    if report:
        from purerec.report import check_page_path, write_report

        check_page_path(report)
    baseline_columns = [choice for choice in column or () if choice.strip().lower().startswith("baseline.")]
    with show_progress():
        log_columns = [choice for choice in column or () if choice not in baseline_columns]
        dataset = read_data(events, items, users, log_columns, time_format, encoding=encoding)
    typer.echo(dataset.account, err=True)
    result = evaluate(
        dataset,
        split_at=moment,
        k=k,
        rules=rules,
        placement=[name.strip().lower() for names in placement or () for name in names.split(",")],
        baseline=baseline,
        columns=parse_columns(baseline_columns),
        seed=seed,
        progress=True,
        objective=objective,
        repeats=repeats,
        long_shots=long_shots,
        model=model,
        means=means,
        uncertainty=uncertainty,
    )
    print_result(result, as_json)
    if report:
        with show_progress(), step(f"Writing {report}"):
            write_report(result, report)
