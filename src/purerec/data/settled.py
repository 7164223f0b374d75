"""Recording how a shop's files were read, so that later ones are read the same way or refused."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress

from purerec.data.account import Reading
from purerec.data.dataset import Dataset
from purerec.data.events.rows import EVENT_ROLES
from purerec.data.items.listings import LISTING_ROLES
from purerec.data.parse.roles import Roles
from purerec.runtime.errors import InputError

_ROLES = {"events": EVENT_ROLES, "items": LISTING_ROLES["item"], "users": LISTING_ROLES["user"]}

ColumnChoices = dict[str, str]


def settled_columns(
    dataset: Dataset, chosen: ColumnChoices, tables: Collection[str], read: Callable[[ColumnChoices], Dataset]
) -> ColumnChoices:
    """
    The `chosen` columns, and those that were found in `tables` wherever naming them changes nothing.

    read: reads the sources of `dataset` again with other choices.
    """
    taken = {role.removeprefix("events.") for role in chosen}
    found = {}
    for table in (name for name in dataset.readings if name in tables):
        elsewhere = {role for name in dataset.readings if name != table for role in _ROLES[name].names}
        for role, header in _roles_safe_to_record(dataset.readings[table], _ROLES[table]).items():
            is_plain = table == "events" and (role in ("user", "item") or role not in elsewhere)
            if (key := role if is_plain else f"{table}.{role}").removeprefix("events.") not in taken:
                found[key] = header

    def add_harmless(kept: ColumnChoices, more: list[tuple[str, str]]) -> ColumnChoices:
        with suppress(InputError):
            if not more or _are_alike(dataset, read(kept | dict(more))):
                return kept | dict(more)
        half = len(more) // 2
        return add_harmless(add_harmless(kept, more[:half]), more[half:]) if half else kept

    return add_harmless(chosen, list(found.items()))


def _roles_safe_to_record(reading: Reading, roles: Roles) -> ColumnChoices:
    """Return the roles whose columns can be recorded.

    Naming a column turns off its alternatives, such as a second status, or an e-mail address beside the user. Those may
    be empty today and needed tomorrow, so such a role is detected afresh each time.
    """
    spare = {role for role, ranks in roles.candidates(reading.unused_columns).items() if ranks}
    return {
        role: header
        for role, header in reading.roles.items()
        if role in roles.names
        and role not in roles.several
        and not spare & roles.switched_off_by(role)
        and not re.fullmatch(r"(column )?-?\d+", header)
    }


def _are_alike(one: Dataset, other: Dataset) -> bool:
    return all(getattr(one, part).equals(getattr(other, part)) for part in ("events", "guests", "users", "items"))
