"""Every placement, by name."""

from typing import Annotated

from pydantic import AfterValidator
from pydantic_core import PydanticCustomError

from purerec.recommender.fitted import FittedModel
from purerec.recommender.placements.base import Placement
from purerec.recommender.placements.contextual import Basket, Next, Similar
from purerec.recommender.placements.home import Home
from purerec.recommender.placements.lists import BestSellers, BuyAgain, NewIn, RecentlyViewed, Trending
from purerec.runtime.errors import InputError

PLACEMENTS: dict[str, type[Placement]] = {
    kind.name: kind for kind in (Home, Next, Basket, Similar, BuyAgain, BestSellers, Trending, NewIn, RecentlyViewed)
}


def placement_names() -> str:
    *others, last = PLACEMENTS
    return f"{', '.join(others)} or {last}"


def _known(name: str) -> str:
    if name not in PLACEMENTS:
        raise PydanticCustomError("placement", "Give {names}", {"names": placement_names()})
    return name


PlacementName = Annotated[str, AfterValidator(_known)]


def served_placements(model: FittedModel, with_lists: bool = True) -> tuple[str, ...]:
    """`with_lists` adds the factual ones, such as best sellers."""
    kinds = (kind for kind in PLACEMENTS.values() if with_lists or not kind.is_factual)
    return tuple(kind.name for kind in kinds if not kind(model).unsupported)


def placement_in(model: FittedModel, name: str) -> Placement:
    if name not in PLACEMENTS:
        raise InputError(f"placement is {name!r}. Give {placement_names()}.")
    placement = PLACEMENTS[name](model)
    if placement.unsupported:
        raise InputError(
            f"The model cannot serve the placement {name!r}, as {placement.unsupported}. "
            f"It can serve {', '.join(served_placements(model, with_lists=False))}."
        )
    return placement
