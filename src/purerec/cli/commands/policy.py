"""`purerec policy`."""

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
    model: ModelPath, user: OneUser, options: PlanOptions, query: QueryOptions, out: Out = None, item_columns: With = ""
) -> None:
    """List one user's candidates, each with its probability and utility."""
    plan = options.plan(model)
    layout = plan.layout(*parse_names(item_columns))
    write_or_print([layout.long(plan.policy(user, **query.keywords(plan.model)))], out)
