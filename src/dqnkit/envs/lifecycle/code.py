"""Reads the compiled code of a user's env, to tell what it names and whether it was edited."""

import dis
import functools
import inspect
import itertools
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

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


def assigned(function: FunctionType) -> set[str]:
    """The globals and attributes that it sets, but for a plain `self.name = ...`."""
    return {
        each.argval
        for owner, each in itertools.pairwise(instructions(function.__code__))
        if each.opname == "STORE_GLOBAL"
        or (each.opname == "STORE_ATTR" and "self" not in owner.argrepr)
    }


def is_harmless(module: ModuleType) -> bool:
    return package(module) in _HARMLESS - _CONNECTIONS


def is_users(thing: object) -> bool:
    """Whether it was written in the user's project, and not installed."""
    module = thing if isinstance(thing, ModuleType) else inspect.getmodule(thing)
    file = getattr(module, "__file__", None) or ""
    return not (package(thing) in _LIBRARIES or "site-packages" in file or "dist-packages" in file)


def reaches_outside(env: object) -> bool:
    """Whether the env talks to something that its attributes do not hold.

    It does if playing it leads to a network library, or if closing it calls on a global, as
    `pybullet.disconnect(self.client)` does. Closing a window does not count.
    """
    env_class: Any = type(env)
    return _class_reaches_outside(env_class)


@functools.lru_cache(64)
def _class_reaches_outside(env_class: type) -> bool:
    names = ["reset", "step"]
    for name in names:  # it grows by the members that those name
        for _, thing in walk(inspect.getattr_static(env_class, name, None)):
            used = {package(thing)}
            if isinstance(thing, FunctionType) and is_users(thing):
                used |= _imports(thing)
                names += sorted(_words(thing).intersection(dir(env_class)).difference(names))
            if used & _CONNECTIONS or (used & _SHARED and not _is_code(thing)):
                return True
    return any(_ends_something(getattr(env_class, name, None)) for name in ("close", "__del__"))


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
    if isinstance(thing, FunctionType) and is_users(thing):
        named = globals_of(thing) | closure_of(thing)
        words = sorted(_words(thing))
        for module in [each for each in named.values() if isinstance(each, ModuleType)]:
            if is_users(module):  # such as `rules.reward(...)`
                named |= {word: vars(module)[word] for word in words if word in vars(module)}
        return list(named.items())
    return []
