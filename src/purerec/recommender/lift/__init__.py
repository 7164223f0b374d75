"""Lift: what being shown adds, as assumed at first and then as purerec's own log measures it (docs/method.md)."""

from purerec.recommender.lift.basis import Basis
from purerec.recommender.lift.evidence import Evidence
from purerec.recommender.lift.losses import LossBasis, Losses, LossEvidence
from purerec.recommender.lift.measuring import Measured, ResponseDefinition, ShopOutcomes, measure_lift
from purerec.recommender.lift.model import Z_95, Lift, Measurement, interval_text, normal_interval
from purerec.recommender.lift.predictor import LiftPredictor
from purerec.recommender.lift.prior import LiftPrior
from purerec.recommender.lift.substitutes import (
    HALF_LIVES,
    LIKE_ITEMS,
    Amounts,
    Neighbourhoods,
    Substitutes,
    regression_fit,
)
from purerec.recommender.lift.traits import ItemTraits, PairTraits

__all__ = [
    "HALF_LIVES",
    "LIKE_ITEMS",
    "Z_95",
    "Amounts",
    "Basis",
    "Evidence",
    "ItemTraits",
    "Lift",
    "LiftPredictor",
    "LiftPrior",
    "LossBasis",
    "LossEvidence",
    "Losses",
    "Measured",
    "Measurement",
    "Neighbourhoods",
    "PairTraits",
    "ResponseDefinition",
    "ShopOutcomes",
    "Substitutes",
    "interval_text",
    "measure_lift",
    "normal_interval",
    "regression_fit",
]
