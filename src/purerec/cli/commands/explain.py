"""`purerec explain` and `purerec costs`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from purerec.cli.configured import config_of
from purerec.cli.in_force import model_in_force
from purerec.cli.options import AsJson
from purerec.cli.plan_options import (
    ModelPath,
    OneUser,
    PlanOptions,
    QueryOptions,
    With,
    parse_names,
    with_option_groups,
)
from purerec.cli.tables import print_table
from purerec.runtime.errors import InputError
from purerec.runtime.progress import show_progress

if TYPE_CHECKING:
    from purerec.recommender import Plan


def report_rules(plan: "Plan") -> None:
    """Print the exposure prices that planning found. The costs are left out, since they need a plan for each rule."""
    for rule, share, price in zip(plan.rules.exposure, plan.pricing.shares, plan.pricing.prices, strict=True):
        typer.echo(
            f"Exposure {rule.name!r}: {share:.1%} of slots expected, with a bonus of {price:.3g} a slot", err=True
        )
    if plan.rules.names:
        typer.echo("`purerec costs MODEL --rules FILE` shows what each rule costs.", err=True)


@with_option_groups
def explain(
    ctx: typer.Context,
    model: ModelPath,
    user: OneUser,
    options: PlanOptions,
    query: QueryOptions,
    item: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Say why this item is absent. Repeat for more.")
    ] = None,
    item_columns: With = "",
    as_json: AsJson = False,
) -> None:
    """Give the reasons for each item that one user can be shown."""
    from purerec.recommender import Query

    plan = options.plan(model_in_force(model, config_of(ctx), query.log))
    layout = plan.layout(*parse_names(item_columns))
    explanation = plan.explain(Query.of([user], **query.keywords(plan.model)), item).described(layout)
    typer.echo(json.dumps(explanation.to_dict(), indent=2) if as_json else explanation)


@with_option_groups
def costs(ctx: typer.Context, model: ModelPath, options: PlanOptions, as_json: AsJson = False) -> None:
    """Show what each business rule costs in predicted earnings."""
    import polars as pl

    if options.rules is None:
        raise InputError("There are no rules to cost. Give --rules FILE.")
    with show_progress():
        plan = options.plan(model_in_force(model, config_of(ctx)))
        table = plan.costs()
    if as_json:
        typer.echo(json.dumps(table.to_dicts(), indent=2))
        return
    styles = dict.fromkeys(table.columns[1:], "{:.4g}") | dict.fromkeys(("cost", "share", "share_without"), "{:.1%}")
    shown = [pl.col(name).map_elements(style.format, pl.String) for name, style in styles.items()]
    print_table(table.with_columns(shown).rename({"price": "bonus"}))
    if plan.lift:
        typer.echo(
            f"Utility is {'added value, lift × value' if plan.adds_value else 'response × value'}. `added` is the "
            "value that a slate adds. The last two columns are a 95% interval for what the rule takes from that."
        )
