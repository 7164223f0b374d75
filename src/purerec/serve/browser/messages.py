"""What the script sends. No field names a user, a price, a time or a rule."""

from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from purerec.recommender import MAX_BLOCKS
from purerec.serve.messages import Body, Filter, Id, LongText

MAX_BODY_BYTES = 2**16
MAX_K, MAX_LINES = 24, 200

Spellings = Annotated[list[Id], Field(min_length=1, max_length=12)]
"""The ids that a page has for one item, such as its SKU and its number. The first that the catalogue knows counts."""
Receipt = Annotated[str, StringConstraints(max_length=20_000, pattern=r"^[\w.-]*$")]


class ItemEvent(Body):
    event: Literal["view", "cart", "purchase"]
    items: list[Spellings] = Field(max_length=100)
    order_id: Id | None = None


class SlateEvent(Body):
    event: Literal["click", "seen"]
    slate: Receipt
    item_id: Id | None = None


class BlockRequest(Body):
    name: Id
    context: list[Spellings] = Field([], max_length=100)
    k: int | None = Field(None, ge=1, le=MAX_K)
    where: Filter = None


class BrowserEvents(Body):
    """`view_id` is drawn for each page that is viewed. Within it, an event that comes twice counts once."""

    visitor: LongText | None = None
    customer: LongText | None = None
    consent: bool = False
    view_id: Id | None = None
    events: list[Annotated[ItemEvent | SlateEvent, Field(discriminator="event")]] = Field([], max_length=50)

    @model_validator(mode="after")
    def _few_lines(self) -> Self:
        if self.lines() > MAX_LINES:
            raise ValueError(f"a request has at most {MAX_LINES} items in all its events")
        return self

    def lines(self) -> int:
        return sum(len(event.items) if isinstance(event, ItemEvent) else 1 for event in self.events)


class BrowserPage(BrowserEvents):
    """`page` continues an earlier answer's, with no product twice."""

    blocks: list[BlockRequest] = Field(min_length=1, max_length=MAX_BLOCKS)
    page: Receipt | None = None
