"""One table from several files or sheets: which of them belong to it, and how their columns line up."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain, islice
from pathlib import PurePath
from urllib.parse import unquote

import polars as pl

from purerec.data.io.files import File
from purerec.data.io.header import named_roles
from purerec.data.io.raw import BATCH_ROWS, HEAD_ROWS, LINE, LazySample, Raw
from purerec.data.parse.cells import to_text
from purerec.data.parse.roles import Roles, list_columns
from purerec.runtime.errors import InputError

# Without one of these a row means something else, so either every part has it or none.
_DECISIVE = {"event", "click", "purchase", "rating"}
_COUNTER = re.compile(
    r"\b(?=[a-f]*\d)[\da-f]{4,}\b|\d+|(?<![a-z])(jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])"
    r"(r?uary?|ch|z|il|[eiy]|ust|t|t?ember|ober)?(?![a-z])|(?<=^x)[a-z]{2}$|(?<=[-_.])a[a-z]$"
)
_KIND_OF_EVENT = re.compile(r"(?<!re)(?<!over)view|click|cart|wish|favo|impression|return|refund|cancel|review|rating")
_UNTITLED = ("sheet", "tabelle", "feuil", "hoja", "foglio", "planilha", "blad", "arkusz")
_NAMES_LISTED = 5

Named = Mapping[str, set[str]]
Column = tuple[Raw, int]


@dataclass(frozen=True)
class Part:
    file: File
    raw: Raw
    sheet: str | None = None

    @property
    def name(self) -> str:
        return self.file.name if self.sheet is None else f"{self.file.name} (sheet {self.sheet!r})"

    @cached_property
    def title(self) -> str:
        return (self.sheet or PurePath(self.file.name).name).lower()

    @cached_property
    def series(self) -> str:
        """What the titles of like parts share, as "orders-jan.csv" and "orders-02.csv.gz" do."""
        stem = self.title if self.sheet else re.sub(r"(\.[a-z]\w{2,6})?(\.(gz|bz2|xz))?$", "", self.title)
        return re.sub(r"[\W_]", "", _COUNTER.sub("", stem))

    def is_meant_with(self, other: "Part") -> bool:
        """Whether the user, or its name, says that it belongs with the other. "Sheet2" says little."""
        if self.sheet is None:
            return self.file.named or self.series == other.series
        return self.series == other.series and (self.series not in _UNTITLED or self.looks_like(other))

    def looks_like(self, other: "Part") -> bool:
        """Whether it has as many columns, and as many of them with digits."""

        def outline(raw: Raw) -> list[bool]:
            return sorted(bool(re.search(r"\d", "".join(raw.sample[index]))) for index in range(len(raw.headers)))

        return self.raw.laid_out == other.raw.laid_out and outline(self.raw) == outline(other.raw)

    @cached_property
    def keys(self) -> list[tuple[str, int]]:
        """Each column's header, without case and spacing, and how often the same came before."""
        seen: Counter[str] = Counter()
        keys = []
        for header in self.raw.headers:
            key = re.sub(r"[\s_-]", "", header.casefold()) if self.raw.has_header else ""
            keys.append((key, seen[key]))
            seen[key] += 1
        return keys


def joined(parts: Sequence[Part], left_out: Sequence[str], roles: Roles) -> Raw:
    """`left_out`: the files that were empty or no tables, for the account."""
    if len(parts) > 1:
        parts, others = _belonging([_with_partitions(part) for part in parts], roles)
        left_out = [*left_out, *(part.sheet or PurePath(part.file.name).name for part in others)]
    else:
        parts = [_with_partitions(parts[0])]
    listed = ", ".join(map(repr, left_out[:_NAMES_LISTED])) + (", …" if len(left_out) > _NAMES_LISTED else "")
    notes = Counter({f"files or sheets left out ({listed})": len(left_out)})
    if len(parts) > 1:
        return _united(parts, notes + Counter({"parts": len(parts)}))
    parts[0].raw.tally.update(notes)
    return parts[0].raw


