"""The account of what was read, for `purerec inspect` and the start of a fit."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import islice
from typing import cast

import numpy as np
import polars as pl

from purerec.data.entities import Origins
from purerec.data.events.guests import GUESTS
from purerec.data.events.kinds import Kind
from purerec.data.table import Table, header_of

_HIDDEN_SHOWN = 12
_UNUSED_SHOWN = 20


@dataclass(frozen=True)
class Reading:
    """How one file or frame was read. `rows` is those kept, and `skipped` counts every other record by reason."""

    source: str
    rows: int
    skipped: dict[str, int]
    roles: dict[str, str]
    unused_columns: list[str]
    noted: dict[str, int]
    warnings: list[str]

    @classmethod
    def of(cls, table: Table, warnings: list[str]) -> "Reading":
        roles = {role: header for role, header in table.headers.items() if role not in table.unused}
        return cls(
            table.name,
            len(table),
            dict(table.skipped),
            roles,
            list(map(header_of, table.unused)),
            dict(table.tally),
            warnings,
        )


@dataclass(frozen=True)
class Match:
    """How a users or items table fits the events, in distinct ids."""

    matched: int
    only_in_events: int
    only_in_table: int


@dataclass(frozen=True)
class Guests:
    """The events that have no user, their orders or sessions, and their distinct items."""

    events: int
    orders: int
    items: int


@dataclass(frozen=True)
class Account:
    """`users`, `items` and `pairs` count distinct values in the events. Times are ISO 8601, in UTC.

    The figures are of the users' events, or of the guests' in a log that has no users.

    hidden: for each reason, the ids of the items kept out of slates, each with its name. The most logged come first.
    """

    events: int
    rows_skipped: int
    users: int
    items: int
    pairs: int
    guests: Guests
    first_time: str | None
    last_time: str | None
    kinds: dict[str, int]
    groups: int
    categories: int
    priced_items: int
    families: int
    hidden: dict[str, dict[str, str | None]]
    tables: dict[str, Reading]
    matches: dict[str, Match]
    warnings: list[str]

    def to_dict(self) -> dict[str, object]:
        return asdict(self)

    def __str__(self) -> str:
        lines = [line for name, reading in self.tables.items() for line in self._describe(name, reading)]
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.kinds.items())
        lines.append(f"{self.events:,} events ({kinds}) of {self.users:,} users and {self.items:,} items")
        if self.guests.events:
            lines.append(
                f"{self.guests.events:,} events of {self.guests.orders:,} guests teach what is popular and what goes "
                "together. Guests get no slates of their own"
            )
        lines.append(f"From {self.first_time} to {self.last_time}" if self.first_time else "No times")
        lines.append(
            f"{self.groups or 'No':} user groups, {self.categories or 'no'} categories, "
            + (f"prices for {self.priced_items:,} of these items" if self.priced_items else "no prices")
        )
        if self.families:
            lines.append(f"{self.families:,} families of sizes or colours, each of which takes one slot of a slate")
        if self.hidden:
            lines.append("Kept out of slates, unless a rule brings them back:")
        for reason, names in self.hidden.items():
            shown = [
                f"{key} ({name})" if name and name != key else key for key, name in islice(names.items(), _HIDDEN_SHOWN)
            ]
            more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
            lines += textwrap.wrap(
                f"  {len(names):,} {reason}: {', '.join(shown)}{more}", 110, subsequent_indent="    "
            )
        lines += [f"Warning: {warning}" for warning in self.warnings]
        # A header must not be able to move the cursor or colour the terminal.
        return "\n".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", line) for line in lines)

    def _describe(self, name: str, reading: Reading) -> Iterator[str]:
        yield f"{name.capitalize()}: {reading.source}"
        yield from _field("roles", ", ".join(f"{role}={header}" for role, header in reading.roles.items()))
        if unused := reading.unused_columns:
            more = f" and {len(unused) - _UNUSED_SHOWN} more" if len(unused) > _UNUSED_SHOWN else ""
            yield from _field("for rules" if name == "items" else "unused", ", ".join(unused[:_UNUSED_SHOWN]) + more)
        skipped = dict(reading.skipped)
        of_guests = f", {skipped.pop(GUESTS):,} of guests" if GUESTS in skipped else ""
        yield from _field("rows", f"{reading.rows:,} kept{of_guests}, {sum(skipped.values()):,} skipped")
        for reason, count in skipped.items():
            yield from _field("skipped", f"{count:,}: {reason}")
        for note, count in reading.noted.items():
            yield from _field("noted", f"{count:,}: {note}")
        if match := self.matches.get(name):
            logged = match.matched + match.only_in_events
            yield from _field(
                "match", f"{match.matched:,} of the log's {logged:,} {name}, and {match.only_in_table:,} more"
            )


def _field(label: str, text: str) -> list[str]:
    return textwrap.wrap(text, 110, initial_indent=f"  {label:<11}", subsequent_indent=" " * 13, break_on_hyphens=False)


def account_of(
    events: pl.DataFrame,
    guests: pl.DataFrame,
    entities: Mapping[str, pl.DataFrame],
    origins: Mapping[str, Origins],
    readings: dict[str, Reading],
) -> Account:
    """`entities` and `origins` hold the users under "user" and the items under "item"."""
    activity = {role: np.bincount(events[role].to_numpy(), minlength=len(table)) for role, table in entities.items()}
    pairs = events.select(pl.struct("user", "item").rle_id().max() + 1).item() or 0
    if events.is_empty() and len(guests):
        events, activity["item"] = guests, np.bincount(guests["item"].to_numpy(), minlength=len(entities["item"]))
    matches = {
        f"{role}s": _match(origins[role].listed.to_numpy(), activity[role] > 0)
        for role in entities
        if f"{role}s" in readings
    }
    priced = entities["item"]["price"].is_not_null().to_numpy().copy()
    if "revenue" in events.columns:
        priced[events["item"].filter(events["revenue"].is_not_null()).to_numpy()] = True
    times = events["time"] if "time" in events.columns else pl.Series()
    first, last = cast(tuple[datetime | None, datetime | None], (times.min(), times.max()))
    kinds = np.bincount(events["kind"].to_numpy())
    warnings = [f"{reading.source}: {warning}" for reading in readings.values() for warning in reading.warnings]
    return Account(
        events=len(events),
        rows_skipped=sum(readings["events"].skipped.values()) if readings else 0,
        users=int(np.count_nonzero(activity["user"])),
        items=int(np.count_nonzero(activity["item"])),
        pairs=pairs,
        guests=Guests(len(guests), guests["user"].n_unique(), guests["item"].n_unique()),
        first_time=_iso(first),
        last_time=_iso(last),
        kinds={Kind(kind).name.lower(): int(count) for kind, count in enumerate(kinds) if count},
        groups=entities["user"]["group"].drop_nulls().n_unique(),
        categories=entities["item"]["category"].drop_nulls().n_unique(),
        priced_items=int(np.count_nonzero(priced & (activity["item"] > 0))),
        families=int((entities["item"]["family"].drop_nulls().unique_counts() > 1).sum()),
        hidden=_hidden(entities["item"], activity["item"]),
        tables=readings,
        matches=matches,
        warnings=[
            *warnings,
            *_match_warnings(matches),
            *_time_warnings(last),
        ],
    )


def _hidden(items: pl.DataFrame, activity: np.ndarray) -> dict[str, dict[str, str | None]]:
    rows = items.select("hidden", "item_id", "name").with_row_index().drop_nulls("hidden")
    hidden: dict[str, dict[str, str | None]] = {}
    for _, reason, key, name in sorted(rows.iter_rows(), key=lambda row: -activity[row[0]]):
        hidden.setdefault(reason, {})[key] = name
    return dict(sorted(hidden.items()))


def _match(listed: np.ndarray, logged: np.ndarray) -> Match:
    return Match(*(int(np.count_nonzero(rows)) for rows in (listed & logged, logged & ~listed, listed & ~logged)))


def _match_warnings(matches: Mapping[str, Match]) -> Iterator[str]:
    for name, match in matches.items():
        if match.matched < min(match.only_in_events, match.only_in_table):
            yield f"Most {name} of the table and of the events do not match. Check that both write their ids alike."


def _time_warnings(last: datetime | None) -> Iterator[str]:
    if last is not None and last.year < 1973:
        yield "The times are small numbers, read as seconds. If they count days, give --time-format days."


def _iso(time: datetime | None) -> str | None:
    if time is None:
        return None
    precision = "seconds" if not time.microsecond else "microseconds" if time.microsecond % 1000 else "milliseconds"
    return time.replace(tzinfo=None).isoformat(timespec=precision) + "Z"
