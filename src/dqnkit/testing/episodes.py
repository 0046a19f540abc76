"""Playing one episode, from a script of actions or at random, and keeping what happened."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dqnkit.envs.contract import step_fault
from dqnkit.envs.layers import is_pettingzoo
from dqnkit.envs.masks import MaskReader
from dqnkit.envs.source import EnvSource
from dqnkit.envs.turns import Turns
from dqnkit.errors import EnvError
from dqnkit.spaces.actions import Actions

MAX_STEPS = 10_000  # the longest that an episode may be, by default
SPELT_OUT = 300  # a longer list of random actions is given by its seed and length


class NotAStep(EnvError):
    """`step` did not return its five values."""


class Step(NamedTuple):
    """What `step` returned. An episode's first entry is what `reset` returned."""

    obs: Any
    reward: Any
    terminated: Any
    truncated: Any
    info: Any

    @property
    def is_last(self) -> bool:
        return bool(self.terminated or self.truncated)

    @property
    def mask(self) -> Any:
        return self.info.get("action_mask")

    def with_mask(self, reader: MaskReader) -> "Step":
        """With its mask in `info["action_mask"]`, wherever the env has put it."""
        if not isinstance(self.info, dict):
            return self
        mask = reader.read(
            self.obs, self.info, bool(np.any(self.terminated) or np.any(self.truncated))
        )
        return self if mask is self.mask else self._replace(info=self.info | {"action_mask": mask})


@dataclasses.dataclass
class Episode:
    """`steps[0]` is the reset, and `steps[n]` the answer to `actions[n - 1]`."""

    seed: int | None
    actions: list[Any] = dataclasses.field(default_factory=list)
    steps: list[Step] = dataclasses.field(default_factory=list)
    is_random: bool = False

    @property
    def observations(self) -> list[Any]:
        return [step.obs for step in self.steps]

    @property
    def rewards(self) -> list[Any]:
        return [step.reward for step in self.steps[1:]]

    def until(self, step: int) -> "Episode":
        return Episode(self.seed, self.actions[:step], self.steps[: step + 1], self.is_random)

    def as_code(self) -> str:
        """A call that plays this episode again."""
        actions = np.array(self.actions).tolist()
        if len(actions) > 5 and all(action == actions[0] for action in actions):
            script = f"actions={actions[:1]} * {len(actions)}"
        elif self.is_random and len(actions) > SPELT_OUT:
            script = f"max_steps={len(actions)}"
        else:
            script = f"actions={actions}"
        return f"dq.testing.play(env, {script}, seed={self.seed})"


def play(
    env: Any,
    actions: Iterable[Any] | None = None,
    *,
    seed: int | None = 0,
    max_steps: int = MAX_STEPS,
) -> Episode:
    """Reset `env` and take `actions` until they or the episode end.

    With no `actions`, up to `max_steps` legal ones are drawn from `seed`. An instance is played
    itself; an id, class or factory gives a new env.
    """
    if is_pettingzoo(env):
        env = Turns(env)
    if not isinstance(env, gym.Env):
        with closing(EnvSource(env).make()) as made:
            return play(made, actions, seed=seed, max_steps=max_steps)
    episode = Episode(seed, is_random=actions is None)
    script = Actions(env.action_space) if actions is None else actions
    episode.steps += map(copy.deepcopy, run(env, episode, script, max_steps))
    return episode


def run(
    env: gym.Env[Any, Any], episode: Episode, script: Iterable[Any] | Actions, max_steps: int = 0
) -> Iterator[Step]:
    """The env's own answers, uncopied, to a script or to `max_steps` draws from `Actions`.

    Each action joins `episode.actions` before it is taken.
    """
    obs, info = env.reset(seed=episode.seed)
    reader = MaskReader(env)
    step = Step(obs, 0.0, False, False, info).with_mask(reader)
    yield step
    if isinstance(script, Actions):
        random = np.random.default_rng([episode.seed or 0, 1])  # not the env's own stream
        actions: Iterable[Any] = (random_action(script, step, random) for _ in range(max_steps))
    else:
        actions = script
    for action in actions:
        episode.actions.append(action)
        result = env.step(_as_member(action, env.action_space))
        if fault := step_fault(result):
            raise NotAStep(fault)
        step = Step(*result).with_mask(reader)
        yield step
        if step.is_last:
            return


def random_action(choices: Actions, step: Step, random: np.random.Generator) -> Any:
    if step.mask is None:
        return choices.one(int(random.integers(choices.count)))
    return choices.one(random.choice(np.flatnonzero(choices.mask(step.mask))))


def _as_member(action: Any, space: gym.Space[Any]) -> Any:
    return np.array(action, space.dtype) if space.shape else action
