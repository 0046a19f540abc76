"""The decorators for compiled functions, and the random stream that they draw from."""

import functools
import logging
import re
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from numba.core import cgutils
from numba.core.compiler import Compiler
from numba.extending import intrinsic

Array: TypeAlias = np.ndarray[Any, Any]
Function = TypeVar("Function", bound=Callable[..., Any])

log = logging.getLogger("dqnkit")
_IMPORT = re.compile(r"^(?:from ([\w.]+) )?import (\([^)]*|.*)", re.MULTILINE)


class Compiling:
    """Whether kernels are being compiled, and for how long they have been in this process."""

    def __init__(self) -> None:
        self._finished = 0.0
        self._since: float | None = None

    @property
    def is_active(self) -> bool:
        return self._since is not None

    @property
    def seconds(self) -> float:
        since = self._since
        return self._finished + (0.0 if since is None else time.perf_counter() - since)

    @contextmanager
    def timed(self) -> Iterator[None]:
        if self.is_active:  # a kernel compiles those that it calls
            yield
            return
        if not self._finished:
            log.info("compiling kernels for this processor; later runs find them in a cache")
        self._since = time.perf_counter()
        try:
            yield
        finally:
            self._finished, self._since = self.seconds, None


compiling = Compiling()


def working_time() -> float:
    """A clock for rates and limits: `time.perf_counter`, but it stops while kernels compile."""
    return time.perf_counter() - compiling.seconds


class _TimedCompiler(Compiler):
    def compile_extra(self, func: Any) -> Any:
        with compiling.timed():
            return super().compile_extra(func)


_OPTIONS: dict[str, Any] = {
    # Sums may be reordered, so that they vectorise. Full fast-math would also drop NaN checks.
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "pipeline_class": _TimedCompiler,
}


def kernel(function: Function, **options: Any) -> Function:
    """Compile `function` on its first call, and keep the result on disk."""
    options = {"_nrt": True} | options  # or a kernel would take after whichever calls it first
    options |= {"forceinline": True, "no_cfunc_wrapper": True}
    _name_after_imports(function)
    compiled = numba.njit(**_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # no writable folder: compile in each process
        compiled.enable_caching()
    return cast(Function, compiled)


@functools.cache
def c_function(function: Callable[..., None], arguments: tuple[Any, ...]) -> Any:
    """`function`, compiled now for C's calling convention and numba's types of `arguments`."""
    _name_after_imports(function)
    options: dict[str, Any] = _OPTIONS | {"_nrt": False}
    compile_it = functools.partial(numba.cfunc, numba.void(*arguments), **options)
    try:
        return compile_it(cache=True)(function)
    except RuntimeError:  # no writable folder
        return compile_it()(function)


def _name_after_imports(function: Callable[..., Any]) -> None:
    """numba's cache notices edits to a function's own file only. So a checksum of our files that
    it imports, directly or not, goes into the name of its cache entry."""
    function.__qualname__ = f"{function.__name__}_{_imports_checksum(function.__module__):08x}"


@functools.cache
def _imports_checksum(module: str) -> int:
    packages = {"dqnkit", module.partition(".")[0]}
    texts, waiting = dict[str, str](), [module]
    while waiting:
        name = waiting.pop()
        is_new = name.partition(".")[0] in packages and name not in texts
        path = getattr(sys.modules.get(name), "__file__", None) if is_new else None
        if path and Path(path).is_file():
            texts[name], imported = _read_imports(path)
            waiting += imported
    return zlib.crc32("".join(texts[name] for name in sorted(texts)).encode())


@functools.cache
def _read_imports(path: str) -> tuple[str, list[str]]:
    """A file's text, and each name that it imports which could be a module."""
    text, names = Path(path).read_text("utf-8", "replace"), []
    for package, listed in _IMPORT.findall(text):
        names += [package, *(f"{package}.{n}".lstrip(".") for n in re.findall(r"[\w.]+", listed))]
    return text, names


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
    return float((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
