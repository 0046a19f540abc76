"""What numba has no words for: pointers into arrays, and values that stay in vector registers.

Each function here is an intrinsic: it can be called only in a kernel, and writes LLVM's code there.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, cast

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic

from dqnkit.networks.cnn import BRIGHTEST

Pointer: TypeAlias = Any  # to an array's first entry. It is indexed flat, and nothing is checked

_ASKED = cast(Any, numba.config).CPU_FEATURES
FEATURES = binding.get_host_cpu_features().flatten() if _ASKED is None else _ASKED
LANES = 16 if "+avx512f" in FEATURES else 8  # floats in a vector; narrower processors split it
INT8, INT32, INT64, FLOAT = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """numba's decorator. Constant arguments are known to the definition, as `literal_value`."""
    return cast(Callable[..., Any], cast(Any, numba_intrinsic)(prefer_literal=True)(definition))


@intrinsic
def at(_: Any, pointer: Any, offset: Any) -> Any:
    """The pointer `offset` entries further on."""
    return pointer(pointer, numba.int64), lambda _, builder, __, values: builder.gep(
        values[0], values[1:]
    )


@intrinsic
def scratch(_: Any, dtype: Any, count: Any) -> Any:
    """Room on the stack for a constant `count` of entries, which starts on a cache line."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        room = cgutils.alloca_once(builder, context.get_data_type(dtype.dtype), count.literal_value)
        room.align = 64
        return room

    return numba.types.CPointer(dtype.dtype)(dtype, count), generate


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return numba.int64(numba.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def nonzero_bits(_: Any, floats: Any, count: Any, most: Any) -> Any:
    """Bit `i` says whether `floats[i]` is not zero, for `count` floats out of a constant `most`."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        vectors = Vectors(builder, most.literal_value)
        loaded = vectors.load(values[0], vectors.first(values[1]))
        flags = builder.fcmp_unordered("!=", loaded, vectors.zeros)
        return builder.zext(builder.bitcast(flags, ir.IntType(vectors.lanes)), INT64)

    return numba.int64(floats, numba.int64, most), generate


@intrinsic
def copy_floats(_: Any, source: Any, destination: Any, count: Any) -> Any:
    """Copy `count` floats, which is `LANES` at most, and fill the rest of a vector with zeros."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        vectors = Vectors(builder)
        vectors.store(vectors.load(values[0], vectors.first(values[2])), values[1])

    return numba.void(source, destination, numba.int64), generate


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    """Start to bring a line into the cache."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        arguments = [builder.bitcast(values[0], INT8.as_pointer()), INT32(0), INT32(3), INT32(1)]
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), *arguments)

    return numba.void(pointer), generate


@intrinsic
def scale_square(
    _: Any, side: Any, pixels: Any, stride: Any, shift: Any, scale: Any, floats: Any
) -> Any:
    """(pixel - shift) × scale for a square of bytes or floats, of a constant `side`, row by row."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        source, stride, shift, scale, destination = values[1:]
        vectors = Vectors(builder, side.literal_value**2)
        line = ir.VectorType(context.get_data_type(pixels.dtype), side.literal_value).as_pointer()
        starts = _rows(builder, source, stride, side.literal_value)
        square = _join(builder, [builder.load(builder.bitcast(s, line), align=1) for s in starts])
        if pixels.dtype == numba.uint8:
            square = builder.uitofp(square, vectors.type)
        shifted = builder.fsub(square, vectors.repeat(shift))
        scaled = builder.fmul(shifted, vectors.repeat(scale))
        if pixels.dtype != numba.uint8:
            for sign, beyond in ((1, ">"), (-1, "<")):
                bound = vectors.repeat(FLOAT(sign * BRIGHTEST))
                scaled = builder.select(builder.fcmp_ordered(beyond, scaled, bound), bound, scaled)
        vectors.store(scaled, destination)

    return numba.void(side, pixels, numba.int64, numba.float32, numba.float32, floats), generate


@intrinsic
def pool_window(_: Any, inputs: Any, rows: Any, columns: Any, largest: Any) -> Any:
    """The largest of the vectors at each sum of offsets from two tuples. A NaN is kept."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        vectors = Vectors(builder)
        best, *others = (vectors.load(place) for place in _window(builder, *values[:3]))
        for other in others:
            is_nan = builder.fcmp_unordered("!=", other, other)
            wins = builder.or_(builder.fcmp_ordered(">", other, best), is_nan)
            best = builder.select(wins, other, best)
        vectors.store(best, values[3])

    return numba.void(inputs, rows, columns, largest), generate


