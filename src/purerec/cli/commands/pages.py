"""`purerec sort` and `purerec audience`."""

from typing import Annotated

import typer

from purerec.cli.configured import config_of
from purerec.cli.in_force import model_in_force
from purerec.cli.plan_options import (
    DrawSeed,
    ModelPath,
    OneUser,
    Out,
    QueryOptions,
    RulesFile,
    Segment,
    UseLift,
    Wide,
    With,
    parse_conditions,
    parse_names,
    parse_segment,
    reported_seed,
    with_option_groups,
)
from purerec.cli.tables import check_outputs, write_or_print, write_slates
from purerec.runtime.errors import InputError


@with_option_groups
def sort(
    ctx: typer.Context,
    model: ModelPath,
    user: OneUser,
    query: QueryOptions,
    listed: Annotated[
        list[str] | None,
        typer.Option("--item", metavar="ID|FILE", help="An item, in the shop's order, or a file of them. Repeat it."),
    ] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Sort the items that match, such as category=Tea.")
    ] = None,
    ranked: Annotated[
        bool, typer.Option("--ranked", help="The order given is one of relevance, as a search's is.")
    ] = False,
    rules: RulesFile = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same order.")] = 0,
    out: Out = None,
    item_columns: With = "",
) -> None:
    """Put a category page or a search's results in the order for one user."""
    from purerec.recommender import SlateLayout, names_a_file, read_pairs

    check_outputs(out, None)
    fitted, items = model_in_force(model, config_of(ctx), query.log), list[str]()
    for text in listed or ():
        items.extend(read_pairs(text, "items to sort")["item_id"] if names_a_file(fitted, text) else [text])
    keywords = query.keywords(fitted) | {"where": parse_conditions(where or [], "--where") or None}
    order = fitted.sort(user, items if listed else None, ranked=ranked, seed=seed, rules=rules, **keywords)
    write_or_print([SlateLayout.of([fitted.catalogue], parse_names(item_columns), 0).long(order)], out)


@with_option_groups
def audience(
    ctx: typer.Context,
    model: ModelPath,
    item: Annotated[list[str], typer.Option(metavar="ID", help="A product to tell them about. Repeat for more.")],
    n: Annotated[int, typer.Option("--n", help="How many users to tell.")],
    query: QueryOptions,
    holdout: Annotated[
        float, typer.Option(help="Also choose this share who are not told, for `purerec compare`.")
    ] = 0.0,
    segment: Segment = None,
    rules: RulesFile = None,
    lift: UseLift = True,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="When the mailing goes out. Default: now.")] = None,
    seed: DrawSeed = None,
    out: Out = None,
    wide: Wide = None,
    item_columns: With = "",
) -> None:
    """Choose the users to tell about some products."""
    from purerec.recommender import SlateLayout

    if holdout and not out:
        raise InputError("Only the log says who was held out. Give --out FILE, and --wide FILE for the mail tool.")
    check_outputs(out, wide)
    fitted = model_in_force(model, config_of(ctx), query.log)
    keywords = query.keywords(fitted) | {"segment": parse_segment(segment), "time": at}
    log = fitted.audience(item, n, holdout=holdout, seed=reported_seed(seed), rules=rules, lift=lift, **keywords)
    if (told := log.filter(~log["holdout"])["user_id"].n_unique()) < n:
        typer.echo(f"Only {told:,} users may be told.", err=True)
    shown = log if out or wide else log.select("user_id", "item_id", "response", "value", "lift")
    write_slates([shown], SlateLayout.of([fitted.catalogue], parse_names(item_columns), len(item)), out, wide)
