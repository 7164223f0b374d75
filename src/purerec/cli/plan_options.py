"""The options of every command that makes a plan from a saved model."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from purerec.runtime.errors import InputError

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="The folder that `purerec fit` wrote.")]
OneUser = Annotated[str, typer.Option("--user", metavar="ID", help="The user.")]
K = Annotated[int, typer.Option("--k", help="Items in a slate.")]
RulesFile = Annotated[Path | None, typer.Option("--rules", metavar="FILE", help="Business rules, in TOML.")]
Explore = Annotated[float, typer.Option(help="The share of the top k's predicted utility to give up for variety.")]
Influence = Annotated[str, typer.Option(metavar="auto|0..1", help="How much of the display effect to count on.")]
Floor = Annotated[float, typer.Option(help="The least propensity of every candidate.")]
Eta = Annotated[float | None, typer.Option(help="The paper's smoothing weight, in place of --explore.")]
DrawSeed = Annotated[int | None, typer.Option("--seed", help="Repeat a draw. By default a fresh seed is reported.")]
History = Annotated[Path | None, typer.Option(metavar="FILE", help="Events that the fit did not see.")]
Exclude = Annotated[list[str] | None, typer.Option(metavar="ITEM", help="Keep an item out. Repeat for more.")]
Out = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A .csv, .parquet or .jsonl file. By default a table is printed.")
]


def parse_influence(text: str) -> float | Literal["auto"]:
    try:
        return "auto" if text.lower() == "auto" else float(text)
    except ValueError:
        raise InputError(f"--influence must be auto or a number from 0 to 1, not {text!r}.") from None


def reported_seed(seed: int | None) -> int:
    from purerec.recommender import fresh_seed

    if seed is None:
        seed = fresh_seed()
        typer.echo(f"Drawing with --seed {seed}", err=True)
    return seed
