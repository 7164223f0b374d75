"""The single record of people, events and sales, deduplicated across the export, the store and the log."""

from purerec.data.ledger.datasets import as_dataset
from purerec.data.ledger.export import RecentOrders
from purerec.data.ledger.gathering import Gathered, gather, with_stores
from purerec.data.ledger.ledger import Ledger, LedgerScope, read_ledger
from purerec.data.ledger.matching import SAME_EVENT, find_originals
from purerec.data.ledger.people import BROWSER_VISITOR, NOBODY, People, is_nobody, is_placeholder
from purerec.data.ledger.sales import CREDIT_DAYS, SHOWN_DAYS
from purerec.data.ledger.service import without_duplicate_feedback
from purerec.data.ledger.units import by_unit

__all__ = [
    "BROWSER_VISITOR",
    "CREDIT_DAYS",
    "NOBODY",
    "SAME_EVENT",
    "SHOWN_DAYS",
    "Gathered",
    "Ledger",
    "LedgerScope",
    "People",
    "RecentOrders",
    "as_dataset",
    "by_unit",
    "find_originals",
    "gather",
    "is_nobody",
    "is_placeholder",
    "read_ledger",
    "with_stores",
    "without_duplicate_feedback",
]
