"""An env as a stack of layers: its wrappers, outermost first, and then the bare env."""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

from gymnasium import Space, Wrapper
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper

LIBRARIES = ("gymnasium", "ale_py", "pettingzoo", "dqnkit")
UNWRAPPED = "env"  # the bare env's name among the layers


def layers(env: Any) -> Iterator[Any]:
    while isinstance(env, Wrapper | VectorWrapper) or _wraps_a_game(env):
        yield env
        env = env.env
    yield env


def innermost(env: Any) -> Any:
    return list(layers(env))[-1]


def is_pettingzoo(env: object) -> bool:
    """Whoever has one of its envs has imported it."""
    pettingzoo = sys.modules.get("pettingzoo")
    return pettingzoo is not None and isinstance(env, pettingzoo.AECEnv | pettingzoo.ParallelEnv)


def _wraps_a_game(env: Any) -> bool:
    """As `Turns` and PettingZoo's wrappers do."""
    if is_pettingzoo(env):
        return "env" in vars(env) and env.unwrapped is not env
    return is_library(env) and is_pettingzoo(getattr(env, "env", None))


def named_layers(env: Any) -> dict[str, Any]:
    """Wrappers by their class's name, so that another build of the env has the same names.

    The layers inside a `SyncVectorEnv` are there too, such as "0/TimeLimit".
    """
    *wrappers, unwrapped = layers(env)
    named, seen = {UNWRAPPED: unwrapped}, Counter[str]()
    for wrapper in reversed(wrappers):
        seen[name := type(wrapper).__name__] += 1
        named[name if seen[name] == 1 else f"{name} {seen[name]}"] = wrapper
    if isinstance(unwrapped, SyncVectorEnv):
        for index, inner in enumerate(unwrapped.envs):
            named |= {f"{index}/{name}": layer for name, layer in named_layers(inner).items()}
    return named


def is_library(thing: object) -> bool:
    """Whether a layer's class is from one of `LIBRARIES`, so that its ways are known."""
    return type(thing).__module__.partition(".")[0] in LIBRARIES


def single_spaces(env: Any) -> tuple[Space[Any], Space[Any]]:
    """The observation space and the action space of one env."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def time_limit(env: Any) -> int:
    """The longest limit that a `TimeLimit` sets, or 0. Gymnasium has no public name for it."""
    return max(int(vars(layer).get("_max_episode_steps") or 0) for layer in layers(env))
