"""
SIMD vectors as a Numba type, so that a formula written once works on several numbers at a time.

LLVM's own vectoriser gives up on loops that hold a reduction or an inner loop, and spends more on entering a loop of
32 than on running it. These are LLVM's portable vectors: it fits them to whatever registers the processor has.
Arithmetic mixes lanes with scalars. Loads and stores run along the last axis of a C-ordered array, from an index that
is not checked. Nothing here can be called from Python.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Lanes = Any  # only compiled code holds one, so no Python class describes it
Emitter = Callable[..., ir.Value]  # from a builder and LLVM vectors
Values = Sequence[ir.Value]
_INT32 = ir.IntType(32)
_intrinsic: Any = intrinsic  # to mypy, `intrinsic` keeps the argument that Numba itself passes


class LanesType(types.Type):
    def __init__(self, dtype: types.Type, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.width))


def _splat(builder: ir.IRBuilder, scalar: ir.Value, width: int) -> ir.Value:
    vector = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, width)(None))


def _call_llvm(builder: ir.IRBuilder, name: str, vector: ir.VectorType, result: ir.Type, arguments: Values) -> ir.Value:
    """Call the LLVM intrinsic `name`, in which {} stands for the type `vector`."""
    name = name.format(f"v{vector.count}{vector.element.intrinsic_name}")
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _lanewise(function: Callable[..., object], arity: int, emit: Emitter) -> None:
    """Teach Numba `function` of lanes and scalars, where `emit` builds it from LLVM vectors."""

    def result(*operands: types.Type) -> LanesType | None:
        return next((operand for operand in operands if isinstance(operand, LanesType)), None)

    def lower(context: BaseContext, builder: ir.IRBuilder, signature: Signature, operands: Values) -> ir.Value:
        lanes = signature.return_type
        vectors = [
            value if kind == lanes else _splat(builder, context.cast(builder, value, kind, lanes.dtype), lanes.width)
            for value, kind in zip(operands, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    typers: Any = {1: lambda a: result(a), 2: lambda a, b: result(a, b), 4: lambda a, b, c, d: result(a, b, c, d)}
    type_callable(function)(lambda context: typers[arity])
    for scalars in range(arity):
        lower_builtin(function, *[types.Number] * scalars, LanesType, *[types.Any] * (arity - scalars - 1))(lower)


def _arithmetic(instruction: str) -> Emitter:
    return lambda builder, *vectors: getattr(builder, instruction)(*vectors, flags=["contract"])


def _unary(name: str) -> Emitter:
    return lambda builder, vector: _call_llvm(builder, f"llvm.{name}.{{}}", vector.type, vector.type, [vector])


def _emit_if_less(
    builder: ir.IRBuilder, left: ir.Value, right: ir.Value, then: ir.Value, otherwise: ir.Value
) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


def _emit_power_of_two(builder: ir.IRBuilder, exponent: ir.Value) -> ir.Value:
    # Adding 2 to the `digits` leaves the biased exponent in the lowest bits, and the shift moves it to its field.
    bits, digits, bias = (64, 52, 1023) if exponent.type.element == ir.DoubleType() else (32, 23, 127)
    words = ir.VectorType(ir.IntType(bits), exponent.type.count)
    biased = builder.fadd(exponent, exponent.type([2.0**digits + bias] * words.count))
    return builder.bitcast(builder.shl(builder.bitcast(biased, words), words([digits] * words.count)), exponent.type)


def if_less(left: Lanes, right: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    """In each lane, `then if left < right else otherwise`."""


def sqrt(lanes: Lanes) -> Lanes:
    """Each lane's square root."""


def log(lanes: Lanes) -> Lanes:
    """Each lane's natural logarithm, one after another."""


def nearest_whole(lanes: Lanes) -> Lanes:
    """Each lane, rounded."""


def power_of_two(exponent: Lanes) -> Lanes:
    """2 to each lane, which is a whole number from -1022 to 1023, or in float32 from -126 to 127."""


for _operators, _instruction in (
    ((operator.add, operator.iadd), "fadd"),
    ((operator.sub, operator.isub), "fsub"),
    ((operator.mul, operator.imul), "fmul"),
    ((operator.truediv,), "fdiv"),
):
    for _operator in _operators:
        _lanewise(_operator, 2, _arithmetic(_instruction))
_lanewise(operator.neg, 1, _arithmetic("fneg"))
_lanewise(abs, 1, _unary("fabs"))
_lanewise(sqrt, 1, _unary("sqrt"))
_lanewise(log, 1, _unary("log"))
_lanewise(nearest_whole, 1, _unary("rint"))
_lanewise(power_of_two, 1, _emit_power_of_two)
_lanewise(if_less, 4, _emit_if_less)
_lanewise(min, 2, lambda builder, left, right: _emit_if_less(builder, left, right, left, right))
_lanewise(max, 2, lambda builder, left, right: _emit_if_less(builder, right, left, left, right))


