"""Checks of single answers: Gymnasium's checker, and each step of an episode."""

import numbers
import warnings
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.utils import env_checker

from dqnkit.envs.masks import MaskReader
from dqnkit.errors import DqnkitError
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder, FrameWriter
from dqnkit.spaces.step_batch import MAX_REWARD
from dqnkit.testing.compare import first_index
from dqnkit.testing.episodes import Step, random_action

Problems = Iterator[tuple[str, str]]  # (check, what is wrong)


class _ForGymnasium(gym.Wrapper[Any, Any, Any, Any]):
    """Gymnasium's checker ignores masks, takes a numpy False for a truncation, and cannot compare
    all that an `info` may hold, such as a DataFrame."""

    def __init__(self, env: gym.Env[Any, Any], actions: Actions) -> None:
        super().__init__(env)
        self._actions, self._reader = actions, MaskReader(env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        obs, info = self.env.reset(seed=seed, options=options)
        self._last = Step(obs, 0.0, False, False, info).with_mask(self._reader)
        return obs, {}

    def step(self, action: Any) -> Any:
        if self._last.mask is not None:
            action = random_action(self._actions, self._last, np.random.default_rng(0))
        self._last = Step(*self.env.step(action)).with_mask(self._reader)
        return tuple(self._last._replace(truncated=bool(self._last.truncated), info={}))


def gymnasium_problem(env: gym.Env[Any, Any], actions: Actions, seed: int) -> str | None:
    env.action_space.seed(seed)
    try:
        with warnings.catch_warnings(action="ignore"):  # advice, or faults that the kit names
            env_checker.check_env(
                _ForGymnasium(env, actions), skip_render_check=True, skip_close_check=True
            )
    except Exception as error:
        return str(error) if isinstance(error, AssertionError) else repr(error)
    return None


class StepChecker:
    """Holds each step to the env's spaces, and to what training can encode."""

    def __init__(self, env: gym.Env[Any, Any], preprocess: Any, buttons: Any) -> None:
        self.space = env.observation_space
        self.actions = Actions(env.action_space, buttons, getattr(env.unwrapped, "buttons", ()))
        encoder = Encoder(self.space, preprocess)
        self._writer = FrameWriter(encoder, np.zeros((1, encoder.frame_bytes), np.uint8))

    def problems(self, step: Step, previous: Step | None) -> Problems:
        yield from self._observation_problems(step.obs)
        is_number = isinstance(step.reward, numbers.Real | np.bool_)
        if not (is_number and abs(float(step.reward)) < MAX_REWARD):
            yield "reward", f"the reward is {step.reward!r:.80}"
        kinds = {"terminated": (bool, np.bool_), "truncated": (bool, np.bool_), "info": (dict,)}
        wrong = [name for name, kind in kinds.items() if not isinstance(getattr(step, name), kind)]
        if wrong:
            yield "flags", f"{wrong[0]} is {getattr(step, wrong[0])!r:.80}"
        else:
            yield from self._mask_problems(step, previous)

    def _observation_problems(self, obs: Any) -> Problems:
        problems = list(_space_problems(obs, self.space, "obs"))
        yield from problems
        if not problems:
            try:
                self._writer.write(0, obs)
            except DqnkitError as error:
                yield "bounds", str(error)

    def _mask_problems(self, step: Step, previous: Step | None) -> Problems:
        if step.mask is not None:
            try:
                if not (self.actions.mask(step.mask).any() or step.is_last):
                    yield "mask", "the mask allows no action, but the episode is not over"
            except (TypeError, ValueError):
                count = self.actions.count
                yield "mask", f"the mask is {step.mask!r:.80}, not {count} zeros and ones"
        if previous and not step.is_last and (step.mask is None) != (previous.mask is None):
            yield "mask", f"the mask {'goes missing' if step.mask is None else 'first appears'}"


def _space_problems(value: Any, space: Any, name: str) -> Problems:
    if isinstance(space, spaces.Dict):
        if not isinstance(value, dict) or value.keys() != space.keys():
            yield "dtype", f"{name} is {value!r:.80}, not a dict with the keys {list(space)}"
            return
        for key, part in space.items():
            yield from _space_problems(value[key], part, f"{name}[{key!r}]")
    elif isinstance(space, spaces.Tuple):
        if not isinstance(value, tuple | list) or len(value) != len(space):
            yield "dtype", f"{name} is {value!r:.80}, not a tuple of {len(space)}"
            return
        for index, part in enumerate(space):
            yield from _space_problems(value[index], part, f"{name}[{index}]")
    elif isinstance(space, spaces.Box):
        yield from _box_problems(value, space, name)
    elif value not in space:
        fits = np.shape(value) == space.shape and np.can_cast(np.asarray(value).dtype, space.dtype)
        yield "bounds" if fits else "dtype", f"{name} is {value!r:.80}, which is not in {space}"


def _box_problems(value: Any, space: Any, name: str) -> Problems:
    if not isinstance(value, np.ndarray | np.generic):
        yield "dtype", f"{name} is a {type(value).__name__}, not a numpy array"
    elif value.shape != space.shape:
        yield "dtype", f"{name} has shape {value.shape}, but its space says {space.shape}"
    elif not np.can_cast(value.dtype, space.dtype):
        yield "dtype", f"{name} is {value.dtype}, but its space says {space.dtype}"
    elif not (inside := (space.low <= value) & (value <= space.high)).all():
        index = first_index(~inside)
        number, low, high = (np.asarray(array)[index] for array in (value, space.low, space.high))
        yield "bounds", f"{name}{list(index) or ''} is {number!s}, outside {low!s} to {high!s}"
