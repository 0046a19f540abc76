"""Copies an env as it is now. `copy.deepcopy` would lose some of its state, and share some."""

import csv
import inspect
import io
import operator
import os
import pickle
import random
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import CellType, FunctionType, ModuleType
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from gymnasium.utils import EzPickle

from dqnkit.envs import atari
from dqnkit.envs.layers import is_library, named_layers
from dqnkit.envs.lifecycle import code
from dqnkit.errors import EnvError

T = TypeVar("T")
GENERATORS = (np.random.BitGenerator, np.random.Generator, np.random.RandomState, random.Random)
# A `RecordVideo` with these attributes records nothing.
NOT_RECORDING: dict[str, Any] = {"recording": False, "episode_trigger": None, "step_trigger": None}
_CsvWriter = type(csv.writer(io.StringIO()))


class NotCopyable(EnvError):
    """The env holds something, such as a connection, that a copy cannot have."""


def copy_env(env: T, seed: int | None = None, muted: bool = False) -> T:
    """A copy that shares no state with `env`.

    With a `seed`, its random generators start anew from that. A `muted` copy writes no log and
    no video; otherwise an env with an open log cannot be copied.
    """
    return copy_with(env, (), seed, muted)[0]


def copy_with(
    env: T, wrappers: Sequence[Any], seed: int | None = None, muted: bool = False
) -> tuple[T, list[Any]]:
    """As `copy_env`, with wrappers that are still to be applied and may name the env."""
    try:
        if outside := [each for each in named_layers(env).values() if _shares_outside(each)]:
            raise ValueError(f"{type(outside[0]).__name__} uses something outside itself")
        copier = _Copier(env, seed, muted)
        copier.dump((env, [each if isinstance(each, FunctionType) else None for each in wrappers]))
        twin, functions = copier.load()
        return twin, [new or old for new, old in zip(functions, wrappers, strict=True)]
    except Exception as error:
        raise NotCopyable(
            f"a second env is needed, and this one cannot be copied ({error}): "
            "pass a factory, such as lambda: MyEnv(...), in place of the instance"
        ) from error


def is_rebuilt(thing: object) -> bool:
    """Whether a copy must call its constructor, as for Box2D and ALE, and so lose the episode."""
    return isinstance(thing, EzPickle) and type(thing).__getstate__ is EzPickle.__getstate__


def loses_episode(env: Any) -> bool:
    """Whether a copy needs a reset."""
    return any(is_rebuilt(each) or atari.is_vector(each) for each in named_layers(env).values())


def is_self_contained(env: Any) -> bool:
    """Whether stepping it touches nothing but itself, as far as its code and attributes show."""
    for layer in named_layers(env).values():
        if not is_library(layer):
            held = _attributes(layer)
            if code.reaches_outside(layer) or not _can_copy(held, env):
                return False
    return True


def open_logs(env: Any) -> list[Any]:
    """The files that the env and its wrappers hold open for writing."""
    return [thing for thing in _held(list(named_layers(env).values())) if _is_log(thing)]


def is_recorder(layer: object) -> bool:
    return any(base.__name__ == "RecordVideo" for base in type(layer).__mro__)


