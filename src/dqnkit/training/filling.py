"""Puts a dataset's steps into a replay."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dqnkit.envs.rewards import Shaper
from dqnkit.errors import EnvError, SettingError
from dqnkit.learning.spread import reward_sizes
from dqnkit.replay.replay import Replay
from dqnkit.replay.ring import new_heads
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder, FrameWriter
from dqnkit.spaces.step_batch import CUT, finite_reward
from dqnkit.storage.datasets.dataset import TERMINATED, Dataset
from dqnkit.storage.datasets.trees import take
from dqnkit.training.playback import PIECE, played_back


def fitted_to(data: Dataset, encoder: Encoder, actions: Actions, setting: str) -> Dataset:
    """`data` with the agent's numbers for its actions, if the agent can read its observations."""
    try:
        frames = np.zeros((1, encoder.frame_bytes), np.uint8)
        FrameWriter(encoder, frames).write_all(take(data.observations, slice(1)))
        return data.numbered_as(actions)
    except EnvError as error:
        raise SettingError(f"{setting} does not fit the agent's spaces: {error}") from None


def with_training_rewards(data: Dataset, steps: Sequence[Any]) -> Dataset:
    """`data` with the rewards that the `reward` setting makes of its own."""
    if not steps:
        return data
    shaper = Shaper(steps)
    if shaper.has_state:
        raise SettingError(
            "reward: steps that keep state, or take obs, cannot combine with a dataset or "
            "demonstrations. Record the rewards that you want to train on"
        )
    endings = np.zeros(len(data), np.uint8)
    endings[data.starts + data.stretch_lengths - 1] = data.endings
    terminated = endings == TERMINATED
    if all(getattr(step, "takes_arrays", False) for step in steps):
        rewards = shaper(data.rewards, terminated=terminated, next_obs=None)
        return replace(data, rewards=rewards.astype(np.float32))
    rewards, stretch = np.empty_like(data.rewards), 0
    for step, reward in enumerate(data.rewards.tolist()):
        is_last = step + 1 == data.starts[stretch] + data.stretch_lengths[stretch]
        following = (data.last_observations, stretch) if is_last else (data.observations, step + 1)
        reward = shaper(
            reward, action=data.choices.one(data.action_indices[step]), next_obs=take(*following),
            terminated=terminated[step], truncated=bool(endings[step]) and not terminated[step],
            info={},
        )  # fmt: skip
        rewards[step], stretch = finite_reward(reward, "the training reward"), stretch + is_last
    return replace(data, rewards=rewards)


def rows_for(data: Dataset) -> int:
    """The capacity of a replay that holds all of `data`."""
    return len(data) + len(data.endings) + len(data) // PIECE


def reward_unit(replay: Replay) -> float:
    """The mean size of a step's reward, in which a few outliers do not count."""
    rows = replay.ring.rows[: replay.ring.filled]
    return (
        float(
            reward_sizes(rows, replay.ring.rewards)[0]
            * np.count_nonzero(rows["reward"])
            / len(rows)
        )
        or 1.0
    )


def fill(replay: Replay, data: Dataset) -> None:
    """Store every step of `data`, whose actions are numbered as the replay's are."""
    for group in played_back(data, replay.encoder, needs_history=replay.encoder.depth > 1):
        batch, heads = group.batch, new_heads(len(group.stretches))
        off_policy = np.zeros(len(heads), bool)
        for _ in group:
            replay.record(batch, heads, group.actions, off_policy)
        batch.events[:] = CUT  # closes the pieces that end within a stretch
        replay.record(batch, heads, group.actions, off_policy)
