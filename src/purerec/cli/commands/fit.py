"""`purerec fit`."""

import time
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from purerec.cli.commands.serve import FoundStore
from purerec.cli.options import EVENTS, Columns, Encoding, Items, Memory, TimeFormat, Users, read_data
from purerec.cli.tables import print_table
from purerec.runtime.errors import ModelError
from purerec.runtime.progress import show_progress, step

if TYPE_CHECKING:
    from purerec.data import Dataset
    from purerec.recommender import Model

_NAMED_ITEMS = 5  # for each placement
_MOST_SHOWN_NOTE = (
    "These items fill the most slates. To keep one out, use the rule exclude_items or exclude_categories."
)
_SAMPLE_NOTE = (
    "For everyone's slates, run `purerec recommend --events LOG`. The service knows the other users only by the events "
    "that it has collected, and by a request's history."
)

Objective = Annotated[
    Literal["engagement", "revenue", "margin"] | None,
    typer.Option(help="What to maximise. By default revenue where prices are known, else engagement."),
]
Log = Annotated[
    list[str] | None,
    typer.Option(
        "--log", metavar="LOG", help="The service's folder or a slate log, for its events and lift. Repeat for more."
    ),
]
FitSeed = Annotated[int, typer.Option("--seed", help="The same data and seed give the same model.")]
Repeats = Annotated[
    Literal["auto", "allow", "exclude"],
    typer.Option(help="Show users their own items again? By default, where the log shows them coming back."),
]
LongShots = Annotated[
    Literal["auto", "allow"],
    typer.Option(help="allow: count a dear item's whole value, however small its chance. By default, as validated."),
]
ModelName = Annotated[
    Literal["factors", "towers", "towers-mlp"],
    typer.Option("--model", help="The embeddings: ALS, or neural towers, which need the [neural] extra."),
]
Means = Annotated[
    Literal["item", "cell"], typer.Option(help="For the display effect: an item's own vector, or its category's mean.")
]
Uncertainty = Annotated[
    Literal["auto", "user", "group"],
    typer.Option(help="user or auto: take users to be surer of what they often buy. group: do not."),
]


def _own(what: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="FILE", help=f"Your own model's {what}: a table with an id column, .npz or .npy.")


def fit(
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder to save to. Its measured lift is kept.")],
    events: Annotated[list[str] | None, EVENTS] = None,
    items: Items = None,
    users: Users = None,
    log: Log = None,
    store: FoundStore = None,
    column: Columns = None,
    time_format: TimeFormat = None,
    encoding: Encoding = None,
    objective: Objective = None,
    seed: FitSeed = 0,
    repeats: Repeats = "auto",
    long_shots: LongShots = "auto",
    model: ModelName = "factors",
    means: Means = "item",
    uncertainty: Uncertainty = "auto",
    user_embeddings: Annotated[Path | None, _own("user vectors")] = None,
    item_embeddings: Annotated[Path | None, _own("item vectors")] = None,
    covariances: Annotated[Path | None, _own("covariances, by item or category")] = None,
    memory: Memory = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the model even if the new data looks wrong.")] = False,
) -> None:
    """Fit a model to a log, and save it.

    A shop with no history can give --items alone. Of a log that is too large for memory, it learns from a sample of
    the users, and counts items over everyone.
    """
    import polars as pl

    from purerec.data import Budget
    from purerec.data.ledger import gather, with_stores
    from purerec.recommender import fitting, storage
    from purerec.upkeep import note_success

    started = time.time()
    fitting.check_model(model, user_embeddings, covariances)
    storage.check_destination(out)
    budget = with_stores(Budget.of(memory), log or None, store)
    with show_progress():
        dataset = read_data(
            events, items, users, column, time_format, encoding=encoding, may_be_empty=bool(log or store), budget=budget
        )
    typer.echo(dataset.account, err=True)
    if dataset.unsampled:
        typer.echo(_SAMPLE_NOTE, err=True)
    with show_progress():
        data = gather(dataset, log or None, store)
    if data.summary:
        typer.echo(data.summary, err=True)
    with show_progress():
        fitted = fitting.fit(
            data,
            previous=_model_in(out),
            force=force,
            objective=objective,
            seed=seed,
            repeats=repeats,
            long_shots=long_shots,
            model=model,
            means=means,
            uncertainty=uncertainty,
            user_embeddings=user_embeddings,
            item_embeddings=item_embeddings,
            covariances=covariances,
        )
        with step("Saving"):
            fitted.save(out)
            note_success(out, "refit", started, log_end=_latest_sale(data.dataset))
            if items:
                note_success(out, "sync", started)
        with step("Trying the slates"):
            most_shown = {name: fitted.plan(placement=name).most_shown(_NAMED_ITEMS) for name in fitted.placements}
    typer.echo(f"{fitted}\nSaved to {out}\n\n{_MOST_SHOWN_NOTE}")
    named = pl.concat(items.select(pl.lit(name).alias("placement"), pl.all()) for name, items in most_shown.items())
    print_table(named.with_columns(share=named["share"].map_elements("{:.0%}".format, pl.String)))


def _latest_sale(dataset: "Dataset") -> datetime | None:
    """Views may keep coming to the service after the orders' export has stopped. They count in a log with no sales."""
    import polars as pl

    from purerec.data import Kind

    logs = [log.select("kind", "time") for log in (dataset.events, dataset.guests) if "time" in log.columns]
    sold = pl.col("time").filter(pl.col("kind") == Kind.PURCHASE)
    return pl.concat(logs).select(pl.coalesce(sold.max(), pl.max("time"))).item() if logs else None


def _model_in(out: Path) -> "Model | None":
    from purerec.recommender import load

    try:
        return load(out)
    except ModelError:
        return None
