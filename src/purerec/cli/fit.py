"""`purerec fit`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from purerec.cli.options import Columns, Events, Items, TimeFormat, Users, read_data
from purerec.runtime.progress import show_progress, step

Objective = Annotated[
    Literal["engagement", "revenue", "margin"] | None,
    typer.Option(help="What to maximise. By default revenue where prices are known, else engagement."),
]
FitSeed = Annotated[int, typer.Option("--seed", help="The same data and seed give the same model.")]
Repeats = Annotated[
    Literal["auto", "allow", "exclude"],
    typer.Option(help="Show users their own items again? By default, where the log shows them coming back."),
]
ModelName = Annotated[
    Literal["factors", "towers", "towers-mlp"],
    typer.Option("--model", help="The embeddings: ALS, or neural towers, which need the [neural] extra."),
]
Means = Annotated[
    Literal["item", "cell"], typer.Option(help="Each item's own mean, or its group's and category's as in the paper.")
]
Uncertainty = Annotated[
    Literal["auto", "user", "group"],
    typer.Option(help="Narrow a category's covariance with each user's history? By default, if validation allows."),
]


def _own(what: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="FILE", help=f"Your own model's {what}: a table with an id column, .npz or .npy.")


def fit(
    events: Events,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model's folder. Only a model there is replaced.")],
    items: Items = None,
    users: Users = None,
    column: Columns = None,
    time_format: TimeFormat = None,
    objective: Objective = None,
    seed: FitSeed = 0,
    repeats: Repeats = "auto",
    model: ModelName = "factors",
    means: Means = "item",
    uncertainty: Uncertainty = "auto",
    user_embeddings: Annotated[Path | None, _own("user vectors")] = None,
    item_embeddings: Annotated[Path | None, _own("item vectors")] = None,
    covariances: Annotated[Path | None, _own("covariances, by item or category")] = None,
) -> None:
    """Fit a model to a log, and save it."""
    from purerec.recommender import fitting, storage

    fitting.check_model(model, user_embeddings, item_embeddings, covariances)
    storage.check_destination(out)
    with show_progress():
        dataset = read_data(events, items, users, column, time_format)
    typer.echo(dataset.account, err=True)
    with show_progress():
        fitted = fitting.fit(
            dataset,
            objective=objective,
            seed=seed,
            repeats=repeats,
            model=model,
            means=means,
            uncertainty=uncertainty,
            user_embeddings=user_embeddings,
            item_embeddings=item_embeddings,
            covariances=covariances,
        )
        with step("Saving"):
            fitted.save(out)
    typer.echo(f"{fitted}\nSaved to {out}")
