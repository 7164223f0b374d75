"""The bodies of requests and answers, from which the OpenAPI document is made."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from purerec.data import ITEM_NAMES, FeedbackEvent, ItemFields, Kind
from purerec.data.logs import MAX_AMOUNT
from purerec.data.parse.roles import header_key
from purerec.recommender import (
    FIRST_PAGE,
    MAX_BLOCKS,
    MAX_CANDIDATES,
    PLACEMENTS,
    Event,
    PlacementName,
    Query,
    SlateRules,
    Where,
)
from purerec.upkeep import JobName

MAX_BODY_BYTES = 2**20
MAX_IN_A_BATCH = 1000

KINDS = {"view": Kind.CLICK, "click": Kind.CLICK, "cart": Kind.CART, "purchase": Kind.PURCHASE, "return": Kind.RETURN}

_EARLIEST, _CLOCK_DRIFT = datetime(1990, 1, 1, tzinfo=UTC), timedelta(minutes=10)
_MAX_COLUMNS = 100
# Any other column is welcome, but one of these would pass for a plain column while its sender meant more by it.
_MEANT = {
    header_key(name): "in_stock"
    for role in ("stock", "in_stock", "out_of_stock")
    for names in ITEM_NAMES[role]
    for name in names.split()
} | {header_key(name): name for name in ("item_id", "name", "category", "price", "cost")}
_RESERVED = ("hidden", "categories", "value", "userid")


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("text cannot hold the character NUL")
    return text


def _ids_as_text(given: object) -> object:
    """One pass over a long list, where `Id` would call Python twice for each entry."""
    return [str(one) if type(one) is int else one for one in given] if isinstance(given, list) else given


def _filter(given: object) -> object:
    json.dumps(given, ensure_ascii=False).encode()  # It raises a ValueError for half a surrogate pair.
    return given or None


def _time(given: object) -> datetime:
    try:
        if type(given) in (int, float) and isinstance(given, int | float):
            time = datetime.fromtimestamp(given / 1000 if given > 1e11 else given, UTC)
        else:
            time = datetime.fromisoformat(str(given))
    except (ValueError, OverflowError, OSError):
        raise ValueError("give a time such as 2026-03-01T09:30:00Z, or seconds since 1970") from None
    time = time.replace(tzinfo=time.tzinfo or UTC)
    if not _EARLIEST <= time <= datetime.now(UTC) + _CLOCK_DRIFT:
        raise ValueError(f"{time.isoformat()} lies in the future or before 1990. A time without a zone is read as UTC")
    return time


Text = Annotated[str, StringConstraints(min_length=1, max_length=256), AfterValidator(_without_nul)]
ShortText = Annotated[str, StringConstraints(min_length=1, max_length=256, pattern=r"^[^\x00]*$")]
LongText = Annotated[str, StringConstraints(max_length=2000), AfterValidator(_without_nul)]
Time = Annotated[datetime, BeforeValidator(_time, json_schema_input_type=datetime | float)]
Filter = Annotated[Where | None, BeforeValidator(_filter)]
Amount = Annotated[float, Field(ge=0, le=MAX_AMOUNT)]
Id = Annotated[
    Text, BeforeValidator(lambda given: str(given) if type(given) is int else given, json_schema_input_type=str | int)
]


class Body(BaseModel):
    # A misspelt "exclude" must not pass unnoticed.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class PastEvent(Body):
    item_id: Id
    event: Literal["view", "click", "cart", "purchase"] = "purchase"


HistoryEntry = Annotated[
    PastEvent,
    BeforeValidator(
        lambda given: given if isinstance(given, dict) else {"item_id": given},
        json_schema_input_type=str | int | PastEvent,
    ),
]


class RequestRules(Body):
    """Rules for one request. They hold as well as the server's, and never in place of them."""

    allow_categories: list[Id] | None = Field(None, min_length=1, max_length=1000)
    exclude_categories: list[Id] | None = Field(None, max_length=1000)
    max_per_category: int | None = Field(None, ge=1, le=1000)
    min_new_items: int | None = Field(None, ge=0, le=1000)
    relevance_floor: float | None = Field(None, ge=0, le=1)


class UserRequest(Body):
    """What every request for a user's items may say."""

    user_id: Id = Field(description="For a visitor with no account, an id of their session.")
    history: list[HistoryEntry] | None = Field(
        None, max_length=1000, description="Events that the fit did not see. A bare item id is a purchase."
    )
    where: Filter = Field(None, description="Show only items that match every one of these columns.")
    with_: list[Text] | None = Field(
        None, alias="with", max_length=_MAX_COLUMNS, description="Item columns to add to the answer."
    )

    def query(self, follows_visit: bool) -> Query:
        """What the request itself says. A `context` of None stands for the visit's views."""
        history = [Event(past.item_id, KINDS[past.event]) for past in self.history or ()]
        return Query([self.user_id], history, None if follows_visit else [], exclude=[], quiet=True)


