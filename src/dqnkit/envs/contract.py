"""Names the ways in which an env follows the old Gym API, and how to mend each."""

import inspect
from contextlib import suppress
from typing import Any

import gymnasium as gym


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
        result = env.step(env.action_space.sample())
        if len(result) != 5 or not isinstance(result[4], dict):
            faults.append(
                f"step returns {len(result)} values: return five, "
                "obs, reward, terminated, truncated, info (a dict)"
            )
    return faults
