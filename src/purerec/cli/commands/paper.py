"""`purerec paper`."""

from pathlib import Path
from typing import Annotated

import typer

from purerec.cli.commands.fit import FitSeed, Means
from purerec.cli.options import Columns, Encoding, Items, TimeFormat, Users, read_data
from purerec.runtime.errors import InputError
from purerec.runtime.extras import require_extra
from purerec.runtime.progress import show_progress


def paper(
    events: Annotated[
        str | None, typer.Argument(metavar="[EVENTS]", help="Your own log. By default, Complete Journey.")
    ] = None,
    items: Items = None,
    users: Users = None,
    column: Columns = None,
    time_format: TimeFormat = None,
    encoding: Encoding = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For paper.html and results.json.")] = Path("purerec-paper"),
    seed: FitSeed = 0,
    means: Means = "item",
) -> None:
    """Run the paper's experiments, and report its tables and figures beside ours."""
    if events is None and (items or users or column or time_format):
        raise InputError("--items, --users, --column and --time-format describe your own log. Give its EVENTS too.")
    require_extra("neural", "Reproducing the paper")
    from purerec.data import without_secrets
    from purerec.data.journey import CREDIT, load_journey, load_store_displays
    from purerec.paper.experiments import run_experiments
    from purerec.paper.findings import check_claims
    from purerec.paper.report import REPORT, RESULTS, prepare_folder, write_results

    with show_progress():
        dataset = (
            read_data([events], items, users, column, time_format, encoding=encoding) if events else load_journey()
        )
    source, credit = (Path(without_secrets(events)).name, "") if events else ("Complete Journey", CREDIT)
    typer.echo(credit or dataset.account, err=True)
    prepare_folder(out)
    with show_progress():
        results = run_experiments(
            dataset, seed, cell_means=means == "cell", displays=None if events else load_store_displays()
        )
    write_results(results, out, source, credit)
    for finding in check_claims(results):
        verdict = "holds  " if finding.agrees else "DIFFERS"
        typer.echo(
            f"{verdict}  {finding.place}. {finding.claim}\n         paper: {finding.paper} | ours: {finding.ours}"
        )
    typer.echo(f"Wrote {out / REPORT} and {out / RESULTS}")
