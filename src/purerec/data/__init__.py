"""Files and frames in, a checked dataset out."""

from purerec.data.account import Account
from purerec.data.columns import read_table
from purerec.data.dataset import Dataset, in_canonical_order
from purerec.data.entities import upgrade_items
from purerec.data.events.kinds import Kind
from purerec.data.events.returns import net_events, rejected_pairs
from purerec.data.events.rows import read_events
from purerec.data.exports import EVENT_NAMES, ITEM_NAMES, USER_NAMES
from purerec.data.io.sources import Source, with_encoding
from purerec.data.io.urls import without_secrets
from purerec.data.io.write import check_destination, replacing, sync_to_disk, write_table
from purerec.data.items.categories import category_names, in_categories
from purerec.data.items.changes import (
    DELETED,
    FieldChange,
    ItemChanges,
    ItemFields,
    availability,
    still_available,
    with_item_changes,
)
from purerec.data.items.columns import cell_entries, created_times, typed_column
from purerec.data.items.hidden import Hidden
from purerec.data.items.options import variant_options
from purerec.data.items.products import changed_product_table, product_ids, product_table
from purerec.data.items.spellings import NO_ALIASES
from purerec.data.items.table import Export, FoundItems, ItemTable
from purerec.data.logs.candidates import pack_candidates, unpack_candidates
from purerec.data.logs.reader import SlateLog, read_log
from purerec.data.logs.schema import ASSIGNMENT_FIELDS, ITEM_FIELDS, FeedbackEvent, assignment_line
from purerec.data.logs.target import read_target
from purerec.data.logs.timing import are_dates, window_opening
from purerec.data.parse.cells import to_text
from purerec.data.parse.ids import Ids, as_ids, as_listed_ids, id_column
from purerec.data.parse.numbers import parse_numbers
from purerec.data.parse.roles import Choices, Roles
from purerec.data.parse.times import parse_time, parse_times
from purerec.data.read import read_dataset
from purerec.data.sample import UnsampledPart, UserSample, in_sample
from purerec.data.sorted_ids import SortedIds, ids_at, listed_ids
from purerec.data.streaming.budget import Budget
from purerec.data.table import Table
from purerec.data.values import OBJECTIVES, has_costs, has_prices, item_values, priced_events
from purerec.data.vectors import Vectors, VectorSource, read_vectors

__all__ = [
    "ASSIGNMENT_FIELDS",
    "DELETED",
    "EVENT_NAMES",
    "ITEM_FIELDS",
    "ITEM_NAMES",
    "NO_ALIASES",
    "OBJECTIVES",
    "USER_NAMES",
    "Account",
    "Budget",
    "Choices",
    "Dataset",
    "Export",
    "FeedbackEvent",
    "FieldChange",
    "FoundItems",
    "Hidden",
    "Ids",
    "ItemChanges",
    "ItemFields",
    "ItemTable",
    "Kind",
    "Roles",
    "SlateLog",
    "SortedIds",
    "Source",
    "Table",
    "UnsampledPart",
    "UserSample",
    "VectorSource",
    "Vectors",
    "are_dates",
    "as_ids",
    "as_listed_ids",
    "assignment_line",
    "availability",
    "category_names",
    "cell_entries",
    "changed_product_table",
    "check_destination",
    "created_times",
    "has_costs",
    "has_prices",
    "id_column",
    "ids_at",
    "in_canonical_order",
    "in_categories",
    "in_sample",
    "item_values",
    "listed_ids",
    "net_events",
    "pack_candidates",
    "parse_numbers",
    "parse_time",
    "parse_times",
    "priced_events",
    "product_ids",
    "product_table",
    "read_dataset",
    "read_events",
    "read_log",
    "read_table",
    "read_target",
    "read_vectors",
    "rejected_pairs",
    "replacing",
    "still_available",
    "sync_to_disk",
    "to_text",
    "typed_column",
    "unpack_candidates",
    "upgrade_items",
    "variant_options",
    "window_opening",
    "with_encoding",
    "with_item_changes",
    "without_secrets",
    "write_table",
]
