"""`purerec rerank`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from purerec.cli.options import Columns, parse_columns
from purerec.cli.plan_options import (
    CallOptions,
    DrawSeed,
    ModelPath,
    Out,
    PlanOptions,
    Wide,
    With,
    parse_names,
    reported_seed,
    with_option_groups,
)
from purerec.cli.tables import check_outputs, write_slates
from purerec.runtime.errors import InputError

if TYPE_CHECKING:
    import polars as pl


@with_option_groups
def rerank(
    model: ModelPath,
    scores: Annotated[Path, typer.Argument(metavar="SCORES", help="A table of user, item and probability.")],
    options: PlanOptions,
    call: CallOptions,
    out: Out = None,
    wide: Wide = None,
    item_columns: With = "",
    column: Columns = None,
    seed: DrawSeed = None,
) -> None:
    """Draw slates from candidates that another ranker scored."""
    import polars as pl

    from purerec.recommender import Request

    check_outputs(out, wide)
    plan, chosen_seed = options.plan(model), reported_seed(seed)
    offers = _read_scores(scores, parse_columns(column))
    request = Request.of(plan.model, offers["user"], **call.keywords(plan.model))
    if len(unknown := offers["item"].filter(plan.model.catalogue.item_rows(offers["item"]) < 0)):
        count = f"{len(unknown):,} of {len(offers):,}"
        typer.echo(f"Skipped the rows with an item that the model lacks, such as {unknown[0]!r}: {count}.", err=True)

    def slate(position: int, offered: pl.DataFrame) -> pl.DataFrame:
        batch = request.batch(position, position + 1)
        listed = plan.offered(batch, offered["item"], offered["probability"], lambda keyword, item_ids: None)
        return plan.solve(*listed).slates(chosen_seed)

    slates = (slate(at, rows) for at, (_, rows) in enumerate(offers.group_by("user", maintain_order=True)))
    write_slates(slates, plan.layout(*parse_names(item_columns)), out, wide)


def _read_scores(scores: Path, columns: dict[str, str]) -> "pl.DataFrame":
    import polars as pl

    from purerec.data import ITEM_NAMES, USER_NAMES, Roles, read_table

    names = {"user": USER_NAMES["user"], "item": ITEM_NAMES["item"], "probability": ("probability response", "score")}
    table = read_table(scores, Roles(names, tuple(names), columns), what="scores")
    if table.cells.is_empty():
        raise InputError(f"{table.name} has a header and no rows. Export it again.")
    for role in names:
        table.require(role, table.blank(role), "has blanks", "Fill them in, or remove those rows.")
    probability = table.numbers("probability")
    table.require("probability", ~probability.is_between(0, 1), "holds values outside 0 to 1", "Calibrate them first.")
    return pl.DataFrame({"user": table.ids("user"), "item": table.ids("item"), "probability": probability})
