"""Matrix products for the dense kernels, compiled for the processor at hand.

BLAS spends much of a small product on copying its inputs, takes a processor that it does not know
for an old one, and has threads that fight ours. Here each entry is summed in one fixed order, so
a row's result does not depend on the rows that go with it.
"""

from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from dqnkit.kernels import Array, lean_kernel

_FEATURES = cast(Any, numba.config).CPU_FEATURES or codegen.get_host_cpu_features()
# A tile's columns: as many as the registers hold for 4 rows, and one register's worth.
WIDE, NARROW = (64, 16) if "+avx512f" in _FEATURES else (16, 8)
_INT = ir.IntType(32)


@lean_kernel
def multiply(left: Array, right: Array, product: Array) -> None:
    """`product[:] = left @ right`, in float32. Only `left` may be a transposed view."""
    rows, columns = product.shape
    for column in range(0, columns - WIDE + 1, WIDE):
        for row in range(0, rows - 3, 4):
            _tile(left, right, product, row, column, WIDE, 4, WIDE)
        for row in range(rows - rows % 4, rows):
            _tile(left, right, product, row, column, WIDE, 1, WIDE)
    for column in range(columns - columns % WIDE, columns, NARROW):
        used = min(NARROW, columns - column)
        for row in range(0, rows - 7, 8):
            _tile(left, right, product, row, column, used, 8, NARROW)
        for row in range(rows - rows % 8, rows):
            _tile(left, right, product, row, column, used, 1, NARROW)


@lean_kernel
def transpose(matrix: Array, result: Array) -> None:
    """`result[:] = matrix.T`, eight rows at a time, which keeps both sides in the cache."""
    rows, columns = matrix.shape
    for first in range(0, rows - 7, 8):
        band = matrix[first : first + 8]
        for column in range(columns):
            into = result[column, first:]
            for row in range(8):
                into[row] = band[row, column]
    for row in range(rows - rows % 8, rows):
        for column in range(columns):
            result[column, row] = matrix[row, column]


@cast(Any, intrinsic(prefer_literal=True))
def _tile(
    _: Any, left: Any, right: Any, product: Any, row: Any, column: Any, used: Any,
    height: Any, width: Any,
) -> Any:  # fmt: skip
    """In a kernel: `height` rows and `used` columns of the product, from `row` and `column`.

    Each row's sums are one vector of `width` lanes, which stays in registers. numba has no words
    for that, so this speaks to LLVM. Lanes past `used` are neither read nor written.
    """
    if not (right.layout == product.layout == "C" and left.dtype == right.dtype == numba.float32):
        return None
    lanes = width.literal_value
    vector, indices = ir.VectorType(ir.FloatType(), lanes), ir.VectorType(_INT, lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kinds, (top, start, count) = signature.args, values[3:6]
        arrays = [context.make_array(kinds[i])(context, builder, values[i]) for i in range(3)]

        def at(which: int, *index: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, kinds[which], arrays[which], index)

        def repeat(value: Any) -> Any:
            first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT(0))
            return builder.shuffle_vector(first, first, indices(None))

        def call(name: str, result: Any, *arguments: Any) -> Any:
            kind = ir.FunctionType(result, [argument.type for argument in arguments])
            name = f"llvm.{name}.v{lanes}f32"
            return builder.call(
                cgutils.get_or_insert_function(builder.module, kind, name), arguments
            )

        is_used = builder.icmp_signed(
            "<", indices(list(range(lanes))), repeat(builder.trunc(count, _INT))
        )
        rows = [builder.add(top, top.type(offset)) for offset in range(height.literal_value)]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, builder.extract_value(arrays[0].shape, 1)) as inner:
            source = builder.bitcast(at(1, inner.index, start), vector.as_pointer())
            line = call("masked.load", vector, source, _INT(4), is_used, vector(None))
            for each, total in zip(rows, sums, strict=True):
                factor = repeat(builder.load(at(0, each, inner.index)))
                builder.store(call("fmuladd", vector, factor, line, builder.load(total)), total)
        for each, total in zip(rows, sums, strict=True):
            into = builder.bitcast(at(2, each, start), vector.as_pointer())
            call("masked.store", ir.VoidType(), builder.load(total), into, _INT(4), is_used)

    return numba.void(left, right, product, *[numba.intp] * 3, height, width), generate
