"""Who responds to what: embeddings, candidates and calibrated probabilities."""

from purerec.response.audience import Audience, ItemLists, audience_of, with_events
from purerec.response.embeddings.als import fit_als
from purerec.response.embeddings.given import GivenEmbeddings
from purerec.response.examples import Outcomes
from purerec.response.features.items import ITEM_FEATURES, first_meetings
from purerec.response.features.pairs import CATEGORY_EVENTS, FEATURES, HISTORY_FEATURES, SEEN, TASTE_FEATURES
from purerec.response.responder import Heads, Responder, Signal
from purerec.response.retrieval.index import Index
from purerec.response.retrieval.pools import Breadth, CandidatePool, Pools, build_pools, standard_pools, value_weights
from purerec.response.search import Bar, Candidates, Search, find_candidates
from purerec.response.snapshot import Snapshot, take_snapshot
from purerec.response.timeline import Histories, Timeline
from purerec.response.training import Embedder, Fitted, Recipe, fit_responder, read_signal

__all__ = [
    "CATEGORY_EVENTS",
    "FEATURES",
    "HISTORY_FEATURES",
    "ITEM_FEATURES",
    "SEEN",
    "TASTE_FEATURES",
    "Audience",
    "Bar",
    "Breadth",
    "CandidatePool",
    "Candidates",
    "Embedder",
    "Fitted",
    "GivenEmbeddings",
    "Heads",
    "Histories",
    "Index",
    "ItemLists",
    "Outcomes",
    "Pools",
    "Recipe",
    "Responder",
    "Search",
    "Signal",
    "Snapshot",
    "Timeline",
    "audience_of",
    "build_pools",
    "find_candidates",
    "first_meetings",
    "fit_als",
    "fit_responder",
    "read_signal",
    "standard_pools",
    "take_snapshot",
    "value_weights",
    "with_events",
]
