"""`purerec rollback`."""

import typer

from purerec.cli.plan_options import ModelPath


def rollback(model: ModelPath) -> None:
    """Go back to the model that the last fit replaced.

    A running service takes it up by itself. Run this again to undo it.
    """
    from purerec.recommender import load, storage

    storage.roll_back(model)
    typer.echo(f"{load(model)}\nRestored in {model}")
