"""The one path of every slate: candidates, their response, the policy under the rules, and the draw."""

from purerec.recommender.pipeline.planner import PROBABILITY_RANGE, Planner, Pricing, bonus_of
from purerec.recommender.pipeline.sample import Sample
from purerec.recommender.pipeline.shortlist import Shortlist, pairs_of
from purerec.recommender.pipeline.solved import Solved

__all__ = [
    "PROBABILITY_RANGE",
    "Planner",
    "Pricing",
    "Sample",
    "Shortlist",
    "Solved",
    "bonus_of",
    "pairs_of",
]
