"""Who gets the slots: items by how popular they were, and categories."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from purerec.recommender import Model
from purerec.runtime.arrays import Floats

DEMAND = "held-out responses"
_RANKS, _CATEGORIES = 40, 12


@dataclass(frozen=True)
class ExposureShares:
    """Each mapping has the policies' shares of slots, and under `DEMAND` the shares of what users responded to."""

    ranks: list[int]
    by_rank: dict[str, list[float]]  # the share of the `ranks` items that had the most users before the split
    categories: list[str]  # those with the largest share under the first policy or in demand
    by_category: dict[str, list[float]]

    @classmethod
    def of(cls, model: Model, amounts: Mapping[str, Floats]) -> "ExposureShares":
        """Each of `amounts` is (items,)."""
        shares = {name: amount / (amount.sum() or 1.0) for name, amount in amounts.items()}
        order = np.argsort(-model.snapshot.item_buyers, kind="stable")
        ranks = np.unique(np.geomspace(1, len(order), _RANKS).round().astype(int))
        by_rank = {name: share[order].cumsum()[ranks - 1].tolist() for name, share in shares.items()}
        categories = (
            pl.DataFrame({"category": model.catalogue.items["category"], **shares})
            .drop_nulls("category")
            .group_by("category")
            .sum()
            .sort(-pl.max_horizontal(next(iter(shares)), DEMAND).round(9), "category")
            .head(_CATEGORIES)
        )
        by_category = {name: categories[name].to_list() for name in shares}
        return cls(ranks.tolist(), by_rank, categories["category"].to_list(), by_category)
