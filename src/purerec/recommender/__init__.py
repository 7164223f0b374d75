"""The fitted model and its plans."""

from purerec.recommender.catalogue import Catalogue
from purerec.recommender.experiments import (
    ONE_ARM,
    RECOMMENDED,
    WITHIN_SLATE,
    Arm,
    ArmPolicy,
    Arms,
    Assignment,
    ByModel,
    Experiment,
    SlateRecord,
    read_arms,
)
from purerec.recommender.explain import Explanation
from purerec.recommender.exposure import Steering
from purerec.recommender.fitted import FittedModel, Id
from purerec.recommender.fitting import check_model, fit, read_training_data
from purerec.recommender.item_lists import Event, entries, names_a_file
from purerec.recommender.job import Job
from purerec.recommender.layout import SlateLayout
from purerec.recommender.memory import Remembered
from purerec.recommender.model import Model, load
from purerec.recommender.pipeline import PROBABILITY_RANGE, Pricing, Shortlist, Solved
from purerec.recommender.placements import PLACEMENTS, Placement, PlacementName, served_placements
from purerec.recommender.plan import Plan
from purerec.recommender.queries import MAX_CANDIDATES, Batch, ItemFilter, Query, QueryKeywords, ResolvedQuery, Users
from purerec.recommender.rules import (
    HIDDEN,
    Boost,
    Exposure,
    Pin,
    RuleId,
    Rules,
    RulesSource,
    SlateRules,
    Where,
    column_dates,
    describe_where,
    items_in_stock,
    items_where,
    match_rules,
    read_stock,
)
from purerec.recommender.settings import MAX_SLOTS, PlanKeywords, PlanSettings, checked_seed, draw_seed, fingerprint_of
from purerec.recommender.updates import with_catalogue, with_items, with_trends, without_users
from purerec.recommender.validation import toml_file, with_plain_spaces

__all__ = [
    "HIDDEN",
    "MAX_CANDIDATES",
    "MAX_SLOTS",
    "ONE_ARM",
    "PLACEMENTS",
    "PROBABILITY_RANGE",
    "RECOMMENDED",
    "WITHIN_SLATE",
    "Arm",
    "ArmPolicy",
    "Arms",
    "Assignment",
    "Batch",
    "Boost",
    "ByModel",
    "Catalogue",
    "Event",
    "Experiment",
    "Explanation",
    "Exposure",
    "FittedModel",
    "Id",
    "ItemFilter",
    "Job",
    "Model",
    "Pin",
    "Placement",
    "PlacementName",
    "Plan",
    "PlanKeywords",
    "PlanSettings",
    "Pricing",
    "Query",
    "QueryKeywords",
    "Remembered",
    "ResolvedQuery",
    "RuleId",
    "Rules",
    "RulesSource",
    "Shortlist",
    "SlateLayout",
    "SlateRecord",
    "SlateRules",
    "Solved",
    "Steering",
    "Users",
    "Where",
    "check_model",
    "checked_seed",
    "column_dates",
    "describe_where",
    "draw_seed",
    "entries",
    "fingerprint_of",
    "fit",
    "items_in_stock",
    "items_where",
    "load",
    "match_rules",
    "names_a_file",
    "read_arms",
    "read_stock",
    "read_training_data",
    "served_placements",
    "toml_file",
    "with_catalogue",
    "with_items",
    "with_plain_spaces",
    "with_trends",
    "without_users",
]
