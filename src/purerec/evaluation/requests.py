"""Requests as they would have been made in the past."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import polars as pl

from purerec.recommender import FittedModel, Request


def past_request(
    model: FittedModel, user_ids: pl.Series, contexts: Sequence[Sequence[str]], time: datetime | None
) -> Request:
    """A slate for each user and context. Rules that look back count from `time`, or without one from now."""
    return replace(Request.of_cases(model, user_ids, contexts), memory=Request.of(model, [], time=time).memory)