class Portable:
    """Stands in for an env in an object's state. Copied or unpickled, it becomes the env."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if id(self.env) not in memo:
            twins = named_layers(copy_env(self.env, muted=True))
            memo |= {id(each): twins[name] for name, each in named_layers(self.env).items()}
        return memo[id(self.env)]

    def __reduce__(self) -> tuple[Any, ...]:
        if not loses_episode(self.env):
            return operator.getitem, ([self.env], 0)
        stream = io.BytesIO()
        _Sender(stream, self.env).dump(self.env)
        return pickle.loads, (stream.getvalue(),)


class _Sender(cloudpickle.Pickler):
    """Pickles an env for another process."""

    def __init__(self, stream: io.BytesIO, env: Any) -> None:
        super().__init__(stream)
        self.env = env

    def reducer_override(self, thing: Any) -> Any:
        return (
            _rebuilding(thing, self.env) if is_rebuilt(thing) else super().reducer_override(thing)
        )


class _Copier(pickle.Pickler):
    """Pickles an env for this process, where a copy can share classes, functions and windows."""

    def __init__(self, env: Any, seed: int | None, muted: bool) -> None:
        self.stream = io.BytesIO()
        self.buffers: list[pickle.PickleBuffer] = []
        super().__init__(self.stream, protocol=5, buffer_callback=self.buffers.append)
        self.env, self.muted = env, muted
        self.seeds = None if seed is None else np.random.default_rng(seed)
        self.ready: list[object] = []  # what the copy gets as it is, by `_ready`'s index
        self.layers = list(named_layers(env).values())
        parts = [part for layer in self.layers for part in (layer, *_attributes(layer))]
        self.own = {id(part) for part in parts if _has_state(part)}

    def load(self) -> Any:
        self.stream.seek(0)
        buffers = (bytearray(each.raw()) for each in self.buffers)
        return _Loader(self.stream, self.ready, buffers).load()

    def reducer_override(self, thing: Any) -> Any:
        if thing is _ready:
            return NotImplemented
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if _is_shared(thing):
            return self._as_is(thing)
        if self.seeds and isinstance(thing, GENERATORS):
            return self._as_is(reseeded(thing, int(self.seeds.integers(2**32))))
        if isinstance(thing, np.ndarray | np.generic):
            return _viewing(thing)
        if code.package(thing) == "pygame":  # pictures and rectangles; windows, clocks and sounds
            return self._pygame(thing)
        if self.muted and (_is_log(thing) or isinstance(thing, _CsvWriter)):
            return self._as_is(_sink_for(thing))
        if self.muted and code.package(thing) == "tqdm":
            return self._as_is(type(thing)(disable=True))
        if self.muted and is_recorder(thing):
            state = vars(thing) | NOT_RECORDING | {"recorded_frames": []}
            return object.__new__, (type(thing),), state
        if is_rebuilt(thing):
            return _rebuilding(thing, self.env)
        if atari.is_vector(thing):
            return self._as_is(atari.remade(thing))
        if code.package(thing) == "torch" and getattr(thing, "grad_fn", None) is not None:
            return self._as_is(thing.detach().clone())  # a model's output, which torch won't copy
        if code.reaches_outside(thing) and not any(thing is layer for layer in self.layers):
            raise ValueError(f"its {type(thing).__name__} uses something outside itself")
        if hasattr(type(thing), "__deepcopy__"):
            return self._as_is(thing.__deepcopy__({}))
        return NotImplemented

    def _as_is(self, thing: object) -> tuple[Any, ...]:
        self.ready.append(thing)
        return _ready, (len(self.ready) - 1,)

    def _pygame(self, thing: Any) -> Any:
        if type(thing).__name__ == "Surface":
            is_window = thing is sys.modules["pygame"].display.get_surface()
            return self._as_is(thing if is_window else thing.copy())
        is_handle = type(thing).__name__ in ("Clock", "Font", "Sound", "Channel", "Window")
        return self._as_is(thing) if is_handle else NotImplemented

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        """A function that names a part of the env, as a wrapper's lambda may, names the copy's."""
        if not code.is_users(function):
            return self._as_is(function)
        cells, names = (
            {
                name: value
                for name, value in variables.items()
                if id(value) in self.own or isinstance(value, GENERATORS)
            }
            for variables in (code.closure_of(function), code.globals_of(function))
        )
        defaults = function.__defaults__ or ()
        if not (cells or names or any(id(value) in self.own for value in defaults)):
            return self._as_is(function)
        old_cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        twin = FunctionType(
            function.__code__,
            function.__globals__.copy() if names else function.__globals__,
            closure=tuple(CellType() if name in cells else cell for name, cell in old_cells),
        )
        twin.__kwdefaults__ = function.__kwdefaults__
        return *self._as_is(twin), (cells, names, defaults), None, None, _rebind


class _Loader(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, ready: list[object], buffers: Any) -> None:
        super().__init__(stream, buffers=buffers)
        self.ready = ready

    def find_class(self, module: str, name: str) -> Any:
        is_ready = (module, name) == (__name__, _ready.__name__)
        return self.ready.__getitem__ if is_ready else super().find_class(module, name)


def _ready(index: int) -> None:
    """Marks, in a pickle, an object that `_Loader` already has."""


def _rebind(function: FunctionType, parts: tuple[Any, ...]) -> None:
    cells, names, function.__defaults__ = parts
    function.__globals__.update(names)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name in cells:
            cell.cell_contents = cells[name]


def _rebuilding(thing: Any, env: Any) -> tuple[Any, ...]:
    """Call the constructor, and then set each attribute that can be copied."""
    attributes = {name: value for name, value in vars(thing).items() if _can_copy(value, env)}
    state = (attributes, vars(thing).keys() - attributes.keys(), atari.emulator_settings(thing))
    return _rebuild, (type(thing), thing.__getstate__()), state, None, None, _overlay


def _rebuild(kind: Any, arguments: dict[str, Any]) -> Any:
    thing = kind.__new__(kind)
    thing.__setstate__(arguments)
    return thing


def _overlay(thing: Any, state: tuple[dict[str, Any], set[str], dict[str, Any]]) -> None:
    attributes, left_out, emulator = state
    if any(vars(thing).get(name) is None for name in left_out):
        # The original has built something since, and a flag such as `started` must not say so.
        settings = inspect.signature(type(thing)).parameters
        attributes = {k: v for k, v in attributes.items() if k in settings or type(v) is not bool}
    vars(thing).update(attributes)
    atari.set_emulator_settings(thing, emulator)


class _Trial(_Copier):
    """Pickles one attribute, without following it back to the env."""

    def reducer_override(self, thing: Any) -> Any:
        is_layer = any(thing is layer for layer in self.layers)
        return self._as_is(thing) if is_layer else super().reducer_override(thing)


def _can_copy(value: object, env: Any) -> bool:
    with suppress(Exception):
        _Trial(env, None, muted=True).dump(value)
        return True
    return False


def _viewing(array: Any) -> Any:
    """A view of another array stays a view of that one's copy."""
    base = array.base
    is_view = type(array) is type(base) is np.ndarray and array.flags.writeable
    if not (is_view and base.flags.forc and not base.dtype.hasobject):
        return NotImplemented
    offset = array.ctypes.data - base.ctypes.data
    return np.ndarray, (array.shape, array.dtype, base, offset, array.strides)


