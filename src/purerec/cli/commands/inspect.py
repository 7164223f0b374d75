"""`purerec inspect`."""

from purerec.cli.options import AsJson, Columns, Encoding, Events, Items, TimeFormat, Users, read_data
from purerec.cli.tables import print_result
from purerec.runtime.progress import show_progress


def inspect(
    events: Events,
    items: Items = None,
    users: Users = None,
    column: Columns = None,
    time_format: TimeFormat = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Say how your files are read.

    It lists each column's role, the rows kept and skipped, and how the tables match.
    """
    from purerec.data import Budget

    with show_progress(not as_json):
        dataset = read_data(events, items, users, column, time_format, encoding=encoding, budget=Budget.for_reading())
    print_result(dataset.account, as_json)
