"""QR-DQN: a distribution of returns as its quantiles (Dabney et al., 2018)."""

from dataclasses import dataclass

import numpy as np

from dqnkit.kernels import Array, kernel
from dqnkit.replay.batch import Batch
from dqnkit.rules.rule import NO_ACTION, Comparison, Rule
from dqnkit.rules.scalar import huber
from dqnkit.settings.validation import Count, Positive


@dataclass
class Quantile(Rule):
    """The quantile Huber loss, summed over predicted quantiles and averaged over target ones.

    Within `kappa` of a target the loss is quadratic, which blurs the quantiles by that much.
    """

    kind = "quantile"
    quantiles: Count = 32
    kappa: Positive = 1.0

    @property
    def outputs_per_action(self) -> int:
        return self.quantiles

    def slope(self, error: float) -> float:
        return min(error / self.kappa, 1.0)

    def q_values(self, outputs: Array) -> Array:
        return _means(outputs)

    def compare(self, online: Array, target: Array, next_action: Array, batch: Batch) -> Comparison:
        midpoints = ((np.arange(self.quantiles) + 0.5) / self.quantiles).astype(np.float32)
        return self.compare_at(midpoints[None], online, target, next_action, batch)

    def compare_at(
        self, levels: Array, online: Array, target: Array, next_action: Array, batch: Batch
    ) -> Comparison:
        """The same, where `online` stands for these `levels`: a row for all, or one for each."""
        steps = batch.action, batch.reward, batch.discount
        return _compare(levels, online, target, next_action, *steps, np.float32(self.kappa))


@kernel
def _means(outputs: Array) -> Array:
    means = np.empty(outputs.shape[:2], np.float32)
    for row in range(outputs.shape[0]):
        for action in range(outputs.shape[1]):
            means[row, action] = outputs[row, action].mean()
    return means


@kernel
def _compare(
    levels: Array,
    online: Array,
    target: Array,
    next_action: Array,
    action: Array,
    reward: Array,
    discount: Array,
    kappa: np.float32,
) -> Comparison:
    count = online.shape[2]
    losses, gradient = np.empty_like(reward), np.zeros(online.shape, np.float32)
    td_target = np.empty(count, np.float32)
    for row in range(len(online)):
        goes_on = discount[row] > 0 and next_action[row] != NO_ACTION
        for other in range(count):
            later = discount[row] * target[row, next_action[row], other] if goes_on else 0
            td_target[other] = reward[row] + later
        total = np.float32(0)
        for index in range(count):
            level, predicted = levels[row % len(levels), index], online[row, action[row], index]
            pull = np.float32(0)
            for other in range(count):
                error = predicted - td_target[other]
                loss, slope = huber(error, kappa)
                weight = np.float32(1) - level if error > 0 else level
                total += weight * loss
                pull += weight * slope
            gradient[row, action[row], index] = pull / (kappa * count)
        losses[row] = total / (kappa * count)
    return losses, gradient, losses
