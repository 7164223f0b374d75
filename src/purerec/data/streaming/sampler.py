"""Taking the rows of a sample of the users out of a log's parts."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from purerec.data.entities import ATTRIBUTES
from purerec.data.events.guests import number_guests
from purerec.data.events.kinds import Kind
from purerec.data.logs.erasure import erased_among
from purerec.data.parse.cells import by_distinct, is_text, to_text
from purerec.data.parse.ids import parse_ids
from purerec.data.sample import UnsampledPart, in_sample
from purerec.data.table import Table

_COUNTED = ("time", "kind", "quantity")


@dataclass
class Sampler:
    """
    Collects the rows of the sample. So that every item is known, with a price if anyone bought it, it also takes
    one other user's rows of each item that it would otherwise lack.

    known: each `item_id` so far, with its `level`: 2 if those rows have a purchase of it, and otherwise 1.
    attributes: the distinct things that the log says of its items, each with its first time.
    """

    share: float
    erased: Collection[str]
    users: int = 0
    events: int = 0
    tables: list[Table] = field(default_factory=list)
    codings: dict[str, pl.Categorical] = field(default_factory=dict)
    known: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema={"item_id": pl.String, "level": pl.Int8}))
    attributes: pl.DataFrame | None = None

    def take(self, table: Table, rows: pl.DataFrame) -> UnsampledPart:
        """Returns the rest of the part."""
        (user_ids, users), (item_ids, items) = _numbered(table, "user"), _numbered(table, "item")
        events = pl.DataFrame([users, items, *rows]).with_row_index("row")
        owner, item = users.fill_null(0).to_numpy(writable=True), items.to_numpy()
        guests = number_guests(events.filter(users.is_null()).select(pl.exclude("row"), "row"))
        owner[guests["row"].to_numpy()] = guests["user"].to_numpy() + len(user_ids)
        guest_draws = np.random.default_rng(len(self.tables)).random(guests["user"].n_unique())
        sampled = np.append(in_sample(user_ids, self.share), guest_draws < self.share)[owner]
        others = ~sampled
        if self.erased:
            others &= ~np.isin(owner, user_ids.is_in(erased_among(user_ids, self.erased)).arg_true().to_numpy())
        level = 1 + (rows["kind"] == Kind.PURCHASE).to_numpy().astype(np.int8)
        taken = sampled | (others & (owner == self._stand_ins(item_ids, item, level, owner, (sampled, others))[item]))
        self._keep(table, pl.Series(np.flatnonzero(taken)))
        self._note_attributes(table, (item_ids, items), others | sampled)
        self.users, self.events = self.users + len(user_ids), self.events + len(rows)
        rest = events.select(pl.Series("user", owner), "item", pl.col(f"^({'|'.join(_COUNTED)})$"))
        rest, user = rest.filter(others & ~taken), pl.col("user")
        of_guests = rest.filter(user >= len(user_ids)).with_columns(user - len(user_ids))
        return UnsampledPart(rest.filter(user < len(user_ids)), of_guests, item_ids)

    def table(self) -> Table:
        tables, self.tables = self.tables, []
        cells = _stacked([one.cells for one in tables]).with_columns(pl.col("^quantity$").fill_null(1))
        cancelled = [one.cancelled for one in tables if one.cancelled is not None]
        table = replace(
            max(tables, key=lambda one: len(one.headers)),
            cells=cells,
            lines=pl.concat(one.lines for one in tables),
            headers={role: header for one in tables for role, header in one.headers.items()},
            cancelled=_stacked(cancelled) if cancelled else None,
        )
        return table.skip(table.blank("time"), "no time") if "time" in table else table

    def _stand_ins(
        self, ids: pl.Series, item: np.ndarray, level: np.ndarray, owner: np.ndarray, rows: tuple[np.ndarray, ...]
    ) -> np.ndarray:
        """(ids,) The user or guest whose rows of each item are needed, or -1. `rows` flag the sample and the others."""
        known = ids.to_frame("item_id").join(self.known, on="item_id", how="left", maintain_order="left")
        before = known["level"].fill_null(0).to_numpy()
        best, chosen, (sampled, others) = before.copy(), np.full(len(ids), -1), rows
        np.maximum.at(best, item[sampled], level[sampled])
        for wanted in (1, 2):
            better = np.flatnonzero(others & (level == wanted) & (best[item] < wanted))
            chosen[item[better]], best[item[better]] = owner[better], wanted
        raised = known.with_columns(level=best).filter(best > before)
        self.known = pl.concat([self.known.join(raised, on="item_id", how="anti"), raised])
        return chosen

    def _note_attributes(self, table: Table, items: tuple[pl.Series, pl.Series], counted: np.ndarray) -> None:
        if keys := [key for role in ATTRIBUTES["item"] for key in table.keys(role)]:
            cells = table.cells.select(*keys, pl.col("^time$"), item=items[1]).filter(counted)
            rows = self._recoded(_earliest(cells).with_columns(item=pl.lit(items[0]).gather("item")))
            self.attributes = rows if self.attributes is None else _earliest(_stacked([self.attributes, rows]))

    def _keep(self, table: Table, rows: pl.Series) -> None:
        table, cancelled = table.take(rows), table.cancelled
        if cancelled is not None:
            buyers = by_distinct(cancelled["user"], lambda ids: pl.Series(in_sample(parse_ids(ids), self.share)))
            cancelled = self._recoded(cancelled.filter(buyers.fill_null(True)))
        self.tables.append(replace(table, cells=self._recoded(table.cells), cancelled=cancelled))

    def _recoded(self, cells: pl.DataFrame) -> pl.DataFrame:
        """A part's own codes would keep all its text in memory."""
        texts = [column for column in cells if is_text(column)]
        for column in texts:
            self.codings.setdefault(column.name, pl.Categorical(pl.Categories.random()))
        return cells.with_columns(column.cast(pl.String).cast(self.codings[column.name]) for column in texts)


def _earliest(cells: pl.DataFrame) -> pl.DataFrame:
    return cells.group_by(pl.exclude("time")).agg(pl.col("^time$").min())


def _numbered(table: Table, role: str) -> tuple[pl.Series, pl.Series]:
    """A role's ids in order, and each row's number among them."""
    found = pl.Series(dtype=pl.String)

    def number(distinct: pl.Series) -> pl.Series:
        nonlocal found
        ids = parse_ids(distinct)
        found = ids.unique().sort()
        return (ids.rank("dense") - 1).cast(pl.Int32)

    numbers = table.convert(role, number)
    return found, numbers


def _stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """A column may have become text in only some parts, as ids do where an address fills a blank."""
    texts = {column.name: column.dtype for frame in frames for column in frame if is_text(column)}

    def alike(frame: pl.DataFrame) -> pl.DataFrame:
        odd = (column for column in frame if column.name in texts and not is_text(column))
        return frame.with_columns(to_text(column).cast(texts[column.name]).alias(column.name) for column in odd)

    return pl.concat(map(alike, frames), how="diagonal_relaxed", rechunk=True)
