"""Nested records as a flat table: a column for each field, and a row for each product of an event."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from purerec.data.io.header import named_roles
from purerec.data.io.raw import EmptyError
from purerec.data.parse.roles import Roles, column_option, header_key
from purerec.runtime.errors import InputError

Schema = Mapping[str, pl.DataType]

_PRODUCT_LISTS = ("items", "lineitems", "products")


@dataclass(frozen=True)
class _Route:
    """Lists, each within the last, that lead to the records' ids. `required` counts the required roles on the way."""

    lists: tuple[str, ...]
    id_header: str
    required: int

    @property
    def merit(self) -> tuple[int, int, int, bool]:
        return self.required, -len(self.lists), -self.lists[-1].count("."), _is_product_list(self.lists[-1])


def flattened(frame: pl.LazyFrame, name: str, roles: Roles) -> pl.LazyFrame:
    """A field's header is its path, such as `properties.products.sku`. Lists that hold no ids stay as they are."""
    frame = _unnested(frame)
    schema = frame.collect_schema()
    if not roles.required or not any(isinstance(dtype, pl.List) for dtype in schema.values()):
        return frame
    role = "item" if "item" in roles.required else roles.required[0]
    own_ids = sorted(named_roles(schema.names(), roles).get(role, set()) - _record_lists(schema).keys())
    routes = list(_routes(schema, role, roles, every_name=bool(own_ids)))
    if own_ids:
        # Views may name their item, and orders list theirs. Any other list, such as of related items, is no event.
        routes = [route for route in routes if "user" in roles.names and len(route.lists) == 1]
    if not routes:
        return frame if own_ids else _listed_ids(frame, name, role, roles)
    route = max(routes, key=lambda route: route.merit)
    rivals = [other for other in routes if other.merit == route.merit]
    if len(rivals) > 1 and own_ids:
        return frame
    if len(rivals) > 1:
        options = " or ".join(column_option(roles.prefix + role, other.id_header) for other in rivals)
        raise InputError(f"{name} holds several lists of records. Say which to read with {options}.")
    outer = route.lists[0]
    if own_ids:
        unnamed = pl.all_horizontal(pl.col(own_ids).is_null())
        frame = frame.with_columns(pl.when(unnamed).then(outer).alias(outer))
    for header in route.lists:
        frame = _unnested(frame.explode(header, empty_as_null=True))
    return _unwrapped(frame, outer, roles)


def _unnested(frame: pl.LazyFrame) -> pl.LazyFrame:
    while records := [header for header, dtype in frame.collect_schema().items() if isinstance(dtype, pl.Struct)]:
        frame = frame.unnest(records, separator=".")
    return frame


def _record_lists(schema: Schema) -> dict[str, pl.DataType]:
    lists = {header: dtype.inner for header, dtype in schema.items() if isinstance(dtype, pl.List)}
    return {header: inner for header, inner in lists.items() if isinstance(inner, pl.Struct)}


def _is_product_list(header: str) -> bool:
    return header_key(header.rpartition(".")[2]) in _PRODUCT_LISTS


def _routes(
    schema: Schema, role: str, roles: Roles, every_name: bool, above: tuple[str, ...] = (), outer: tuple[str, ...] = ()
) -> Iterator[_Route]:
    """`every_name`: whether the usual names count even where the user has chosen another."""
    lists = _record_lists(schema)
    outer += tuple(header for header in schema if header not in lists)
    for header, record in lists.items():
        fields = _unnested(pl.LazyFrame(schema={header: record})).collect_schema()
        plain = [field for field in fields if field not in _record_lists(fields)]
        named = named_roles([*outer, *plain], roles)
        ids = set(plain) & named.get(role, set())
        if every_name:
            ids |= named_roles(plain, Roles(roles.names)).get(role, set())
        if not every_name:  # A wrapper's records are read as if they stood alone.
            wrapper = f"{(*above, header)[0]}."
            bare = named_roles([field.removeprefix(wrapper) for field in (*outer, *plain)], roles)
            ids, named = ids or {wrapper + field for field in bare.get(role, ())} & set(plain), bare | named
        if ids:
            yield _Route((*above, header), min(ids), len(named.keys() & roles.required))
        yield from _routes(fields, role, roles, every_name, (*above, header), outer)


def _unwrapped(frame: pl.LazyFrame, wrapper: str, roles: Roles) -> pl.LazyFrame:
    """The records of `{"count": 2, "data": {"orders": [...]}}` go by their own fields' names."""
    headers = frame.collect_schema().names()
    inner = [header for header in headers if header.startswith(f"{wrapper}.")]
    around = named_roles([header for header in headers if header not in inner], roles)
    prefix = os.path.commonprefix(inner).rpartition(".")[0] + "."  # noqa: RUF071
    bare = [header.removeprefix(prefix) for header in inner]
    within = named_roles(bare, roles)
    if around.keys() & {"user", *roles.required} or not within.keys() >= set(roles.required):
        return frame
    # The export's own date is not the records'.
    said_within = within.keys() | ({"time", "date"} if within.keys() & {"time", "date"} else set())
    overruled = {header for role in around.keys() & said_within for header in around[role]}
    return frame.drop(overruled | (set(bare) & set(headers))).rename(dict(zip(inner, bare, strict=True)))


def _listed_ids(frame: pl.LazyFrame, name: str, role: str, roles: Roles) -> pl.LazyFrame:
    """A row for each id of a list such as `"skus": ["a", "b"]`."""
    lists = {header: dtype.inner for header, dtype in frame.collect_schema().items() if isinstance(dtype, pl.List)}
    for header, inner in lists.items():
        if not inner.is_nested() and inner != pl.Null and role in named_roles([header.removesuffix("s")], roles):
            return frame.explode(header, empty_as_null=True).rename({header: header.removesuffix("s")})
    if set(lists.values()) == {pl.Null} and not named_roles(frame.collect_schema().names(), roles).keys() & {"user"}:
        raise EmptyError(name)  # such as an API's last page
    return frame
