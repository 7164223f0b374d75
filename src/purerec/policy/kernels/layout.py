"""Laying arrays out so that lanes load quickly."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from purerec.runtime.jit import inner
from purerec.runtime.jit.simd import INT32, address_of, emit_load, untyped_intrinsic

GROUP = 8  # matrices that `interleave` lays side by side


def _emit_interleave(context: Any, builder: Any, signature: Any, operands: Any) -> None:
    matrices, chosen, place, out = zip(signature.args, operands, strict=True)
    first, row, column = cgutils.unpack_tuple(builder, place[1])
    size = builder.extract_value(context.make_array(matrices[0])(context, builder, matrices[1]).shape, 2)
    left, lines = builder.trunc(builder.sub(size, column), INT32), []
    for member in range(GROUP):
        index = builder.load(address_of(context, builder, *chosen, [builder.add(first, first.type(member))]))
        address = address_of(context, builder, *matrices, [index, row, column])
        stored = ir.VectorType(context.get_value_type(matrices[0].dtype), GROUP)
        line, single = emit_load(builder, address, left, stored), ir.VectorType(ir.FloatType(), GROUP)
        lines.append(line if stored == single else builder.fptrunc(line, single))
    half = GROUP // 2
    riffles = [[start + lane // 2 + GROUP * (lane % 2) for lane in range(GROUP)] for start in (0, half)]
    for _ in range(half.bit_length()):  # so many perfect shuffles transpose a square
        pairs = list(zip(lines[:half], lines[half:], strict=True))
        lines = [
            builder.shuffle_vector(*pair, ir.VectorType(INT32, GROUP)(picks)) for pair in pairs for picks in riffles
        ]
    for step, line in enumerate(lines):
        address = address_of(context, builder, *out, [row, builder.add(column, column.type(step)), column.type(0)])
        builder.store(line, builder.bitcast(address, line.type.as_pointer()), align=4)


@untyped_intrinsic
def interleave(typing: Any, matrices: Any, chosen: Any, place: Any, out: Any) -> Any:
    """
    For `place` (first, row, column), and j and k below GROUP, with zeros past the end of a row:

        out[row, column + j, k] = matrices[chosen[first + k], row, column + j]
    """
    return types.void(matrices, chosen, types.UniTuple(types.intp, 3), out), _emit_interleave


@inner
def aligned(shape: tuple[int, ...], dtype: Any) -> Any:
    """An empty array that starts a cache line. Lanes that straddle two lines load at half the speed."""
    size = 1
    for length in shape:
        size *= length
    room = np.empty(size + 16, dtype)
    skip = (-np.int64(room.ctypes.data) & 63) // room.itemsize
    return room[skip : skip + size].reshape(shape)
