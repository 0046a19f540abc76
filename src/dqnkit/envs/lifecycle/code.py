"""Reads the compiled code of a user's env, to tell what it names and whether it was edited."""

import dis
import functools
import inspect
import itertools
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeGuard

from gymnasium import Env
from gymnasium.vector import VectorEnv

_LIBRARIES = {"dqnkit", "gymnasium", "ale_py", "numpy", *sys.stdlib_module_names} - {"__main__"}
# What `close` may use to shut a window or to write results, and what it calls to end something.
_HARMLESS = {
    "pygame", "matplotlib", "cv2", "pyglet", "PIL", "imageio", "tqdm", "numpy", "pandas", "torch",
    "gymnasium", *sys.stdlib_module_names,
} - {"__main__", "ctypes", "multiprocessing"}  # fmt: skip
_ENDINGS = {"kill", "killpg", "system", "remove", "unlink", "rmdir", "rmtree"}
_CONNECTIONS = {
    "socket", "ssl", "subprocess", "http", "urllib", "xmlrpc", "requests", "httpx", "aiohttp",
    "websocket", "websockets", "grpc", "zmq", "paho", "redis", "serial", "rospy", "rclpy",
}  # fmt: skip
_SHARED = {"_thread", "_queue", "queue"}  # a global lock or queue, which another thread holds too
_NOT_RULES = {"render", "close"}  # methods that have no part in the task


def package(thing: object) -> str:
    """The top-level package of a module, a class or a function, or else of the thing's class."""
    if isinstance(thing, ModuleType):
        return thing.__name__.partition(".")[0]
    owner = thing if isinstance(thing, type | FunctionType) else type(thing)
    return (owner.__module__ or "").partition(".")[0]


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of the functions that it defines too."""
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            yield from instructions(instruction.argval)
        else:
            yield instruction


def globals_of(function: FunctionType) -> dict[str, object]:
    """The global variables that `function` reads."""
    names = (each.argval for each in instructions(function.__code__) if "GLOBAL" in each.opname)
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def closure_of(function: FunctionType) -> dict[str, object]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            found[name] = cell.cell_contents
    return found


def walk(
    thing: object, name: str = "", seen: set[int] | None = None
) -> Iterator[tuple[str, object]]:
    """`thing` and, by name, all that the user's own code leads to from it, in a fixed order."""
    seen = set() if seen is None else seen
    yield name, thing
    if id(thing) not in seen:
        seen.add(id(thing))
        for inner_name, inner in _named_by(thing):
            yield from walk(inner, inner_name, seen)


def assigned(function: FunctionType) -> Iterator[str]:
    """The globals and attributes that it sets or adds to, but for a plain `self.name = ...`."""
    for owner, each in itertools.pairwise(instructions(function.__code__)):
        is_store = each.opname == "STORE_ATTR" and "self" not in owner.argrepr
        if is_store or each.opname == "STORE_GLOBAL":
            yield each.argval
        elif each.argval in ("append", "extend", "add") and isinstance(owner.argval, str):
            yield owner.argval


def is_harmless(module: ModuleType) -> bool:
    return package(module) in _HARMLESS - _CONNECTIONS


def is_users_function(thing: object) -> TypeGuard[FunctionType]:
    return isinstance(thing, FunctionType) and is_users(thing)


def is_users(thing: object) -> bool:
    """Whether it was written in the user's project, and not installed."""
    module = thing if isinstance(thing, ModuleType) else inspect.getmodule(thing)
    file = getattr(module, "__file__", None) or ""
    return not (package(thing) in _LIBRARIES or "site-packages" in file or "dist-packages" in file)


def reaches_outside(thing: object) -> bool:
    """Whether an env, or an object that it holds, talks to something beyond its attributes.

    It does if using it leads to a network library, or if closing it calls on a global, as
    `pybullet.disconnect(self.client)` does. Closing a window or writing results does not count.
    """
    kind: Any = type(thing)
    return _class_reaches_outside(kind)


@functools.lru_cache(1024)
def _class_reaches_outside(kind: type) -> bool:
    if package(kind) in _CONNECTIONS:
        return True
    if package(kind) in _HARMLESS | {"dqnkit"}:
        return False
    is_env = issubclass(kind, Env | VectorEnv)
    entries = ["reset", "step"] if is_env else sorted(set(dir(kind)) - _NOT_RULES - {"__init__"})
    for thing in _used_by(kind, entries):
        used = {package(thing)} | (_imports(thing) if is_users_function(thing) else set())
        if used & _CONNECTIONS or (used & _SHARED and not _is_code(thing)):
            return True
    return any(map(_ends_something, _members(kind, ["close", "__del__"])))


def _used_by(kind: type, names: list[str]) -> Iterator[object]:
    return (thing for member in _members(kind, names) for _, thing in walk(member))


def _members(kind: type, names: list[str]) -> Iterator[object]:
    """Those `names`, and the members that they name in turn."""
    for name in names:  # it grows
        yield (member := inspect.getattr_static(kind, name, None))
        for _, thing in walk(member):
            if is_users_function(thing):
                names += sorted(_words(thing).intersection(dir(kind)).difference(names))


def _ends_something(method: object) -> bool:
    if not isinstance(method, FunctionType) or package(method) in ("gymnasium", "dqnkit"):
        return False
    named = globals_of(method) | closure_of(method)
    named.pop("__class__", None)  # for `super()`
    if any(isinstance(each, list | dict | set) for each in named.values()):  # a registry
        return True
    used = {*map(package, named.values())} | _imports(method)
    return bool(used - _HARMLESS or used & _CONNECTIONS or (used and _words(method) & _ENDINGS))


def _is_code(thing: object) -> bool:
    return isinstance(thing, ModuleType | type | FunctionType)


def _words(function: FunctionType) -> set[str]:
    return {each.argval for each in instructions(function.__code__) if each.opcode in dis.hasname}


def _imports(function: FunctionType) -> set[str]:
    found = (each for each in instructions(function.__code__) if each.opname == "IMPORT_NAME")
    return {each.argval.partition(".")[0] for each in found}


def _named_by(thing: object) -> list[tuple[str, object]]:
    if isinstance(thing, functools.partial):
        return [("", thing.func)]
    if isinstance(thing, MethodType | staticmethod | classmethod):
        return [("", thing.__func__)]
    if isinstance(thing, property):
        return [("", thing.fget), ("", thing.fset)]
    if isinstance(thing, type) and is_users(thing):
        members = sorted(vars(thing).items())
        return [("", base) for base in thing.__bases__] + [
            (name, member)
            for name, member in members
            if name not in _NOT_RULES and (callable(member) or not name.startswith("__"))
        ]
    if is_users_function(thing):
        named = globals_of(thing) | closure_of(thing)
        words = sorted(_words(thing))
        for module in [each for each in named.values() if isinstance(each, ModuleType)]:
            if is_users(module):  # such as `rules.reward(...)`
                named |= {word: vars(module)[word] for word in words if word in vars(module)}
        return list(named.items())
    return []
