"""The fitted model and its plans."""

from purerec.recommender.experiments import (
    ONE_ARM,
    RECOMMENDED,
    Arm,
    ArmPolicy,
    Arms,
    Assignment,
    Call,
    Experiment,
    SlateRecord,
    read_arms,
)
from purerec.recommender.explain import Explanation
from purerec.recommender.exposure import Steering
from purerec.recommender.fitted import FittedModel, Id
from purerec.recommender.fitting import check_model, fit, read_training_data
from purerec.recommender.item_lists import Event, names_a_file
from purerec.recommender.job import Job
from purerec.recommender.layout import SlateLayout
from purerec.recommender.memory import Remembered
from purerec.recommender.model import Model, load
from purerec.recommender.pipeline import MAX_OFFERS, PROBABILITY_RANGE, Pricing, Shortlist, Solved
from purerec.recommender.plan import Plan
from purerec.recommender.request import CallKeywords, ItemFilter, Request, ServiceKeywords, Users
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
    describe_where,
    items_where,
    match_rules,
    read_stock,
)
from purerec.recommender.settings import MAX_SLOTS, PlanKeywords, PlanSettings, checked_seed, draw_seed, fingerprint_of
from purerec.recommender.updates import with_items, with_trends, without_users
from purerec.recommender.validation import toml_file

__all__ = [
    "HIDDEN",
    "MAX_OFFERS",
    "MAX_SLOTS",
    "ONE_ARM",
    "PROBABILITY_RANGE",
    "RECOMMENDED",
    "Arm",
    "ArmPolicy",
    "Arms",
    "Assignment",
    "Boost",
    "Call",
    "CallKeywords",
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
    "Plan",
    "PlanKeywords",
    "PlanSettings",
    "Pricing",
    "Remembered",
    "Request",
    "RuleId",
    "Rules",
    "RulesSource",
    "ServiceKeywords",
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
    "describe_where",
    "draw_seed",
    "fingerprint_of",
    "fit",
    "items_where",
    "load",
    "match_rules",
    "names_a_file",
    "read_arms",
    "read_stock",
    "read_training_data",
    "toml_file",
    "with_items",
    "with_trends",
    "without_users",
]