def reseeded(generator: Any, seed: int) -> Any:
    if isinstance(generator, np.random.Generator):
        return type(generator)(reseeded(generator.bit_generator, seed))
    return type(generator)(seed)


def _shares_outside(layer: object) -> bool:
    """Whether a copy would play the original's simulator. A class may know how to avoid that."""
    kind = type(layer)
    copies_itself = hasattr(kind, "__deepcopy__") or hasattr(kind, "__setstate__")
    return not (is_library(layer) or copies_itself) and code.reaches_outside(layer)


def _is_shared(thing: object) -> bool:
    """Classes, modules, the terminal, read-only data, and agents, such as an opponent."""
    return (
        isinstance(thing, type)
        or (isinstance(thing, ModuleType) and code.is_harmless(thing))
        or thing is sys.stdout
        or thing is sys.stderr
        or _is_constant(thing)
        or any(base.__module__ == "dqnkit.agents.agent" for base in type(thing).__mro__)
    )


def _is_constant(thing: object) -> bool:
    if not isinstance(thing, np.ndarray) or thing.flags.writeable:
        return False
    return not isinstance(thing.base, np.ndarray) or _is_constant(thing.base)


def _has_state(thing: object) -> bool:
    unchanging = str | bytes | int | float | tuple | np.generic | type | FunctionType | None
    return not isinstance(thing, unchanging)


def _is_log(thing: object) -> bool:
    """A regular file that is open for writing alone, and is not the terminal's output."""
    if not isinstance(thing, io.IOBase) or thing in (sys.stdout, sys.stderr):
        return False
    with suppress(OSError, ValueError):
        writes_only = str(getattr(thing, "mode", "r"))[0] in "wax"
        return writes_only and (thing.closed or stat.S_ISREG(os.fstat(thing.fileno()).st_mode))
    return False


class _TextSink(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)


class _ByteSink(io.BytesIO):
    def write(self, data: Any) -> int:
        return len(data)


def _sink_for(log: object) -> object:
    if isinstance(log, _CsvWriter):
        return csv.writer(_TextSink())
    return _TextSink() if isinstance(log, io.TextIOBase) else _ByteSink()


def _attributes(thing: object) -> list[object]:
    return list(getattr(thing, "__dict__", {}).values())


def _held(things: list[object], depth: int = 3) -> Iterator[object]:
    for thing in things:
        yield thing
        if depth and _has_state(thing) and not isinstance(thing, io.IOBase | type(sys)):
            yield from _held(_attributes(thing), depth - 1)
