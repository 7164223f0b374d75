"""Every placement, by name."""

from typing import Annotated

from pydantic import AfterValidator
from pydantic_core import PydanticCustomError

from purerec.recommender.fitted import FittedModel
from purerec.recommender.placements.base import Placement
from purerec.recommender.placements.contextual import Basket, Next, Similar
from purerec.recommender.placements.home import Home
from purerec.runtime.errors import InputError

PLACEMENTS: dict[str, type[Placement]] = {kind.name: kind for kind in (Home, Next, Basket, Similar)}


def placement_names() -> str:
    *others, last = PLACEMENTS
    return f"{', '.join(others)} or {last}"


def _known(name: str) -> str:
    if name not in PLACEMENTS:
        raise PydanticCustomError("placement", "Give {names}", {"names": placement_names()})
    return name


PlacementName = Annotated[str, AfterValidator(_known)]


def served_placements(model: FittedModel) -> tuple[str, ...]:
    return tuple(name for name, kind in PLACEMENTS.items() if not kind(model).unsupported)


def placement_in(model: FittedModel, name: str) -> Placement:
    if name not in PLACEMENTS:
        raise InputError(f"placement is {name!r}. Give {placement_names()}.")
    placement = PLACEMENTS[name](model)
    if placement.unsupported:
        raise InputError(
            f"The model cannot serve the placement {name!r}, as {placement.unsupported}. "
            f"It can serve {', '.join(served_placements(model))}."
        )
    return placement
