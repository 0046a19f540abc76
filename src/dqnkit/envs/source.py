"""Makes envs from whatever the user gave: an id, a class, a factory or an instance."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import VectorEnv

from dqnkit.envs import atari
from dqnkit.envs.contract import NotAnEnv, old_api_faults
from dqnkit.envs.layers import LIBRARIES, is_pettingzoo, layers, time_limit
from dqnkit.envs.lifecycle.copying import Portable, copy_env, copy_with
from dqnkit.envs.turns import Turns, is_game_id, make_game, without_guards
from dqnkit.envs.wrappers import FrameSkip, Wrapper
from dqnkit.errors import EnvError, SettingError, require
from dqnkit.spaces.preprocess import MaxPool, Skip

_MAKE_KEYWORDS = {"max_episode_steps", "disable_env_checker"}  # `gym.make` takes these itself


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

    def make_another(self, row: int, seed: int) -> Any:
        """Env number `row` for training. An instance's copies draw other random numbers."""
        if not (self.is_instance and row):
            return self.wrap(self.make_bare(original=True))
        env, wrappers = copy_with(self.env, self.wrappers, seed + row)
        return replace(self, wrappers=wrappers).wrap(env)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"env": Portable(self.env)} if self.is_instance else vars(self)

    @property
    def is_instance(self) -> bool:
        return not isinstance(self.env, str | type) and hasattr(self.env, "step")

    @property
    def is_stock(self) -> bool:
        """Whether it is a library's env without the user's wrappers, so a new one is equal."""
        home = self.env.__module__ if isinstance(self.env, type) else ""
        if self.spec and not self.spec.additional_wrappers:
            home = self.spec.entry_point if isinstance(self.spec.entry_point, str) else ""
        only_ours = all(isinstance(wrapper, Wrapper) for wrapper in self.wrappers)
        return only_ours and home.partition(".")[0] in LIBRARIES

    def is_this_instance(self, env: Any) -> bool:
        return self.is_instance and env is self.env

    def make_bare(self, original: bool = False, **extra_kwargs: Any) -> Any:
        """A new env. For an instance that is a deep copy, unless the `original` will do."""
        if self.is_instance:
            if self.kwargs:
                raise SettingError("env_kwargs cannot change an env that is already made")
            env = self.env if original else copy_env(self.env)
        elif isinstance(self.env, str):
            kwargs = self.kwargs | extra_kwargs
            is_game = is_game_id(self.env)
            env = make_game(self.env, kwargs) if is_game else self._make_registered(kwargs)
        elif callable(self.env):
            try:
                env = self.env(**self.kwargs | extra_kwargs)
            except TypeError:
                _require_fit(self.env, self.kwargs | extra_kwargs)
                raise
        else:
            raise SettingError(f"env must be an id, a class, a factory or an env, not {self.env!r}")
        if atari.is_vector(getattr(env, "unwrapped", None)):
            return atari.with_raw_scores(env)
        if not (isinstance(env, VectorEnv) or is_pettingzoo(env)):
            spaces = (getattr(env, name, None) for name in ("observation_space", "action_space"))
            if not isinstance(env, gym.Env) or not all(isinstance(s, gym.Space) for s in spaces):
                raise NotAnEnv("; ".join(old_api_faults(env)))
        return env

    def wrap(self, env: Any) -> Any:
        skip = next((step.frames for step in self.preprocess if isinstance(step, Skip)), 0)
        max_pool = any(isinstance(step, MaxPool) for step in self.preprocess)
        if max_pool and skip < 2:
            raise SettingError("preprocess: max_pool needs a skip of 2 or more")
        if is_pettingzoo(env) and (skip or any(isinstance(w, Wrapper) for w in self.wrappers)):
            name = "preprocess: skip" if skip else "wrappers: a built-in wrapper"
            raise SettingError(f"{name} is for Gymnasium envs, not for a PettingZoo game")
        if isinstance(env, VectorEnv) and skip:
            raise SettingError("preprocess: skip needs single envs, not a VectorEnv")
        if skip and not any(isinstance(layer, FrameSkip) for layer in layers(env)):
            env = _skipping(env, skip, max_pool)
        for wrapper in self.wrappers:
            env = wrapper(env)
        if is_pettingzoo(env):
            return Turns(env if self.is_instance else without_guards(env))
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
            return gym.make(self.spec or self.env, **{"disable_env_checker": True, **kwargs})
        except (gym.error.Error, ModuleNotFoundError) as error:
            if self.spec and str(self.spec.entry_point).startswith("gymnasium.envs.box2d"):
                require("Box2D", "box2d")
            raise EnvError(f"{self.env} cannot be made: {error}") from error
        except TypeError:
            if spec := self.spec or gym.registry.get(self.env.rpartition(":")[2]):
                entry = spec.entry_point
                own = {name: kwargs[name] for name in kwargs.keys() - _MAKE_KEYWORDS}
                creator = load_env_creator(entry) if isinstance(entry, str) else entry
                _require_fit(creator, spec.kwargs | own)
            raise


def _skipping(env: gym.Env[Any, Any], frames: int, max_pool: bool) -> gym.Env[Any, Any]:
    if not atari.is_atari(env):
        return FrameSkip(env, frames, max_pool)
    atari.set_frame_skip(env, 1 if max_pool else frames)
    if not max_pool:
        return env
    if type(env) is gym.wrappers.TimeLimit:  # it counted whole steps, and must not count frames
        return gym.wrappers.TimeLimit(FrameSkip(env.env, frames, True), time_limit(env))
    return FrameSkip(env, frames, True)


def _require_fit(factory: Any, kwargs: dict[str, Any]) -> None:
    """After a `TypeError`: was it the arguments, and not the env's own code?"""
    try:
        inspect.signature(factory).bind_partial(**kwargs)  # a misspelt name is the better hint
        inspect.signature(factory).bind(**kwargs)
    except TypeError as error:
        raise SettingError(f"the env's kwargs do not fit it: {error}") from None
