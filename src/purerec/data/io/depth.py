"""The limit on nesting. Polars overflows its stack on deep JSON, so the text is measured before it is parsed."""

import numpy as np
import polars as pl

from purerec.runtime.errors import InputError

MAX_DEPTH = 20
_QUOTE, _NEWLINE = b'"\n'
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"\n'))
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1


def check_json_depth(text: bytes, name: str, by_line: bool) -> None:
    """`by_line`: each line is a document of its own, so that a broken one does not affect the count of the next."""
    unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in text else text
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b""), np.uint8)
    starts = np.append(0, np.flatnonzero(marks == _NEWLINE)) if by_line else np.zeros(1, np.int64)

    def running_sum(steps: np.ndarray) -> np.ndarray:
        sums = np.cumsum(steps, dtype=np.int32)
        return sums - np.repeat(np.append(0, sums[starts[1:]]), np.diff(starts, append=len(sums)))

    in_string = running_sum(marks == _QUOTE) % 2 == 1
    _check(int(running_sum(_STEPS[marks] * ~in_string).max(initial=0)), name)


def check_schema_depth(schema: pl.Schema, name: str) -> None:
    types, depth = schema.dtypes(), 1
    while nested := [dtype for dtype in types if dtype.is_nested()]:
        _check(depth := depth + 1, name)
        types = [inner for dtype in nested for inner in _inner_types(dtype)]


def _inner_types(dtype: pl.DataType) -> list[pl.DataType]:
    if isinstance(dtype, pl.Struct):
        return list(pl.Schema(dtype.to_schema()).values())
    return [pl.Schema({"": dtype.inner})[""]] if isinstance(dtype, pl.List | pl.Array) else []


def _check(depth: int, name: str) -> None:
    if depth > MAX_DEPTH:
        raise InputError(
            f"{name} nests lists and records more than the limit of {MAX_DEPTH} deep. Export only the fields needed."
        )
