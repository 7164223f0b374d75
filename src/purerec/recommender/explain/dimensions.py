"""Which dimensions of the embedding earn from a user's preference, and which from their uncertainty."""

import numpy as np
import polars as pl

from purerec.policy import hazard
from purerec.policy.batch import ProblemBatch
from purerec.recommender.fitted import FittedModel
from purerec.runtime.arrays import Floats

_EXAMPLES = 3
_BEST_SELLERS = 2000


def belief_shifts(problems: ProblemBatch, policy: Floats) -> Floats:
    """(n, d) for one user: how far being shown moves each item's mean, a Σv λ(z) / s (docs/method.md)."""
    a, b = problems.display.a, problems.display.b
    shown = policy @ problems.means
    cells, cell = np.unique_inverse(problems.cells)
    covariance_shown = (problems.covariances[cells] @ shown)[cell] * problems.spread[:, None]
    s = np.sqrt(1 + a**2 * np.maximum(covariance_shown @ shown, 0))
    z = (a * problems.means @ shown + b) / s
    return covariance_shown * (a * hazard(z) / s)[:, None]


def dimension_earnings(model: FittedModel, problems: ProblemBatch, policy: Floats, propensity: Floats) -> pl.DataFrame:
    """
    The posterior score w·μ + a vᵀΣw λ / s splits exactly by dimension. Each term is put in the utility's units by
    the utility's slope in the score, and summed over the slate. The uncertainty's part is at influence 1.
    """
    prior = problems.value * np.prod([stage.probability for stage in problems.stages], axis=0)
    slopes = np.sum(
        [np.outer(propensity * prior * (1 - stage.probability), stage.w[0]) for stage in problems.stages], axis=0
    )
    preference = (slopes * problems.means).sum(axis=0)
    uncertainty = (slopes * belief_shifts(problems, policy)).sum(axis=0)
    table = pl.DataFrame(
        {
            "dimension": np.arange(len(preference)),
            "from_preference": preference,
            "from_uncertainty": uncertainty,
            "stands_for": pl.Series(_examples(model, np.sign(problems.stages[0].w[0])), dtype=pl.String),
        }
    )
    return table[np.argsort(-(preference + uncertainty), kind="stable")]


def _examples(model: FittedModel, taste: Floats) -> list[str]:
    """For each dimension, what lies furthest along it on the side that the user likes, among the best sellers."""
    sellers = np.argsort(-model.snapshot.item_buyers, kind="stable")[:_BEST_SELLERS]
    labels = model.catalogue.items[sellers].select(pl.coalesce("category", "name", "item_id")).to_series()
    furthest = np.argsort(-model.snapshot.embeddings.items[sellers] * taste, axis=0, kind="stable")[: 4 * _EXAMPLES]
    return ["; ".join(labels.gather(rows).unique(maintain_order=True).head(_EXAMPLES)) for rows in furthest.T]
