"""Pools over a Gymnasium `VectorEnv`, in any autoreset mode."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from dqnkit.envs.lifecycle import state as env_state
from dqnkit.envs.lifecycle.attributes import Numbers
from dqnkit.envs.lifecycle.copying import loses_episode
from dqnkit.envs.lifecycle.training_env import TrainingEnv
from dqnkit.envs.masks import VectorMaskReader
from dqnkit.envs.pools.pool import EpisodeOptions, Pool, PoolState
from dqnkit.envs.pools.runner import lives_in
from dqnkit.envs.rewards import Shaper
from dqnkit.errors import EnvError, SettingError
from dqnkit.kernels import Array, kernel
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import (
    ENDED,
    IDLE,
    MAX_REWARD,
    STARTED,
    STEPPED,
    TERMINAL,
    StepBatch,
    numbers_in,
)


class VectorPool:
    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        encoder: Encoder,
        actions: Actions,
        options: EpisodeOptions,
    ) -> None:
        self.shaper = Shaper(options.reward)
        if options.patience or self.shaper.has_state:
            raise SettingError(
                "patience, and reward steps that keep state, need single envs: "
                "pass a factory and n_envs in place of the VectorEnv"
            )
        self.env, self.life_loss = env, options.life_loss
        self.batch = StepBatch(encoder, actions, env.num_envs)
        self.live = env.num_envs
        # The attribute comes first: some envs share one metadata dict between their instances.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._read_masks = VectorMaskReader(env)
        self._resetting = np.zeros(env.num_envs, bool)  # whose next step is only a reset
        self._nobody = np.zeros(env.num_envs, bool)
        self._chosen = np.zeros(env.num_envs, np.int64)
        self._lives = np.zeros(env.num_envs, np.int64)
        self._obs: Any = None

    def reset(self, seed: int | None) -> None:
        self._observe(*self.env.reset(seed=seed), self._nobody)
        self.batch.events[:] = STARTED
        self.batch.final_info.clear()
        self._resetting[:] = False
        self.live = self.env.num_envs

    def send(self, actions: Array) -> None:
        if actions.min() == IDLE:  # none can stay idle here, so it plays any allowed action
            actions = np.where(actions == IDLE, self.batch.masks.argmax(axis=1), actions)
        self._chosen = self.batch.actions.many(actions)

    def receive(self) -> None:
        batch, ended = self.batch, self._resetting
        obs, batch.scores[:], terminated, truncated, info = self.env.step(self._chosen)
        terminated, truncated = np.asarray(terminated, bool), np.asarray(truncated, bool)
        batch.rewards[:] = batch.scores
        if self.shaper.steps:  # a step may work in place
            batch.rewards[:] = self.shaper(
                batch.rewards, action=self._chosen, next_obs=obs, info=info,
                terminated=terminated, truncated=truncated,
            )  # fmt: skip
        ends = _mark_events(terminated, truncated, ended, batch.rewards, batch.scores, batch.events)
        if ends < 0:
            both = np.concatenate([batch.scores, batch.rewards])
            raise EnvError(
                f"the reward is {both[~(abs(both) < MAX_REWARD)][0]}, not a finite number"
            )
        if self.life_loss:
            batch.events[(lives_in(info) < self._lives) & (batch.events & STEPPED > 0)] |= TERMINAL
        self._observe(obs, info, self._nobody if self.mode == AutoresetMode.SAME_STEP else ended)
        if ends:
            self._end_episodes(info)
        if self.mode == AutoresetMode.NEXT_STEP:
            self.live = len(ended) - ends
        else:
            batch.events[ended] |= STARTED
            ended[:] = False

    def observations(self) -> list[Any]:
        return list(iterate(self.env.observation_space, self._obs))

    def _end_episodes(self, info: dict[str, Any]) -> None:
        batch, ended = self.batch, self._resetting
        last_info = info
        if self.mode == AutoresetMode.SAME_STEP:
            last_info = info.get("final_info", {})  # ALE gives none
            for row in np.flatnonzero(ended).tolist():
                obs = info["final_obs"][row]
                batch.observe(row, obs, self._read_masks.final(obs, last_info, row), last=True)
        else:
            batch.last_frames[:], batch.last_masks[:] = batch.frames, batch.masks
        for row in np.flatnonzero(ended).tolist() if last_info else ():
            batch.final_info[row] = numbers_in(_own_info(last_info, row, len(ended)))
        if self.mode == AutoresetMode.DISABLED:
            obs, info = self.env.reset(options={"reset_mask": ended.copy()})
            self._observe(obs, info, self._nobody, only=ended)

    def _observe(self, obs: Any, info: Any, over: Array, only: Array | None = None) -> None:
        batch, self._obs = self.batch, obs
        batch.writer.write_all(obs)
        rows = range(len(over)) if only is None else np.flatnonzero(only).tolist()
        if self.life_loss:
            self._lives[rows] = np.asarray(lives_in(info))[rows]
        if (masks := self._read_masks(obs, info, over)) is not None or batch.has_masks:
            for row in rows:
                batch.masks[row] = batch.checked_mask(masks and masks[row], over[row])


class VectorTrainingPool(VectorPool):
    def __init__(
        self, owner: TrainingEnv, encoder: Encoder, actions: Actions, options: EpisodeOptions
    ) -> None:
        super().__init__(owner.env, encoder, actions, options)
        self.owner, self.encoder, self.has_episodes = owner, encoder, False

    def each(self, method: str, *args: Any) -> list[Any]:
        return [getattr(self.owner, method)(*args)]

    @contextmanager
    def evaluation(
        self, size: int, options: EpisodeOptions, seed: int, statistics: Numbers
    ) -> Iterator[Pool]:
        with self.owner.for_evaluation(seed, statistics) as env:
            self.has_episodes &= env is not self.env
            yield VectorPool(env, self.encoder, self.batch.actions, options)

    def get_state(self) -> Any:
        if not env_state.can_save(self.env):
            return None
        state = {"env": env_state.get_state(self.env), "resetting": self._resetting}
        return state | {"lives": self._lives} if self.life_loss else state

    def set_state(self, state: PoolState, seed: int) -> int:
        saved, batch = state["envs"], state["batch"]
        if numbers := (state["numbers"] or [{}])[0]:
            self.reset(seed)  # a first reset may build what the numbers describe
            self.owner.set_numbers(numbers)
        if batch:
            self.reset(seed)
        if not (batch and isinstance(saved, dict) and env_state.can_save(self.env)):
            return self.env.num_envs
        self.owner.set_numbers(numbers)
        env_state.set_state(self.env, saved["env"])
        self.batch.set_state(batch)
        self.batch.events[:] = 0
        self._resetting[:] = saved["resetting"]
        if self.life_loss:
            self._lives[:] = saved["lives"]
        self.live -= int(self._resetting.sum())
        return 0

    def close(self) -> None:
        self.owner.close()

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in _OF_THE_ENV}
        return state | {"has_episodes": self.has_episodes and not loses_episode(self.env)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        env = state["owner"].env
        vars(self).update(state, env=env, _read_masks=VectorMaskReader(env))


_OF_THE_ENV = ("env", "_read_masks")


def _own_info(info: dict[str, Any], row: int, size: int) -> dict[str, Any]:
    """One env's entries in a vector env's info. A key with "_" says which envs have an entry."""
    return {
        name: values[row]
        for name, values in info.items()
        if isinstance(values, np.ndarray) and values.shape == (size,)
        if not (str(name).startswith("_") and name[1:] in info)
        if f"_{name}" not in info or info[f"_{name}"][row]
    }


@kernel
def _mark_events(
    terminated: Array,
    truncated: Array,
    resetting: Array,
    rewards: Array,
    scores: Array,
    events: Array,
) -> int:
    """Leaves in `resetting` which episodes ended, and counts them; −1 if a reward is not finite."""
    ends = 0
    for row in range(len(events)):
        if resetting[row]:
            events[row], resetting[row] = STARTED, False
            continue
        if not (abs(rewards[row]) < MAX_REWARD and abs(scores[row]) < MAX_REWARD):
            return -1
        resetting[row] = terminated[row] or truncated[row]
        events[row] = STEPPED | TERMINAL * terminated[row] | ENDED * resetting[row]
        ends += resetting[row]
    return ends
