"""`purerec serve`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from purerec import defaults
from purerec.cli.configured import config_of, shop_source
from purerec.cli.plan_options import (
    Explore,
    Floor,
    Influence,
    ModelPath,
    RulesFile,
    UseLift,
    parse_influence,
    with_option_groups,
)
from purerec.config import parse_origin
from purerec.runtime.extras import require_extra

DEFAULT_LOG = Path(defaults.LOG)
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
StoreUrl = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="The store of live events: postgresql://…, or by default SQLite in the log folder."
    ),
]
FoundStore = Annotated[
    str | None, typer.Option(metavar="URL", help="The service's store, where its log folder does not lead to it.")
]


@dataclass(frozen=True)
class ServeOptions:
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 8000
    host: Annotated[str, typer.Option(help="Any address but loopback needs an API key.")] = "127.0.0.1"
    origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="A site whose pages may show slates. Repeat for more.")
    ] = None
    public_column: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A further item column for those pages. Repeat for more.")
    ] = None
    rules: RulesFile = None
    arms: Annotated[
        Path | None,
        typer.Option(metavar="FILE|NAME", help="Run an experiment: a TOML file of arms, recommended or within-slate."),
    ] = None
    log: Annotated[Path, typer.Option(metavar="FOLDER", help="For slates and feedback.")] = DEFAULT_LOG
    store: StoreUrl = None
    k: Annotated[int, typer.Option("--k", help="Items in a slate, for a request that does not say.")] = defaults.K
    max_k: Annotated[int, typer.Option(help="The most items that a request may ask for.")] = 100
    explore: Explore = defaults.EXPLORE
    influence: Influence = "auto"
    floor: Floor = 0.0
    lift: UseLift = True
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes behind the port. One for each core.")] = 1
    threads: Annotated[int, typer.Option(min=1, help="Threads in each worker. More suit only huge models.")] = 1
    keep_alive: Annotated[
        int, typer.Option(min=1, metavar="SECONDS", help="For idle connections. Keep it above a load balancer's.")
    ] = defaults.KEEP_ALIVE_SECONDS
    currency: Annotated[
        str | None, typer.Option(metavar="CODE", help="For the console's amounts, if the catalogue names none.")
    ] = None
    api_key_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="API keys, one a line. By default PUREREC_API_KEY is read.")
    ] = None

    def serve(self, ctx: typer.Context, model: Path, on_bound: Callable[[int], None] | None = None) -> None:
        require_extra("serve", f"purerec {ctx.info_name}")
        from purerec.recommender import PlanKeywords
        from purerec.serve import ListenConfig, ServeConfig, own_key_file, read_console_keys, read_keys, run_server

        influence, file = parse_influence(self.influence), config_of(ctx)
        config = ServeConfig(
            model,
            rules=self.rules,
            arms=self.arms,
            k=self.k,
            max_k=self.max_k,
            threads=self.threads,
            plan=PlanKeywords(explore=self.explore, influence=influence, floor=self.floor, lift=self.lift),
            currency=self.currency,
            shop=shop_source(file) if file else None,
        )
        origins = tuple(map(parse_origin, self.origin or ()))
        keys, own_key = read_keys(self.api_key_file), None
        # A proxy that lets browsers or webhooks in lets everyone in, though the server listens only on loopback.
        if not keys and (config.shop or any(urlsplit(origin).hostname not in _THIS_MACHINE for origin in origins)):
            keys = read_keys(own_key := own_key_file(self.log))

        def before_serving(port: int) -> None:
            if on_bound:
                on_bound(port)
            if own_key:
                typer.echo(f"The key for the console and the API is in {own_key}", err=True)

        listen = ListenConfig(
            self.host,
            self.port,
            keys,
            self.workers,
            console_keys=read_console_keys(keys),
            origins=origins,
            public_columns=tuple(self.public_column or ()),
            keep_alive=self.keep_alive,
        )
        run_server(config, listen, self.log, self.store, before_serving)


@with_option_groups
def serve(ctx: typer.Context, model: ModelPath, options: ServeOptions) -> None:
    """Serve slates over HTTP, log them, and take events and changes to items.

    The model, rules and arms are reloaded when their files change.
    """
    options.serve(ctx, model)
