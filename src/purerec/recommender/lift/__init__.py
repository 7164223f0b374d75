"""Lift: how much being shown raises the chance of a response, measured from purerec's own log (docs/lift.md)."""

from purerec.recommender.lift.basis import Basis, ItemTraits, PairTraits
from purerec.recommender.lift.evidence import Evidence
from purerec.recommender.lift.measuring import Measured, Shop, least_response, measure_lift
from purerec.recommender.lift.model import Z_95, Lift, LiftPredictor, Measurement, around, interval_text

__all__ = [
    "Z_95",
    "Basis",
    "Evidence",
    "ItemTraits",
    "Lift",
    "LiftPredictor",
    "Measured",
    "Measurement",
    "PairTraits",
    "Shop",
    "around",
    "interval_text",
    "least_response",
    "measure_lift",
]
