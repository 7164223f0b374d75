"""What a caller asks for, and its way to the kernels: a `Query` is resolved against a model and cut into batches."""

from purerec.recommender.queries.batch import Batch
from purerec.recommender.queries.candidates import MAX_CANDIDATES, GivenCandidates
from purerec.recommender.queries.filters import ItemFilter
from purerec.recommender.queries.lists import UserLists
from purerec.recommender.queries.query import Query, QueryKeywords, Users, moment_of, split_keywords
from purerec.recommender.queries.resolved import BATCH_USERS, VISITOR, ResolvedQuery
from purerec.recommender.queries.segments import segment_named
from purerec.recommender.queries.single import SingleQuery, resolve_together

__all__ = [
    "BATCH_USERS",
    "MAX_CANDIDATES",
    "VISITOR",
    "Batch",
    "GivenCandidates",
    "ItemFilter",
    "Query",
    "QueryKeywords",
    "ResolvedQuery",
    "SingleQuery",
    "UserLists",
    "Users",
    "moment_of",
    "resolve_together",
    "segment_named",
    "split_keywords",
]
