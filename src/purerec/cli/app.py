"""The `purerec` command."""

import gc
import io
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer.core import TyperGroup

from purerec import __version__
from purerec.cli.commands.compare import compare
from purerec.cli.commands.demo import demo
from purerec.cli.commands.estimate import estimate
from purerec.cli.commands.evaluate import evaluate
from purerec.cli.commands.explain import costs, explain
from purerec.cli.commands.fit import fit
from purerec.cli.commands.forget import forget
from purerec.cli.commands.housekeeping import backup, compact, restore
from purerec.cli.commands.init import init
from purerec.cli.commands.inspect import inspect
from purerec.cli.commands.pages import audience, sort
from purerec.cli.commands.paper import paper
from purerec.cli.commands.policy import policy
from purerec.cli.commands.power import power
from purerec.cli.commands.recommend import recommend
from purerec.cli.commands.rerank import rerank
from purerec.cli.commands.rollback import rollback
from purerec.cli.commands.serve import serve
from purerec.cli.commands.up import sync, up
from purerec.cli.configured import CONFIG_PATH, ConfiguredCommand
from purerec.runtime.errors import PurerecError


def _without_typed_secrets(message: str) -> str:
    """Remove passwords from an error message that quotes a URL from the command line."""
    for argument in sys.argv[1:]:
        value = argument.partition("=")[2] if argument.startswith("--") else argument
        if ":/" in value:
            from purerec.data import without_secrets

            for written in (value, str(Path(value))):
                message = message.replace(written, without_secrets(value))
    return message


class _Commands(TyperGroup):
    def invoke(self, ctx: typer.Context) -> object:  # type: ignore[override]
        try:
            return super().invoke(ctx)
        except typer.TyperException as error:
            error.message = _without_typed_secrets(error.message)
            raise


app = typer.Typer(
    cls=_Commands,
    help="Choose the products that a shop shows, from its orders. A slate is the list shown to one user.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"purerec {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    ctx: typer.Context,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", envvar="PUREREC_CONFIG", help="Where the commands' defaults are. Default: purerec.toml."
        ),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    ctx.meta[CONFIG_PATH] = config


for _command in (
    demo,
    init,
    up,
    inspect,
    fit,
    recommend,
    policy,
    sort,
    audience,
    rerank,
    explain,
    costs,
    evaluate,
    estimate,
    compare,
    power,
    paper,
    serve,
    sync,
    rollback,
    forget,
    compact,
    backup,
    restore,
):
    app.command(cls=ConfiguredCommand)(_command)


def prepare_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A legacy console lacks most characters.
            stream.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *where, **source: f"warning: {message}\n"


def main() -> None:
    prepare_output()
    try:
        app()
    except (PurerecError, OSError) as error:
        print(f"error: {_without_typed_secrets(str(error))}", file=sys.stderr)
        sys.exit(2)
    finally:
        # On its way out, Python would search all of Numba for garbage several times. Once is enough.
        gc.collect()
        gc.freeze()
