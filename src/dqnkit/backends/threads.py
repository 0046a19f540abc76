"""How the dense kernels use BLAS and the cores, by the size of the work."""

import functools
from collections.abc import Callable
from typing import Any

import numba
import threadpoolctl
import torch

from dqnkit.backends import dense_kernels
from dqnkit.kernels import threaded

# Up to this many multiplications, OpenBLAS uses one thread, and on AVX-512 skips packing.
SMALL_PRODUCT = 1_000_000
_UNPACKED = {"SkylakeX", "Cooperlake", "SapphireRapids"}
_BLOCK_STEP = 8


class Plan:
    """The kernels to call for a batch size and a largest weight matrix.

    Larger work is shared out by us, with BLAS held to one thread: its own pool costs more than it
    gains here. The shares do not depend on the number of threads, so neither do the results.
    """

    def __init__(self, batch: int, weights: int) -> None:
        self.block = batch  # rows that go forward together
        self.forward = dense_kernels.forward
        self.backward = dense_kernels.backward
        if batch * weights <= SMALL_PRODUCT:
            return
        fitting = SMALL_PRODUCT // weights // _BLOCK_STEP * _BLOCK_STEP
        is_unpacked = all(
            getattr(blas, "architecture", "") in _UNPACKED for blas in _blas_libraries()
        )
        self.block = min(fitting, 32) if fitting and is_unpacked else -(-batch // 2)
        self.forward = _with_own_threads(dense_kernels.forward)
        self.backward = _with_own_threads(dense_kernels.backward)


@functools.cache
def _with_own_threads(serial: Callable[..., Any]) -> Callable[..., Any]:
    twin, libraries = threaded(serial), _blas_libraries()

    def call(*arguments: Any) -> Any:
        counts = [library.get_num_threads() for library in libraries]
        for library in libraries:
            library.set_num_threads(1)
        try:
            return (twin if torch.get_num_threads() > 1 and _start_pool() else serial)(*arguments)
        finally:
            for library, count in zip(libraries, counts, strict=True):
                library.set_num_threads(count)

    return call


@functools.cache
def _start_pool() -> bool:
    """Start numba's threads. False if they are the kind that is slow to wake."""
    count = torch.get_num_threads()
    numba.set_num_threads(min(count, 4, numba.get_num_threads()))
    torch.set_num_threads(count)  # starting the pool resets OpenMP's count, which torch shares
    return numba.threading_layer() != "workqueue"


@functools.cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg.cython_blas  # noqa: F401  # the BLAS that numba calls

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)
