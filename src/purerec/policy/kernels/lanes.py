"""
SIMD vectors as a Numba type, so that a formula written once works on several numbers at a time.

LLVM's own vectoriser gives up on loops that hold a reduction or an inner loop, and spends more on entering a loop of
32 than on running it. These are LLVM's portable vectors: it fits them to whatever registers the processor has.
Arithmetic mixes lanes with scalars. Nothing here can be called from Python.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Lanes = Any  # for annotations
_INDEX = ir.IntType(32)


class LanesType(types.Type):
    def __init__(self, dtype: types.Float, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.width))


def _splat(builder: Any, scalar: Any, width: int) -> Any:
    vector = builder.insert_element(ir.VectorType(scalar.type, width)(None), scalar, _INDEX(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, width)(None))


def _call(builder: Any, name: str, vector: Any, result: Any, arguments: list[Any]) -> Any:
    """Call the LLVM intrinsic `name`, in which {} stands for the type `vector`."""
    name = name.format(f"v{vector.count}{vector.element.intrinsic_name}")
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _lanewise(function: Any, arity: int, emit: Callable[..., Any]) -> None:
    """Teach Numba `function` of lanes and scalars, where `emit` builds it from LLVM vectors."""

    def result(*operands: Any) -> LanesType | None:
        return next((operand for operand in operands if isinstance(operand, LanesType)), None)

    def lower(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        lanes = signature.return_type
        vectors = [
            value if kind == lanes else _splat(builder, context.cast(builder, value, kind, lanes.dtype), lanes.width)
            for value, kind in zip(operands, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    typers = {1: lambda a: result(a), 2: lambda a, b: result(a, b), 4: lambda a, b, c, d: result(a, b, c, d)}
    type_callable(function)(lambda context: typers[arity])
    for scalars in range(arity):
        lower_builtin(function, *[types.Number] * scalars, LanesType, *[types.Any] * (arity - scalars - 1))(lower)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, *vectors: getattr(builder, instruction)(*vectors, flags=["contract"])


def _unary(name: str) -> Callable[..., Any]:
    return lambda builder, vector: _call(builder, f"llvm.{name}.{{}}", vector.type, vector.type, [vector])


def _emit_if_less(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)


def _emit_power_of_two(builder: Any, exponent: Any) -> Any:
    # Adding 2⁵² leaves the biased exponent in the lowest bits, and the shift moves it to the exponent's field.
    words = ir.VectorType(ir.IntType(64), exponent.type.count)
    biased = builder.fadd(exponent, exponent.type([2.0**52 + 1023] * words.count))
    return builder.bitcast(builder.shl(builder.bitcast(biased, words), words([52] * words.count)), exponent.type)


def if_less(left: Lanes, right: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    """In each lane, `then if left < right else otherwise`."""


def sqrt(lanes: Lanes) -> Lanes:
    """Each lane's square root."""


def log(lanes: Lanes) -> Lanes:
    """Each lane's natural logarithm, one after another."""


def nearest_whole(lanes: Lanes) -> Lanes:
    """Each lane, rounded."""


def power_of_two(exponent: Lanes) -> Lanes:
    """2 to each float64 lane, which is a whole number from -1022 to 1023."""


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


def _reduction(combine: Callable[..., Any]) -> Any:
    """A function that folds all lanes into a scalar, by halves."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        (vector,) = operands
        while (half := vector.type.count // 2) > 0:
            picks = [ir.VectorType(_INDEX, half)(list(range(start, start + half))) for start in (0, half)]
            vector = combine(builder, *[builder.shuffle_vector(vector, vector, pick) for pick in picks])
        return builder.extract_element(vector, _INDEX(0))

    return intrinsic(lambda typing, lanes: (lanes.dtype(lanes), emit))


total = _reduction(_arithmetic("fadd"))
largest = _reduction(lambda builder, left, right: _emit_if_less(builder, right, left, left, right))


def _place(context: Any, builder: Any, signature: Any, operands: Any, width: int) -> tuple[Any, Any, Any]:
    """For operands (array, index, stop): the address at the index, the mask of lanes before `stop`, their type."""
    (array_type, index_type, stop_type), (array, index, stop) = signature.args[:3], operands[:3]
    several = isinstance(index_type, types.BaseTuple)
    parts = zip(cgutils.unpack_tuple(builder, index), index_type, strict=True) if several else [(index, index_type)]
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
    view = context.make_array(array_type)(context, builder, array)
    address = cgutils.get_item_pointer(context, builder, array_type, view, indices)
    left = builder.trunc(builder.sub(context.cast(builder, stop, stop_type, types.intp), indices[-1]), _INDEX)
    mask = builder.icmp_signed("<", ir.VectorType(_INDEX, width)(list(range(width))), _splat(builder, left, width))
    return address, mask, ir.VectorType(context.get_value_type(array_type.dtype), width)


def _convert(builder: Any, vector: Any, target: Any) -> Any:
    if vector.type == target:
        return vector
    return (builder.fpext if isinstance(target.element, ir.DoubleType) else builder.fptrunc)(vector, target)


def loader(dtype: types.Float, width: int) -> Any:
    """A function `load(array, index, stop)` of lanes along a C-ordered array's last axis, with zeros from `stop` on."""
    lanes = LanesType(dtype, width)

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        address, mask, stored = _place(context, builder, signature, operands, width)
        vector = _call(builder, "llvm.masked.load.{}.p0", stored, stored, [address, _INDEX(1), mask, stored(None)])
        return _convert(builder, vector, context.get_value_type(lanes))

    return intrinsic(
        lambda typing, array, index, stop: (lanes(array, index, stop), emit) if array.is_c_contig else None
    )


def _emit_store(context: Any, builder: Any, signature: Any, operands: Any) -> None:
    address, mask, stored = _place(context, builder, signature, operands, signature.args[3].width)
    vector = _convert(builder, operands[3], stored)
    _call(builder, "llvm.masked.store.{}.p0", stored, ir.VoidType(), [vector, address, _INDEX(1), mask])


@intrinsic
def store(typing: Any, array: Any, index: Any, stop: Any, lanes: Any) -> Any:
    """Write lanes along a C-ordered array's last axis, up to `stop`."""
    return (types.void(array, index, stop, lanes), _emit_store) if array.is_c_contig else None


def filler(dtype: types.Float, width: int) -> Any:
    """A function `fill(scalar)` that gives equal lanes."""

    def emit(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return _splat(builder, context.cast(builder, operands[0], signature.args[0], dtype), width)

    return intrinsic(lambda typing, scalar: (LanesType(dtype, width)(scalar), emit))


ITEMS = 8  # lanes for formulas, one item in each
load, fill = loader(types.float64, ITEMS), filler(types.float64, ITEMS)
BLOCK = 32  # lanes for linear algebra, one dimension in each: several registers, so that sums do not wait on each other
load_block, fill_block = loader(types.float64, BLOCK), filler(types.float64, BLOCK)
