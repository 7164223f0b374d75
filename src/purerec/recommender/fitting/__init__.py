"""From a log to a model."""

from purerec.recommender.fitting.checks import catalogue_problems
from purerec.recommender.fitting.training import check_model, fit, read_training_data

__all__ = ["catalogue_problems", "check_model", "fit", "read_training_data"]
