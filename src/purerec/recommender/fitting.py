"""From a log to a model."""

import os
import warnings
from typing import Any, Literal, get_args

from threadpoolctl import threadpool_limits

from purerec.data import OBJECTIVES, Choices, Dataset, Kind, Source, has_prices, read_dataset
from purerec.data.store import with_collected
from purerec.recommender.assembly import Assembly
from purerec.recommender.fitted import Objective
from purerec.recommender.model import Model
from purerec.recommender.own_model import read_own_model
from purerec.recommender.settings import checked_seed
from purerec.response import FitSettings, ModelName, Timeline, embedding_model, fit_responder, read_signal
from purerec.runtime.errors import InputError
from purerec.runtime.extras import require_extra
from purerec.runtime.progress import show_progress

_REPEATS = {"auto": None, "allow": True, "exclude": False}
_PERSONAL = {"auto": None, "user": True, "group": False}


def fit(
    events: Source | Dataset | None = None,
    items: Source | None = None,
    users: Source | None = None,
    objective: Objective | None = None,
    seed: int = 0,
    *,
    log: str | os.PathLike[str] | None = None,
    store: str | None = None,
    columns: Choices | None = None,
    time_format: str | None = None,
    repeats: Literal["auto", "allow", "exclude"] = "auto",
    model: ModelName = "factors",
    means: Literal["item", "cell"] = "item",
    uncertainty: Literal["auto", "user", "group"] = "auto",
    user_embeddings: Any = None,
    item_embeddings: Any = None,
    covariances: Any = None,
    progress: bool = False,
) -> Model:
    """Fit a model to a log.

        model = purerec.fit("orders.csv", items="products.csv")

    events, items, users: paths, or pandas, Polars or Arrow frames (docs/input.md). Only `events` is needed, or
        only `items` for a shop with no history.
    log, store: the service's log folder, and its `--store` if it has one. What it collected is added (docs/live.md).
    objective: "engagement", "revenue" or "margin". By default revenue where prices are known.
    seed: the same data and seed give the same model.
    columns, time_format: how to read the data, where its headers and times do not say.
    repeats: whether users may be shown their own items again. By default, where the log shows them coming back.
    model: the embeddings. "factors" is ALS; "towers" and "towers-mlp" need the [neural] extra (docs/models.md).
    means: "cell" gives every item its group's and category's mean, as the paper does.
    uncertainty: "user" narrows a category's covariance with the user's history there. "auto" asks the validation.
    user_embeddings, item_embeddings, covariances: your own model's, in place of ALS (docs/own-model.md).
    progress: show each step on standard error.

    Returns a `Model`. Printing it says what it predicts.
    """
    _check_choices(objective=(objective, (None, *OBJECTIVES)), repeats=(repeats, _REPEATS))
    _check_choices(means=(means, ("item", "cell")), uncertainty=(uncertainty, _PERSONAL))
    check_model(model, user_embeddings, item_embeddings, covariances)
    seed = checked_seed(seed)
    # BLAS splits its sums between threads, so its rounding would depend on the number of cores.
    with show_progress(progress), threadpool_limits(1, "blas"):
        dataset = read_training_data(events, items, users, columns, time_format, log, store)
        objective = objective or ("revenue" if has_prices(dataset) else "engagement")
        own = read_own_model(dataset, user_embeddings, item_embeddings, covariances)
        timeline = Timeline.of(own.dataset if own else dataset, seed)
        signal = read_signal(timeline, objective != "engagement", _REPEATS[repeats])
        embedding = embedding_model((own.users, own.items) if own else model, timeline, signal.per_impression, seed)
        fitted = fit_responder(timeline, FitSettings(signal, embedding, objective, seed))
        assembly = Assembly(
            timeline,
            objective,
            _REPEATS[repeats],
            means == "cell",
            _PERSONAL[uncertainty],
            own.covariances if own else None,
            seed,
        )
        return assembly.model(fitted)


def check_model(model: ModelName, *own_arrays: Any) -> None:
    """Refuse a model that cannot be fitted. It is quick, so call it before reading a log."""
    _check_choices(model=(model, get_args(ModelName)))
    if model == "factors":
        return
    if any(given is not None for given in own_arrays):
        raise InputError(f"The model {model} learns its own embeddings. Give either it or yours, not both.")
    require_extra("neural", f"The model {model}")


def _check_choices(**choices: tuple[Any, Any]) -> None:
    for name, (value, allowed) in choices.items():
        if value not in tuple(allowed):
            raise InputError(f"{name} must be one of {', '.join(filter(None, allowed))}, not {value!r}.")


def read_training_data(
    events: Source | Dataset | None,
    items: Source | None,
    users: Source | None,
    columns: Choices | None,
    time_format: str | None,
    log: str | os.PathLike[str] | None = None,
    store: str | None = None,
) -> Dataset:
    dataset = read_dataset(
        events, items, users, columns=columns, time_format=time_format, may_be_empty=bool(log or store)
    )
    if dataset is not events:  # Whoever read the data has its account.
        for warning in dataset.account.warnings:
            warnings.warn(warning, stacklevel=3)
    if log or store:
        dataset, _ = with_collected(dataset, log, store)
    if len(dataset.events) and dataset.events["kind"].is_in([Kind.IMPRESSION, Kind.RETURN]).all():
        raise InputError(
            "The log holds no click, view or purchase, so there is nothing to learn from. Use a longer one."
        )
    return dataset
