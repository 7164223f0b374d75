"""`purerec serve`."""

from pathlib import Path
from typing import Annotated

import typer

from purerec import defaults
from purerec.cli.plan_options import Explore, Floor, Influence, ModelPath, RulesFile, UseLift, parse_influence
from purerec.runtime.extras import require_extra

DEFAULT_LOG = Path("purerec-log")
StoreUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="The store of live events: postgresql://…, or by default SQLite in the log folder."
    ),
]
FoundStore = Annotated[
    str | None, typer.Option(metavar="URL", help="The service's store, where its log folder does not lead to it.")
]


def serve(
    model: ModelPath,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 8000,
    host: Annotated[str, typer.Option(help="Any address but loopback needs an API key.")] = "127.0.0.1",
    rules: RulesFile = None,
    arms: Annotated[
        Path | None,
        typer.Option(metavar="FILE|NAME", help="Run an experiment: a TOML file of arms, recommended or within-slate."),
    ] = None,
    log: Annotated[Path, typer.Option(metavar="FOLDER", help="For slates and feedback.")] = DEFAULT_LOG,
    store: StoreUrl = None,
    k: Annotated[int, typer.Option("--k", help="Items in a slate, for a request that does not say.")] = defaults.K,
    max_k: Annotated[int, typer.Option(help="The most items that a request may ask for.")] = 100,
    explore: Explore = defaults.EXPLORE,
    influence: Influence = "auto",
    floor: Floor = 0.0,
    lift: UseLift = True,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes behind the port. One for each core.")] = 1,
    threads: Annotated[int, typer.Option(min=1, help="Threads in each worker. More suit only huge models.")] = 1,
    api_key_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="API keys, one a line. By default PUREREC_API_KEY is read.")
    ] = None,
) -> None:
    """Serve slates over HTTP, log them, and take events and changes to items.

    The model, rules and arms are reloaded when their files change.
    """
    require_extra("serve", "purerec serve")
    from purerec.recommender import PlanKeywords
    from purerec.serve import ListenConfig, ServeConfig, read_keys, run_server

    plan = PlanKeywords(explore=explore, influence=parse_influence(influence), floor=floor, lift=lift)
    config = ServeConfig(model, rules, arms, k, max_k, threads, plan)
    run_server(config, ListenConfig(host, port, read_keys(api_key_file), workers), log, store)
