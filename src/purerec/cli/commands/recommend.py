"""`purerec recommend`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from purerec.cli.commands.explain import report_rules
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
from purerec.runtime.progress import show_progress


@with_option_groups
def recommend(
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
    threads: Annotated[int | None, typer.Option(help="By default, every core that this process may use.")] = None,
    engine: Annotated[Literal["local", "ray"], typer.Option(help="Where to run. The rows are the same.")] = "local",
    ray_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT|auto", help="A Ray cluster to join. By default one is started.")
    ] = None,
) -> None:
    """Choose each user's items, with their exact chances of being shown."""
    from purerec import batch
    from purerec.recommender import RECOMMENDED, WITHIN_SLATE, Experiment, Page, Plan, load

    if at is not None and arms is None:
        raise InputError("--at dates an experiment's log. Give --arms too, or leave it out.")
    if ray_address and engine != "ray":
        raise InputError("--ray-address is for the Ray engine. Add --engine ray, or leave it out.")
    if arms and wide and not out:
        raise InputError("--wide has no propensities, so the experiment's log would be lost. Give --out FILE too.")
    check_outputs(out, wide)
    users = _chosen_users(user, for_users)
    with show_progress(bool(out or wide)):
        source: Plan | Experiment | Page
        if blocks:
            source = Page(
                load(model), [name.strip() for name in parse_names(blocks)], arms, options.k, **options.keywords()
            )
        elif arms is None:
            report_rules(source := options.plan(model))
        else:
            source = Experiment(load(model), arms, options.slots, **options.keywords())
            if source.arms in (RECOMMENDED, WITHIN_SLATE):
                typer.echo(source.describe_cost(), err=True)
        layout, keywords = source.layout(*parse_names(item_columns)), query.keywords(source.model)
        job = source.job(users, reported_seed(seed), **(keywords | {"time": at, "segment": parse_segment(segment)}))
        if engine == "local":
            write_slates(job.run(threads), layout, out, wide)
        else:
            with batch.cluster(ray_address, cpus=threads):
                write_slates(batch.stream(job), layout, out, wide)


def _chosen_users(named: list[str] | None, file: Path | None) -> list[str] | None:
    from purerec.data import USER_NAMES, Roles, read_table

    if file is None:
        return named
    table = read_table(file, Roles({"user": USER_NAMES["user"]}, required=("user",)), what="users")
    return [*(named or ()), *table.texts("user").drop_nulls()]
