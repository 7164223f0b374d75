"""`fit`: read the data, measure lift, and train the response model."""

import os
import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

from threadpoolctl import threadpool_limits

from purerec.data import (
    OBJECTIVES,
    Budget,
    Choices,
    Dataset,
    Kind,
    Source,
    VectorSource,
    has_prices,
    item_values,
    read_dataset,
    with_encoding,
)
from purerec.data.ledger import Gathered, gather, with_stores
from purerec.recommender.catalogue import Catalogue
from purerec.recommender.fitted import Objective
from purerec.recommender.fitting.assembly import Assembly
from purerec.recommender.fitting.checks import check_refit
from purerec.recommender.fitting.own_model import read_content_vectors, read_own_model
from purerec.recommender.lift import Lift, LiftPrior, Measured, ResponseDefinition, ShopOutcomes, measure_lift
from purerec.recommender.model import Model, load
from purerec.recommender.placements import PLACEMENTS
from purerec.recommender.settings import checked_seed
from purerec.response import (
    FitSettings,
    FittedResponse,
    ModelName,
    Signal,
    Timeline,
    embedding_model,
    fit_responder,
    name_terms,
    read_signal,
    with_unsampled,
)
from purerec.runtime.arrays import Flags
from purerec.runtime.errors import InputError
from purerec.runtime.extras import require_extra
from purerec.runtime.jit import compile_ahead
from purerec.runtime.progress import show_progress, step
from purerec.slates import warm_up_solver

_REPEATS = {"auto": None, "allow": True, "exclude": False}


def fit(
    events: Source | Dataset | Gathered | None = None,
    items: Source | None = None,
    users: Source | None = None,
    objective: Objective | None = None,
    seed: int = 0,
    *,
    log: Source | None = None,
    store: str | None = None,
    previous: Model | str | os.PathLike[str] | None = None,
    force: bool = False,
    columns: Choices | None = None,
    time_format: str | None = None,
    encoding: str | None = None,
    repeats: Literal["auto", "allow", "exclude"] = "auto",
    long_shots: Literal["auto", "allow"] = "auto",
    model: ModelName = "factors",
    means: Literal["item", "cell"] = "item",
    uncertainty: Literal["auto", "user", "group"] = "auto",
    user_embeddings: VectorSource | None = None,
    item_embeddings: VectorSource | None = None,
    covariances: VectorSource | None = None,
    memory: str | int | None = None,
    progress: bool = False,
) -> Model:
    """Fit a model to a log.

        model = purerec.fit("orders.csv", items="products.csv")

    events, items, users: paths, or pandas, Polars or Arrow frames (docs/input.md). Only `events` is needed, or
        only `items` for a shop with no history.
    log: the service's folder, or batch logs, from which it learns what being shown adds (docs/experiments.md).
        The events that a service collected are added, from its `store` if it has one (docs/serving.md).
    objective: "engagement", "revenue" or "margin". By default revenue where prices are known.
    seed: the same data and seed give the same model.
    previous: the model that this one replaces, or its folder. The lift that was measured for it is kept,
        but not in a placement where `response` now means something else. If the new data looks wrong beside
        it, as a cut-off export or prices in another unit do, `InputError` says why (docs/recommending.md).
    force: skip that comparison.
    columns, time_format: how to read the data, where its headers and times do not say.
    encoding: that of the text files that are not Unicode, such as "cp1250". By default Windows-1252.
    repeats: whether users may be shown their own items again. By default, where the log shows them coming back.
    long_shots: "allow" counts every value in full. By default a dear item with a small chance counts for less, unless
        the latest period shows that this would lose money.
    model: the embeddings. "factors" is ALS; "towers" and "towers-mlp" need the [neural] extra (docs/models.md).
    means: "cell" gives every item its group's and category's mean, as the paper does.
    uncertainty: "user" narrows a category's covariance with the user's history there. So does "auto". Your own
        `covariances` are never narrowed.
    user_embeddings, item_embeddings, covariances: your own model's, in place of ALS (docs/models.md).
        `item_embeddings` alone are taken for text or image vectors, and join the items' names.
    memory: the most to use, such as "8GB". By default 80% of the machine's or the container's. Of a log that needs
        more, it learns from a sample of the users, counts items over everyone, and warns (docs/recommending.md).
    progress: show each step on standard error.

    Returns a `Model`. Printing it says what it predicts.
    """
    _check_choices(objective=(objective, (None, *OBJECTIVES)), repeats=(repeats, _REPEATS))
    _check_choices(means=(means, ("item", "cell")), uncertainty=(uncertainty, ("auto", "user", "group")))
    _check_choices(long_shots=(long_shots, ("auto", "allow")))
    check_model(model, user_embeddings, covariances)
    seed, objective_given = checked_seed(seed), objective is not None
    previous = previous if previous is None or isinstance(previous, Model) else load(previous)
    # BLAS splits its sums between threads, so its rounding would depend on the number of cores.
    with show_progress(progress), threadpool_limits(1, "blas"):
        data, items, users = (
            with_encoding(events, encoding),
            with_encoding(items, encoding),
            with_encoding(users, encoding),
        )
        if not isinstance(data, Gathered):
            budget = with_stores(Budget.of(memory), log, store)
            may_be_empty = log is not None or bool(store)
            data = gather(
                read_training_data(data, items, users, columns, time_format, may_be_empty, budget), log, store
            )
        dataset, earlier = _with_responses(data.dataset).by_product(), _of_same_shop(previous, data.dataset)
        objective = objective or ("revenue" if has_prices(dataset) else "engagement")
        own = read_own_model(dataset, user_embeddings, item_embeddings, covariances)
        content = None if own or item_embeddings is None else read_content_vectors(dataset, item_embeddings)
        timeline = Timeline.of(own.dataset if own else dataset, seed)
        signal = read_signal(timeline, objective != "engagement", _REPEATS[repeats])
        measured = _measured(data, timeline, signal, objective, _kept_lift(earlier, signal, objective), seed)
        # A click on an impression is a response to display by its very meaning, so those logs stay whole.
        caused = Measured({}, []) if signal.per_impression else measured
        whole, prompted = timeline, caused.caused_among(timeline.dataset)
        if prompted.any():
            timeline = replace(whole, dataset=replace(whole.dataset, events=whole.dataset.events.filter(~prompted)))
        timeline = with_unsampled(timeline, seed)
        embedding = embedding_model((own.users, own.items) if own else model, timeline, signal.per_impression, seed)
        own_covariances = own.covariances if own else None
        assembly = Assembly(
            timeline=timeline,
            catalogue=Catalogue.of(data.dataset, timeline.dataset),
            objective=objective,
            repeats=_REPEATS[repeats],
            cautious=long_shots == "auto" and objective != "engagement",
            cell_means=means == "cell",
            personal=own_covariances is None and uncertainty != "group",
            covariances=own_covariances,
            seed=seed,
            measured=measured,
            lift_priors={name: one.prior for name, one in response_definitions(signal).items() if one.prior},
            store_positions=list(data.positions),
            recent_orders=data.orders,
        )
        with compile_ahead(partial(warm_up_solver, 1 + signal.funnel)):
            names = name_terms(timeline.dataset.items["name"])
            fitted = fit_responder(timeline, names, FitSettings(signal, embedding, objective, seed, content))
            result = assembly.model(_with_prompted(fitted, whole, prompted), names)
        if previous and not force:
            with step("Comparing with the previous model"):
                check_refit(previous, result, objective_given)
        return result


