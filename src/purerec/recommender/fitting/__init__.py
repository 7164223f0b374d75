"""From a log to a model."""

from purerec.recommender.fitting.training import check_model, fit, read_training_data

__all__ = ["check_model", "fit", "read_training_data"]
