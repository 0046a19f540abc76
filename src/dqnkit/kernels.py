"""The decorator for compiled functions, and the random stream that they draw from."""

import functools
import inspect
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic, is_jitted

Array: TypeAlias = np.ndarray[Any, Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. Full fast-math would also drop NaN checks.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def kernel(function: Function, **options: Any) -> Function:
    """Compile `function` on its first call, and keep the result on disk."""
    # numba's cache notices edits to this function's file only, so the kernels that the file
    # imports go into the cache entry's name.
    imported = [value.py_func for value in function.__globals__.values() if is_jitted(value)]
    files = {inspect.getfile(other) for other in imported} - {inspect.getfile(function)}
    sources = b"".join(Path(file).read_bytes() for file in sorted(files | {__file__}))
    function.__qualname__ += f"_{zlib.crc32(sources):08x}"

    options = {"_nrt": True} | options  # or a kernel would take after whichever calls it first
    compiled = numba.njit(fastmath=_FAST_MATH, error_model="numpy", forceinline=True, **options)(
        function
    )
    with suppress(RuntimeError):  # no writable folder: compile in each process
        compiled.enable_caching()
    return cast(Function, compiled)


def lean_kernel(function: Function) -> Function:
    """A kernel that makes no arrays. Without reference counts, a call costs half as much."""
    return kernel(function, _nrt=False)


def direct(compiled: Function) -> Function:
    """Skips numba's look at each argument's type, which is most of a call with many arrays.

    Only for kernels that Python calls with arrays of our own making, always of the same types.
    """
    entry: Any = None

    def call(*arguments: Any) -> Any:
        nonlocal entry
        entry = entry or cast(Any, compiled).compile(tuple(map(numba.typeof, arguments)))
        return entry(*arguments)

    return cast(Function, call)


@functools.cache
def threaded(serial: Function) -> Function:
    """A twin of a kernel that spreads its `prange` loops over the cores."""
    source = cast(Any, serial).py_func
    twin = FunctionType(source.__code__, source.__globals__)
    twin.__qualname__ += "_threaded"
    return cast(Function, kernel(twin, parallel=True))


@cast(Any, intrinsic)
def copy_bytes(_: Any, source: Any, start: Any, destination: Any, at: Any, count: Any) -> Any:
    """In a kernel: `memcpy` between contiguous arrays of bytes, at flat offsets.

    Copying through views would cost more in reference counts than a small row does to copy.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def address(index: int) -> Any:
            array = context.make_array(signature.args[index])(context, builder, values[index])
            return builder.gep(array.data, [values[index + 1]])

        cgutils.raw_memcpy(builder, address(2), address(0), values[4], 1)

    return numba.void(source, numba.intp, destination, numba.intp, numba.intp), generate


def derived_seed(seed: int, purpose: str, index: int = 0) -> int:
    """A seed for one purpose, unrelated to those for others. It has 30 bits, as some envs need."""
    sequence = np.random.SeedSequence([seed, zlib.crc32(purpose.encode()), index])
    return int(sequence.generate_state(1)[0]) >> 2


def random_streams(seed: int | None, count: int = 1) -> Array:
    """States for `count` independent streams. Saving the array saves the streams."""
    return np.random.SeedSequence(seed).generate_state(count, np.uint64)


@lean_kernel
def uniform(streams: Array, index: int) -> float:
    """The next number in [0, 1) from `streams[index]`, by SplitMix64 (Steele et al., 2014)."""
    streams[index] += np.uint64(0x9E3779B97F4A7C15)
    bits = streams[index]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
