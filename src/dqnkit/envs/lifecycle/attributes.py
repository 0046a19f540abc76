"""The attributes of an env and its wrappers: which have changed, and their numbers as data."""

import copy
import pickle
import re
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from dqnkit.envs.layers import UNWRAPPED, is_library, layers, named_layers
from dqnkit.errors import SettingError
from dqnkit.settings.validation import suggest

Numbers: TypeAlias = dict[str, dict[str, Any]]  # layer -> attribute -> plain data
FIELDS = "__fields__"  # marks the attributes of an object, such as a running mean
_IN_PLACE = "__in_place__"  # beside the layers: the first digests of what was changed in place
SAVED_ITEMS, WATCHED_ITEMS = 100_000, 200  # in one attribute; 64 numbers of an array are one item
_SCALARS = (bool, int, float, np.bool_, np.integer, np.floating)
_SIMPLE = (*_SCALARS, str, type(None))
_UNSET = repr(None)  # the mark of an attribute that is not there
_GYMNASIUMS = ("_np_random", "_ezpickle", "_saved_kwargs", "_cached_spec")
_STATEFUL = re.compile("Normalize|FrameStack")
_OPAQUE = (gym.Env, VectorEnv, gym.Space, EnvSpec, ModuleType, Enum)


class NotPlain(Exception):
    """A value is not made of numbers, or is too large."""


def plain(value: Any, items: int = SAVED_ITEMS, text: bool = False) -> Any:
    """A copy of `value` as numbers, arrays, lists and dicts. Of an object, its fields that are."""

    def visit(node: Any, depth: int) -> Any:
        nonlocal items
        if node is None or _is_scalar(node) or (text and isinstance(node, str)):
            return node
        is_array = isinstance(node, np.ndarray) and node.dtype.kind in "biuf"
        is_container = isinstance(node, dict | list | tuple | deque)
        items -= node.size // 64 if is_array else len(node) if is_container else 1
        if items < 0 or depth > 4:
            raise NotPlain
        if is_array:
            return np.array(node)
        if isinstance(node, dict):
            keys = (key if isinstance(key, str) else visit(key, depth + 1) for key in node)
            return dict(zip(keys, (visit(each, depth + 1) for each in node.values()), strict=True))
        if is_container:
            return (tuple if isinstance(node, tuple) else list)(
                visit(each, depth + 1) for each in node
            )
        if callable(node) or isinstance(node, _OPAQUE) or not hasattr(node, "__dict__"):
            raise NotPlain
        fields = {}
        for name, field in vars(node).items():
            with suppress(NotPlain):
                fields[name] = visit(field, depth + 1)
        return {FIELDS: fields}

    try:
        return visit(value, 0)
    except TypeError:  # a key that became a list
        raise NotPlain from None


def digest(data: Any) -> int:
    return zlib.crc32(pickle.dumps(data))


_EMPTY = {digest([]), digest({})}


def scalars(attributes: Mapping[str, Mapping[str, Any]]) -> Numbers:
    """The single numbers in each layer's `vars`."""
    return {
        layer: {
            name: value
            for name, value in values.items()
            if _is_scalar(value) and not name.startswith(_GYMNASIUMS)
        }
        for layer, values in attributes.items()
    }


