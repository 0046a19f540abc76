"""The state protocol: envs and wrappers with `get_state` and `set_state` are saved exactly."""

from typing import Any

import numpy as np
from gymnasium import wrappers

from dqnkit.envs.layers import layers
from dqnkit.envs.wrappers import FrameSkip
from dqnkit.errors import FileError

LONG = 256  # a list of more numbers than this is saved as an array
MAX_ITEMS = 500_000  # that stay in a file's header, which may take 100 MB
_PACKED = "__list__"

# The state of wrappers that do not follow the protocol, by attribute.
_KNOWN: dict[type, tuple[str, ...]] = {
    wrappers.TimeLimit: ("_elapsed_steps",),
    wrappers.OrderEnforcing: (),
    wrappers.PassiveEnvChecker: (),
    wrappers.NormalizeObservation: (),  # its statistics are saved with every wrapper's numbers
    wrappers.NormalizeReward: (),
    FrameSkip: (),
}


def can_save(env: Any) -> bool:
    """Whether the env and every wrapper around it can give its state."""
    return all(has_protocol(layer) or type(layer) in _KNOWN for layer in layers(env))


def get_state(env: Any) -> list[Any]:
    return [
        layer.get_state()
        if has_protocol(layer)
        else [getattr(layer, name) for name in _KNOWN[type(layer)]]
        for layer in layers(env)
    ]


def set_state(env: Any, states: list[Any]) -> None:
    for layer, state in zip(layers(env), states, strict=True):
        if has_protocol(layer):
            layer.set_state(state)
        else:
            vars(layer).update(zip(_KNOWN[type(layer)], state, strict=True))


def has_protocol(layer: object) -> bool:
    return hasattr(type(layer), "get_state") and hasattr(type(layer), "set_state")


def packed(state: Any) -> Any:
    """`state` with its long lists of numbers as arrays. Raises if a file still cannot hold it."""
    items = 0

    def visit(node: Any) -> Any:
        nonlocal items
        if type(node) is list and len(node) > LONG and (array := _as_array(node)) is not None:
            return {_PACKED: array, "rows": type(node[0]).__name__}
        if not isinstance(node, dict | list | tuple):
            return node
        if (items := items + len(node)) > MAX_ITEMS:
            raise FileError(f"the env's state has over {MAX_ITEMS:,} items: keep them in arrays")
        if isinstance(node, dict):
            return {key: visit(item) for key, item in node.items()}
        return (list if isinstance(node, list) else tuple)(map(visit, node))

    return visit(state)


def unpacked(node: Any) -> Any:
    if isinstance(node, dict) and _PACKED in node:
        if node["rows"] == "tuple":
            return list(map(tuple, node[_PACKED].tolist()))
        is_python = node["rows"] in ("list", "float", "int", "bool")
        return node[_PACKED].tolist() if is_python else list(node[_PACKED])
    if isinstance(node, dict):
        return {key: unpacked(item) for key, item in node.items()}
    return type(node)(map(unpacked, node)) if type(node) in (list, tuple) else node


def _as_array(items: list[Any]) -> Any:
    """None unless the array gives the same list back: one kind of number, in rows of one length."""
    kinds = {type(item) for item in items}
    if kinds in ({list}, {tuple}):
        kinds = {type(number) for row in items for number in row}
        is_even = len(set(map(len, items))) == 1 and kinds <= {float, int, bool}
    elif kinds == {np.ndarray}:
        is_even = len({(item.shape, item.dtype) for item in items}) == 1
    else:
        is_even = all(kind in (float, int, bool) or issubclass(kind, np.number) for kind in kinds)
    array = np.array(items) if is_even and len(kinds) == 1 else None
    return array if array is not None and array.dtype.kind in "biuf" else None
