"""How the dense kernels use BLAS and the cores, by the size of the work."""

import functools
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import threadpoolctl
import torch

from dqnkit.backends import dense_kernels
from dqnkit.kernels import threaded

UNPACKED_PRODUCT = 1_000_000  # multiplications, up to which OpenBLAS skips packing on AVX-512
_UNPACKING = {"SkylakeX", "Cooperlake", "SapphireRapids"}
MOST_THREADS = 4
_POOL_SIZE = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
LAP_SECONDS, LAPS_PER_TRIAL = 0.01, 24


class Plan:
    """The kernels to call for a batch size and a largest weight matrix.

    Larger work is shared out by us, with BLAS held to one thread: its own pool costs more than it
    gains here. The shares do not depend on the number of threads, so neither do the results.
    """

    def __init__(self, batch: int, weights: int) -> None:
        self.block = batch  # rows that go forward together
        self.forward: Callable[..., None] = dense_kernels.forward
        self.backward: Callable[..., None] = dense_kernels.backward
        if batch * weights < dense_kernels.LARGE_PRODUCT:
            return
        self.block = -(-batch // 2)
        fitting = UNPACKED_PRODUCT // weights // 8 * 8
        if fitting and all(getattr(b, "architecture", "") in _UNPACKING for b in _blas_libraries()):
            self.block = min(fitting, 32)
        race = Race()
        self.forward = functools.partial(race.run, dense_kernels.forward)
        self.backward = functools.partial(race.run, dense_kernels.backward)


class Race:
    """Runs kernels on one thread or on several, whichever has lately been faster.

    Several win on an idle machine, but when another program holds a core, each call waits for it.
    """

    def __init__(self) -> None:
        self.is_shared = False
        self.pace = {False: math.inf, True: math.inf}  # seconds for a call, in the latest lap
        self.laps = self.calls = 0
        self.seconds = 0.0

    def run(self, serial: Callable[..., None], *arguments: Any) -> None:
        counts = [(blas, blas.get_num_threads()) for blas in _blas_libraries()]
        for blas, _ in counts:
            blas.set_num_threads(1)
        start = time.perf_counter()
        try:
            if self.is_shared:
                _on_threads(threaded(serial), arguments)
            else:
                serial(*arguments)
        finally:
            for blas, count in counts:
                blas.set_num_threads(count)
        self.note(time.perf_counter() - start)

    def note(self, seconds: float) -> None:
        self.calls, self.seconds = self.calls + 1, self.seconds + seconds
        if self.seconds < LAP_SECONDS or self.calls % 2:  # a forward call goes with its backward
            return
        self.pace[self.is_shared] = self.seconds / self.calls
        self.laps, self.calls, self.seconds = self.laps + 1, 0, 0.0
        is_trial = self.laps % LAPS_PER_TRIAL == 0
        wants_more = (self.pace[True] < self.pace[False]) != is_trial
        self.is_shared = wants_more and torch.get_num_threads() > 1 and _start_pool()


def _on_threads(twin: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    """On no more threads than can be kept busy. The host's own limit is put back."""
    wanted = min(torch.get_num_threads(), MOST_THREADS)
    if wanted >= _POOL_SIZE:
        return twin(*arguments)
    found = numba.get_num_threads()
    numba.set_num_threads(min(wanted, found))
    try:
        twin(*arguments)
    finally:
        numba.set_num_threads(found)


@functools.cache
def _start_pool() -> bool:
    """Start numba's threads. False if they are the kind that is slow to wake."""
    count = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(count)  # starting the pool resets OpenMP's count, which torch shares
    return numba.threading_layer() != "workqueue"


@functools.cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg.cython_blas  # noqa: F401  # the BLAS that numba calls

    loaded = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    return [blas for blas in loaded if Path(blas.filepath).parent.name != "numpy.libs"]
