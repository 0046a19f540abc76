"""Demonstrations for an agent that plays an env, after DQfD (Hester et al., 2018)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dqnkit.kernels import Array, derived_seed
from dqnkit.learning.deep import DeepCore
from dqnkit.learning.schedules import Schedule
from dqnkit.replay.batch import Batch
from dqnkit.replay.replay import Replay
from dqnkit.replay.samplers import Uniform
from dqnkit.rules.conservative import Conservative
from dqnkit.storage.datasets.dataset import Dataset
from dqnkit.storage.datasets.trees import joined
from dqnkit.training.filling import fill, reward_unit, rows_for, with_training_rewards

SHARE = 0.25  # of `batch_size`: the rows that join each batch
REHEARSAL, REHEARSAL_TARGET_EVERY = 2000, 20  # updates
SHOWN_STEPS = 1000  # that also start off the agent's own replay, for the fitted scales to see


class Demonstrations:
    """A second replay, which is never written again. Some of its rows join each batch.

    On those rows the conservative loss, with the weight `guidance`, favours the shown action.
    """

    def __init__(
        self, core: DeepCore, data: Dataset, guidance: Schedule, reward: Sequence[Any] = ()
    ) -> None:
        self.core, self.guidance, settings = core, guidance, core.settings
        data = with_training_rewards(data, reward)
        self.replay = Replay(
            core.encoder, core.actions, Uniform(rows_for(data)), n_step=settings.n_step,
            td_lambda=settings.td_lambda, gamma=settings.gamma, random_shift=settings.random_shift,
            seed=derived_seed(settings.seed or 0, "demonstrations"),
        )  # fmt: skip
        fill(self.replay, data)
        fill(core.replay, data.select(data.lengths.cumsum() - data.lengths < SHOWN_STEPS))
        self.rows = max(round(SHARE * settings.batch_size), 1)
        self.penalty = Conservative(core.learner.rule, reward_unit(self.replay), 0.0)
        core.updater = self

    def gradient_step(self, batch: Batch, lr: float) -> tuple[Array, Array]:
        learner, board, size = self.core.learner, self.core.scoreboard, len(batch.action)
        self.replay.largest_reward = self.core.replay.largest_reward
        self.penalty.weight = self.guidance.value(board.steps, board.episodes)
        learner.penalty = self.penalty if self.penalty.weight else None
        if not self.core.updates and not self.core.scaler.is_pretrained:
            self._rehearse(size, lr)
        shown = self.replay.sample(self.rows)
        both = [
            a if a is None else joined(a, b) for a, b in zip(list[Any](batch), shown, strict=True)
        ]
        self.penalty.first_row = size
        errors, losses = learner.gradient_step(Batch._make(both), lr)
        return errors[:size], losses[:size]

    def get_state(self) -> dict[str, Array]:
        return {"rows": self.replay.sampler.stream, "batches": self.replay.stream}

    def set_state(self, state: dict[str, Array]) -> None:
        for name, stream in self.get_state().items():
            np.copyto(stream, state[name])

    def _rehearse(self, size: int, lr: float) -> None:
        """Learn from the demonstrations alone, before the first update.

        Where steps cost something, all that is untried would else look better than what was shown.
        """
        learner, self.penalty.first_row = self.core.learner, 0
        for count in range(1, REHEARSAL + 1):
            learner.gradient_step(self.replay.sample(size), lr)
            if not count % REHEARSAL_TARGET_EVERY:
                learner.move_target()
