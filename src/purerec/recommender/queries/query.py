"""One request for slates, in the same shape from Python, the command line and HTTP."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypedDict, Unpack

from purerec.data import Source, parse_time
from purerec.recommender.fitted import FittedModel, Id
from purerec.recommender.item_lists import ItemsByUser
from purerec.recommender.memory import Remembered
from purerec.recommender.queries.filters import ItemFilter
from purerec.recommender.queries.segments import Segment
from purerec.recommender.rules import Where

Users = Id | Iterable[Id] | None


class QueryKeywords(TypedDict, total=False):
    """The fields of a `Query` that methods such as `recommend` also take as keywords."""

    history: ItemsByUser
    context: ItemsByUser
    items: ItemsByUser
    probabilities: Iterable[float] | None
    exclude: ItemsByUser
    where: Where | None
    segment: Segment | None
    log: Source | None
    time: datetime | str | None


class Query(NamedTuple):
    """Who the slates are for, and what the caller knows of them. Pass one in place of the users, or use keywords.

        plan.recommend(Query("u1", context=["p3"], exclude=["p7"], seed=1))

    user: one id or several. By default those whom `context`, `history` or `items` describes, or else everyone.
    history: events that the fit did not see. It is a list of items, oldest first, for every user asked for; a mapping
        from user to such a list; or a file or frame of events.
    context: the visit so far, the cart or the item on the page, for the plan's placement, in the same forms.
    items: the only candidates, in the same forms. Without it, the model finds its own.
    probabilities: another ranker's calibrated chance of a response to each of a list of `items`. They stand in for the
        model's own. A frame of `items` gives them in a column called `probability`.
    exclude: items to keep out of these slates, in the same forms as `history`.
    where: show only items that match, such as `{"category": "TEA", "price": {"max": 5}}`.
    segment: keep to the users of one, such as "lapsed", or to those who match conditions like those of `where`.
    seed: repeats a draw. Without one, a fresh seed is drawn and logged.
    log: slates shown earlier, for the rule `max_shows`: files, a frame or the service's folder.
    time: when the slates are shown. By default now.
    """

    user: Users = None
    history: ItemsByUser = None
    context: ItemsByUser = None
    items: ItemsByUser = None
    exclude: ItemsByUser = None
    where: Where | None = None
    seed: int | None = None
    probabilities: Iterable[float] | None = None
    log: Source | None = None
    time: datetime | str | None = None
    segment: Segment | None = None
    # The rest is for a server.
    fitted_as: str | None = None  # the id under which the model knows the one user, if that may differ from theirs
    remembered: Iterable[Remembered] | None = None  # one user's past, in place of `log`
    in_stock: Callable[[FittedModel], ItemFilter] | None = None  # for each arm's model
    quiet: bool = False  # no warning for items that the model lacks

    @classmethod
    def of(cls, users: "Users | Query", seed: int | None = None, **keywords: Unpack[QueryKeywords]) -> "Query":
        """From a method's arguments. Those that are given replace the fields of a query that is passed as `users`."""
        if unknown := keywords.keys() - QueryKeywords.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        query = users if isinstance(users, Query) else cls(users)
        # An experiment reads a query once for each of its models, which would exhaust an iterator.
        given: dict[str, Any] = {key: list(one) if isinstance(one, Iterator) else one for key, one in keywords.items()}
        return query._replace(seed=query.seed if seed is None else seed, **given)


def split_keywords(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that are not a query's, and those that are."""
    query = {key: value for key, value in keywords.items() if key in QueryKeywords.__annotations__}
    return {key: value for key, value in keywords.items() if key not in query}, query


def moment_of(time: datetime | str | None) -> datetime:
    """When slates are shown: by default, now."""
    if isinstance(time, datetime) and time.tzinfo is UTC:
        return time
    return datetime.now(UTC) if time is None else parse_time(time)
