"""Cutting a log into parts on disk, each with all the rows of some users, and reading a part back."""

import math
import pickle
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path

import numpy as np
import polars as pl

from purerec.data.columns import read_columns
from purerec.data.dataset import Dataset
from purerec.data.events.ids import placeholder_note
from purerec.data.events.inferred import with_inferred_user
from purerec.data.io.files import ScratchFolder
from purerec.data.io.parts import gathered
from purerec.data.io.raw import Raw
from purerec.data.io.sources import Opened
from purerec.data.items.listings import Listing
from purerec.data.joining import Joins, LogReader, dataset_of, event_table, events_reading, parsed
from purerec.data.parse.cells import is_text, to_text
from purerec.data.parse.roles import Roles
from purerec.data.streaming.budget import Budget, LogSize
from purerec.data.streaming.routing import Router, id_hashes
from purerec.data.table import Table
from purerec.runtime.errors import InputError, PurerecError
from purerec.runtime.progress import step

_MAX_ROWS = 4_000_000_000  # Lines are numbered in 32 bits.
_MAX_PART_USERS = 50_000  # Their slates are held at once.
_PROBE_ROWS, _PROBE_RUN = 500_000, 2_000
_CHUNKS_AT_ONCE = 4  # Each write to a part has a fixed cost.
_SKETCH_SIZE = 16_384
_LINK_BYTES = 100  # for each row, while the links between ids are found


@dataclass(frozen=True)
class PartReader:
    """Reads any part, in any process. `settled` holds the columns of the ids, which are the same in every part."""

    name: str
    raw: Raw
    roles: Roles
    settled: Mapping[str, int]
    time_format: str | None

    def table(self, content: bytes) -> Table:
        rows = pl.concat(_frames(content), rechunk=True)
        raw = replace(self.raw, batches=lambda indices: iter([rows]))
        return event_table(read_columns(Opened(self.name, raw), self.roles, what="events"), self.settled)

    def dataset(self, content: bytes, listed: pl.DataFrame | None) -> Dataset:
        """`listed` holds the part's rows of the users table."""
        table, rows = parsed(self.table(content), self.time_format)
        listings = {} if listed is None else {"user": _PartListing("user", table, listed)}
        return dataset_of(table, rows, listings, events_reading(table))


class _PartListing(Listing):
    def require_match(self, logged: pl.Series, events_name: str) -> None:
        """The few listed users of one part may well have no events."""


@dataclass(frozen=True)
class PartFiles:
    """They are deleted when nothing refers to them any more."""

    folder: ScratchFolder
    count: int

    def path(self, number: int) -> Path:
        return self.folder.path / f"part-{number}"

    def content(self, number: int) -> bytes:
        return self.path(number).read_bytes()

    def add_table(self, name: str, users: pl.DataFrame) -> None:
        """Cut a table with a `user_id` as the log is cut."""
        part = pl.Series("part", parts_of(users["user_id"], self.count) if len(users) else [], pl.Int32)
        pieces = users.with_columns(part).partition_by("part", as_dict=True, include_key=False) if len(users) else {}
        with scratch_space(self.folder):
            for number in range(self.count):
                (self.folder.path / f"{name}-{number}").write_bytes(pickle.dumps(pieces.get((number,), users.clear())))

    def table(self, name: str, number: int) -> pl.DataFrame:
        return pickle.loads((self.folder.path / f"{name}-{number}").read_bytes())