def _reduction(combine: Emitter) -> Callable[[Lanes], float]:
    """A function that folds all lanes into a scalar, by halves."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, operands: Values) -> ir.Value:
        (vector,) = operands
        while (half := vector.type.count // 2) > 0:
            picks = [ir.VectorType(_INT32, half)(list(range(start, start + half))) for start in (0, half)]
            vector = combine(builder, *[builder.shuffle_vector(vector, vector, pick) for pick in picks])
        return builder.extract_element(vector, _INT32(0))

    return _intrinsic(lambda typing, lanes: (lanes.dtype(lanes), emit))


total = _reduction(_arithmetic("fadd"))
largest = _reduction(lambda builder, left, right: _emit_if_less(builder, right, left, left, right))


def filler(width: int) -> Callable[[float | np.floating], Lanes]:
    """A function `fill(scalar)` that gives equal lanes of the scalar's type."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, operands: Values) -> ir.Value:
        return _splat(builder, operands[0], width)

    return _intrinsic(
        lambda typing, scalar: (LanesType(scalar, width)(scalar), emit) if isinstance(scalar, types.Float) else None
    )


def _address(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, operands: Values
) -> tuple[ir.Value, ir.Value]:
    """For operands (array, index): the address at the index, and its position along the last axis."""
    (array_type, index_type), (array, index) = signature.args[:2], operands[:2]
    several = isinstance(index_type, types.BaseTuple)
    parts = zip(cgutils.unpack_tuple(builder, index), index_type, strict=True) if several else [(index, index_type)]
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
    view = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, array_type, view, indices), indices[-1]


def _place(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, operands: Values
) -> tuple[ir.Value, ir.Value]:
    """For operands (array, index, stop): the address at the index, and how many elements lie from there to `stop`."""
    address, position = _address(context, builder, signature, operands)
    stop = context.cast(builder, operands[2], signature.args[2], types.intp)
    return address, builder.trunc(builder.sub(stop, position), _INT32)


def _mask(builder: ir.IRBuilder, left: ir.Value, width: int) -> ir.Value:
    return builder.icmp_signed("<", ir.VectorType(_INT32, width)(list(range(width))), _splat(builder, left, width))


def _whole_or_masked(
    builder: ir.IRBuilder, left: ir.Value, width: int, access: Callable[[ir.Value | None], ir.Value]
) -> ir.Value:
    """Branch on whether all lanes are there. Before AVX-512, a masked access costs many plain ones."""
    results = []
    with builder.if_else(builder.icmp_signed(">=", left, _INT32(width)), likely=True) as (whole, part):
        with whole:
            results.append((access(None), builder.block))
        with part:
            results.append((access(_mask(builder, left, width)), builder.block))
    if isinstance(results[0][0].type, ir.VoidType):
        return None
    merged = builder.phi(results[0][0].type)
    for value, block in results:
        merged.add_incoming(value, block)
    return merged


def loader(width: int) -> Callable[[np.ndarray, object, int], Lanes]:
    """A function `load(array, index, stop)` that gives lanes of the array's type, with zeros from `stop` on."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, operands: Values) -> ir.Value:
        address, left = _place(context, builder, signature, operands)
        stored = context.get_value_type(signature.return_type)

        def access(mask: ir.Value | None) -> ir.Value:
            if mask is None:
                return builder.load(builder.bitcast(address, stored.as_pointer()), align=1)
            arguments = [address, _INT32(1), mask, stored(None)]
            return _call_llvm(builder, "llvm.masked.load.{}.p0", stored, stored, arguments)

        return _whole_or_masked(builder, left, width, access)

    def typed(typing: object, array: types.Array, index: types.Type, stop: types.Type) -> object:
        return (LanesType(array.dtype, width)(array, index, stop), emit) if array.is_c_contig else None

    return _intrinsic(typed)


def _emit_store(context: BaseContext, builder: ir.IRBuilder, signature: Signature, operands: Values) -> None:
    address, left = _place(context, builder, signature, operands)
    vector, stored = operands[3], operands[3].type

    def access(mask: ir.Value | None) -> ir.Value:
        if mask is None:
            return builder.store(vector, builder.bitcast(address, stored.as_pointer()), align=1)
        return _call_llvm(builder, "llvm.masked.store.{}.p0", stored, ir.VoidType(), [vector, address, _INT32(1), mask])

    _whole_or_masked(builder, left, stored.count, access)


@_intrinsic
def store(typing: object, array: types.Array, index: types.Type, stop: types.Type, lanes: LanesType) -> object:
    """Write the lanes that come before `stop`."""
    fits = array.is_c_contig and array.dtype == lanes.dtype
    return (types.void(array, index, stop, lanes), _emit_store) if fits else None


@_intrinsic
def prefetch(typing: object, array: types.Array, index: types.Type) -> object:
    """Start to bring the element's cache line from memory, without waiting for it. Any index is harmless."""

    def emit(context: BaseContext, builder: ir.IRBuilder, signature: Signature, operands: Values) -> None:
        arguments = [_address(context, builder, signature, operands)[0], _INT32(0), _INT32(3), _INT32(1)]
        arguments[0] = builder.bitcast(arguments[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments)

    return types.void(array, index), emit


ITEMS = 8  # lanes for formulas, one item in each
BLOCK = 32  # lanes for linear algebra, one dimension in each: several registers, whose sums do not wait on each other
fill, fill_block = filler(ITEMS), filler(BLOCK)
load, load_block = loader(ITEMS), loader(BLOCK)