class SlatesRequest(UserRequest):
    context: list[HistoryEntry] | None = Field(
        None,
        max_length=1000,
        description="The visit's items, oldest first, or the cart's or the page's. For next, its views by default.",
    )
    request_id: Id | None = Field(None, description="Repeat it on a retry to get the same answer, which counts once.")
    exclude: list[Id] | None = Field(None, max_length=10_000, description="Items to keep out of the answer.")
    rules: RequestRules | None = None

    def query(self, follows_visit: bool) -> Query:
        query = super().query(follows_visit)
        context = query.context if self.context is None else [entry.item_id for entry in self.context]
        return query._replace(context=context, exclude=self.exclude or [], where=self.where)

    def own_rules(self) -> SlateRules | None:
        rules = self.rules and SlateRules(**self.rules.model_dump())
        return rules if rules and any(vars(rules).values()) else None


class RecommendRequest(SlatesRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"user_id": "u1", "k": 10}]})

    k: int | None = Field(None, ge=1, description="Items in the slate. By default the server's --k.")
    placement: PlacementName = Field(
        "home", description="Where the slate is shown.", json_schema_extra={"enum": [*PLACEMENTS]}
    )


class PageRequest(SlatesRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"user_id": "u1", "blocks": ["similar", "bought-together"], "context": ["p1"]}]}
    )

    blocks: list[Text] = Field(min_length=1, max_length=MAX_BLOCKS, description="In the order in which they choose.")
    k: int | None = Field(None, ge=1, description="Items in each block. By default its own k, or the server's --k.")
    page_id: str | None = Field(
        None, pattern=r"^p[0-9a-f]{24}$", description="Continue this page of the last day, without its products."
    )


class SortRequest(UserRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"user_id": "u1", "items": ["p9", "p2", "p5"]}]})

    items: Annotated[list[ShortText] | None, BeforeValidator(_ids_as_text, json_schema_input_type=list[str | int])] = (
        Field(None, min_length=1, max_length=MAX_CANDIDATES, description="All of the listing, in the shop's own order.")
    )
    ranked: bool = Field(False, description="The order given is one of relevance, as a search's is.")
    offset: int = Field(0, ge=0, le=MAX_CANDIDATES)
    limit: int = Field(FIRST_PAGE, ge=1, le=MAX_IN_A_BATCH)

    @model_validator(mode="after")
    def _one_listing(self) -> Self:
        if (self.items is None) == (self.where is None):
            raise ValueError("give either the items to sort, or a where that picks them")
        if self.ranked and self.items is None:
            raise ValueError("ranked needs items, in their order of relevance")
        return self


class Offer(Body):
    item_id: Id
    probability: float = Field(ge=0, le=1, description="The other ranker's calibrated chance of a response.")


class RerankRequest(RecommendRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"user_id": "u1", "items": [{"item_id": "p1", "probability": 0.02}]}]}
    )

    items: list[Offer] = Field(max_length=MAX_CANDIDATES)

    def query(self, follows_visit: bool) -> Query:
        items, probabilities = [offer.item_id for offer in self.items], [offer.probability for offer in self.items]
        return super().query(follows_visit)._replace(items=items, probabilities=probabilities)


class Feedback(Body):
    slate_id: str = Field(pattern=r"^s[0-9a-f]{24}$", description="As it came with the slate.")
    item_id: Id
    event: FeedbackEvent = "click"
    value: float | None = Field(
        None, ge=-MAX_AMOUNT, le=MAX_AMOUNT, description="A purchase's revenue, or below 0 a refund."
    )
    feedback_id: Id | None = Field(
        None, description="The order's id. Without it, identical feedback within five minutes counts once."
    )


class NewEvent(Body):
    user_id: Id
    item_id: Id
    event: Literal["view", "click", "cart", "purchase", "return"]
    time: Time | None = Field(None, description="When it happened. By default now.")
    quantity: float | None = Field(None, ge=1e-6, le=1e6)
    price: Amount | None = Field(None, description="Of one unit.")
    order_id: Id | None = None
    event_id: Id | None = Field(None, description="Unique to this event. One that comes again counts once.")


class EventBatch(Body):
    events: list[NewEvent] = Field(max_length=MAX_IN_A_BATCH)


