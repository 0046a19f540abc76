"""Names the ways in which an env follows the old Gym API, and how to mend each."""

import inspect
from contextlib import suppress
from typing import Any

import gymnasium as gym

from dqnkit.envs.masks import MaskReader
from dqnkit.errors import EnvError
from dqnkit.spaces.actions import Actions


class NotAnEnv(EnvError):
    """What was made is not a Gymnasium env with Gymnasium's spaces."""


def old_api_faults(env: Any) -> list[str]:
    """Resets and steps `env` once. An env that fails for other reasons gives no fault here."""
    faults = []
    if not isinstance(env, gym.Env):
        faults.append(f"{type(env).__name__} is not a gymnasium.Env: subclass gymnasium.Env")
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            faults.append(f"{name} is not a Gymnasium space: set it from gymnasium.spaces")
    with suppress(Exception):
        keywords = inspect.signature(env.reset).parameters
        if "seed" not in keywords and not any(k.kind is k.VAR_KEYWORD for k in keywords.values()):
            faults.append(
                "reset takes no seed: declare reset(self, *, seed=None, options=None), "
                "and call super().reset(seed=seed)"
            )
        result = env.reset()
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            faults.append("reset returns no info: return obs, {}")
        result = env.step(_legal_action(env, result))
        if fault := step_fault(result):
            faults.append(fault)
        elif not isinstance(result[4], dict):
            faults.append(f"step returns {result[4]!r:.80} as info: return a dict, such as {{}}")
    return faults


def _legal_action(env: Any, first: Any) -> Any:
    with suppress(Exception):
        actions = Actions(env.action_space)
        return actions.one(int(actions.mask(MaskReader(env).read(*first)).argmax()))
    return env.action_space.sample()


def step_fault(result: Any) -> str | None:
    is_sequence = isinstance(result, tuple | list)
    if is_sequence and len(result) == 5:
        return None
    got = f"{len(result)} values" if is_sequence else f"{result!r:.80}"
    return f"step returns {got}: return five, obs, reward, terminated, truncated, info"