def _of_same_shop(model: Model | None, dataset: Dataset) -> Model | None:
    if model is None or not model.lift:
        return None
    # A shop may renew its range, or see few users twice, but hardly both.
    pairs = (model.items["item_id"], dataset.items["item_id"]), (model.users["user_id"], dataset.users["user_id"])
    if any(2 * old.is_in(new.implode()).sum() >= len(old) > 0 for old, new in pairs):
        return model
    message = "The previous model has other users and items, so the lift that was measured for it is not kept."
    warnings.warn(message, stacklevel=3)
    return None


def response_definitions(signal: Signal) -> dict[str, ResponseDefinition]:
    """By placement. A response to an impression already holds the effect of being shown, so it takes no prior."""
    return {
        name: ResponseDefinition(
            window=kind.outcome_window,
            min_kind=Kind.PURCHASE if signal.funnel and kind.predicts_purchases else Kind.CLICK,
            prior=LiftPrior() if kind.assumes_lift and not signal.per_impression else None,
        )
        for name, kind in PLACEMENTS.items()
    }


def _kept_lift(previous: Model | None, signal: Signal, objective: Objective) -> dict[str, Lift]:
    """A lift in clicks is not a lift in purchases, and one per impression is not one within a horizon."""
    if previous is None:
        return {}
    before, now = response_definitions(previous.responder.signal), response_definitions(signal)
    kept = {
        name: lift if objective == previous.objective else lift.revalued(objective == "engagement")
        for name, lift in previous.lift.items()
        if name in now and before[name] == now[name]
    }
    if dropped := [name for name in previous.lift if name not in kept]:
        message = f"The previous model's lift in {' and '.join(dropped)} is not kept, since a response now means"
        warnings.warn(f"{message} something else there. Slate logs of this model will measure it anew.", stacklevel=3)
    return kept


def _measured(
    data: Gathered, timeline: Timeline, signal: Signal, objective: Objective, earlier: dict[str, Lift], seed: int
) -> Measured:
    if (log := data.log) is None:
        return Measured(earlier, [])
    with step("Measuring lift"):
        outcomes = data.without_feedback.by_product()
        counted, values = response_definitions(signal), item_values(outcomes, objective)
        shop = ShopOutcomes(outcomes, timeline.end, timeline.horizon, counted, values, data.merges)
        measured = measure_lift(log, shop, earlier, seed)
    for note in (*log.notes, *(f"Measuring lift from {log.name}: {problem}." for problem in measured.problems)):
        warnings.warn(note, stacklevel=3)
    return measured


def _with_prompted(fitted: FittedResponse, whole: Timeline, prompted: Flags) -> FittedResponse:
    """The heads learnt without the events that slates caused. Users still had them, which the rules must know."""
    if not prompted.any():
        return fitted
    left_out = whole.in_order(whole.dataset.events.filter(prompted), 0)
    snapshot = replace(fitted.responder.snapshot, histories=whole.histories(whole.dataset, 0), prompted=left_out)
    return replace(fitted, responder=replace(fitted.responder, snapshot=snapshot))


def check_model(model: ModelName, *own_arrays: VectorSource | None) -> None:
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
    may_be_empty: bool = False,
    budget: Budget | None = None,
) -> Dataset:
    dataset = read_dataset(
        events, items, users, columns=columns, time_format=time_format, may_be_empty=may_be_empty, budget=budget
    )
    if dataset is not events:  # Whoever read the data has its account.
        for warning in dataset.account.warnings:
            warnings.warn(warning, stacklevel=3)
    return dataset if may_be_empty else _with_responses(dataset)


def _with_responses(dataset: Dataset) -> Dataset:
    kinds = dataset.with_guests()["kind"]
    if len(kinds) and not kinds.is_between(int(Kind.CLICK), int(Kind.PURCHASE)).any():
        raise InputError(
            "The log holds no click, view or purchase, so there is nothing to learn from. Use a longer one."
        )
    return dataset
