"""Losses that hold a policy near the actions of a log. They add to the loss of any rule."""

from typing import Protocol

import numpy as np

from dqnkit.errors import SettingError
from dqnkit.kernels import Array, lean_kernel
from dqnkit.replay.batch import Batch
from dqnkit.rules.categorical import Categorical
from dqnkit.rules.implicit import Implicit
from dqnkit.rules.loss import Loss
from dqnkit.rules.quantile import Quantile
from dqnkit.rules.rule import Comparison, Rule

TEMPERATURE = 0.25  # in units. A soft maximum at 1 blurs gaps of a reward or less


class Penalty(Protocol):
    def __call__(
        self, outputs: Array, comparison: Comparison, batch: Batch, levels: Array
    ) -> Comparison:
        """What a rule made of the online `outputs`, with a further loss and its gradient.

        `levels` are those of the outputs, if the rule is `Implicit`.
        """


class Conservative:
    """CQL (Kumar et al., 2020): `weight` × (log Σ exp Q − Q of the logged action).

    Its temperature and its slope follow `unit`, the size of a reward, and the rule's own loss. So
    a weight means about the same for every rule and every size of reward. It applies to a
    batch's rows from `first_row` on.
    """

    def __init__(self, rule: Rule, unit: float, weight: float) -> None:
        reads = getattr(rule.q_values, "__func__", None)
        is_known = reads in (Rule.q_values, Quantile.q_values, Categorical.q_values)
        if isinstance(rule, Loss) or not is_known:
            raise SettingError(
                f"rule: {type(rule).__name__} cannot combine with a dataset or demonstrations, "
                "whose loss needs the gradient of the rule's Q-values"
            )
        self.rule, self.weight, self.first_row = rule, weight, 0
        self.temperature = TEMPERATURE * unit
        # Where the rule's slope has a limit, this one stays well below it, or no error could win.
        self.slope = min(rule.slope(unit) or unit, (rule.slope(np.inf) or np.inf) / 8)
        if isinstance(rule, Quantile):  # each has a quarter of the squared error's slope
            self.slope *= rule.quantiles / 4
            self.midpoints = (np.arange(rule.quantiles, dtype=np.float32) + 0.5) / rule.quantiles

    def __call__(
        self, outputs: Array, comparison: Comparison, batch: Batch, levels: Array
    ) -> Comparison:
        losses, gradient, errors = comparison
        rule, q_values = self.rule, self.rule.q_values(outputs)
        losses, by_q = losses.copy(), np.zeros(q_values.shape, np.float32)  # `errors` may be it
        _add_soft_gaps(
            q_values, batch.mask, batch.action, self.first_row, self.temperature,
            self.weight * self.slope, losses, by_q,
        )  # fmt: skip
        if isinstance(rule, Categorical):
            gradient += by_q[:, :, None] * _shifts(outputs, q_values, rule.support)
        elif isinstance(rule, Quantile):
            # Each is pushed as hard as its own loss resists, or the outermost would run away.
            levels = levels[:, None] if isinstance(rule, Implicit) else self.midpoints
            push = by_q[:, :, None] * (2 / rule.quantiles)
            gradient += push * np.where(push > 0, levels, 1 - levels)
        else:
            gradient[:, :, 0] += by_q
        return losses, gradient, errors


class Imitation(Conservative):
    """That loss alone is the cross-entropy with the logged actions: behaviour cloning."""

    def __init__(self, rule: Rule, unit: float) -> None:
        super().__init__(rule, unit, 1.0)

    def __call__(
        self, outputs: Array, comparison: Comparison, batch: Batch, levels: Array
    ) -> Comparison:
        nothing = np.zeros_like(comparison[0])
        losses, gradient, _ = super().__call__(
            outputs, (nothing, np.zeros_like(outputs), nothing), batch, levels
        )
        return losses, gradient, losses


def _shifts(logits: Array, q_values: Array, support: Array) -> Array:
    """The gradient of Q by the logits, over twice the variance of the return.

    Moving a mean by d costs a cross-entropy of about d² / (2 × variance), and not d².
    """
    odds = np.exp(np.maximum(logits - logits.max(axis=2, keepdims=True), -50))
    gaps = support - q_values[:, :, None]
    slopes = odds / odds.sum(axis=2, keepdims=True) * gaps
    variances = (slopes * gaps).sum(axis=2, keepdims=True) + (support[1] - support[0]) ** 2
    return np.asarray(slopes / (2 * variances))


@lean_kernel
def _add_soft_gaps(
    q_values: Array, mask: Array, action: Array, first_row: int, temperature: float,
    weight: float, losses: Array, by_q: Array,
) -> None:  # fmt: skip
    for row in range(first_row, len(q_values)):
        logged = best = q_values[row, action[row]]
        for other in range(mask.shape[1]):
            best = max(best, q_values[row, other] if mask[row, other] else best)
        total = 0.0
        for other in range(mask.shape[1]):
            if mask[row, other] or other == action[row]:
                gap = (q_values[row, other] - best) / temperature
                by_q[row, other] = np.exp(gap) if gap > -30 else 0.0  # no denormal odds
                total += by_q[row, other]
        for other in range(mask.shape[1]):
            by_q[row, other] = weight * (by_q[row, other] / total - (other == action[row]))
        losses[row] += weight * (best - logged + temperature * np.log(total))
