"""Matrix products for the dense backend, which skip the zeros of their left matrix.

That matrix is mostly zeros as a rule: it holds what a ReLU let through, a board, or a picture
without its background. It is read through tables of offsets, so the patches of a convolution are a
matrix too, with no copy. BLAS can do neither, and its threads would fight ours.

The inner dimension goes by in blocks of 64, so that one word has a bit for each entry of a row
and the block of the right matrix stays in the first-level cache. Each entry is summed in one fixed
order, so a row's result does not depend on the rows that go with it.
"""

import functools
from typing import NamedTuple

import numpy as np

from dqnkit.backends.program import LINE, Call, routine
from dqnkit.backends.vectors import (
    LANES,
    Pointer,
    at,
    copy_floats,
    count_bits,
    flip,
    nonzero_bits,
    prefetch,
    scratch,
    tile,
)
from dqnkit.kernels import Array, lean_kernel

BLOCK = 64
PANEL = 8 * LANES  # columns of the right matrix that are used together
TALL = 8 if LANES == 16 else 6  # rows of a tile that is two vectors wide, as registers allow
BAND = TALL * BLOCK  # rows that share one copy of a panel
PANEL_FLOATS = BLOCK * PANEL
WORTH_A_COPY = 4 * BLOCK  # uses of a panel's rows
# Times, in multiplications of a vector: a row by itself, for each of its entries and once; and the
# search for a row's zeros, which rests for some blocks after one where it did not pay.
LONE_ENTRY, LONE_ROW, LOOK = 9, 40, 20
CACHED = 2**17  # floats; the rows of a larger left matrix are fetched ahead of their use
ADD, RELU, LEFT_TRANSPOSED, FETCH = 1, 2, 4, 8


class Matrix(NamedTuple):
    """Entry (i, j) lies `rows[i] + columns[j]` floats after the start of `floats`."""

    floats: Array
    rows: Array
    columns: Array
    is_transposed: bool = False

    @classmethod
    def of(cls, view: Array, row_axes: int = 1) -> "Matrix":
        """A view as a matrix: its first axes count the rows, and the others the columns."""
        assert view.dtype == np.float32
        rows = _offsets(view.shape[:row_axes], view.strides[:row_axes])
        return cls(view, rows, _offsets(view.shape[row_axes:], view.strides[row_axes:]))

    @property
    def T(self) -> "Matrix":
        return Matrix(self.floats, self.columns, self.rows, not self.is_transposed)


def multiply(
    left: Matrix, right: Matrix, product: Matrix, bias: Array | None = None, *,
    add: bool = False, relu: bool = False,
) -> Call:  # fmt: skip
    """`product = left @ right + bias`; or with `add`, `product += left @ right`.

    Each row of `right`, before it is transposed, must be contiguous. Those of `product` may have
    gaps after every 16 columns, and with `add` they may overlap.
    """
    shape = rows, inner, columns = len(left.rows), len(left.columns), len(right.columns)
    assert (len(right.rows), len(product.rows), len(product.columns)) == (inner, rows, columns)
    assert inner and (bias is None or bias.shape == (columns,))
    options = ADD * add | RELU * relu | LEFT_TRANSPOSED * left.is_transposed
    options |= FETCH * (not left.is_transposed and int(left.rows[-1]) > CACHED)
    stride = int(right.columns[1]) if columns > 1 else 1
    bias = _filled(columns, 0) if bias is None else bias
    return _multiply(*left[:3], *right[:2], stride, *product[:3], bias, *shape, options)


def sum_rows(matrix: Matrix, sums: Array, *, add: bool = False) -> Call:
    ones = _filled(len(matrix.rows), 1)[None]
    return multiply(Matrix.of(ones), matrix, Matrix.of(sums[None]), add=add)


