"""The prices at which exposure rules get their shares."""

from purerec.recommender.exposure.pricing import priced

__all__ = ["priced"]
