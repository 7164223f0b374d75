"""The bodies of requests and answers, from which the OpenAPI document is made."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from purerec.data import FeedbackEvent, Kind
from purerec.data.logs import MOST_AMOUNT
from purerec.recommender import MOST_OFFERS, Event, Rules

MOST_BODY_BYTES = 2**20

_KINDS = {"view": Kind.CLICK, "click": Kind.CLICK, "cart": Kind.CART, "purchase": Kind.PURCHASE}

Text = Annotated[str, StringConstraints(min_length=1, max_length=256)]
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


class RecommendRequest(Body):
    model_config = ConfigDict(json_schema_extra={"examples": [{"user_id": "u1", "k": 10}]})

    user_id: Id = Field(description="For a visitor with no account, an id of their session.")
    k: int | None = Field(None, ge=1, description="Items in the slate. By default the server's --k.")
    request_id: Id | None = Field(None, description="Repeat it on a retry to get the same slate, which counts once.")
    history: list[HistoryEntry] | None = Field(
        None, max_length=1000, description="Events that the fit did not see. A bare item id is a purchase."
    )
    exclude: list[Id] | None = Field(None, max_length=10_000, description="Items to keep out of this slate.")
    rules: RequestRules | None = None

    def events(self) -> list[Event] | None:
        return [Event(past.item_id, _KINDS[past.event]) for past in self.history or ()] or None

    def own_rules(self) -> Rules | None:
        rules = self.rules and Rules(**self.rules.model_dump())
        return rules if rules and rules.names else None

    def offers(self) -> tuple[list[str | int], list[float]] | None:
        return None


class Offer(Body):
    item_id: Id
    probability: float = Field(ge=0, le=1, description="The other ranker's calibrated chance of a response.")


class RerankRequest(RecommendRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"user_id": "u1", "items": [{"item_id": "p1", "probability": 0.02}]}]}
    )

    items: list[Offer] = Field(max_length=MOST_OFFERS)

    def offers(self) -> tuple[list[str | int], list[float]]:
        return [offer.item_id for offer in self.items], [offer.probability for offer in self.items]


class Feedback(Body):
    slate_id: str = Field(pattern=r"^s[0-9a-f]{24}$", description="As it came with the slate.")
    item_id: Id
    event: FeedbackEvent = "click"
    value: float | None = Field(
        None, ge=-MOST_AMOUNT, le=MOST_AMOUNT, description="The revenue or margin of a purchase. Ignored otherwise."
    )
    feedback_id: Id | None = Field(
        None, description="An order's id, say. Without it, identical feedback within five minutes counts once."
    )


class SlateItem(BaseModel):
    slate_id: str
    user_id: str
    slot: int = Field(description="From 1.")
    item_id: str
    propensity: float = Field(description="The chance that the item was anywhere in this slate.")
    slot_propensity: float = Field(description="The chance that it was in this slot.")
    response: float = Field(description="The predicted chance of a response.")
    value: float = Field(description="The typical revenue or margin of one purchase.")
    cold: bool = Field(description="The user has no history.")


class Slate(BaseModel):
    items: list[SlateItem] = Field(description="Fewer than k where the rules leave fewer, and none for a holdout.")
    slate_id: str
    arm: str
    holdout: bool


class Receipt(BaseModel):
    logged: Literal[True] = True


class Health(BaseModel):
    status: Literal["ok", "degraded"]
    model: str = Field(description="The fingerprint of the model in service.")
    version: str = Field(description="The fingerprint of the model, rules, arms and settings together.")
    faults: dict[Literal["reload", "log"], str] = Field(description="Where there is a key, the causes need it.")


class Refusal(BaseModel):
    detail: str
