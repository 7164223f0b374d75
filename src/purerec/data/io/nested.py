"""Nested records as a flat table: a column for each field, and a row for each product of an event."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from purerec.data.io.header import named_roles
from purerec.data.io.raw import NUMBERED, EmptyError
from purerec.data.parse.roles import Roles, column_option, header_key
from purerec.runtime.errors import InputError

Schema = Mapping[str, pl.DataType]

_PRODUCT_LISTS = ("items", "lineitems", "products")
_MONGO_TYPE = re.compile(r"(\.\$(oid|date|number\w+))+$")


@dataclass(frozen=True)
class _Route:
    """Lists, each within the last, that lead to the records' ids. `required` counts the required roles on the way."""

    lists: tuple[str, ...]
    id_header: str
    required: int
    of_products: bool

    @property
    def merit(self) -> tuple[int, int, int, bool]:
        return self.required, -len(self.lists), -self.lists[-1].count("."), self.of_products


def flattened(frame: pl.LazyFrame, name: str, roles: Roles) -> pl.LazyFrame:
    """A field's header is its path, such as `properties.products.sku`. Lists that hold no ids stay as they are."""
    frame = _as_records(_unnested(frame), name, roles) if roles.required else _unnested(frame)
    lists_items = "item" in roles.required and "user" not in roles.names
    if lists_items and "variants" in _record_lists(frame.collect_schema()):
        return _exploded(frame, "variants")
    return frame


def _as_records(frame: pl.LazyFrame, name: str, roles: Roles) -> pl.LazyFrame:
    schema = frame.collect_schema()
    role = "item" if "item" in roles.required else roles.required[0]
    outside = named_roles([header for header in schema if header not in _record_lists(schema)], roles)
    own_ids = sorted(outside.get(role, ()))
    routes = sorted(_routes(schema, role, roles, bool(own_ids)), key=lambda route: route.merit, reverse=True)
    if own_ids:
        # Views may name their item, and orders list theirs. Any other list, such as of related items, is no event.
        routes = [route for route in routes if "user" in roles.names and len(route.lists) == 1 and route.of_products]
    if not routes:
        return frame if own_ids else _listed_ids(frame, name, role, roles)
    if own_ids or ("event" in outside and len(routes[0].lists) == 1):
        return _by_event(frame, [route.lists[0] for route in routes if len(route.lists) == 1], own_ids)
    if len(rivals := [route for route in routes if route.merit == routes[0].merit]) > 1:
        options = " or ".join(column_option(roles.prefix + role, route.id_header) for route in rivals)
        raise InputError(f"{name} holds several lists of records. Say which to read with {options}.")
    for header in routes[0].lists:
        frame = _exploded(frame, header)
    return _unwrapped(frame, routes[0].lists[0], roles)


def _by_event(frame: pl.LazyFrame, lists: list[str], own_ids: list[str]) -> pl.LazyFrame:
    """Each type of event may list its products under another name. A row's first list counts, under the first name."""
    first, unnamed = lists[0], pl.all_horizontal(True, *(pl.col(header).is_null() for header in own_ids))
    chosen = pl.coalesce(pl.when(unnamed, pl.col(header).list.len() > 0).then(pl.lit(header)) for header in lists)
    if len(lists) == 1:
        return _exploded(frame.with_columns(pl.when(unnamed).then(first).alias(first)) if own_ids else frame, first)
    groups = [
        _exploded(frame.filter(chosen == header).select(pl.exclude(lists), pl.col(header).alias(first)), first)
        for header in lists
    ]
    return pl.concat([*groups, frame.filter(chosen.is_null()).drop(lists)], how="diagonal_relaxed").sort(
        NUMBERED, maintain_order=True
    )


def _exploded(frame: pl.LazyFrame, header: str) -> pl.LazyFrame:
    return _unnested(frame.explode(header, empty_as_null=True))


def _unnested(frame: pl.LazyFrame) -> pl.LazyFrame:
    while records := [header for header, dtype in frame.collect_schema().items() if isinstance(dtype, pl.Struct)]:
        frame = frame.unnest(records, separator=".")
    headers = frame.collect_schema().names()
    plain = [_MONGO_TYPE.sub("", header) for header in headers]
    return frame.rename(dict(zip(headers, plain, strict=True))) if len(set(plain)) == len(plain) else frame


def _record_lists(schema: Schema) -> dict[str, pl.DataType]:
    lists = {header: dtype.inner for header, dtype in schema.items() if isinstance(dtype, pl.List)}
    return {header: inner for header, inner in lists.items() if isinstance(inner, pl.Struct)}


def _routes(
    schema: Schema, role: str, roles: Roles, every_name: bool, above: tuple[str, ...] = (), outer: tuple[str, ...] = ()
) -> Iterator[_Route]:
    """`every_name`: whether the usual names count even where the user has chosen another."""
    lists = _record_lists(schema)
    outer += tuple(header for header in schema if header not in lists)
    for header, record in lists.items():
        fields = _unnested(pl.LazyFrame(schema={header: record})).collect_schema()
        plain = [field for field in fields if field not in _record_lists(fields)]
        named, usual = named_roles([*outer, *plain], roles), named_roles(plain, Roles(roles.names))
        ids = set(plain) & named.get(role, set())
        if every_name:
            ids |= usual.get(role, set())
        else:  # A wrapper's records are read as if they stood alone.
            wrapper = f"{(*above, header)[0]}."
            bare = named_roles([field.removeprefix(wrapper) for field in (*outer, *plain)], roles)
            ids, named = ids or {wrapper + field for field in bare.get(role, ())} & set(plain), bare | named
        if ids:
            of_products = header_key(header.rpartition(".")[2]) in _PRODUCT_LISTS or "quantity" in usual
            yield _Route((*above, header), min(ids), len(named.keys() & roles.required), of_products)
        yield from _routes(fields, role, roles, every_name, (*above, header), outer)


def _unwrapped(frame: pl.LazyFrame, wrapper: str, roles: Roles) -> pl.LazyFrame:
    """The records of `{"count": 2, "data": {"orders": [...]}}` go by their own fields' names."""
    headers = frame.collect_schema().names()
    inner = [header for header in headers if header.startswith(f"{wrapper}.")]
    around = named_roles([header for header in headers if header not in inner], roles)
    prefix = os.path.commonprefix(inner).rpartition(".")[0] + "."  # noqa: RUF071
    bare = [header.removeprefix(prefix) for header in inner]
    within = named_roles(bare, roles)
    if around.keys() & {"user", *roles.required} or roles.lacking(within):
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