@intrinsic
def unpool_window(
    _: Any, inputs: Any, rows: Any, columns: Any, largest: Any, delta: Any, below: Any
) -> Any:
    """Each lane of `delta` is added to `below`, at the window's first input that is `largest`."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        vectors = Vectors(builder)
        best, slope = map(vectors.load, values[3:5])
        given, targets = (_window(builder, values[which], *values[1:3]) for which in (0, 5))
        for place, target in zip(given, targets, strict=True):
            is_best = builder.fcmp_ordered("==", vectors.load(place), best)
            moved = builder.select(is_best, slope, vectors.zeros)
            vectors.store(builder.fadd(vectors.load(target), moved), target)
            slope = builder.select(is_best, vectors.zeros, slope)

    return numba.void(inputs, rows, columns, largest, delta, below), generate


@intrinsic
def flip(_: Any, source: Any, stride: Any, destination: Any, width: Any) -> Any:
    """Transpose `LANES` rows of 4 floats, `stride` apart, into 4 rows that are `width` apart."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        source, stride, destination, width = values
        quads, vectors = Vectors(builder, 4), Vectors(builder)

        # Shuffles are cheap only within each four lanes, so loads put every fourth row together.
        rows = [quads.load(start) for start in _rows(builder, source, stride, LANES)]
        lines = [_join(builder, rows[first::4]) for first in range(4)]
        riffles = [
            [lane - lane % 4 + half + lane % 4 // 2 + lane % 2 * LANES for lane in range(LANES)]
            for half in (0, 2)
        ]
        for _ in range(2):
            pairs = zip(lines[:2], lines[2:], strict=True)
            lines = [_shuffle(builder, *pair, riffle) for pair in pairs for riffle in riffles]
        for line, start in zip(lines, _rows(builder, destination, width, 4), strict=True):
            vectors.store(line, start)

    return numba.void(source, numba.int64, destination, numba.int64), generate


@intrinsic
def tile(
    _: Any, height: Any, width: Any, used: Any, left: Any, right: Any, product: Any, finish: Any
) -> Any:
    """A constant `height` rows by `width` vectors of a product, summed in registers.

    Only the inner indices whose bits are set in `used` are visited. The tuples are:

    - `left`: floats, their row offsets, their inner offsets, and how many of the rows exist
    - `right`: floats, their stride, and how many columns exist if `width` is 1
    - `product`: floats, their row offsets and their column offsets
    - `finish`: a row to add the sums to, whether to add them to the product instead, and a floor
    """

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        left, right, product, finish = (cgutils.unpack_tuple(builder, each) for each in values[3:])
        (factors, factor_rows, inner, rows), (lines, stride, room) = left, right
        (results, result_rows, columns), (bias, is_adding, floor) = product, finish
        vectors = Vectors(builder)
        mask = vectors.first(room) if width.literal_value == 1 else None
        starts = [INT64(LANES * vector) for vector in range(width.literal_value)]

        def look_up(floats: Any, offsets: Any, index: Any) -> Any:
            return builder.gep(floats, [builder.load(builder.gep(offsets, [index]))])

        exists = [builder.icmp_signed("<", INT64(row), rows) for row in range(height.literal_value)]
        sources = [  # a row that does not exist repeats the first, and is not stored
            look_up(factors, factor_rows, builder.select(flag, INT64(row), INT64(0)))
            for row, flag in enumerate(exists)
        ]
        sums = [[cgutils.alloca_once_value(builder, vectors.zeros) for _ in starts] for _ in exists]

        with _each_set_bit(builder, values[2]) as index:
            line = builder.gep(lines, [builder.mul(index, stride)])
            loaded = [vectors.load(builder.gep(line, [start]), mask) for start in starts]
            for source, totals in zip(sources, sums, strict=True):
                factor = vectors.repeat(builder.load(look_up(source, inner, index)))
                for vector, total in zip(loaded, totals, strict=True):
                    builder.store(vectors.multiply_add(factor, vector, builder.load(total)), total)

        lowest = vectors.repeat(floor)
        offsets = [builder.load(builder.gep(columns, [start])) for start in starts]
        for row, (flag, totals) in enumerate(zip(exists, sums, strict=True)):
            with builder.if_then(flag, likely=True):
                result = look_up(results, result_rows, INT64(row))
                for start, offset, total in zip(starts, offsets, totals, strict=True):
                    into = builder.gep(result, [offset])
                    earlier = builder.select(is_adding, into, builder.gep(bias, [start]))
                    value = builder.fadd(vectors.load(earlier, mask), builder.load(total))
                    is_low = builder.fcmp_ordered(">", lowest, value)  # a NaN is kept
                    vectors.store(builder.select(is_low, lowest, value), into, mask)

    return numba.void(height, width, numba.int64, left, right, product, finish), generate


class Vectors:
    """Writes LLVM's instructions for vectors of floats. A `mask` picks the lanes to touch."""

    def __init__(self, builder: Any, lanes: int = LANES) -> None:
        self.builder, self.lanes = builder, lanes
        self.type = ir.VectorType(FLOAT, lanes)
        self.zeros = self.type(None)

    def repeat(self, value: Any) -> Any:
        empty = ir.VectorType(value.type, self.lanes)(None)
        first = self.builder.insert_element(empty, value, INT32(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(INT32, self.lanes)(None))

    def first(self, count: Any) -> Any:
        """The mask of the first `count` lanes."""
        lanes = ir.VectorType(INT32, self.lanes)(list(range(self.lanes)))
        return self.builder.icmp_signed("<", lanes, self.repeat(self.builder.trunc(count, INT32)))

    def load(self, pointer: Any, mask: Any = None) -> Any:
        pointer = self.builder.bitcast(pointer, self.type.as_pointer())
        if mask is None:
            return self.builder.load(pointer, align=4)
        return self._call("masked.load", self.type, pointer, INT32(4), mask, self.zeros)

    def store(self, vector: Any, pointer: Any, mask: Any = None) -> None:
        pointer = self.builder.bitcast(pointer, self.type.as_pointer())
        if mask is None:
            self.builder.store(vector, pointer, align=4)
        else:
            self._call("masked.store", ir.VoidType(), vector, pointer, INT32(4), mask)

    def multiply_add(self, first: Any, second: Any, addend: Any) -> Any:
        return self._call("fmuladd", self.type, first, second, addend)

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        return _call(self.builder, f"llvm.{name}.v{self.lanes}f32", result, *arguments)


@contextmanager
def _each_set_bit(builder: Any, word: Any) -> Iterator[Any]:
    """Writes a loop over the places of a word's set bits, from the lowest."""
    bits = cgutils.alloca_once_value(builder, word)
    body, end = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("!=", word, INT64(0)), body, end)
    builder.position_at_end(body)
    before = builder.load(bits)
    yield builder.cttz(before, cgutils.true_bit)
    builder.store(rest := builder.and_(before, builder.sub(before, INT64(1))), bits)
    branch = builder.cbranch(builder.icmp_signed("!=", rest, INT64(0)), body, end)
    builder.position_at_end(end)
    # Where such a loop happens to lie changes its speed by a fifth, so it starts on a cache line.
    aligned = builder.module.add_metadata(["llvm.loop.align", INT32(64)])
    loop = builder.module.add_metadata([body.name, aligned])
    loop.operands = (loop, aligned)  # LLVM's mark of a loop's own node
    branch.set_metadata("llvm.loop", loop)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _rows(builder: Any, first: Any, stride: Any, count: int) -> list[Any]:
    return [builder.gep(first, [builder.mul(INT64(row), stride)]) for row in range(count)]


def _window(builder: Any, floats: Any, rows: Any, columns: Any) -> list[Any]:
    rows, columns = (cgutils.unpack_tuple(builder, each) for each in (rows, columns))
    return [builder.gep(floats, [builder.add(row, column)]) for row in rows for column in columns]


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(order))(order))


def _join(builder: Any, parts: list[Any]) -> Any:
    """One vector from 1, 2 or 4 equal ones."""
    if len(parts) == 1:
        return parts[0]
    halves = _join(builder, parts[: len(parts) // 2]), _join(builder, parts[len(parts) // 2 :])
    return _shuffle(builder, *halves, list(range(2 * halves[0].type.count)))
