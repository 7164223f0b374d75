"""The `purerec` command."""

import sys

import typer

from purerec.cli.inspect import inspect
from purerec.runtime.errors import PurerecError

app = typer.Typer(
    help="Decide what a platform shows: from a shop's log to slates with exact probabilities.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _commands() -> None:
    pass


app.command()(inspect)


def main() -> None:
    try:
        app()
    except (PurerecError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