def same(first: Any, second: Any) -> bool:
    """Whether two values that `plain` gave are equal."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.dtype == second.dtype and np.array_equal(first, second, equal_nan=True)
    return type(first) is type(second) and bool(first == second)


def restore_fields(owner: Any, fields: dict[str, Any]) -> None:
    """All of them, or none if some belong to objects that `owner` does not have."""
    if _fits(owner, {FIELDS: fields}):
        for name, data in fields.items():
            vars(owner)[name] = _restored(vars(owner).get(name), data)


def is_running_mean(value: object) -> bool:
    """Whether it is like the `RunningMeanStd` of Gymnasium and of Stable-Baselines3."""
    return "mean" in getattr(value, "__dict__", ()) and callable(getattr(value, "update", None))


def _is_scalar(value: object) -> bool:
    return isinstance(value, _SCALARS) and not isinstance(value, Enum)


def _has_objects(data: Any) -> bool:
    if isinstance(data, dict):
        return FIELDS in data or any(map(_has_objects, data.values()))
    return isinstance(data, list | tuple) and any(map(_has_objects, data))


def _refill(container: Any, items: Any) -> None:
    if isinstance(container, np.ndarray):
        container[...] = items
    elif items is not container:
        container.clear()
        (container.update if isinstance(container, dict) else container.extend)(items)


def _fits(now: Any, data: Any) -> bool:
    if isinstance(data, dict):
        if FIELDS in data:
            return hasattr(now, "__dict__") and _fits(vars(now), data[FIELDS])
        olds = now if isinstance(now, dict) else {}
        return all(_fits(olds.get(key), item) for key, item in data.items())
    if isinstance(data, list | tuple):
        others = iter(now if isinstance(now, list | tuple | deque) else ())
        return all(_fits(next(others, None), item) for item in data)
    return True


def _restored(now: Any, data: Any) -> Any:
    """`data` in the form of `now`. That is left as it is, since it may be a part of a constant."""
    with suppress(NotPlain):
        if same(plain(now), data):
            return now
    if isinstance(data, dict) and FIELDS in data:
        twin = now if is_running_mean(now) else copy.copy(now)  # envs may share a running mean
        restore_fields(twin, data[FIELDS])
        return twin
    if isinstance(data, dict):
        olds = now if isinstance(now, dict) else {}
        twin = copy.copy(olds)
        twin.clear()
        twin.update({key: _restored(olds.get(key), item) for key, item in data.items()})
        return twin
    if isinstance(data, list | tuple):
        others = iter(now if isinstance(now, list | tuple | deque) else ())
        items = [_restored(next(others, None), item) for item in data]
        if isinstance(now, deque):
            return deque(items, now.maxlen)
        return now._make(items) if hasattr(now, "_make") else type(data)(items)
    return data.copy() if isinstance(data, np.ndarray) else data


class Baseline:
    """Remembers the numbers that an env was made with. Those that change are its state."""

    def __init__(self, env: Any) -> None:
        self._digests: dict[tuple[str, str], int] = {}
        self._scalars: Numbers = {}
        self._containers: dict[tuple[str, str], Any] = {}  # the very objects
        for layer, name, value in _attributes(_stateful(env)):
            with suppress(NotPlain):
                self._digests[layer, name] = digest(plain(value))
                if _is_scalar(value):
                    self._scalars.setdefault(layer, {})[name] = value
                elif isinstance(value, np.ndarray | list | dict | deque):
                    self._containers[layer, name] = value

    def changed(self, env: Any, only: str) -> dict[str, Any]:
        """In `only` one layer."""
        return self._changed_among(_attributes({only: named_layers(env)[only]})).get(only, {})

    def state(self, env: Any) -> Numbers:
        """What has changed in any layer, for `restore`.

        Text could be a secret, so it is taken only from records that the env has filled itself.
        """
        attributes = list(_attributes(_stateful(env)))
        own = {each[:2] for each in attributes if self._is_first(*each)}
        records = {key for key in own if self._digests[key] in _EMPTY}
        found = self._changed_among(attributes, records)
        in_place = {
            f"{layer}.{name}": self._digests[layer, name]
            for layer, name in sorted(own)
            if name in found.get(layer, ())
        }
        return found | {_IN_PLACE: in_place} if in_place else found

    def restore(self, env: Any, state: Numbers, containers_only: bool = False) -> None:
        """Give the layers their state back. That of layers which `env` lacks is left out.

        What training changed in place is changed in place, since others may point to it. A bare
        env's objects are left alone: they are the episode's, and only some of each was saved.
        """
        for label, layer in named_layers(env).items():
            if not _fits(layer, {FIELDS: state.get(label, {})}):
                continue
            for name, data in state.get(label, {}).items():
                now, first = vars(layer).get(name), state.get(_IN_PLACE, {}).get(f"{label}.{name}")
                if _has_objects(data) and (containers_only or label.endswith(UNWRAPPED)):
                    continue
                if containers_only and (now is None or _is_scalar(now)):
                    continue
                if first is None or not self._is_first(label, name, now):
                    vars(layer)[name] = _restored(now, data)
                elif first == self._digests[label, name]:  # or else it holds another env's data
                    _refill(now, _restored(now, data))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_containers": {}}  # a copy of the env has its own

    def changed_scalars(self, attributes: Mapping[str, Mapping[str, Any]]) -> Numbers:
        """Among what each layer's `vars` held at some moment."""
        found = scalars(attributes).items()
        return self._changed_among((layer, *each) for layer, own in found for each in own.items())

    def rewind(self, env: Any, changed: Numbers) -> None:
        """Go back to the moment at which `changed_scalars` gave `changed`."""
        for name, layer in named_layers(env).items():
            if not is_library(layer):
                first = self._scalars.get(name, {}).items()
                # A flag may say that something has been built since, which is still so.
                numbers = {key: value for key, value in first if not isinstance(value, bool)}
                vars(layer).update(numbers | changed.get(name, {}))

    def _is_first(self, layer: str, name: str, value: Any) -> bool:
        return value is not None and self._containers.get((layer, name)) is value

    def _changed_among(
        self, attributes: Iterable[tuple[str, str, Any]], with_text: Collection[Any] = ()
    ) -> Numbers:
        found: Numbers = {}
        for layer, name, value in attributes:
            with suppress(NotPlain):
                data = plain(value, text=(layer, name) in with_text)
                if self._digests.get((layer, name)) != digest(data):
                    found.setdefault(layer, {})[name] = data
        return found


