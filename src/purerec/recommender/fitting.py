"""From a log to a model."""

import warnings
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np

from purerec.data import OBJECTIVES, Choices, Dataset, Kind, Source, has_prices, item_values, read_dataset
from purerec.policy import Display
from purerec.recommender.catalogue import Catalogue
from purerec.recommender.influence import validate
from purerec.recommender.model import InfluenceChoice, Model, Objective
from purerec.recommender.own_model import read_own_covariances, read_own_embeddings
from purerec.recommender.parts import content_hash
from purerec.recommender.request import Request
from purerec.recommender.settings import checked_seed
from purerec.recommender.solved import Solved
from purerec.response.als import fit_als
from purerec.response.given import GivenEmbeddings
from purerec.response.responder import Responder, Signal
from purerec.response.timeline import Timeline
from purerec.response.training import Embedder, Recipe, fit_responder, read_signal
from purerec.runtime.arrays import Floats
from purerec.runtime.errors import InputError
from purerec.runtime.extras import require_extra
from purerec.runtime.progress import show_progress, step
from purerec.uncertainty.fitting import fit_gaussians

ModelName = Literal["factors", "towers", "towers-mlp"]

_DISPLAY_USERS = 500
_REPEATS = {"auto": None, "allow": True, "exclude": False}
_PERSONAL = {"auto": None, "user": True, "group": False}


def fit(
    events: Source,
    items: Source | None = None,
    users: Source | None = None,
    objective: Objective | None = None,
    seed: int = 0,
    *,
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
    """Fit a model to a log. `events`, `items` and `users` are paths, or pandas, Polars or Arrow frames.

    `objective`: "engagement", "revenue" or "margin". By default revenue where prices are known.
    `columns`, `time_format`: how to read the data, where its headers and times do not say (docs/input.md).
    `repeats`: whether users may be shown their own items again. By default, where the log shows them coming back.
    `model`: the embeddings. "factors" is ALS; "towers" and "towers-mlp" need the [neural] extra (docs/models.md).
    `means`: "cell" gives every item its group's and category's mean, as the paper does.
    `uncertainty`: "user" narrows a category's covariance with the user's history there. "auto" asks the validation.
    `user_embeddings`, `item_embeddings`, `covariances`: your own model's, in place of ALS (docs/own-model.md).
    `progress`: show each step on standard error.
    """
    _check_choices(objective=(objective, (None, *OBJECTIVES)), repeats=(repeats, _REPEATS))
    _check_choices(means=(means, ("item", "cell")), uncertainty=(uncertainty, _PERSONAL))
    check_model(model, user_embeddings, item_embeddings, covariances)
    seed = checked_seed(seed)
    with show_progress(progress):
        dataset = _read(events, items, users, columns, time_format)
        objective = objective or ("revenue" if has_prices(dataset) else "engagement")
        own = own_covariances = None
        if user_embeddings is not None or item_embeddings is not None or covariances is not None:
            own = read_own_embeddings(dataset, user_embeddings, item_embeddings)
            dataset = own.dataset
            if covariances is not None:
                own_covariances = read_own_covariances(dataset, covariances, own.items.shape[1])

        timeline = Timeline.of(dataset, seed)
        signal = read_signal(timeline, objective != "engagement", _REPEATS[repeats])
        embed = _embedder(model, dataset, signal, seed)
        if own:
            given = GivenEmbeddings(own.users, own.items, timeline.histories(timeline.past(0), 0))
            embed = lambda past, histories, earlier: given.as_of(histories)  # noqa: E731
        fitted = fit_responder(timeline, Recipe(signal, embed, _valuer(dataset, objective), seed))

        def assemble(responder: Responder) -> Model:
            gaussians = replace(fit_gaussians(responder.snapshot), cell_means=means == "cell")
            if own_covariances:
                gaussians = own_covariances.added_to(gaussians)
            catalogue, unsettled = Catalogue(dataset.users, dataset.items), InfluenceChoice(0.0, "it is not chosen yet")
            draft = Model(
                objective, timeline.end, timeline.horizon, catalogue, responder, gaussians, Display(0, 0), unsettled
            )
            return replace(draft, display=_fit_display(draft, seed))

        with step("Choosing the influence"):
            personal = False if own_covariances else _PERSONAL[uncertainty]
            validated = validate(assemble(fitted.validation), fitted.validation_outcomes, personal, seed)
        with step("Estimating uncertainty"):
            final = assemble(fitted.responder)
            gaussians = replace(final.gaussians, personal=validated.personal)
            final = replace(final, gaussians=gaussians, influence_choice=validated.influence)
            return replace(final, fingerprint=content_hash(final))


def check_model(model: ModelName, *own_arrays: Any) -> None:
    """Refuse a model that cannot be fitted. It is quick, so call it before reading a log."""
    _check_choices(model=(model, get_args(ModelName)))
    if model == "factors":
        return
    if any(given is not None for given in own_arrays):
        raise InputError(f"The model {model} learns its own embeddings. Give either it or yours, not both.")
    require_extra("neural", f"The model {model}")


def _embedder(model: ModelName, dataset: Dataset, signal: Signal, seed: int) -> Embedder:
    if model == "factors":
        return lambda past, histories, earlier: fit_als(histories, len(past.items), seed, earlier)
    from purerec.response.towers.training import TowerTrainer

    return TowerTrainer(dataset, model == "towers-mlp", signal.per_impression, seed).embed


def _check_choices(**choices: tuple[Any, Any]) -> None:
    for name, (value, allowed) in choices.items():
        if value not in tuple(allowed):
            raise InputError(f"{name} must be one of {', '.join(filter(None, allowed))}, not {value!r}.")


def _read(events: Source, items: Source, users: Source, columns: Choices | None, time_format: str | None) -> Dataset:
    dataset = read_dataset(events, items, users, columns=columns, time_format=time_format)
    if dataset is not events:  # Whoever read the data has its account.
        for warning in dataset.account.warnings:
            warnings.warn(warning, stacklevel=3)
    if dataset.events["kind"].is_in([Kind.IMPRESSION, Kind.RETURN]).all():
        raise InputError(
            "The log holds no click, view or purchase, so there is nothing to learn from. Use a longer one."
        )
    return dataset


def _valuer(whole: Dataset, objective: Objective) -> Any:
    """Items' values as an earlier part of the log gives them. One that has no prices yet values all alike."""
    values = item_values(whole, objective)

    def values_in(past: Dataset) -> Floats:
        try:
            return values if len(past.events) == len(whole.events) else item_values(past, objective)
        except InputError:
            return np.ones(len(values))

    return values_in


def _fit_display(model: Model, seed: int) -> Display:
    """The paper's rule for a and b, on sampled users' candidates under the prior policy."""
    known = np.flatnonzero(np.diff(model.snapshot.histories.offsets))
    sampled = np.sort(np.random.default_rng(seed).permutation(known)[:_DISPLAY_USERS])
    request = Request.of(model, model.users["user_id"].gather(sampled))
    similarities = np.concatenate(list(model.plan(influence=0).map_solved(_similarities, request)))
    return Display.from_similarities(similarities if len(similarities) else [0.0])


def _similarities(solved: Solved) -> Floats:
    """v·μ for each candidate."""
    means, user = solved.problems.means, solved.shortlist.lists.user
    shown = np.zeros((len(solved.batch.user_ids), means.shape[1]))
    np.add.at(shown, user, solved.solution.policy[:, None] * means)
    return np.einsum("ij,ij->i", shown[user], means)