@dataclass(frozen=True)
class PartitionedLog:
    """`size` has estimates of the users and items. `tally` holds the oddities of the files, which no part shows."""

    files: PartFiles
    reader: PartReader
    joins: Joins
    size: LogSize
    largest_part: int  # rows
    tally: Counter[str]

    @classmethod
    def of(cls, source: Opened, tables: LogReader, budget: Budget) -> "PartitionedLog":
        spool = _Spool(ScratchFolder(), source, budget)
        with step("Streaming the log"):
            logged = read_columns(Opened(source.name, replace(source.raw, batches=spool.fill)), tables.roles, what="")
        if not spool.chunks:
            raise InputError(f"{source.name} holds no events: there are no rows below the header. Check the export.")
        joins = tables.joins(logged)
        probe = with_inferred_user(logged.table(joins.logged))
        router = Router.of(logged, probe)
        with step("Sorting the log by user", 2 * spool.chunks) as advance:
            size, blanked = spool.find_keys(router, advance)
            parts = max(math.ceil(size.rows / budget.part_rows(size)), math.ceil(size.users / _MAX_PART_USERS))
            files = PartFiles(spool.folder, parts)
            largest = int(spool.distribute(router, files, advance).max())
        needed = budget.costs.base + largest * budget.part_row_bytes(size)
        if largest > 2 * budget.part_rows(size):
            budget.require(needed, f"{source.name} has one id on most of {largest:,} rows, and reading those")
        notes = {placeholder_note(probe, role, ids): blanked[role] for role, ids in router.placeholders.items()}
        raw = source.raw
        # Without the open files, so that it can go to another machine.
        samples = [list(raw.sample[index]) for index in range(len(raw.headers))]
        detached = replace(raw, batches=iter, sample=samples, tally=Counter(), parts=list(raw.parts))  # type: ignore[arg-type]
        settled = {role: probe.places[role] - 1 for role in ("user", "item") if role in probe}
        reader = PartReader(source.name, detached, tables.roles, settled, tables.time_format)
        return cls(files, reader, joins, size, largest, raw.tally + Counter(notes))


def parts_of(user_ids: pl.Series, parts: int) -> np.ndarray:
    """The part that has each user's rows."""
    return (id_hashes(user_ids) % parts).cast(pl.Int32).to_numpy()


