"""Plays a dataset back through step batches, as envs that run side by side would fill them."""

from collections.abc import Iterator

import numpy as np

from dqnkit.kernels import Array
from dqnkit.learning.actor import Actor, QFunction
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import ENDED, STARTED, STEPPED, StepBatch
from dqnkit.storage.datasets.dataset import GAP, TRUNCATED, Dataset
from dqnkit.storage.datasets.trees import take

SIDE_BY_SIDE, BATCH_BYTES = 1024, 2**23  # the most episodes, and frames, in one batch
PIECE = 2000  # steps: where no history is needed, a longer episode is played as several


class Playback:
    """Pieces of some `stretches`, one to a row of `batch`: `lengths` steps, after `skipped`.

    Iterating fills the batch with their starts, and then with each step and its `actions`. It
    yields the steps whose observations the batch's frames then hold.
    """

    def __init__(
        self, data: Dataset, encoder: Encoder, stretches: Array, skipped: Array, lengths: Array
    ) -> None:
        self.data, self.stretches, self.lengths = data, stretches, lengths
        self.first = data.starts[stretches] + skipped
        self.batch = StepBatch(encoder, data.choices, len(stretches))
        self.actions = np.zeros(len(stretches), np.int64)

    def __iter__(self) -> Iterator[Array]:
        data, batch, stretches = self.data, self.batch, self.stretches
        last = data.starts[stretches] + data.stretch_lengths[stretches] - 1
        endings = np.where(data.endings[stretches] == GAP, TRUNCATED, data.endings[stretches])
        batch.last_writer.write_all(take(data.last_observations, stretches))
        if data.last_masks is not None:
            batch.last_masks[:] = data.last_masks[stretches]
        batch.events[:] = STARTED
        yield self._show(self.first)
        for offset in range(self.lengths.max()):
            steps = np.minimum(self.first + offset, last)
            self.actions[:], batch.rewards[:] = data.action_indices[steps], data.rewards[steps]
            batch.events[:] = (STEPPED | endings * (steps == last)) * (offset < self.lengths)
            yield self._show(np.minimum(steps + 1, last))

    def _show(self, steps: Array) -> Array:
        self.batch.writer.write_all(take(self.data.observations, steps))
        if self.data.masks is not None:
            self.batch.masks[:] = self.data.masks[steps]
        return steps


def played_back(data: Dataset, encoder: Encoder, needs_history: bool) -> Iterator[Playback]:
    """Together they hold each step once. In each, no piece is twice as long as another."""
    longest = len(data) if needs_history else PIECE
    counts = -(-data.stretch_lengths // longest)
    stretches = np.repeat(np.arange(len(counts)), counts)
    skipped = (np.arange(len(stretches)) - (counts.cumsum() - counts)[stretches]) * longest
    lengths = np.minimum(data.stretch_lengths[stretches] - skipped, longest)
    size = min(SIDE_BY_SIDE, BATCH_BYTES // encoder.frame_bytes + 1)
    order = np.argsort(-lengths, kind="stable")
    for alike in np.split(order, np.flatnonzero(np.diff(np.log2(lengths[order]) // 1)) + 1):
        for group in np.split(alike, range(size, len(alike), size)):
            yield Playback(data, encoder, stretches[group], skipped[group], lengths[group])


def q_values_of(data: Dataset, encoder: Encoder, q_function: QFunction) -> tuple[Array, Array]:
    """The Q-values at each step's observation, and at each stretch's last one."""
    values = np.zeros((len(data), data.choices.count), np.float32)
    last_values = np.zeros((len(data.endings), data.choices.count), np.float32)
    for playback in played_back(data, encoder, needs_history=True):
        batch = playback.batch
        actor = Actor(batch, encoder)
        for steps in playback:
            is_on, is_over = batch.events != 0, batch.events & ENDED != 0
            batch.frames[is_over], batch.events[is_over] = batch.last_frames[is_over], STEPPED
            actor.actions[:] = playback.actions
            actor.observe()
            found = q_function.q_values(actor)
            values[steps[is_on & ~is_over]] = found[is_on & ~is_over]
            last_values[playback.stretches[is_over]] = found[is_over]
    return values, last_values
