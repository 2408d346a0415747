"""A SIMD vector of float64 for Numba, and access to memory by address.

LLVM's own vectoriser will not keep a tile of sums in registers, and needs `fastmath` to
vectorise a sum at all, which error-free arithmetic forbids. Explicit vectors need neither.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

from betahat.core import errorfree
from betahat.core.kernels.arguments import BYTES, WIDTH

_DOUBLE, _INT32 = ir.DoubleType(), ir.IntType(32)
_VECTOR = ir.VectorType(_DOUBLE, WIDTH)
_ADDRESS, _FLOAT = types.int64, types.float64


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


# Kernels allocate nothing, so their machine code needs none of Numba's run-time support.
kernel = numba.njit(error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def _instruction(signature: Any, emit: Callable[..., Any]) -> Any:
    """A function for kernels whose body is the IR that `emit(builder, *arguments)` writes."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        result = emit(builder, *arguments)
        return context.get_dummy_value() if signature.return_type == types.void else result

    typers = {
        0: lambda context: (signature, generate),
        1: lambda context, a: (signature, generate),
        2: lambda context, a, b: (signature, generate),
        3: lambda context, a, b, c: (signature, generate),
        4: lambda context, a, b, c, d: (signature, generate),
        5: lambda context, a, b, c, d, e: (signature, generate),
    }
    return intrinsic(typers[len(signature.args)])


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def _shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT32, len(picks)), picks))


def _splat(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.Constant(_VECTOR, None), value, _INT32(0))
    return _shuffle(builder, vector, vector, [0] * WIDTH)


def _smaller(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), x, y)


def _larger(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), x, y)


def _across_lanes(combine: Callable[..., Any]) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        for half in (half for half in (4, 2, 1) if half < WIDTH):
            vector = combine(builder, vector, _shuffle(builder, vector, vector, [lane ^ half for lane in range(WIDTH)]))
        return builder.extract_element(vector, _INT32(0))

    return _instruction(_FLOAT(_LANES), emit)


def _flag_zeros(builder: Any, address: Any, vector: Any) -> None:
    is_zero = builder.fcmp_ordered("==", vector, ir.Constant(_VECTOR, None))
    _store(builder, address, builder.zext(is_zero, ir.VectorType(ir.IntType(8), WIDTH)))


def _prefetch(builder: Any, address: Any) -> None:
    pointer = builder.inttoptr(address, ir.IntType(8).as_pointer())
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(3), _INT32(1))


def _transposer(element: Any) -> Any:
    """Copy four rows of two adjacent values into two float64 columns."""

    def emit(builder: Any, source: Any, stride: Any, target: Any, pitch: Any) -> None:
        addresses = (_stepped(builder, source, stride, row) for row in range(4))
        rows = [_load(builder, address, ir.VectorType(element, 2)) for address in addresses]
        even, odd = (_shuffle(builder, rows[row], rows[row + 2], [0, 1, 2, 3]) for row in (0, 1))
        if element != _DOUBLE:
            even, odd = (builder.fpext(vector, ir.VectorType(_DOUBLE, 4)) for vector in (even, odd))
        _store(builder, target, _shuffle(builder, even, odd, [0, 4, 2, 6]))
        _store(builder, builder.add(target, pitch), _shuffle(builder, even, odd, [1, 5, 3, 7]))

    return _instruction(types.void(_ADDRESS, _ADDRESS, _ADDRESS, _ADDRESS), emit)


def _fma(builder: Any, *operands: Any) -> Any:
    return _call(builder, f"llvm.fma.v{WIDTH}f64", _VECTOR, *operands)


def _stepped(builder: Any, address: Any, step: Any, count: int) -> Any:
    return builder.add(address, builder.mul(step, address.type(count)))


