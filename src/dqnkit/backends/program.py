"""Calls of compiled routines that are recorded once, and then run without Python.

A program is a list of *stages*, which run in turn. A stage is a list of *jobs*, which may run at
the same time, on any threads. A job is a list of calls, which run in turn.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np

from dqnkit.backends import threads
from dqnkit.kernels import Array, c_function

LINE = 16  # floats in a cache line
MARGIN = 8 * LINE  # floats; more than one round of a vectorised loop covers
LEAST_SHARE = 2**20  # multiplications; a smaller job is not worth handing to another thread


class Call(NamedTuple):
    function: Callable[..., None]
    arguments: tuple[Array | int, ...]


Job: TypeAlias = list[Call]
Stage: TypeAlias = list[Job]


def routine(function: Callable[..., None]) -> Callable[..., Call]:
    """A kernel for programs: calling it only records the call.

    It takes whole numbers and arrays, and gets each array as a pointer to its first entry.
    """

    @functools.wraps(function)
    def record(*arguments: Array | int) -> Call:
        return Call(function, arguments)

    return record


class Program:
    """Compiles its routines if need be, and keeps their arrays alive."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = [jobs for stage in stages if (jobs := [job for job in stage if job])]
        jobs = list(itertools.chain(*self.stages))
        calls = np.array([_words(call) for call in itertools.chain(*jobs)], np.int64)
        job_bounds = _bounds(jobs, calls)
        stage_bounds = _bounds(self.stages, job_bounds)
        self._tables = calls, job_bounds, stage_bounds
        self.run = threads.runner(job_bounds, stage_bounds)


def shares(count: int, cost: int, most: int = threads.MOST_THREADS, unit: int = 1) -> list[slice]:
    """`count` items that each `cost` so many multiplications, cut into a share for each job.

    Shares are whole `unit`s. They are as many as pay, up to `most`, and a power of two if they can.
    """
    units = -(-count // unit)
    paying = 2 ** (max(count * cost // LEAST_SHARE, 1).bit_length() - 1)
    number = max(min(paying, most, units), 1)
    bounds = [min(units * share // number * unit, count) for share in range(number + 1)]
    return list(itertools.starmap(slice, itertools.pairwise(bounds)))


def zeros(*shape: int) -> Array:
    """Floats that start on a cache line, with a margin on each side.

    A compiled loop whose arrays lie close together falls back on scalar code, which sums in
    another order. The margins make results the same wherever the arrays happen to lie.
    """
    size = math.prod(shape)
    raw = np.zeros(size + LINE + 2 * MARGIN, np.float32)
    start = MARGIN + -raw.ctypes.data % (4 * LINE) // 4
    return raw[start : start + size].reshape(shape)


def _words(call: Call) -> list[int]:
    """The routine's address and its arguments, as `threads` reads them."""
    kinds, words = [], []
    for argument in call.arguments:
        kinds.append(
            _pointer_to(argument.dtype) if isinstance(argument, np.ndarray) else numba.int64
        )
        words.append(argument.ctypes.data if isinstance(argument, np.ndarray) else argument)
    padding = [0] * (threads.CALL_WORDS - 1 - len(words))
    return [c_function(call.function, tuple(kinds)).address, *words, *padding]


@functools.cache
def _pointer_to(dtype: np.dtype[Any]) -> Any:
    return numba.types.CPointer(numba.from_dtype(dtype))


def _bounds(groups: Sequence[Sequence[object]], table: Array) -> Array:
    """The address in `table` at which each group's entries start, and where the last one's end."""
    starts = np.array([0, *itertools.accumulate(map(len, groups))], np.int64)
    return table.ctypes.data + starts * table.strides[0]
