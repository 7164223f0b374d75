"""Batch recommendation on Ray Data (docs/recommending.md)."""

from purerec.batch.connection import cluster
from purerec.batch.engine import dataset, stream

__all__ = ["cluster", "dataset", "stream"]