@dataclass
class _Spool:
    """The log's cells on disk, in chunks and in the order of the source, which is thus read only once."""

    folder: ScratchFolder
    source: Opened
    budget: Budget
    chunks: int = 0
    size: LogSize = field(default_factory=LogSize)

    def fill(self, indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        """Copy the source, and yield runs of rows from all along it."""
        runs, stride = list[pl.DataFrame](), _PROBE_RUN
        for chunk in gathered(self._counted(self.source.raw.batches(indices)), self.chunk_rows):
            self._write(f"cells-{self.chunks}", chunk)
            self.chunks += 1
            stride = max(stride, 2 ** int(math.log2(self.size.rows / _PROBE_ROWS + 1)) * _PROBE_RUN)
            # Through a file's bytes, since a slice would keep its whole chunk in memory.
            runs.append(pl.read_ipc(_packed(chunk.filter(pl.int_range(pl.len()) % stride < _PROBE_RUN))))
            if sum(map(len, runs)) > 2 * _PROBE_ROWS:
                runs = [pl.concat(runs).filter(pl.int_range(pl.len()) // _PROBE_RUN % 2 == 0)]
        yield from runs

    def find_keys(self, router: Router, advance: Callable[[int], None]) -> tuple[LogSize, Counter[str]]:
        """Also counts the placeholders of each role."""
        users, items, blanked, has_gaps = _Distinct(), _Distinct(), Counter[str](), False
        for number in range(self.chunks):
            keys = router.keys(self._read(f"cells-{number}"))
            self._write(f"keys-{number}", keys, compressed=False)
            users.add(keys.select(pl.coalesce(pl.col("^(user|email|visitor|session|order)$"))).to_series())
            items.add(keys.get_column("item", default=pl.Series(dtype=pl.UInt64)))
            blanked.update({role: int(keys[f"{role} is placeholder"].sum()) for role in router.placeholders})
            has_gaps |= keys["user"].has_nulls() or ("item" in keys and keys["item"].has_nulls())
            advance(1)
        if has_gaps and "user" in router.columns:
            room = max(self.budget.size - self.budget.costs.base, self.budget.size / 4) / 2
            slices = math.ceil(self.size.rows * _LINK_BYTES / room)
            router.find_links(lambda: (self._read(f"keys-{number}") for number in range(self.chunks)), slices)
        return self.size._replace(users=users.count, items=items.count), blanked

    def distribute(self, router: Router, files: PartFiles, advance: Callable[[int], None]) -> np.ndarray:
        """Move the rows to their parts, in which they keep their order. Returns the parts' sizes."""

        def routed() -> Iterator[pl.DataFrame]:
            for number in range(self.chunks):
                chunk, keys = (self._read(f"{kind}-{number}", remove=True) for kind in ("cells", "keys"))
                part = (router.owners(chunk, keys) % files.count).cast(pl.UInt32)
                yield router.blanked(chunk, keys).with_columns(part=part)
                advance(1)

        sizes = np.zeros(files.count, np.int64)
        for rows in gathered(routed(), _CHUNKS_AT_ONCE * self.chunk_rows):
            pieces = rows.partition_by("part", as_dict=True, include_key=False)
            if not sizes.any():  # Even a part with no rows has the columns.
                pieces = {(at,): rows.clear().drop("part") for at in range(files.count)} | pieces
            for (at,), piece in pieces.items():
                with scratch_space(self.folder), files.path(at).open("ab") as file:
                    pickle.dump(_packed(piece), file)
                sizes[at] += len(piece)
        return sizes

    def _counted(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for batch in filter(len, batches):
            self.size = LogSize(self.size.rows + len(batch), self.size.cell_bytes + int(batch.estimated_size()))
            if self.size.rows > _MAX_ROWS:
                raise InputError(f"{self.source.name} has more than the limit of {_MAX_ROWS:,} rows. Give fewer days.")
            odd = (
                cells for cells in batch if cells.dtype != pl.String and (is_text(cells) or cells.dtype == pl.Object)
            )
            yield from batch.with_columns(to_text(cells).alias(cells.name) for cells in odd).iter_slices(
                self.chunk_rows
            )

    @property
    def chunk_rows(self) -> int:
        return self.budget.part_rows(LogSize()) // 2

    def _write(self, name: str, frame: pl.DataFrame, compressed: bool = True) -> None:
        with scratch_space(self.folder):
            (self.folder.path / name).write_bytes(_packed(frame, compressed))

    def _read(self, name: str, remove: bool = False) -> pl.DataFrame:
        frame = pl.read_ipc((self.folder.path / name).read_bytes())
        if remove:
            (self.folder.path / name).unlink()
        return frame


class _Distinct:
    """Estimates the number of distinct hashes from the smallest of them, to about 1%. Up to that many it is exact."""

    def __init__(self) -> None:
        self._smallest = pl.Series(dtype=pl.UInt64)

    def add(self, hashes: pl.Series) -> None:
        if len(self._smallest) == _SKETCH_SIZE:
            hashes = hashes.filter(hashes < self._smallest[-1])
        self._smallest = pl.concat([self._smallest, hashes.drop_nulls()]).unique().sort().head(_SKETCH_SIZE)

    @property
    def count(self) -> int:
        if len(self._smallest) < _SKETCH_SIZE:
            return len(self._smallest)
        return round(_SKETCH_SIZE * 2**64 / self._smallest[-1])


@contextmanager
def scratch_space(folder: ScratchFolder) -> Iterator[None]:
    """For writing there. A full disk must not be taken for a damaged log."""
    try:
        yield
    except OSError as error:
        shutil.rmtree(folder.path, ignore_errors=True)
        raise PurerecError(
            f"The log is too large for memory, and {folder.path.parent} cannot take it ({error.strerror}). Set TMPDIR "
            "to a folder on a disk with more room."
        ) from None


def _packed(frame: pl.DataFrame, compressed: bool = True) -> bytes:
    return frame.write_ipc(None, compression="lz4" if compressed else "uncompressed").getvalue()


def _frames(content: bytes) -> Iterator[pl.DataFrame]:
    stream = BytesIO(content)
    while stream.tell() < len(content):
        yield pl.read_ipc(pickle.load(stream))