def tile(rows: int, columns: int, upper: bool = False, from_scalars: bool = False) -> tuple[Any, Any, Any, Any]:
    """Instructions on a rectangle of sums that stays in registers, or on just its `upper` triangle.

    `zeros()` starts one. `grow(sums, left, left_step, right, right_step)` adds the products of the vectors found
    there; those on the left may be scalars. `add_to(sums, address)` adds the sums, row after row, to those in memory,
    and `write_out(sums, address, pitch)` stores them.
    """
    pairs = [(i, j) for i in range(rows) for j in range(i if upper else 0, columns)]
    kind = types.UniTuple(_LANES, len(pairs))

    def grow(builder: Any, sums: Any, left: Any, left_step: Any, right: Any, right_step: Any) -> Any:
        rights = [_load(builder, _stepped(builder, right, right_step, j), _VECTOR) for j in range(columns)]
        lefts = dict(enumerate(rights)) if upper else {}
        for place, (i, j) in enumerate(pairs):
            if i not in lefts:
                found = _load(builder, _stepped(builder, left, left_step, i), _DOUBLE if from_scalars else _VECTOR)
                lefts[i] = _splat(builder, found) if from_scalars else found
            sums = builder.insert_value(
                sums, _fma(builder, lefts[i], rights[j], builder.extract_value(sums, place)), place
            )
        return sums

    def add_to(builder: Any, sums: Any, address: Any) -> None:
        for place, (i, j) in enumerate(pairs):
            at = builder.add(address, address.type((i * columns + j) * BYTES))
            _store(builder, at, builder.fadd(_load(builder, at, _VECTOR), builder.extract_value(sums, place)))

    def write_out(builder: Any, sums: Any, address: Any, pitch: Any) -> None:
        for place, (i, j) in enumerate(pairs):
            at = builder.add(_stepped(builder, address, pitch, i), address.type(j * BYTES))
            _store(builder, at, builder.extract_value(sums, place))

    return (
        _instruction(kind(), lambda builder: ir.Constant(ir.ArrayType(_VECTOR, len(pairs)), None)),
        _instruction(kind(kind, _ADDRESS, _ADDRESS, _ADDRESS, _ADDRESS), grow),
        _instruction(types.void(kind, _ADDRESS), add_to),
        _instruction(types.void(kind, _ADDRESS, _ADDRESS), write_out),
    )


@kernel
def address(array: Any) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


load = _instruction(_LANES(_ADDRESS), lambda b, address: _load(b, address, _VECTOR))
load_float32 = _instruction(
    _LANES(_ADDRESS), lambda b, address: b.fpext(_load(b, address, ir.VectorType(ir.FloatType(), WIDTH)), _VECTOR)
)
store = _instruction(types.void(_ADDRESS, _LANES), _store)
read = _instruction(_FLOAT(_ADDRESS), lambda b, address: _load(b, address, _DOUBLE))
read_float32 = _instruction(types.float32(_ADDRESS), lambda b, address: _load(b, address, ir.FloatType()))
read_int64 = _instruction(types.int64(_ADDRESS), lambda b, address: _load(b, address, ir.IntType(64)))
read_int32 = _instruction(types.int32(_ADDRESS), lambda b, address: _load(b, address, _INT32))
write = _instruction(types.void(_ADDRESS, _FLOAT), _store)
write_int64 = _instruction(types.void(_ADDRESS, types.int64), _store)
prefetch = _instruction(types.void(_ADDRESS), _prefetch)
transpose_float64 = _transposer(_DOUBLE)
transpose_float32 = _transposer(ir.FloatType())

splat = _instruction(_LANES(_FLOAT), _splat)
total, least, most = (_across_lanes(combine) for combine in (ir.IRBuilder.fadd, _smaller, _larger))
sqrt = _instruction(_LANES(_LANES), lambda b, x: _call(b, f"llvm.sqrt.v{WIDTH}f64", _VECTOR, x))
smaller = _instruction(_LANES(_LANES, _LANES), _smaller)
larger = _instruction(_LANES(_LANES, _LANES), _larger)
where_positive = _instruction(
    _LANES(_LANES, _LANES, _LANES),
    lambda b, test, x, y: b.select(b.fcmp_ordered(">", test, ir.Constant(_VECTOR, None)), x, y),
)
where_nan = _instruction(
    _LANES(_LANES, _LANES, _LANES), lambda b, test, x, y: b.select(b.fcmp_unordered("uno", test, test), x, y)
)
flag_zeros = _instruction(types.void(_ADDRESS, _LANES), _flag_zeros)
fma = _instruction(_LANES(_LANES, _LANES, _LANES), _fma)
_scalar_fma = _instruction(_FLOAT(_FLOAT, _FLOAT, _FLOAT), lambda b, *xyz: _call(b, "llvm.fma.f64", _DOUBLE, *xyz))


def _lower_operator(function: Any, name: str, *operands: Any) -> None:
    """Give Lanes a Python operator that is one LLVM instruction."""

    @numba.extending.type_callable(function)
    def _(context: Any) -> Any:
        if len(operands) == 1:
            return lambda a: _LANES if a == _LANES else None
        return lambda a, b: _LANES if a == b == _LANES else None

    numba.extending.lower_builtin(function, *operands)(lambda _, builder, __, values: getattr(builder, name)(*values))


for _function, _name in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _lower_operator(_function, _name, _LANES, _LANES)
_lower_operator(operator.truediv, "fdiv", _LANES, _LANES)
_lower_operator(operator.neg, "fneg", _LANES)

for _arithmetic in (
    errorfree.two_sum,
    errorfree.renormalise,
    errorfree.add,
    errorfree.multiply,
    errorfree.square_root,
):
    register_jitable(error_model="numpy")(_arithmetic)


@overload(errorfree.two_product, strict=False)
def _fused_two_product(a: Any, b: Any) -> Any:
    fused = fma if a == _LANES else _scalar_fma
    return lambda a, b: (a * b, fused(a, b, -(a * b)))
