"""`purerec policy`."""

import typer

from purerec.cli.configured import config_of
from purerec.cli.in_force import model_in_force
from purerec.cli.plan_options import (
    ModelPath,
    OneUser,
    Out,
    PlanOptions,
    QueryOptions,
    With,
    parse_names,
    with_option_groups,
)
from purerec.cli.tables import write_or_print


@with_option_groups
def policy(
    ctx: typer.Context,
    model: ModelPath,
    user: OneUser,
    options: PlanOptions,
    query: QueryOptions,
    out: Out = None,
    item_columns: With = "",
) -> None:
    """List one user's candidates, each with its probability and utility."""
    plan = options.plan(model_in_force(model, config_of(ctx), query.log))
    layout = plan.layout(*parse_names(item_columns))
    write_or_print([layout.long(plan.policy(user, **query.keywords(plan.model)))], out)