def _with_partitions(part: Part) -> Part:
    """With a column for each of its folders such as `day=2024-01-02`, unless it has that column itself."""
    raw, width = part.raw, len(part.raw.headers)
    pairs = (map(unquote, folder.split("=", 1)) for folder in part.file.folders if "=" in folder)
    added = {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}
    added = {key: value for key, value in added.items() if key not in raw.headers}
    if not added or not raw.has_header:
        return part
    values = dict(enumerate(added.values(), start=width))

    def batches(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        constants = [pl.Series(str(index), [values[index]], pl.String) for index in indices if index in values]
        for batch in raw.batches([index for index in indices if index < width]):
            yield batch.hstack([constant.new_from_index(0, len(batch)) for constant in constants])

    sample = LazySample(lambda index: raw.sample[index] if index < width else [*filter(None, [values[index]])])
    types = None if raw.types is None else [*raw.types, *(pl.String() for _ in added)]
    return replace(part, raw=replace(raw, headers=[*raw.headers, *added], batches=batches, sample=sample, types=types))


def _belonging(parts: Sequence[Part], roles: Roles) -> tuple[list[Part], list[Part]]:
    """The parts of the table that is looked for, and the other tables. Where that is in doubt, a refusal."""

    @cache
    def roles_in(headers: tuple[str, ...]) -> Named:
        return {"time" if role == "date" else role: found for role, found in named_roles(headers, roles).items()}

    def named(part: Part) -> Named:
        return roles_in(tuple(part.raw.headers)) if part.raw.has_header else {}

    widths = Counter(len(part.raw.headers) for part in parts)

    def merit(part: Part) -> tuple[int, ...]:
        required = len(named(part).keys() & roles.required)
        if roles.numbered and required < len(roles.required):  # A header that names just one is another table's.
            return -required, widths[len(part.raw.headers)], len(part.raw.headers)
        return required, "time" in named(part), len(named(part))

    main, kept, others = max(parts, key=merit), [], []
    essential = named(main).keys() & {*roles.required, "time"}
    for part in parts:
        if (conflict := _conflict(part, main, named(part), named(main), roles)) is None:
            kept.append(part)
            continue
        if essential and essential <= named(part).keys():
            is_other = merit(part) < merit(main) and (part.sheet is not None or "time" not in essential)
        else:  # Its header may be missing, or in other words. A list of items or users has no times.
            lists_entities = bool(named(part).keys() & roles.required) and "time" not in named(part)
            is_other = lists_entities or not part.looks_like(main)
        if part.is_meant_with(main) or not is_other:
            raise InputError(
                f"{part.name} and {main.name} cannot be read as one table: {conflict}. Make them alike, or give only "
                f"the {'sheets' if part.sheet else 'files'} that belong together."
            )
        others.append(part)
    return kept, others


def _conflict(part: Part, main: Part, own: Named, usual: Named, roles: Roles) -> str | None:
    """Why a part's rows cannot follow those of the main one. `own` and `usual` are their roles."""
    essential, related = usual.keys() & {*roles.required, "time"}, part.is_meant_with(main)
    columns = f"its columns are {list_columns(part.raw.headers)}, against {list_columns(main.raw.headers)}"
    if not part.raw.has_header or not main.raw.has_header:
        if not related or len(part.raw.headers) != len(main.raw.headers):
            return columns
    else:
        if differing := (essential - own.keys()) | ((own.keys() ^ usual.keys()) & _DECISIVE):
            return f"only one has a column for the {min(differing)}"
        keys = dict(zip([*part.raw.headers, *main.raw.headers], [*part.keys, *main.keys], strict=True))
        for role in sorted(own.keys() & usual.keys()):
            if {keys[header] for header in own[role]}.isdisjoint(keys[header] for header in usual[role]):
                return f"the {role} is {min(own[role])!r} in one and {min(usual[role])!r} in the other"
            pair = [(one.raw, one.raw.headers.index(min(named[role]))) for one, named in ((part, own), (main, usual))]
            if role in ("user", "item") and (_loses_zeros(*pair) or _loses_zeros(*pair[::-1])):
                return f"the {role} ids are numbers in one, and text with leading zeros in the other"
        shared, either = set(part.keys) & set(main.keys), set(part.keys) | set(main.keys)
        if len(shared) < len(either) / 2 and not (related and essential):
            return columns
    kinds = [set(_KIND_OF_EVENT.findall(" ".join([*one.file.folders, one.title]).lower())) for one in (part, main)]
    if kinds[0] != kinds[1] and "event" in roles.names and not _DECISIVE & {*usual, *(roles.chosen or {})}:
        return "their names speak of different kinds of event, and no `event` column says which"
    return None


def _loses_zeros(numbers: Column, texts: Column) -> bool:
    (one, index), (other, other_index) = numbers, texts
    if (
        one.types is None
        or not one.types[index].is_numeric()
        or (other.types and other.types[other_index].is_numeric())
    ):
        return False
    return any(re.fullmatch(r"0\d+", text) for text in other.sample[other_index])


def _united(parts: Sequence[Part], notes: Counter[str]) -> Raw:
    """Columns line up by header, or by place in a part that has none. A part that lacks a column has blanks there."""
    headed = [part for part in parts if part.raw.has_header]
    first = (headed or parts)[0]
    by_place = len(headed) < len(parts)
    headers: dict[tuple[str, int], str] = {}
    for part in headed or [first]:
        headers |= {key: header for key, header in zip(part.keys, part.raw.headers, strict=True) if key not in headers}
    if by_place and (odd := [part for part in headed if part.keys != first.keys]):
        raise InputError(f"{odd[0].name} and {first.name} differ in their columns, so every part needs a header.")
    places = [{key: index for index, key in enumerate((first if by_place else part).keys)} for part in parts]
    sources = [[(part.raw, own[key]) for part, own in zip(parts, places, strict=True) if key in own] for key in headers]
    types = [_common_type(columns) for columns in sources]
    keys, tally = list(headers), Counter(notes)
    offsets: list[tuple[int, str]] = []

    def aligned(indices: Sequence[int]) -> Iterator[pl.DataFrame]:
        offsets.clear()
        last_line = 0
        for part, own in zip(parts, places, strict=True):
            offsets.append((offset := last_line, part.name))
            present = {index: own[keys[index]] for index in indices if keys[index] in own}
            for batch in filter(len, part.raw.batches(sorted(present.values()))):
                blank = pl.Series().clear(len(batch))
                cells = {i: batch[str(present[i])] if i in present else blank for i in indices}
                lines = batch[LINE] + offset
                last_line = lines[-1]
                yield pl.DataFrame({str(i): _as_type(column, types[i]) for i, column in cells.items()} | {LINE: lines})
        tally.clear()
        tally.update(sum((part.raw.tally for part in parts), notes))

    def sample(index: int) -> list[str]:
        return list(islice(chain.from_iterable(raw.sample[own] for raw, own in sources[index]), HEAD_ROWS))

    separators = [part.raw.separator for part in parts if part.raw.separator]
    return Raw(
        headers=list(headers.values()),
        batches=lambda indices: gathered(aligned(indices), BATCH_ROWS // 5),
        sample=LazySample(sample),
        has_header=bool(headed),
        separator=";" if ";" in separators else next(iter(separators), None),  # which makes 1.250 doubtful
        types=None if any(part.raw.laid_out for part in parts) else types,
        tally=tally,
        parts=offsets,
    )


def gathered(batches: Iterator[pl.DataFrame], min_rows: int) -> Iterator[pl.DataFrame]:
    """Small batches joined, as each costs its reader some milliseconds."""
    waiting, rows = [], 0
    for batch in batches:
        waiting.append(batch)
        if (rows := rows + len(batch)) >= min_rows:
            yield pl.concat(waiting, rechunk=len(waiting) > 1)
            waiting, rows = [], 0
    if waiting:
        yield pl.concat(waiting, rechunk=True)


def _common_type(columns: Sequence[Column]) -> pl.DataType:
    types = {pl.String() if raw.types is None else raw.types[index] for raw, index in columns} - {pl.Null()}
    if len(types) == 1:
        return types.pop()
    if types and all(dtype in (pl.Datetime, pl.Date) for dtype in types):
        return pl.Datetime("us", "UTC" if all(getattr(dtype, "time_zone", None) for dtype in types) else None)
    if types and all(dtype.is_numeric() for dtype in types):
        return pl.Int128() if all(dtype.is_integer() for dtype in types) else pl.Float64()
    return pl.String()


def _as_type(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    if column.dtype != dtype:
        column = column.fill_nan(None) if column.dtype.is_float() else column
        column = to_text(column) if dtype == pl.String else column.cast(dtype)
    # pandas writes 17850.0 in just those parts in which the column has a blank.
    if dtype == pl.String and (next(filter(None, column.slice(0, 9).to_list()), None) or ".0").endswith(".0"):
        return column.str.strip_suffix(".0") if column.str.contains(r"^(-?\d+\.0)?$").all() else column
    return column
