"""Who responds to what: embeddings, candidates and calibrated probabilities."""

from purerec.response.building import take_snapshot
from purerec.response.clock import Clock
from purerec.response.embeddings.base import Embeddings, MlpHead
from purerec.response.embeddings.models import ModelName, Towers, embedding_model
from purerec.response.embeddings.towers.fitted import FittedTowers
from purerec.response.features.items import first_meetings
from purerec.response.features.table import FEATURES, ITEM_FEATURES, ROW, USER_FEATURES, FeatureGroup, feature_rows
from purerec.response.features.text import NameTerms, name_terms
from purerec.response.heads.inference import Head
from purerec.response.histories import Histories, ItemLists, Outcomes
from purerec.response.item_trends import Buyers, launch_times, rises
from purerec.response.launches import launch_appeal
from purerec.response.long_shots import HeldOut, LongShots, choose_caution
from purerec.response.prompted import without_prompted
from purerec.response.responder import Heads, Responder, Signal, StageHead
from purerec.response.retrieval.index import Index
from purerec.response.retrieval.pools import Breadth, CandidatePool, Pools, build_pools, standard_pools, value_weights
from purerec.response.scores import Scores
from purerec.response.search import Candidates, RepeatFilter, Search, find_candidates
from purerec.response.snapshot import (
    Clusters,
    ContentIndex,
    Neighbours,
    NextItems,
    Prices,
    Quantities,
    Snapshot,
    Sparse,
)
from purerec.response.sparse_rows import heaviest, unit_rows
from purerec.response.timeline import Timeline
from purerec.response.training import FitSettings, FittedResponse, fit_responder, read_signal
from purerec.response.unsampled import with_unsampled
from purerec.response.updates import with_items, with_trends, without_users
from purerec.response.user_states import UserStates, states_of, with_events

__all__ = [
    "FEATURES",
    "ITEM_FEATURES",
    "ROW",
    "USER_FEATURES",
    "Breadth",
    "Buyers",
    "CandidatePool",
    "Candidates",
    "Clock",
    "Clusters",
    "ContentIndex",
    "Embeddings",
    "FeatureGroup",
    "FitSettings",
    "FittedResponse",
    "FittedTowers",
    "Head",
    "Heads",
    "HeldOut",
    "Histories",
    "Index",
    "ItemLists",
    "LongShots",
    "MlpHead",
    "ModelName",
    "NameTerms",
    "Neighbours",
    "NextItems",
    "Outcomes",
    "Pools",
    "Prices",
    "Quantities",
    "RepeatFilter",
    "Responder",
    "Scores",
    "Search",
    "Signal",
    "Snapshot",
    "Sparse",
    "StageHead",
    "Timeline",
    "Towers",
    "UserStates",
    "build_pools",
    "choose_caution",
    "embedding_model",
    "feature_rows",
    "find_candidates",
    "first_meetings",
    "fit_responder",
    "heaviest",
    "launch_appeal",
    "launch_times",
    "name_terms",
    "read_signal",
    "rises",
    "standard_pools",
    "states_of",
    "take_snapshot",
    "unit_rows",
    "value_weights",
    "with_events",
    "with_items",
    "with_trends",
    "with_unsampled",
    "without_prompted",
    "without_users",
]
