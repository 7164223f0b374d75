"""The fitted model and its plans."""

from purerec.recommender.arms import ONE_ARM, Arm, Arms, read_arms
from purerec.recommender.assignment import ArmPolicy, Assignment, Columns
from purerec.recommender.experiment import Experiment
from purerec.recommender.fitting import check_model, fit
from purerec.recommender.job import Job
from purerec.recommender.model import Model, load
from purerec.recommender.offers import MOST_OFFERS
from purerec.recommender.plan import PROBABILITY_RANGE, Plan, fresh_seed
from purerec.recommender.request import Event, Id, Request, Users
from purerec.recommender.rules import PER_USER_KEYS, Rules
from purerec.recommender.settings import MOST_SLOTS, PlanKeywords, PlanSettings, checked_seed
from purerec.recommender.shortlist import Shortlist
from purerec.recommender.solved import Solved

__all__ = [
    "MOST_OFFERS",
    "MOST_SLOTS",
    "ONE_ARM",
    "PER_USER_KEYS",
    "PROBABILITY_RANGE",
    "Arm",
    "ArmPolicy",
    "Arms",
    "Assignment",
    "Columns",
    "Event",
    "Experiment",
    "Id",
    "Job",
    "Model",
    "Plan",
    "PlanKeywords",
    "PlanSettings",
    "Request",
    "Rules",
    "Shortlist",
    "Solved",
    "Users",
    "check_model",
    "checked_seed",
    "fit",
    "fresh_seed",
    "load",
    "read_arms",
]
