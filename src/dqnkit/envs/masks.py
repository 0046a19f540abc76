"""Finds an env's action mask, in any of the places where envs put it."""

from collections.abc import Callable
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from dqnkit.envs.layers import layers
from dqnkit.spaces.masks import MASK_KEYS, by_dimension, mask_key, newest

METHOD = "action_masks"  # as Stable-Baselines3's MaskablePPO calls it


class MaskReader:
    """The first that is there counts: `info`, an `action_masks()` method, the observation."""

    def __init__(self, env: Any) -> None:
        self._key = mask_key(env.observation_space, env.action_space)
        self._owner = _method_owner(env)
        self._space = env.action_space
        self.looks_beyond_info = bool(self._key) or self._owner is not None

    def read(self, obs: Any, info: dict[str, Any], is_over: bool = False) -> Any:
        """The mask for what the env has just returned, or None."""
        if "action_mask" in info or "action_masks" in info:
            return info.get("action_mask", info.get("action_masks"))
        if self._owner is not None and (mask := _ask(self._owner, is_over)) is not None:
            return by_dimension(mask, self._space)
        has_entry = self._key and isinstance(obs, dict)
        return newest(obs.get(self._key), self._space) if has_entry else None


class VectorMaskReader:
    """As `MaskReader`, for each env of a `VectorEnv`."""

    def __init__(self, env: Any) -> None:
        self._key = mask_key(env.single_observation_space, env.single_action_space)
        self._space, self._size = env.single_action_space, env.num_envs
        self._unwrapped, self._owner = env.unwrapped, _method_owner(env)
        self._inner: list[Any] = []
        if isinstance(self._unwrapped, SyncVectorEnv):
            self._inner = [_method_owner(each) for each in self._unwrapped.envs]
        is_async = isinstance(self._unwrapped, AsyncVectorEnv)
        self._is_remote = is_async and all(self._unwrapped.call("has_wrapper_attr", METHOD))
        has_method = any(each is not None for each in [self._owner, *self._inner])
        self._beyond_info = bool(self._key or has_method or self._is_remote)

    def __call__(self, obs: Any, info: dict[str, Any], over: Any) -> list[Any] | None:
        """A mask or None for each env; None if no env gives one. `over` flags ended episodes."""
        if not self._beyond_info and MASK_KEYS[0] not in info and MASK_KEYS[1] not in info:
            return None
        masks = [_entry(info, row) for row in range(self._size)]
        if all(mask is None for mask in masks):
            if (asked := self._ask(over)) is not None:
                return [by_dimension(mask, self._space) for mask in asked]
            if self._key:
                return [newest(mask, self._space) for mask in obs[self._key]]
        return masks

    def final(self, obs: Any, info: dict[str, Any], row: int) -> Any:
        """The last mask of an episode whose env has already been reset."""
        mask = _entry(info, row)
        return newest(obs[self._key], self._space) if mask is None and self._key else mask

    def _ask(self, over: Any) -> Any:
        if self._owner is not None:
            return _ask(self._owner, False)
        if self._is_remote:
            return self._unwrapped.call(METHOD)
        if any(owner is not None for owner in self._inner):
            pairs = zip(self._inner, over, strict=True)
            return [None if owner is None else _ask(owner, is_over) for owner, is_over in pairs]
        return None


def _method_owner(env: Any) -> Any:
    return next((layer for layer in layers(env) if METHOD in dir(layer)), None)


def _ask(owner: Any, is_over: bool) -> Any:
    try:
        method: Callable[[], Any] = getattr(owner, METHOD)
        return method() if callable(method) else method
    except Exception:
        if is_over:  # few envs expect the question then
            return None
        raise


def _entry(info: dict[str, Any], row: int) -> Any:
    """One env's mask in a vector env's info, or None."""
    for key in MASK_KEYS:
        if key in info and (f"_{key}" not in info or info[f"_{key}"][row]):
            return info[key][row]
    return None
