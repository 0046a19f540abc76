"""Makes envs from whatever the user gave: an id, a class, a factory or an instance."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from dqnkit.envs import atari
from dqnkit.envs.contract import NotAnEnv, old_api_faults
from dqnkit.envs.wrappers import FrameSkip
from dqnkit.errors import EnvError, SettingError, require
from dqnkit.spaces.preprocess import MaxPool, Skip


@dataclass
class EnvSource:
    """A recipe for one wrapped env. It can be sent to a worker process."""

    env: Any
    kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: Sequence[Any] = ()
    preprocess: Sequence[Any] = ()
    spec: EnvSpec | None = None  # an id's registration, which a worker's registry may lack

    def make(self, **extra_kwargs: Any) -> Any:
        """A new env, with its wrappers."""
        return self.wrap(self.make_bare(**extra_kwargs))

    @property
    def is_instance(self) -> bool:
        return not isinstance(self.env, str | type) and hasattr(self.env, "step")

    def make_bare(self, original: bool = False, **extra_kwargs: Any) -> Any:
        """A new env. For an instance that is a deep copy, unless the `original` will do."""
        if self.is_instance:
            if self.kwargs:
                raise SettingError("env_kwargs cannot change an env that is already made")
            env = self.env if original else _copy(self.env)
        elif isinstance(self.env, str):
            env = self._make_registered(self.kwargs | extra_kwargs)
        elif callable(self.env):
            env = _call(self.env, self.kwargs | extra_kwargs)
        else:
            raise SettingError(f"env must be an id, a class, a factory or an env, not {self.env!r}")
        if not isinstance(env, VectorEnv):
            spaces = (getattr(env, name, None) for name in ("observation_space", "action_space"))
            if not isinstance(env, gym.Env) or not all(isinstance(s, gym.Space) for s in spaces):
                raise NotAnEnv("; ".join(old_api_faults(env)))
        return env

    def wrap(self, env: Any) -> Any:
        skip = next((step.frames for step in self.preprocess if isinstance(step, Skip)), 0)
        max_pool = any(isinstance(step, MaxPool) for step in self.preprocess)
        if max_pool and skip < 2:
            raise SettingError("preprocess: max_pool needs a skip of 2 or more")
        if isinstance(env, VectorEnv) and skip:
            raise SettingError("preprocess: skip needs single envs, not a VectorEnv")
        if skip and atari.is_atari(env):
            atari.set_frame_skip(env, 1 if max_pool else skip)
            skip *= max_pool
        if skip:
            env = FrameSkip(env, skip, max_pool)
        for wrapper in self.wrappers:
            env = wrapper(env)
        return env

    def can_batch(self) -> bool:
        """Whether this is a built-in game, unwrapped, which has a native vector env."""
        return (
            isinstance(self.env, str)
            and self.env.startswith("dqnkit/")
            and getattr(self.spec, "vector_entry_point", None) is not None
            and not (self.wrappers or self.preprocess)
        )

    def make_batch(self, size: int) -> VectorEnv[Any, Any, Any]:
        return gym.make_vec(self.env, size, **self.kwargs)

    def _make_registered(self, kwargs: dict[str, Any]) -> gym.Env[Any, Any]:
        if "id" in kwargs:  # it would replace the id, which a saved file may not do unseen
            raise SettingError("the env's kwargs cannot hold an id")
        if self.env not in gym.registry and (
            not self.spec or "ale_py" in str(self.spec.entry_point)
        ):
            atari.register()
        if not self.spec and (spec := gym.registry.get(self.env)):
            self.spec = replace(spec, order_enforce=False)  # pools always reset first
        try:
            return _call(
                gym.make, {"id": self.spec or self.env, "disable_env_checker": True, **kwargs}
            )
        except (gym.error.Error, ModuleNotFoundError) as error:
            if "Box2D" in str(error):
                require("Box2D", "box2d")
            raise EnvError(f"{self.env} cannot be made: {error}") from error


def _call(factory: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    try:
        return factory(**kwargs)
    except TypeError as error:
        if "argument" not in str(error):
            raise
        raise SettingError(f"the env's kwargs do not fit it: {error}") from error


def _copy(env: Any) -> Any:
    try:
        return copy.deepcopy(env)
    except Exception as error:
        raise EnvError(
            f"a second env is needed, and this one cannot be copied ({error}): "
            "pass a factory, such as lambda: MyEnv(...), in place of the instance"
        ) from error
