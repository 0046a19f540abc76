"""Steps one env, and reports into one row of a `StepBatch`."""

from typing import Any

from dqnkit.envs.masks import MaskReader
from dqnkit.envs.pools.pool import EpisodeOptions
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
    numbers_in,
)

MAX_REPLAYED_STEPS = 200_000  # a longer open episode is cut on resume, not played again


class EnvRunner:
    def __init__(self, env: Any, batch: StepBatch, row: int, options: EpisodeOptions) -> None:
        self.env, self.batch, self.row, self.options = env, batch, row, options
        self.shaper = Shaper(options.reward) if options.reward else None
        masks = MaskReader(env)
        self.read_mask, self._may_have_mask = masks.read, masks.looks_beyond_info
        self.obs: Any = None
        self.lives = 0
        self.unpaid_steps = 0
        self.replays = False  # whether to keep the episode's actions, and their score
        self.played: list[int] = []
        self.score = 0.0

    def start(self, seed: int | None = None) -> None:
        """Begin an episode."""
        obs, info = self.env.reset(seed=seed)
        self.batch.observe(self.row, obs, self.read_mask(obs, info))
        self.batch.events[self.row] = STARTED
        self.obs, self.lives = obs, info.get("lives", 0)
        self.unpaid_steps, self.score = 0, 0.0
        self.played.clear()
        if self.shaper:
            self.shaper.reset(obs, info)

    def step(self, index: int) -> None:
        batch, row, options = self.batch, self.row, self.options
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
        if options.life_loss:
            events |= self._lost_life(info)
        if options.patience:
            self.unpaid_steps = 0 if reward > 0 else self.unpaid_steps + 1
            if self.unpaid_steps >= options.patience and not events & ENDED:
                events |= ENDED | ABANDONED
        if self.replays and len(self.played) <= MAX_REPLAYED_STEPS:
            self.played.append(index)
            self.score += score

        self.obs, ended = obs, events & ENDED != 0
        mask = self.read_mask(obs, info, ended) if info or self._may_have_mask else None
        batch.observe(row, obs, mask, ended)
        if ended:
            if info:
                batch.final_info[row] = numbers_in(info)
            if options.autoreset:
                self.start()
                events |= STARTED
        batch.scores[row] = score
        batch.rewards[row] = reward
        batch.events[row] = events

    def _lost_life(self, info: dict[str, Any]) -> int:
        before, self.lives = self.lives, int(lives_in(info))
        return TERMINAL if self.lives < before else 0


def lives_in(info: dict[str, Any]) -> Any:
    if "lives" not in info:
        raise EnvError('life_loss needs an env that reports info["lives"]')
    return info["lives"]
