"""Files and frames in, a checked dataset out."""

from purerec.data.account import Account
from purerec.data.dataset import Dataset
from purerec.data.events import read_events
from purerec.data.ids import as_ids
from purerec.data.kinds import Kind
from purerec.data.names import EVENT_NAMES, ITEM_NAMES, USER_NAMES
from purerec.data.read import read_dataset
from purerec.data.returns import net_events
from purerec.data.roles import Choices, Roles
from purerec.data.sources import Source
from purerec.data.table import Table, read_table
from purerec.data.times import parse_time
from purerec.data.values import OBJECTIVES, count_filled_values, has_costs, has_prices, item_values
from purerec.data.write import check_destination, escape_formulas, write_table

__all__ = [
    "EVENT_NAMES",
    "ITEM_NAMES",
    "OBJECTIVES",
    "USER_NAMES",
    "Account",
    "Choices",
    "Dataset",
    "Kind",
    "Roles",
    "Source",
    "Table",
    "as_ids",
    "check_destination",
    "count_filled_values",
    "escape_formulas",
    "has_costs",
    "has_prices",
    "item_values",
    "net_events",
    "parse_time",
    "read_dataset",
    "read_events",
    "read_table",
    "write_table",
]
