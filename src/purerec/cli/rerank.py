"""`purerec rerank`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from purerec.cli.options import Columns, parse_columns
from purerec.cli.plan_options import DrawSeed, Exclude, ModelPath, Out, PlanOptions, reported_seed, with_option_groups
from purerec.cli.tables import write_or_print
from purerec.runtime.errors import InputError

if TYPE_CHECKING:
    import polars as pl


@with_option_groups
def rerank(
    model: ModelPath,
    scores: Annotated[Path, typer.Argument(metavar="SCORES", help="A table of user, item and probability.")],
    options: PlanOptions,
    out: Out = None,
    column: Columns = None,
    exclude: Exclude = None,
    seed: DrawSeed = None,
) -> None:
    """Draw slates from candidates that another ranker scored."""
    plan = options.plan(model)
    chosen_seed = reported_seed(seed)
    scored = _by_user(scores, parse_columns(column))
    write_or_print((plan.rerank(*offer, chosen_seed, exclude=exclude) for offer in scored), out)


def _by_user(scores: Path, columns: dict[str, str]) -> Iterator[tuple[str, "pl.Series", "pl.Series"]]:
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
    rows = pl.DataFrame({"user": table.ids("user"), "item": table.ids("item"), "probability": probability})
    for (user,), offered in rows.group_by("user", maintain_order=True):
        yield str(user), offered["item"], offered["probability"]
