"""Munchausen targets (Vieillard et al., 2020), as a change of reward that suits every rule."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from dqnkit.kernels import Array, lean_kernel
from dqnkit.replay.batch import Batch
from dqnkit.rules.rule import NO_ACTION
from dqnkit.settings.validation import Component, Positive


@dataclass
class Munchausen(Component):
    """Adds `alpha` times the log-probability of the action taken, at least `floor`, to its reward.

    The policy is a softmax of the Q-values at `temperature`. This widens the gap between the best
    action and the rest about 1 / (1 − alpha) times. `temperature` and `floor` are in units of the
    network's output scale.
    """

    kind = "munchausen"
    alpha: Annotated[float, Field(ge=0, lt=1)] = 0.9
    temperature: Positive = 0.03
    floor: Annotated[float, Field(le=0)] = -1.0

    def shaped(
        self, batch: Batch, now: Array, chooser: Array, target: Array, next_action: Array,
        unit: float,
    ) -> Batch:  # fmt: skip
        """`batch` with the rewards that turn a rule's usual TD target into Munchausen's.

        `now` is the target network's Q-values for `obs`; the others are those for `next_obs`.
        """
        reward = batch.reward.copy()
        _add_bonuses(
            reward, batch.discount, batch.action, batch.mask, now, next_action, batch.next_mask,
            chooser, target, self.alpha, self.temperature * unit, self.floor * unit,
        )  # fmt: skip
        return batch._replace(reward=reward)


@lean_kernel
def _add_bonuses(
    reward: Array, discount: Array, action: Array, mask: Array, now: Array, next_action: Array,
    next_mask: Array, chooser: Array, target: Array, alpha: float, temperature: float, floor: float,
) -> None:  # fmt: skip
    for row in range(len(reward)):
        log_policy = now[row, action[row]] - _soft_max(now, mask, row, temperature)  # × temperature
        reward[row] += alpha * min(max(log_policy, floor), 0.0)
        if discount[row] > 0 and next_action[row] != NO_ACTION:
            # The soft value of `next_obs` takes the place of the best action's.
            peak, value = _soft_max(chooser, next_mask, row, temperature), 0.0
            for other in range(next_mask.shape[1]):
                if next_mask[row, other]:
                    log_policy = chooser[row, other] - peak
                    value += np.exp(log_policy / temperature) * (target[row, other] - log_policy)
            reward[row] += discount[row] * (value - target[row, next_action[row]])


@lean_kernel
def _soft_max(q_values: Array, mask: Array, row: int, temperature: float) -> float:
    """temperature × log Σ exp(Q / temperature), over the allowed actions."""
    best, total = -np.inf, 0.0
    for action in range(mask.shape[1]):
        best = max(best, q_values[row, action] if mask[row, action] else -np.inf)
    for action in range(mask.shape[1]):
        total += np.exp((q_values[row, action] - best) / temperature) if mask[row, action] else 0.0
    return float(best + temperature * np.log(total))
