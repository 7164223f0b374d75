"""The prices at which exposure rules get their shares."""

from purerec.recommender.exposure.pricing import priced
from purerec.recommender.exposure.steering import Steering

__all__ = ["Steering", "priced"]