@functools.lru_cache(256)
def _offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    offsets = np.zeros(1, np.int64)
    for count, stride in zip(shape, strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(count) * (stride // 4)).ravel()
    return offsets


@functools.lru_cache(256)
def _filled(count: int, value: int) -> Array:
    return np.full(count, value, np.float32)


@routine
def _multiply(
    left: Pointer, left_rows: Pointer, left_columns: Pointer,
    right: Pointer, right_rows: Pointer, right_stride: int,
    product: Pointer, product_rows: Pointer, product_columns: Pointer,
    bias: Pointer, rows: int, inner: int, columns: int, options: int,
) -> None:  # fmt: skip
    used, copy = scratch(np.int64, BAND), scratch(np.float32, PANEL_FLOATS)
    unlooked = 0  # blocks to come in which no zeros are looked for
    for top in range(0, rows, BAND):
        band, height = at(left_rows, top), min(BAND, rows - top)
        for first in range(0, inner, BLOCK):
            block, depth = at(left_columns, first), min(BLOCK, inner - first)
            looks = unlooked <= 0 and depth >= 16 and columns > LANES // 2
            if looks:
                uses = _mark(left, band, height, block, depth, options & LEFT_TRANSPOSED, used)
            else:
                uses, unlooked = height * depth, unlooked - 1
                for row in range(height):
                    used[row] = -1 if depth == BLOCK else (1 << depth) - 1

            is_adding = first > 0 or options & ADD != 0
            is_floored = first + depth == inner and options & RELU != 0
            if is_adding and not is_floored and not uses:
                continue
            lines, saved = at(right_rows, first), 0
            is_plain = right_stride == 1 and lines[depth - 1] - lines[0] == (depth - 1) * columns
            for start in range(0, columns, PANEL):
                width = min(PANEL, columns - start)
                panel, stride = at(right, lines[0] + start), columns
                if not is_plain or (columns > PANEL and uses > WORTH_A_COPY):
                    panel, stride = copy, (width + LANES - 1) & -LANES
                    source = at(right, start * right_stride)
                    _copy(source, lines, right_stride, depth, width, copy, stride)
                fetches = options & FETCH != 0 and not (looks or start)  # else they are at hand
                saved += _multiply_panel(
                    left, band, block, used, height, depth, panel, stride, width,
                    product, at(product_rows, top), at(product_columns, start),
                    at(bias, start), is_adding, is_floored, fetches,
                )  # fmt: skip
            if looks and saved < LOOK * height:
                unlooked = 7


@lean_kernel
def _multiply_panel(
    left: Pointer, band: Pointer, block: Pointer, used: Pointer, height: int, depth: int,
    panel: Pointer, stride: int, width: int, product: Pointer, rows: Pointer, columns: Pointer,
    bias: Pointer, is_adding: bool, is_floored: bool, fetches: bool,
) -> int:  # fmt: skip
    """Each few rows go in tall tiles, which skip only the zeros that they all have, or else one
    by one. Gives the time that skipping saved."""
    floor = np.float32(0 if is_floored else -np.inf)
    vectors = 8 if width == PANEL else 4  # of a lone row's tile
    saved = 0
    for row in range(0, height, TALL):
        for each in range(row + 2 * TALL, min(row + 3 * TALL, height) if fetches else 0):
            for index in range(0, depth, LINE):
                prefetch(at(left, band[each] + block[index]))
        count, union, total = min(TALL, height - row), 0, 0
        for each in range(row, row + count):
            union |= used[each]
            total += count_bits(used[each])
        alone, together = LONE_ENTRY * total + LONE_ROW * count, TALL * vectors * count_bits(union)
        is_sparse = alone < together and width >= vectors * LANES
        saved += TALL * vectors * depth - (alone if is_sparse else together)
        if is_adding and not is_floored and not union:
            continue
        column = 0
        while column < width:
            right = (at(panel, column), stride, width - column)
            finish, offsets = (at(bias, column), is_adding, floor), at(columns, column)
            if is_sparse and width - column >= vectors * LANES:
                for each in range(row, row + count):
                    factors, results = (
                        (left, at(band, each), block, 1),
                        (product, at(rows, each), offsets),
                    )
                    if vectors == 8:
                        tile(1, 8, used[each], factors, right, results, finish)
                    else:
                        tile(1, 4, used[each], factors, right, results, finish)
                column += vectors * LANES
                continue
            factors, results = (
                (left, at(band, row), block, count),
                (product, at(rows, row), offsets),
            )
            if width - column >= 2 * LANES:
                tile(TALL, 2, union, factors, right, results, finish)
                column += 2 * LANES
            else:
                tile(TALL, 1, union, factors, right, results, finish)
                column += LANES
    return saved * width // (vectors * LANES)


@lean_kernel
def _mark(
    left: Pointer, rows: Pointer, height: int, block: Pointer, depth: int, is_transposed: int,
    used: Pointer,
) -> int:  # fmt: skip
    """Give each row a word in `used`, with a bit set for each entry but its zeros. Counts them."""
    total = 0
    for top in range(0, height, BLOCK):
        words = at(used, top)
        lines, count, along, length = at(rows, top), min(BLOCK, height - top), block, depth
        if is_transposed:  # read as it lies in memory, and transpose the bits
            lines, count, along, length = along, length, lines, count
        for line in range(BLOCK):
            words[line] = 0
        done = 0
        while done < length:
            floats = at(left, along[done])
            if length == BLOCK and along[BLOCK - 1] - along[0] == BLOCK - 1:
                for line in range(count):
                    words[line] = nonzero_bits(at(floats, lines[line]), BLOCK, BLOCK)
                break
            run = min(16, length - done)
            while along[done + run - 1] - along[done] >= run:
                run -= 1
            for line in range(count):
                words[line] |= nonzero_bits(at(floats, lines[line]), run, 16) << done
            done += run
        for line in range(count):
            total += count_bits(words[line])
        if is_transposed:
            half, low = 32, 2**32 - 1
            while half:  # swap the off-diagonal quarters of ever smaller squares
                for pair in range(32):
                    line = pair + (pair & -half)
                    swapped = (words[line] >> half ^ words[line + half]) & low
                    words[line] ^= swapped << half
                    words[line + half] ^= swapped
                half >>= 1
                low ^= low << half
    return total


@lean_kernel
def _copy(
    right: Pointer, lines: Pointer, step: int, depth: int, width: int, copy: Pointer, stride: int
) -> None:
    """Lay a panel out in contiguous rows. Its columns are `step` apart."""
    if step == 1:
        for row in range(depth):
            source, into = at(right, lines[row]), at(copy, row * stride)
            if width == PANEL:
                for column in range(0, PANEL, LANES):
                    copy_floats(at(source, column), at(into, column), LANES)
            else:
                for column in range(0, width, LANES):
                    copy_floats(at(source, column), at(into, column), width - column)
        return
    for column in range(0, width, LANES):
        source, into = at(right, lines[0] + column * step), at(copy, column)
        flipped = depth & -4 if column + LANES <= width else 0
        for row in range(0, flipped, 4):
            flip(at(source, row), step, at(into, row * stride), stride)
        for row in range(flipped, depth):
            for each in range(min(LANES, width - column)):
                into[row * stride + each] = source[each * step + row]
