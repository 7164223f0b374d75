"""Batch recommendation on Ray Data (docs/recommending.md)."""

from purerec.batch.connection import cluster
from purerec.batch.engine import dataset, stream
from purerec.batch.log_job import log_job

__all__ = ["cluster", "dataset", "log_job", "stream"]
