"""How the dense kernels use the cores, by the size of the work."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import numba
import torch

from dqnkit.backends import dense_kernels
from dqnkit.kernels import threaded

MOST_THREADS = 4
_POOL_SIZE = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
LAP_SECONDS, LAPS_PER_TRIAL = 0.01, 24
NEITHER, FORWARD, BOTH = range(3)


class Plan:
    """The kernels to call for a batch size and a largest weight matrix.

    Larger work is shared out. The shares do not depend on the number of threads, so neither do
    the results.
    """

    def __init__(self, batch: int, weights: int) -> None:
        self.block = batch  # rows that go forward together
        self.forward: Callable[..., None] = dense_kernels.forward
        self.backward: Callable[..., None] = dense_kernels.backward
        self.optimize: Callable[..., bool] = dense_kernels.optimize
        if batch * weights < dense_kernels.LARGE_PRODUCT:
            return
        self.block = -(-batch // 2)
        race = Race()
        self.forward = functools.partial(race.run, dense_kernels.forward, FORWARD)
        self.backward = functools.partial(race.run, dense_kernels.backward, BOTH)
        self.optimize = functools.partial(race.finish, dense_kernels.optimize)


class Race:
    """Shares out neither pass, the forward one, or both: whichever has lately been fastest.

    Sharing loses when another program holds a core. Sharing the backward pass also loses when
    cores have no cache in common, since the optimiser must then fetch the gradient.
    """

    def __init__(self) -> None:
        self.sharing = NEITHER
        self.pace = [math.inf] * 3  # for each way: seconds for an update, in its latest lap
        self.laps = self.updates = 0
        self.seconds = 0.0

    def run(self, serial: Callable[..., None], shared_from: int, *arguments: Any) -> None:
        start = time.perf_counter()
        if self.sharing >= shared_from:
            _on_threads(threaded(serial), arguments)
        else:
            serial(*arguments)
        self.seconds += time.perf_counter() - start

    def finish(self, optimize: Callable[..., bool], *arguments: Any) -> bool:
        start = time.perf_counter()
        applied = optimize(*arguments)
        self.note(time.perf_counter() - start)
        return applied

    def note(self, seconds: float) -> None:
        """An update has ended, with `seconds` more of work."""
        self.updates, self.seconds = self.updates + 1, self.seconds + seconds
        if self.seconds < LAP_SECONDS:
            return
        self.pace[self.sharing] = self.seconds / self.updates
        self.laps, self.updates, self.seconds = self.laps + 1, 0, 0.0
        way = self.pace.index(min(self.pace))
        trials, since = divmod(self.laps, LAPS_PER_TRIAL)
        if not since:  # the two other ways take turns
            way = (way + 2 - trials % 2) % 3
        self.sharing = way if way and torch.get_num_threads() > 1 and _start_pool() else NEITHER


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
