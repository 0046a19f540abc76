"""Steps one env, and reports into one row of a `StepBatch`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dqnkit.envs import state as env_state
from dqnkit.envs.rewards import Shaper
from dqnkit.errors import EnvError
from dqnkit.spaces.step_batch import (
    ABANDONED,
    CUT,
    ENDED,
    MAX_REWARD,
    STARTED,
    STEPPED,
    TERMINAL,
    StepBatch,
    finite_reward,
)

MAX_REPLAYED_STEPS = 200_000  # a longer open episode is cut on resume, not played again


@dataclass(frozen=True)
class EpisodeOptions:
    """How the learner's view of an episode differs from the game's."""

    reward: Sequence[Any] = ()
    life_loss: bool = False
    patience: int | None = None
    autoreset: bool = True


class EnvRunner:
    def __init__(self, env: Any, batch: StepBatch, row: int, terms: EpisodeOptions) -> None:
        self.env = env
        self.batch = batch
        self.row = row
        self.terms = terms
        self.shaper = Shaper(terms.reward) if terms.reward else None
        self.lives = 0
        self.unpaid_steps = 0
        # An env that cannot give its state is rebuilt from how its episode began, and the actions.
        self.replays = not env_state.can_save(env) or bool(self.shaper and self.shaper.has_state)
        self.seed = 0
        self.origin: Any = None
        self.played: list[int] = []
        self.score = 0.0

    def start(self, seed: int | None = None) -> None:
        """Begin an episode."""
        if seed is not None:
            self.seed = seed
        if self.replays:
            self.origin = None if seed is not None else self._between_episodes()
            self.played.clear()
        obs, info = self.env.reset(seed=seed)
        self.batch.observe(self.row, obs, info.get("action_mask"))
        self.batch.events[self.row] = STARTED
        self.lives = info.get("lives", 0)
        self.unpaid_steps = 0
        self.score = 0.0
        if self.shaper:
            self.shaper.reset(obs, info)

    def step(self, index: int) -> None:
        batch, row, terms = self.batch, self.row, self.terms
        action = batch.actions.one(index)
        obs, score, terminated, truncated, info = self.env.step(action)
        if type(score) is not float or not abs(score) < MAX_REWARD:
            score = finite_reward(score)
        reward = score
        if self.shaper:
            reward = self.shaper(
                score, action=action, next_obs=obs, info=info,
                terminated=terminated, truncated=truncated,
            )  # fmt: skip
            reward = finite_reward(reward, "the training reward")

        events = STEPPED
        if terminated:
            events |= TERMINAL | ENDED
        elif truncated:
            events |= ENDED | (CUT if info.get("cut") else 0)
        if terms.life_loss:
            events |= self._lost_life(info)
        if terms.patience:
            self.unpaid_steps = 0 if reward > 0 else self.unpaid_steps + 1
            if self.unpaid_steps >= terms.patience and not events & ENDED:
                events |= ENDED | ABANDONED
        if self.replays and len(self.played) <= MAX_REPLAYED_STEPS:
            self.played.append(index)
            self.score += score

        batch.observe(row, obs, info.get("action_mask"), events & ENDED != 0)
        if events & ENDED and terms.autoreset:
            self.start()
            events |= STARTED
        batch.scores[row] = score
        batch.rewards[row] = reward
        batch.events[row] = events

    def get_state(self) -> dict[str, Any]:
        if self.replays:
            played = np.array(self.played, np.int32)
            return {"seed": self.seed, "origin": self.origin, "played": played, "score": self.score}
        return {
            "env": env_state.get_state(self.env),
            "lives": self.lives,
            "unpaid": self.unpaid_steps,
        }

    def set_state(self, state: dict[str, Any], frame: Any) -> bool:
        """Go back to a saved moment, at which the env showed `frame`. False if that fails."""
        try:
            return self._restore(state, frame)
        except Exception:  # such as a replayed move that is illegal in another deal
            return False

    def _restore(self, state: dict[str, Any], frame: Any) -> bool:
        if self.replays != ("played" in state):
            return False
        self.start(state.get("seed", 0))
        if not self.replays:
            env_state.set_state(self.env, state["env"])
            self.lives, self.unpaid_steps = state["lives"], state["unpaid"]
            return True
        if len(state["played"]) > MAX_REPLAYED_STEPS:
            return False
        if state["origin"] is not None:
            self._return_to(state["origin"])
            self.start()
        for index in state["played"].tolist():
            if not self.batch.masks[self.row, index]:
                return False
            self.step(index)
            if self.batch.events[self.row] & ENDED:
                return False
        return self.score == state["score"] and np.array_equal(self.batch.frames[self.row], frame)

    def _between_episodes(self) -> Any:
        core = self.env.unwrapped
        if self._core_saves:
            return core.get_state()
        return (
            core.np_random.bit_generator.state if hasattr(core.np_random, "bit_generator") else None
        )

    def _return_to(self, origin: Any) -> None:
        if self._core_saves:
            self.env.unwrapped.set_state(origin)
        else:
            self.env.unwrapped.np_random.bit_generator.state = origin

    @cached_property
    def _core_saves(self) -> bool:
        return env_state.can_save(self.env.unwrapped)

    def _lost_life(self, info: dict[str, Any]) -> int:
        if "lives" not in info:
            raise EnvError('life_loss needs an env that reports info["lives"]')
        before, self.lives = self.lives, int(info["lives"])
        return TERMINAL if self.lives < before else 0
