"""The client of the core that learns from a dataset. It takes no steps, so it counts updates."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dqnkit.errors import DivergenceError, SettingError
from dqnkit.learning.deep import DeepCore
from dqnkit.learning.scoreboard import Progress
from dqnkit.processes.signals import HeldSignals
from dqnkit.rules.conservative import Conservative, Imitation
from dqnkit.storage.datasets.dataset import Dataset
from dqnkit.training.filling import fill, reward_unit, with_training_rewards

REPORT_EVERY = 256  # updates


def split(data: Dataset, share: float) -> tuple[Dataset, Dataset]:
    """The episodes to learn from, and the `share` that is held out; with none, all serve as both.

    Every seed holds out the same ones, so that runs are judged alike.
    """
    if not (count := int(share * data.episodes)):
        return data, data
    is_held_out = np.random.default_rng(0).permutation(data.episodes) < count
    return data.select(~is_held_out), data.select(is_held_out)


class Offline:
    """Fills the core's replay once. A `conservatism` of None is imitation alone."""

    def __init__(
        self, core: DeepCore, data: Dataset, conservatism: float | None, reward: Sequence[Any] = ()
    ) -> None:
        self.core, replay, rule = core, core.replay, core.learner.rule
        fill(replay, with_training_rewards(data, reward))
        if not len(replay):
            raise SettingError(
                "dataset: no step has a next observation, since every episode stops after one. "
                "Name the columns for next_observation or terminated, or check that for episode"
            )
        core.scaler.is_data_fixed = True
        core.explorer.last_epsilon = math.nan
        unit = reward_unit(replay)
        if conservatism is None:
            core.learner.penalty = Imitation(rule, unit)
        elif conservatism:
            core.learner.penalty = Conservative(rule, unit, conservatism)

    def run(self, until: int) -> Iterator[Progress]:
        """Update until there have been `until`. It yields now and then, and can be saved there."""
        core, board, held = self.core, self.core.scoreboard, HeldSignals()
        while board.steps < until:
            with held:
                try:
                    for steps in range(board.steps + 1, min(board.steps + REPORT_EVERY, until) + 1):
                        core.learn(steps)
                        board.steps = steps
                        if held.caught:
                            break
                except DivergenceError as error:
                    error.args = (f"at update {board.steps + 1}: {error}",)
                    raise
            yield core.progress()
