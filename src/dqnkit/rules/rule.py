"""What rules have in common.

Network outputs have the shape (batch, actions, atoms), and go by three names:

- `online`: the online network's, for `obs`
- `target`: the target network's, for `next_obs`
- `chooser`: those for `next_obs` that pick the next action. They are `target` in plain DQN, and
  the online network's in double DQN (van Hasselt et al., 2016).
"""

import numpy as np

from dqnkit.kernels import Array, lean_kernel
from dqnkit.replay.batch import Batch
from dqnkit.settings.validation import Component

NO_ACTION = -1


class Rule(Component):
    """How Q-values are represented, and what they are pulled towards."""

    @property
    def outputs_per_action(self) -> int:
        return 1

    def q_values(self, outputs: Array) -> Array:
        return outputs[:, :, 0]

    def __call__(
        self, online: Array, chooser: Array, target: Array, batch: Batch
    ) -> tuple[Array, ...]:
        """Each transition's loss, its gradient with respect to `online`, and its error."""
        next_action = best_actions(self.q_values(chooser), batch.next_mask)
        return self.compare(online, target, next_action, batch)

    def compare(
        self, online: Array, target: Array, next_action: Array, batch: Batch
    ) -> tuple[Array, ...]:
        """The same, once the next action is picked. After `NO_ACTION` nothing follows."""
        raise NotImplementedError


@lean_kernel
def best_action(q_values: Array, row: int, masks: Array, lane: int) -> int:
    """The first best action in `row` that `masks[lane]` allows, or `NO_ACTION`."""
    best = NO_ACTION
    for action in range(masks.shape[1]):
        if masks[lane, action] and (
            best == NO_ACTION or q_values[row, action] > q_values[row, best]
        ):
            best = action
    return best


def best_actions(q_values: Array, masks: Array) -> Array:
    actions = np.empty(len(masks), np.int64)
    _fill_best(q_values, masks, actions)
    return actions


@lean_kernel
def _fill_best(q_values: Array, masks: Array, actions: Array) -> None:
    for row in range(len(masks)):
        actions[row] = best_action(q_values, row, masks, row)
