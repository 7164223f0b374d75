"""`purerec recommend`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from purerec.cli.commands.explain import report_rules
from purerec.cli.configured import add_sources, config_of
from purerec.cli.in_force import model_in_force
from purerec.cli.options import Columns, Encoding, Items, Memory, TimeFormat, Users, parse_columns
from purerec.cli.plan_options import (
    DrawSeed,
    ModelPath,
    Out,
    PlanOptions,
    QueryOptions,
    Segment,
    Wide,
    With,
    parse_names,
    parse_segment,
    reported_seed,
    with_option_groups,
)
from purerec.cli.tables import check_outputs, write_slates
from purerec.runtime.errors import InputError
from purerec.runtime.extras import require_extra
from purerec.runtime.progress import show_progress

if TYPE_CHECKING:
    import polars as pl

    from purerec.recommender import Experiment, FittedModel, Job, Page, Plan, Query


@with_option_groups
def recommend(
    ctx: typer.Context,
    model: ModelPath,
    options: PlanOptions,
    query: QueryOptions,
    out: Out = None,
    wide: Wide = None,
    item_columns: With = "",
    user: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A user. Repeat for more. By default all.")
    ] = None,
    for_users: Annotated[Path | None, typer.Option(metavar="FILE", help="A table or list of users.")] = None,
    blocks: Annotated[
        str, typer.Option(metavar="NAMES", help="Fill these blocks, such as for-you,new-in, with no product twice.")
    ] = "",
    segment: Segment = None,
    seed: DrawSeed = None,
    arms: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE|NAME",
            help="Run an experiment: a file, recommended (10% see nothing) or within-slate.",
        ),
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="With --arms: when the slates go out. Default: now.")
    ] = None,
    events: Annotated[
        list[str] | None,
        typer.Option(
            "--events",
            metavar="LOG",
            help="Give every user of this log a slate, also those whom the fit did not sample. Repeat it for parts. "
            "--items, --users, --column, --time-format and --encoding are then as for fit.",
        ),
    ] = None,
    items: Items = None,
    users: Users = None,
    column: Columns = None,
    time_format: TimeFormat = None,
    encoding: Encoding = None,
    memory: Memory = None,
    threads: Annotated[int | None, typer.Option(help="By default, every core that this process may use.")] = None,
    engine: Annotated[Literal["local", "ray"], typer.Option(help="Where to run. The rows are the same.")] = "local",
    ray_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT|auto", help="A Ray cluster to join. By default one is started.")
    ] = None,
) -> None:
    """Choose each user's items, with their exact chances of being shown."""
    from purerec import batch
    from purerec.recommender import RECOMMENDED, WITHIN_SLATE, Experiment, Page, Plan, Query

    if at is not None and arms is None:
        raise InputError("--at dates an experiment's log. Give --arms too, or leave it out.")
    if ray_address and engine != "ray":
        raise InputError("--ray-address is for the Ray engine. Add --engine ray, or leave it out.")
    if engine == "ray":
        require_extra("scale", "The Ray engine")  # It says so before a large log is sorted.
    if arms and wide and not out:
        raise InputError("--wide has no propensities, so the experiment's log would be lost. Give --out FILE too.")
    check_outputs(out, wide)
    chosen = _chosen_users(user, for_users)
    with show_progress(bool(out or wide)):
        source: Plan | Experiment | Page
        fitted = model_in_force(model, config_of(ctx), query.log)
        if blocks:
            source = Page(fitted, [name.strip() for name in parse_names(blocks)], arms, options.k, **options.keywords())
        elif arms is None:
            report_rules(source := options.plan(fitted))
        else:
            source = Experiment(fitted, arms, options.slots, **options.keywords())
            if source.arms in (RECOMMENDED, WITHIN_SLATE):
                typer.echo(source.describe_cost(), err=True)
        layout, keywords = source.layout(*parse_names(item_columns)), query.keywords(source.model)
        asked = Query.of(chosen, reported_seed(seed), **(keywords | {"time": at, "segment": parse_segment(segment)}))
        if events or _lacks_users(source.model, asked):
            job = _log_job(ctx, source, asked, memory)
        elif items or users or column or time_format or encoding:
            raise InputError("--items, --users, --column, --time-format and --encoding go with --events LOG.")
        else:
            job = source.job(asked)
        if engine == "local":
            write_slates(job.run(threads), layout, out, wide)
        else:
            with batch.cluster(ray_address, cpus=threads, job=job):
                write_slates(batch.stream(job), layout, out, wide)


def _lacks_users(model: "FittedModel", query: "Query") -> bool:
    """Whether the query is for users whom the fit did not sample, and says nothing of them itself."""
    from purerec.data import as_ids

    if model.sample is None or query.history is not None or query.context is not None:
        return False
    return query.user is None or not model.sample.holds(as_ids(query.user)).all()


def _log_job(
    ctx: typer.Context, source: "Plan | Experiment | Page", query: "Query", memory: str | None
) -> "Job[pl.DataFrame]":
    from purerec import batch

    if config := config_of(ctx):
        add_sources(ctx, config)
    events, items, users, column = (ctx.params[name] for name in ("events", "items", "users", "column"))
    if not events:
        raise InputError(
            f"The model learnt from {source.model.sample}. The other users' slates need their histories: give the log "
            "with --events LOG."
        )
    reading = {name: ctx.params[name] for name in ("time_format", "encoding")}
    return batch.log_job(
        source, list(events), items, users, query=query, columns=parse_columns(column), memory=memory, **reading
    )


def _chosen_users(named: list[str] | None, file: Path | None) -> list[str] | None:
    from purerec.data import USER_NAMES, Roles, read_table

    if file is None:
        return named
    table = read_table(file, Roles({"user": USER_NAMES["user"]}, required=("user",)), what="users")
    return [*(named or ()), *table.texts("user").drop_nulls()]
