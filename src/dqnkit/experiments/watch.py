"""A saved policy at play, as pictures with its Q-values beside the game."""

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from dqnkit.envs import atari
from dqnkit.envs.manager import source_of
from dqnkit.envs.masks import MaskReader
from dqnkit.envs.turns import Turns
from dqnkit.errors import EnvError, MissingExtra
from dqnkit.experiments.saved import SavedPolicy
from dqnkit.kernels import Array, derived_seed
from dqnkit.spaces.preprocess import Skip
from dqnkit.viewer.panel import Moment, Panel

DEFAULT_FPS, ATARI_FPS = 30, 60
PAUSE_SECONDS = 0.5  # on an episode's last frame


class Performance:
    """Holds an env until `close`. `fps` is the rate at which `frames` plays in real time."""

    def __init__(self, saved: SavedPolicy) -> None:
        self.policy = saved.policy()
        self.seed = derived_seed(saved.settings["seed"], "evaluation")
        self.env = env = self.policy.wrap(_rendering_env(saved))
        self.fps: float = env.metadata.get("render_fps") or DEFAULT_FPS
        skips = [step.frames for step in self.policy.encoder.preprocess if isinstance(step, Skip)]
        if atari.is_atari(env):
            self.fps = ATARI_FPS / float(np.mean(skips or atari.frame_skip(env)))
        elif skips and env.render_mode != "rgb_array_list":
            self.fps /= skips[0]

    def frames(
        self,
        episodes: int | None = None,
        seed: int | None = None,
        on_episode: Callable[[float], Any] = lambda score: None,
    ) -> Iterator[Array]:
        policy, env, panel = self.policy, self.env, Panel(self._action_names())
        actions, seed = policy.actions, self.seed if seed is None else seed
        for episode in itertools.islice(itertools.count(), episodes):
            obs, info = env.reset(seed=None if episode else seed)
            policy.reset()
            step, score, over = 0, 0.0, False
            pictures = self._pictures(obs)
            while not over:
                mask = MaskReader(env).read(obs, info)
                allowed = np.ones(actions.count, bool) if mask is None else actions.mask(mask)
                q_values, action = policy.q_values(obs), policy.act(obs, mask)
                moment = Moment(q_values, actions.index(action), allowed, step, score)
                panel.update(moment)
                obs, reward, terminated, truncated, info = env.step(action)
                step, score, over = step + 1, score + float(reward), terminated or truncated
                # What the agent saw, and then the motion that its action brought.
                pictures += self._pictures(obs)
                yield from map(panel.beside, pictures[:-1])
                del pictures[:-1]
            on_episode(score)
            panel.update(moment._replace(step=step, score=score))
            yield from [panel.beside(pictures[-1])] * max(round(PAUSE_SECONDS * self.fps), 1)

    def close(self) -> None:
        self.env.close()

    def _pictures(self, obs: Any) -> list[Array]:
        """What the env draws, or else the observation if that is a picture."""
        try:
            drawn = self.env.render() if self.env.render_mode else None
        except gym.error.DependencyNotInstalled as error:
            raise MissingExtra(str(error)) from error
        pictures = drawn if isinstance(drawn, list) else [obs if drawn is None else drawn]
        return [_as_rgb(picture) for picture in pictures]

    def _action_names(self) -> list[str]:
        """Wrappers may change the actions, so the env's own names count only if they fit."""
        core, choices = self.env.unwrapped, self.policy.actions.choices
        names = getattr(core, "get_action_meanings", lambda: getattr(core, "buttons", ()))()
        if len(names) == len(choices) and core.action_space == self.env.action_space:
            return [str(name).lower() for name in names]
        return [f"action {each}" if isinstance(each, int) else str(each) for each in choices]


def _rendering_env(saved: SavedPolicy) -> Any:
    source = source_of(saved.env_settings())
    source = dataclasses.replace(source, kwargs=source.kwargs | {"render_mode": "rgb_array"})
    if not _takes_render_mode(source.env):
        del source.kwargs["render_mode"]
    env = source.make()
    if isinstance(env, VectorEnv):
        env.close()
        raise EnvError("watch needs a single env, and this run's is a VectorEnv")
    if isinstance(env, Turns):
        env.close()
        raise EnvError("watch shows one player; to see a self-play agent, run dqnkit play on it")
    if "rgb_array_list" in env.metadata.get("render_modes", ()) and env.render_mode:
        env.close()
        return source.make(render_mode="rgb_array_list")  # smooth, where a step is many frames
    return env


def _takes_render_mode(env: Any) -> bool:
    if isinstance(env, str):
        spec = gym.registry.get(env)
        if spec is None or spec.entry_point is None:  # making it will tell
            return True
        entry = spec.entry_point
        env = gym.envs.registration.load_env_creator(entry) if isinstance(entry, str) else entry
    declared = inspect.signature(env).parameters.values()
    return any(each.name == "render_mode" or each.kind is each.VAR_KEYWORD for each in declared)


def _as_rgb(picture: Any) -> Array:
    if isinstance(picture, np.ndarray) and picture.ndim in (2, 3):
        image = np.atleast_3d(picture)
        if image.shape[2] > 4:
            image = image.transpose(1, 2, 0)
        if image.shape[2] in (1, 3, 4):
            if image.dtype.kind == "f" and image.max() <= 1:
                image = image * 255
            image = image[:, :, :3].clip(0, 255).astype(np.uint8)
            return np.broadcast_to(image, (*image.shape[:2], 3))
    raise EnvError(
        'there is nothing to watch: give the env a render_mode argument, and for "rgb_array" a '
        "render() that returns a (height, width, 3) array"
    )
