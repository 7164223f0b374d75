"""`purerec rollback`."""

from typing import Annotated

import typer

from purerec.cli.plan_options import ModelPath


def rollback(
    model: ModelPath,
    steps: Annotated[int, typer.Option(min=1, metavar="N", help="How many models to go back. Three are kept.")] = 1,
    only_list: Annotated[bool, typer.Option("--list", help="Only list the models that are kept.")] = False,
) -> None:
    """Go back to a model that a fit replaced.

    A running service takes it up by itself. Run this again, without --steps, to undo it.
    """
    from purerec.recommender import load, storage

    if only_list:
        storage.stored_bytes(model)  # It refuses a path that holds no model.
    else:
        storage.roll_back(model, steps)
        typer.echo(f"{load(model)}\nRestored in {model}\n")
    kept = [f"  --steps {number}: {line}" for number, line in enumerate(storage.earlier_models(model), 1)]
    typer.echo("\n".join(["purerec rollback can restore:", *kept]) if kept else f"{model} holds no earlier model.")
