"""`purerec explain` and `purerec costs`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from purerec.cli.options import AsJson
from purerec.cli.plan_options import (
    Eta,
    Exclude,
    Explore,
    Floor,
    History,
    Influence,
    K,
    ModelPath,
    OneUser,
    RulesFile,
    parse_influence,
)
from purerec.cli.tables import print_table
from purerec.runtime.progress import show_progress

if TYPE_CHECKING:
    from purerec.recommender import Plan


def report_rules(plan: "Plan") -> None:
    """What making the plan found out already. Costs take a further plan for each rule."""
    for rule, share, price in zip(plan.rules.exposure, plan.pricing.shares, plan.pricing.prices, strict=True):
        typer.echo(f"Exposure {rule.name!r}: {share:.1%} of slots expected, at a price of {price:.3g} a slot", err=True)
    if plan.rules.names:
        typer.echo("`purerec costs MODEL --rules FILE` shows what each rule costs.", err=True)


def explain(
    model: ModelPath,
    user: OneUser,
    item: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Say why this item is absent. Repeat for more.")
    ] = None,
    k: K = 10,
    history: History = None,
    exclude: Exclude = None,
    rules: RulesFile = None,
    explore: Explore = 0.02,
    influence: Influence = "auto",
    floor: Floor = 0.0,
    eta: Eta = None,
    as_json: AsJson = False,
) -> None:
    """Give the reasons for each item that one user can be shown."""
    from purerec.recommender import load

    plan = load(model).plan(k, rules, explore, parse_influence(influence), floor, eta)
    explanation = plan.explain(user, item, history=history, exclude=exclude)
    typer.echo(json.dumps(explanation.to_dict(), indent=2) if as_json else explanation)


def costs(
    model: ModelPath,
    rules: Annotated[Path, typer.Option(metavar="FILE", help="Business rules, in TOML.")],
    k: K = 10,
    explore: Explore = 0.02,
    influence: Influence = "auto",
    floor: Floor = 0.0,
    eta: Eta = None,
    as_json: AsJson = False,
) -> None:
    """Show what each business rule costs: a slate's predicted utility with and without it."""
    import polars as pl

    from purerec.recommender import load

    with show_progress():
        table = load(model).plan(k, rules, explore, parse_influence(influence), floor, eta).costs()
    if as_json:
        typer.echo(json.dumps(table.to_dicts(), indent=2))
        return
    styles = dict.fromkeys(table.columns[1:], "{:.4g}") | dict.fromkeys(("cost", "share", "share_without"), "{:.1%}")
    shown = [pl.col(name).map_elements(style.format, pl.String) for name, style in styles.items()]
    print_table(table.with_columns(shown))