def _stateful(env: Any) -> dict[str, Any]:
    """Of the libraries' wrappers, only normalisers keep anything from episode to episode.

    A frame stack counts too: replaying the episode would normalise its frames in another way.
    """
    return {
        name: layer
        for name, layer in named_layers(env).items()
        if (name.endswith(UNWRAPPED) or _STATEFUL.search(name) or not is_library(layer))
        and not isinstance(layer, SyncVectorEnv | AsyncVectorEnv)
    }


class Change(NamedTuple):
    """An attribute that the user has set."""

    layer: str
    name: str
    value: Any
    given: Any  # a mark of the value that the user gave it before
    owner: Any  # the layer that has it already; None in another process

    def __reduce__(self) -> tuple[Any, ...]:
        return Change, (*self[:-1], None)

    def apply(self, env: Any) -> bool:
        """Make it in another env. False if that had changed it itself, as its episode's state."""
        layer = named_layers(env).get(self.layer)
        if layer is None or layer is self.owner:
            return True
        is_setting = _mark(vars(layer).get(self.name)) == self.given
        vars(layer)[self.name] = _own_copy(self.value)
        return bool(is_setting)


class Watch:
    """Notices what the user sets on an env while training is paused."""

    def __init__(self, env: Any) -> None:
        self._layers = named_layers(env)
        self.note_attributes()
        self._given = {key: mark for key, (_, mark) in self._seen.items()}

    def note_attributes(self) -> None:
        self._seen = {
            (layer, name): (value, _mark(value)) for layer, name, value in _attributes(self._layers)
        }

    def changes(self) -> list[Change]:
        found = []
        for layer, name, value in _attributes(self._layers):
            (old, before), mark = self._seen.get((layer, name), (None, _UNSET)), _mark(value)
            if mark != before or (value is not old and not isinstance(value, _SIMPLE)):
                given, self._given[layer, name] = self._given.get((layer, name), _UNSET), mark
                found.append(Change(layer, name, value, given, self._layers[layer]))
        return found


def set_attr(env: Any, name: str, value: Any) -> None:
    """Set `name` on the outermost layer that has it."""
    for layer in layers(env):
        if isinstance(layer, SyncVectorEnv):
            for inner in layer.envs:
                set_attr(inner, name, value)
            return
        if isinstance(layer, AsyncVectorEnv) and all(layer.call("has_wrapper_attr", name)):
            layer.set_attr(name, [value] * layer.num_envs)
            return
        if hasattr(layer, name):
            setattr(layer, name, _own_copy(value))
            return
    known = sorted({key for layer in layers(env) for key in vars(layer) if key[0] != "_"})
    raise SettingError(f"set_attr: the env has no attribute {name!r}; {suggest(name, known)}")


def _own_copy(value: Any) -> Any:
    """Each env gets its own list or array, since it may change it."""
    return copy.deepcopy(value) if isinstance(value, list | dict | set | np.ndarray) else value


def _attributes(layers: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    for layer, thing in layers.items():
        for name, value in list(vars(thing).items()):
            if not name.startswith(_GYMNASIUMS):
                yield layer, name, value


def _mark(value: Any) -> Any:
    """Equal for equal values, in any process; None for a large value, or one that is no data."""
    if isinstance(value, _SIMPLE):
        return repr(value)
    if isinstance(value, _OPAQUE):
        return None
    try:
        return digest(plain(value, WATCHED_ITEMS, text=True))
    except NotPlain:
        return None
