"""`purerec recommend`."""

from pathlib import Path
from typing import Annotated

import typer

from purerec.cli.plan_options import (
    DrawSeed,
    Eta,
    Exclude,
    Explore,
    Floor,
    History,
    Influence,
    K,
    ModelPath,
    Out,
    RulesFile,
    parse_influence,
    reported_seed,
)
from purerec.cli.tables import write_or_print
from purerec.runtime.progress import show_progress


def recommend(
    model: ModelPath,
    out: Out = None,
    k: K = 10,
    user: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A user. Repeat for more. By default all.")
    ] = None,
    for_users: Annotated[Path | None, typer.Option(metavar="FILE", help="A table or list of users.")] = None,
    history: History = None,
    exclude: Exclude = None,
    rules: RulesFile = None,
    seed: DrawSeed = None,
    explore: Explore = 0.02,
    influence: Influence = "auto",
    floor: Floor = 0.0,
    eta: Eta = None,
    threads: Annotated[int | None, typer.Option(help="By default, every core that this process may use.")] = None,
) -> None:
    """Draw a slate for each user, with its exact probabilities."""
    from purerec.data import check_destination
    from purerec.recommender.model import load

    if out:
        check_destination(out)
    users = _chosen_users(user, for_users)
    with show_progress(out is not None):
        plan = load(model).plan(k, rules, explore, parse_influence(influence), floor, eta)
        write_or_print(plan.stream(users, reported_seed(seed), history=history, exclude=exclude, threads=threads), out)


def _chosen_users(named: list[str] | None, file: Path | None) -> list[str] | None:
    from purerec.data import USER_NAMES, Roles, read_table

    if file is None:
        return named
    table = read_table(file, Roles({"user": USER_NAMES["user"]}, required=("user",)), what="users")
    return [*(named or ()), *table.ids("user").drop_nulls()]
