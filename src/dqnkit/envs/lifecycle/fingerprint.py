"""A task's fingerprint, which tells on resume whether the env is still the one that was learned."""

import dis
import functools
import inspect
import os
import re
import sys
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.vector import VectorEnv

from dqnkit.envs.layers import UNWRAPPED, is_library, is_pettingzoo, named_layers
from dqnkit.envs.lifecycle import code
from dqnkit.envs.lifecycle.attributes import NotPlain, plain
from dqnkit.errors import SettingError

MAX_LISTED = 16  # a longer list of numbers is data, not a setting
_PYTHON = f"code, as Python {sys.version_info.major}.{sys.version_info.minor} compiles it"
# Arguments that say where and how an env runs, and not what the task is.
_INCIDENTAL = re.compile(
    r"seed|rank|timeout|verbose|debug|(render|log|worker)(_.*)?|(.*_)?"
    r"(port|host|threads|fps|api_?key|access_key|token|password|secret(_key)?)",
    re.IGNORECASE,
)
_BYSTANDERS = {
    "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "RecordVideo", "Monitor",
    "RenderCollection", "HumanRendering", "FrameSkip",
}  # fmt: skip


@dataclass
class Fingerprint:
    """`numbers` are kept as they are. Text and code are kept as 16 bits, which tell no secret."""

    env_class: str
    numbers: dict[str, Any]
    hashes: dict[str, int]
    recipe: int | None = None  # a hash of the id, class or factory; None for an instance

    @classmethod
    def of(
        cls, env: Any, factory: object, steps: Mapping[str, Sequence[object]], eval_env: object
    ) -> "Fingerprint":
        """For a new `env`, what made it, and lists of steps such as `reward`."""
        named = {name.removeprefix("0/"): layer for name, layer in named_layers(env).items()}
        parts = {
            name: layer
            for name, layer in named.items()
            if "/" not in name and type(layer).__name__ not in _BYSTANDERS
        }
        found = cls(
            type(parts[UNWRAPPED]).__name__, {}, {"the list of wrappers": _hash(sorted(parts))}
        )
        for setting, entries in steps.items():
            parts |= {
                f"{setting}[{index}]": step
                for index, step in enumerate(entries)
                if not is_library(step)
            }
        for label, part in parts.items():
            found._add(label, _arguments(part))
            found.hashes[f"{label}'s {_PYTHON}"] = _code_hash(part)
        tables = _tables(parts[UNWRAPPED]).items()
        found.hashes = {k: v for k, v in tables if k not in found.numbers} | found.hashes
        if not (isinstance(factory, Env | VectorEnv) or is_pettingzoo(factory)):
            found.recipe = _hash(factory)
        if isinstance(factory, functools.partial):
            found._add(UNWRAPPED, _arguments(factory))
        elif isinstance(factory, FunctionType):
            found.hashes[f"the factory's {_PYTHON}"] = _code_hash(factory)
            given = _arguments(factory).items()
            found.hashes |= {f"the factory's {k}": _hash(v) for k, v in given if _is_setting(v)}
        is_instance = isinstance(eval_env, Env) or is_pettingzoo(eval_env)
        found.note("eval_env", type(eval_env) if is_instance else eval_env)
        return found

    def note(self, label: str, value: object) -> None:
        """Add something that scores depend on."""
        self.hashes[label] = _hash(value)

    def without(self, labels: Collection[str]) -> "Fingerprint":
        """Leave out attributes that have changed in training, as a curriculum's do."""
        numbers, hashes = (
            {label: value for label, value in part.items() if label not in labels}
            for part in (self.numbers, self.hashes)
        )
        return replace(self, numbers=numbers, hashes=hashes)

    def edits_since(self, saved: "Fingerprint") -> list[str]:
        """What may have changed the task. Raises if something surely has."""
        advice = "To learn another task with these weights, use start_from"
        if self.env_class != saved.env_class:
            raise SettingError(
                f"env cannot change: it was {saved.env_class}, not {self.env_class}. {advice}"
            )
        edited = []
        for label, was in saved.numbers.items():
            if not np.array_equal(now := self.numbers.get(label, was), was, equal_nan=True):
                # With the same recipe the env may have drawn it, and could then never be resumed.
                if self.recipe is None or self.recipe != saved.recipe or "[" in label:
                    raise SettingError(f"{label} cannot change: it was {was}, not {now}. {advice}")
                edited.append(label)
        before, after = (each.hashes | dict.fromkeys(each.numbers) for each in (saved, self))
        edited += [label for label, was in before.items() if after.get(label, was) != was]
        return [label.replace(_PYTHON, "code") for label in edited]

    def _add(self, label: str, arguments: Mapping[str, Any]) -> None:
        for name, value in arguments.items():
            if not _INCIDENTAL.fullmatch(name):
                if _is_numeric(value):
                    self.numbers[f"{label}.{name}"] = np.asarray(value).tolist()
                else:
                    self.hashes[f"{label}.{name}"] = _hash(value)


