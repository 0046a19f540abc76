"""Runs a program's jobs on the calling thread, and on any helper thread that is free to join in.

No job belongs to a thread: each thread takes the next one that is left. So a helper whose core is
busy with an env worker or another program holds nobody up, as a member of an OpenMP team would.
Results never depend on which thread ran a job.
"""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils

from dqnkit.backends.vectors import INT64, Pointer, at, intrinsic
from dqnkit.kernels import Array, c_function, lean_kernel

MOST_THREADS = 8
CALL_WORDS = 17  # a routine's address, and its arguments
PATIENCE = 1000  # times that an idle helper offers its core to others before it sleeps
SPINS = 500_000  # looks that the caller takes at unfinished jobs before it offers its own core
# The entries of the board on which a stage is posted. `UNTAKEN` holds a range of jobs: its start
# in the low half and its stop in the high half. `HELPED` counts the jobs that helpers have run.
UNTAKEN, UNFINISHED, JOBS, GIVE_WAY, HELPED = range(5)
_HALF = 2**32


def thread_count() -> int:
    """As many as torch may use, so `OMP_NUM_THREADS` and `torch.set_num_threads` limit both."""
    return min(torch.get_num_threads(), MOST_THREADS)


class Team:
    """The helper threads of a process, and the board that they watch."""

    def __init__(self) -> None:
        self.board = np.zeros(HELPED + 1, np.int64)
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        self.board[GIVE_WAY] = ctypes.cast(give_way, ctypes.c_void_p).value or 0
        self._lead = functools.partial(_entry(_lead, 3), self.board.ctypes.data)
        self._follow = functools.partial(_entry(_follow, 1), self.board.ctypes.data)
        self._lock = threading.Lock()
        self._alarms: list[threading.Lock] = []

    def run(self, stages: int, count: int, helpers: int) -> None:
        with self._lock:
            while len(self._alarms) < helpers:
                self._alarms.append(alarm := threading.Lock())
                threading.Thread(
                    target=self._help, args=[alarm], name="dqnkit", daemon=True
                ).start()
            for alarm in self._alarms[:helpers]:
                if alarm.locked():
                    alarm.release()
            self._lead(stages, count)

    def _help(self, alarm: threading.Lock) -> None:
        while alarm.acquire():
            self._follow()


@functools.cache
def team(process: int) -> Team:
    """By process id, since a fork inherits no threads."""
    return Team()


def runner(jobs: Array, stages: Array) -> Callable[[], None]:
    """What runs a program. Job `i` has the calls from address `jobs[i]` up to `jobs[i + 1]`, and
    `stages` bounds each stage's entries of `jobs` in the same way."""
    bounds = map(ctypes.c_int64, jobs[[0, -1]].tolist())
    alone = functools.partial(_entry(_run_calls, 2, ctypes.PYFUNCTYPE), *bounds)
    if len(jobs) == len(stages):
        return alone
    address, count = stages.ctypes.data, len(stages) - 1
    most_jobs = int(np.diff(stages).max()) // jobs.itemsize

    def shared() -> None:
        if helpers := min(thread_count(), most_jobs) - 1:
            team(os.getpid()).run(address, count, helpers)
        else:
            alone()

    return shared


@functools.cache
def _entry(
    function: Callable[..., None], count: int, prototype: Any = ctypes.CFUNCTYPE
) -> Callable[..., None]:
    """`function`, for Python to call with `count` whole numbers. A `CFUNCTYPE` frees the GIL."""
    address = c_function(function, (numba.int64,) * count).address
    return cast(Callable[..., None], prototype(None, *[ctypes.c_int64] * count)(address))


def _run_calls(start: int, stop: int) -> None:
    _call_each(start, stop)


def _lead(posted_at: int, stages_at: int, count: int) -> None:
    board, stages = _words_at(posted_at), _words_at(stages_at)
    for stage in range(count):
        jobs, length = _words_at(stages[stage]), (stages[stage + 1] - stages[stage]) // 8
        if length == 1:
            _call_each(jobs[0], jobs[1])
            continue
        board[JOBS], board[UNFINISHED] = stages[stage], length
        _add(at(board, UNTAKEN), length * _HALF - _read(at(board, UNTAKEN)))
        waited = 0
        while _read(at(board, UNFINISHED)):
            waited = 0 if _take_job(board, False) else waited + 1
            if waited > SPINS:
                _call(at(board, GIVE_WAY), 0)


def _follow(posted_at: int) -> None:
    board, idle = _words_at(posted_at), 0
    while idle < PATIENCE:
        idle = 0 if _take_job(board, True) else idle + 1
        if idle:
            _call(at(board, GIVE_WAY), 0)


@lean_kernel
def _take_job(board: Pointer, is_helper: bool) -> bool:
    """Run a job, unless none is left. Helpers start from the far end, so that each thread mostly
    gets the same jobs each time, and finds their weights in its cache."""
    untaken = _read(at(board, UNTAKEN))
    start, stop = untaken & _HALF - 1, untaken >> 32
    if start == stop:
        return False
    if _replace(at(board, UNTAKEN), untaken, untaken - _HALF if is_helper else untaken + 1):
        job = at(_words_at(board[JOBS]), stop - 1 if is_helper else start)
        _call_each(job[0], job[1])
        _add(at(board, HELPED), is_helper)
        _add(at(board, UNFINISHED), -1)
    return True


@intrinsic
def _call_each(_: Any, start: Any, stop: Any) -> Any:
    """Make the calls between two addresses.

    Each routine is given all the words of its call. In C's conventions it ignores the spare ones.
    """

    def generate(_: Any, builder: Any, __: Any, values: Any) -> None:
        step = INT64(8 * CALL_WORDS)
        with cgutils.for_range_slice(builder, values[0], values[1], step) as (address, _):
            _write_call(builder, builder.inttoptr(address, INT64.as_pointer()), CALL_WORDS - 1)

    return numba.void(numba.int64, numba.int64), generate


@intrinsic
def _call(_: Any, words: Any, count: Any) -> Any:
    return numba.void(words, count), lambda _, builder, __, values: _write_call(
        builder, values[0], count.literal_value
    )


def _write_call(builder: Any, words: Any, count: int) -> None:
    address, *arguments = (builder.load(builder.gep(words, [INT64(i)])) for i in range(count + 1))
    kind = ir.FunctionType(ir.VoidType(), [INT64] * count)
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


@intrinsic
def _words_at(_: Any, address: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], INT64.as_pointer())

    return numba.types.CPointer(numba.int64)(numba.int64), generate


# Atomic operations. They also make each thread see what the others wrote before theirs.


@intrinsic
def _read(_: Any, word: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.load_atomic(values[0], "seq_cst", 8)

    return numba.int64(word), generate


@intrinsic
def _add(_: Any, word: Any, amount: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", *values, "seq_cst")

    return numba.int64(word, numba.int64), generate


@intrinsic
def _replace(_: Any, word: Any, old: Any, new: Any) -> Any:
    """Write `new` if the word still holds `old`, and say whether it did."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.extract_value(builder.cmpxchg(*values, "seq_cst"), 1)

    return numba.boolean(word, numba.int64, numba.int64), generate
