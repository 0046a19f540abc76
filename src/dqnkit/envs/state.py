"""The state protocol: envs and wrappers with `get_state` and `set_state` are saved exactly."""

from collections.abc import Iterator
from typing import Any

from gymnasium import Wrapper, wrappers
from gymnasium.vector import VectorWrapper

from dqnkit.envs.wrappers import FrameSkip

# The state of wrappers that do not follow the protocol, by attribute.
_KNOWN: dict[type, tuple[str, ...]] = {
    wrappers.TimeLimit: ("_elapsed_steps",),
    wrappers.OrderEnforcing: (),
    wrappers.PassiveEnvChecker: (),
    FrameSkip: (),
}


def can_save(env: Any) -> bool:
    """Whether the env and every wrapper around it can give its state."""
    return all(_follows(layer) or type(layer) in _KNOWN for layer in layers(env))


def get_state(env: Any) -> list[Any]:
    return [
        layer.get_state() if _follows(layer) else [getattr(layer, n) for n in _KNOWN[type(layer)]]
        for layer in layers(env)
    ]


def set_state(env: Any, states: list[Any]) -> None:
    for layer, state in zip(layers(env), states, strict=True):
        if _follows(layer):
            layer.set_state(state)
        else:
            vars(layer).update(zip(_KNOWN[type(layer)], state, strict=True))


def _follows(layer: Any) -> bool:
    return hasattr(type(layer), "get_state") and hasattr(type(layer), "set_state")


def layers(env: Any) -> Iterator[Any]:
    while isinstance(env, Wrapper | VectorWrapper):
        yield env
        env = env.env
    yield env