def _tables(unwrapped: object) -> dict[str, int]:
    """The numbers that a user's env has read or drawn, such as a map."""
    found = {}
    for name, value in {} if is_library(unwrapped) else vars(unwrapped).items():
        if isinstance(value, np.ndarray | list | tuple) and not _INCIDENTAL.fullmatch(name):
            with suppress(NotPlain, ValueError):
                if (array := np.asarray(plain(value))).size > 1 and array.dtype.kind in "biuf":
                    found[f"{UNWRAPPED}.{name.lstrip('_')}"] = _hash(array)
    return found


def _arguments(part: Any) -> dict[str, Any]:
    """What `part` was given, as far as it has kept that."""
    if isinstance(part, functools.partial):
        unnamed = {f"argument {index + 1}": value for index, value in enumerate(part.args)}
        return _arguments(part.func) | unnamed | part.keywords
    if isinstance(part, FunctionType):
        parameters = inspect.signature(part).parameters.values()
        defaults = {
            each.name: each.default for each in parameters if each.default is not each.empty
        }
        closure = code.closure_of(part).items()
        return defaults | {name: value for name, value in closure if _is_setting(value)}
    if inspect.ismethod(part):
        return _arguments(part.__self__)
    if isinstance(part, type) or not hasattr(part, "__dict__"):
        return {}
    attributes = {name.lstrip("_"): value for name, value in vars(part).items()}
    given = {name: attributes[name] for name in _parameters(type(part)) if name in attributes}
    given.pop("env", None)
    return {**getattr(vars(part).get("spec"), "kwargs", {}), **given}


def _parameters(kind: type) -> Iterator[str]:
    for base in kind.__mro__:
        if isinstance(constructor := vars(base).get("__init__"), FunctionType):
            yield from inspect.signature(constructor).parameters


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple | np.ndarray) and np.iterable(value):
        return len(value) <= MAX_LISTED and all(isinstance(each, _NUMBER) for each in value)
    return isinstance(value, _NUMBER)


_NUMBER = int | float | np.integer | np.floating | np.bool_


def _is_setting(value: object) -> bool:
    """Whether a variable can be taken for a constant. A list or a dict may be a record of calls."""
    return isinstance(value, _NUMBER | str | tuple | frozenset)


def _code_hash(part: object) -> int:
    """Of the user's code behind `part`, and the constants that it names. Comments have no part."""
    is_code = isinstance(part, FunctionType | functools.partial | type) or inspect.ismethod(part)
    pieces: list[Any] = []
    named = list(code.walk(part if is_code else type(part)))
    functions = [each for _, each in named if code.is_users_function(each)]
    variables = set().union(*map(code.assigned, functions))  # such as a count of instances
    for name, thing in named:
        if code.is_users_function(thing):
            pieces += [
                (each.opname, each.argval if each.opcode not in dis.hasjrel else None)
                for each in code.instructions(thing.__code__)
                if each.opname not in ("NOP", "EXTENDED_ARG")
            ]
        elif name not in variables and not _INCIDENTAL.fullmatch(name):
            pieces += [thing] if _is_setting(thing) or name.isupper() else []
    return _hash(pieces)


def _hash(value: object) -> int:
    return zlib.crc32(_text(value).encode(errors="replace")) & 0xFFFF


def _text(value: Any, depth: int = 0) -> str:
    """The same in every process, which a `repr` with an address or a set's order is not."""
    if value is None or isinstance(value, _NUMBER | str | bytes):
        return repr(value)
    if isinstance(value, os.PathLike):  # a project may be moved
        return repr(os.path.basename(value))  # noqa: PTH119
    if isinstance(value, type):
        return value.__name__
    if depth < 4 and isinstance(value, FunctionType | functools.partial):
        return f"{_code_hash(value)} {_text(_arguments(value), depth + 1)}"
    if hasattr(value, "__array__"):
        with suppress(Exception):
            array = np.ascontiguousarray(value)
            if array.dtype.hasobject:  # such as a table with text in it
                return _text(array[:: len(array) // 1000 + 1].ravel().tolist(), 3)
            return str(zlib.crc32(array.reshape(-1).view(np.uint8).data))
    if depth < 4 and isinstance(value, list | tuple):
        return str([_text(each, depth + 1) for each in value])
    if depth < 4 and isinstance(value, set | frozenset | dict):
        items = value.items() if isinstance(value, dict) else value
        return str(sorted(_text(each, depth + 1) for each in items))
    with suppress(NotPlain):
        if depth == 0:
            return _text(plain(value, text=True), 1)
    return type(value).__name__
