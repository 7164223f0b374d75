"""`purerec rerank`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from purerec.cli.configured import config_of
from purerec.cli.in_force import model_in_force
from purerec.cli.options import Columns, parse_columns
from purerec.cli.plan_options import (
    DrawSeed,
    ModelPath,
    Out,
    PlanOptions,
    QueryOptions,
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
    ctx: typer.Context,
    model: ModelPath,
    scores: Annotated[Path, typer.Argument(metavar="SCORES", help="A table of user, item and probability.")],
    options: PlanOptions,
    query: QueryOptions,
    out: Out = None,
    wide: Wide = None,
    item_columns: With = "",
    column: Columns = None,
    seed: DrawSeed = None,
) -> None:
    """Draw slates from candidates that another ranker scored."""
    from purerec.recommender import Query

    check_outputs(out, wide)
    plan, chosen_seed = options.plan(model_in_force(model, config_of(ctx), query.log)), reported_seed(seed)
    candidates = _read_scores(scores, parse_columns(column))
    if len(unknown := candidates["item_id"].filter(plan.model.catalogue.item_rows(candidates["item_id"]) < 0)):
        count = f"{len(unknown):,} of {len(candidates):,}"
        typer.echo(f"Skipped the rows with an item that the model lacks, such as {unknown[0]!r}: {count}.", err=True)
    users, known = (
        candidates["user_id"].unique(maintain_order=True),
        candidates.filter(~candidates["item_id"].is_in(unknown.implode())),
    )
    slates = plan.stream(Query(users, items=known), chosen_seed, **query.keywords(plan.model))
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
    return pl.DataFrame({"user_id": table.ids("user"), "item_id": table.ids("item"), "probability": probability})
