"""Matrix products for the dense kernels, compiled for the processor at hand.

BLAS spends much of a small product on copying its inputs, takes a processor that it does not know
for an old one, and has threads that fight ours. Here each entry is summed in one fixed order, so
a row's result does not depend on the rows that go with it.

numba has no words for values that stay in vector registers, so `_tile` and `_flip` speak to LLVM.
"""

import functools
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from dqnkit.kernels import Array, lean_kernel

_ASKED = cast(Any, numba.config).CPU_FEATURES
_FEATURES = codegen.get_host_cpu_features() if _ASKED is None else _ASKED
# With AVX-512 and AVX2, TALL × WIDE floats fill half of the registers, and NARROW floats fill one.
TALL, WIDE, NARROW = (8, 32, 16) if "+avx512f" in _FEATURES else (4, 16, 8)
GROUP, LONG = 8, 64  # enough sums at once to hide their latency: rows, or a lone row's columns
_INT, _FLOAT = ir.IntType(32), ir.FloatType()


@lean_kernel
def multiply(left: Array, right: Array, product: Array) -> None:
    """`product[:] = left @ right`, in float32. Only `left` may be a transposed view."""
    rows, columns = product.shape
    grouped = rows - rows % GROUP
    for column in range(0, columns - WIDE + 1, WIDE):
        for row in range(0, grouped, TALL):
            _tile(left, right, product, row, column, WIDE, TALL, WIDE)
    for column in range(columns - columns % WIDE, columns, NARROW):
        for row in range(0, grouped, GROUP):
            _tile(left, right, product, row, column, columns - column, GROUP, NARROW)
    for row in range(grouped, rows):
        for column in range(0, columns - LONG + 1, LONG):
            _tile(left, right, product, row, column, LONG, 1, LONG)
        for column in range(columns - columns % LONG, columns, NARROW):
            _tile(left, right, product, row, column, columns - column, 1, NARROW)


@lean_kernel
def transpose(matrix: Array, result: Array) -> None:
    """`result[:] = matrix.T`, in float32."""
    rows, columns = matrix.shape
    whole_rows, whole_columns = rows - rows % NARROW, columns - columns % NARROW
    for column in range(0, whole_columns, NARROW):
        for row in range(0, whole_rows, NARROW):
            _flip(matrix, result, row, column)
    for column in range(columns):
        for row in range(whole_rows if column < whole_columns else 0, rows):
            result[column, row] = matrix[row, column]


@cast(Any, intrinsic(prefer_literal=True))
def _tile(
    _: Any, left: Any, right: Any, product: Any, row: Any, column: Any, room: Any,
    height: Any, width: Any,
) -> Any:  # fmt: skip
    """In a kernel: `height` × `width` entries of the product, from `row` and `column`.

    Each row's sums are one vector. Its lanes past `room` are neither read nor written.
    """
    lanes = width.literal_value
    vector, indices = ir.VectorType(_FLOAT, lanes), ir.VectorType(_INT, lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        top, start, count = values[3:6]
        at = functools.partial(_address, context, builder, signature, values)

        def repeat(value: Any) -> Any:
            first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT(0))
            return builder.shuffle_vector(first, first, indices(None))

        def call(name: str, result: Any, *arguments: Any) -> Any:
            kind = ir.FunctionType(result, [argument.type for argument in arguments])
            name = f"llvm.{name}.v{lanes}f32"
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            return builder.call(function, arguments)

        limit = repeat(builder.trunc(count, _INT))
        is_used = builder.icmp_signed("<", indices(list(range(lanes))), limit)
        rows = _following(builder, top, height.literal_value)
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        shape = context.make_array(left)(context, builder, values[0]).shape
        with cgutils.for_range(builder, builder.extract_value(shape, 1)) as inner:
            source = at(1, inner.index, start, vector)
            line = call("masked.load", vector, source, _INT(4), is_used, vector(None))
            for each, total in zip(rows, sums, strict=True):
                factor = repeat(builder.load(at(0, each, inner.index, _FLOAT)))
                builder.store(call("fmuladd", vector, factor, line, builder.load(total)), total)
        for each, total in zip(rows, sums, strict=True):
            into = at(2, each, start, vector)
            call("masked.store", ir.VoidType(), builder.load(total), into, _INT(4), is_used)

    return numba.void(left, right, product, *[numba.intp] * 3, height, width), generate


@cast(Any, intrinsic)
def _flip(_: Any, matrix: Any, result: Any, row: Any, column: Any) -> Any:
    """In a kernel: transpose a square of side `NARROW`, by riffling its halves together."""
    vector, half = ir.VectorType(_FLOAT, NARROW), NARROW // 2
    riffle = [lane // 2 + lane % 2 * NARROW for lane in range(2 * NARROW)]
    orders = [ir.VectorType(_INT, NARROW)(part) for part in (riffle[:NARROW], riffle[NARROW:])]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        top, start = values[2:]
        at = functools.partial(_address, context, builder, signature, values)
        rows = _following(builder, top, NARROW)
        lines = [builder.load(at(0, each, start, vector), align=4) for each in rows]
        for _ in range(half.bit_length()):
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [builder.shuffle_vector(*pair, order) for pair in pairs for order in orders]
        for line, each in zip(lines, _following(builder, start, NARROW), strict=True):
            builder.store(line, at(1, each, top, vector), align=4)

    return numba.void(matrix, result, numba.intp, numba.intp), generate


def _address(
    context: Any, builder: Any, signature: Any, values: Any,
    which: int, row: Any, column: Any, pointee: Any,
) -> Any:  # fmt: skip
    """A pointer to the float, or the vector, at an entry of argument number `which`."""
    kind = signature.args[which]
    assert kind.dtype == numba.float32 and (pointee is _FLOAT or kind.layout == "C")
    array = context.make_array(kind)(context, builder, values[which])
    entry = cgutils.get_item_pointer(context, builder, kind, array, [row, column])
    return builder.bitcast(entry, pointee.as_pointer())


def _following(builder: Any, first: Any, count: int) -> list[Any]:
    return [builder.add(first, first.type(offset)) for offset in range(count)]