class ItemChange(Body):
    """What is left out or null stays as it is. Any other field is a column that rules and `where` can name."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Text, LongText | bool | int | float | Annotated[list[Id], Field(max_length=100)] | None]

    item_id: Id
    name: LongText | None = None
    category: Id | None = None
    price: Amount | None = None
    cost: Amount | None = None
    in_stock: bool | None = None

    @model_validator(mode="after")
    def _other_columns(self) -> Self:
        if len(self.__pydantic_extra__) > _MAX_COLUMNS:
            raise ValueError(f"an item has at most {_MAX_COLUMNS} other columns")
        for column in self.__pydantic_extra__:
            meant = _MEANT.get(key := header_key(column))
            if meant and (meant != "in_stock" or self.in_stock is None or key == "instock"):
                raise ValueError(f"{column!r} would be a plain column with no effect. Send {meant}")
            if key in ("", *_RESERVED) or column.startswith("^"):
                raise ValueError(f"{column!r} cannot be the name of a column")
        return self

    def changed(self) -> ItemFields:
        """A list becomes one cell, as an items table writes it."""
        fields = self.model_dump(exclude={"item_id"}, exclude_none=True)
        return {name: "|".join(value) if isinstance(value, list) else value for name, value in fields.items()}


class ItemBatch(Body):
    items: list[ItemChange] = Field(max_length=MAX_IN_A_BATCH)


class Merge(Body):
    from_user_id: Id = Field(description="The visitor.")
    into_user_id: Id = Field(description="The account that they signed in to.")
    time: Time | None = Field(None, description="When they signed in. By default now.")


class SlateItem(BaseModel):
    """With the columns that `with` names, too."""

    slate_id: str
    user_id: str
    slot: int = Field(description="From 1.")
    item_id: str
    propensity: float = Field(description="The chance that the item was anywhere in this slate.")
    slot_propensity: float = Field(description="The chance that it was in this slot.")
    response: float = Field(description="The predicted chance of a response.")
    value: float = Field(description="The typical revenue or margin of one purchase.")
    cold: bool = Field(description="The user has no history.")
    lift: float | None = Field(description="The net rise in `response` from being shown. Null until measured.")


class Slate(BaseModel):
    items: list[SlateItem] = Field(description="Fewer than k where the rules leave fewer, and none for a holdout.")
    slate_id: str
    arm: str
    holdout: bool
    unknown_items: int = Field(description="Items of the context, or to rerank, that the model lacks.")


class BlockSlate(BaseModel):
    """As a `Slate`. A block that the model cannot fill has no items and no id, and `unavailable` says why."""

    title: str
    items: list[SlateItem]
    slate_id: str | None
    arm: str | None
    holdout: bool
    unknown_items: int
    unavailable: str | None = None


class FilledPage(BaseModel):
    page_id: str | None = Field(description="Send it to continue the page. Null if no block could be filled.")
    blocks: dict[str, BlockSlate]


class SortedItem(BaseModel):
    """With the columns that `with` names, too."""

    item_id: str = Field(description="As it was given.")
    slot: int = Field(description="From 1, in the whole listing.")
    propensity: float | None = Field(description="On the first page, the chance that the item was on it.")
    slot_propensity: float | None = Field(description="There, the chance that it was in this slot.")


class SortedListing(BaseModel):
    items: list[SortedItem]
    total: int
    slate_id: str = Field(description="Of the first page, for feedback.")
    arm: str
    holdout: bool = Field(description="The order is the shop's own.")


class Receipt(BaseModel):
    logged: Literal[True] = True


class EventsReceipt(BaseModel):
    stored: int
    repeated: int = Field(description="Those with a known event_id, or from before their user was erased.")
    unknown_items: int = Field(description="Events of items that the model lacks. They count once it has the item.")


class ItemsReceipt(BaseModel):
    stored: int
    in_service: bool = Field(description="False if the new plans are still being made. Sell-outs hold already.")


class MergeReceipt(BaseModel):
    user_id: str = Field(description="The account that now has the visitor's events.")


class ErasureReceipt(BaseModel):
    finished: bool = Field(description="False if logs or models are still being rewritten. That goes on by itself.")


FaultyPart = Literal["reload", "log", "store", "erasure", "webhooks", JobName]


class Health(BaseModel):
    status: Literal["ok", "degraded"]
    model: str = Field(description="The fingerprint of the model in service.")
    version: str = Field(description="The fingerprint of the model, rules, arms and settings together.")
    faults: dict[FaultyPart, str] = Field(description="Where there is a key, the causes need it.")


class Refusal(BaseModel):
    detail: str


def described(place: Sequence[str | int], message: str) -> str:
    """One of a body's faults, as a refusal words it."""
    return f"{'.'.join(map(str, place)) or 'body'}: {message.removeprefix('Value error, ')}"
