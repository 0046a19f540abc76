"""Q-learning on one value for each action (Mnih et al., 2015)."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dqnkit.errors import SettingError
from dqnkit.kernels import Array, kernel, lean_kernel
from dqnkit.replay.batch import Batch
from dqnkit.rules.rule import NO_ACTION, Comparison, Rule
from dqnkit.settings.validation import Positive


@dataclass
class Scalar(Rule):
    """The squared error, or the Huber loss, which grows linearly beyond `delta`.

    Only the squared error learns the mean when rewards are random and large. Giving a `delta`
    chooses the Huber loss.
    """

    kind = "scalar"
    loss: Literal["squared", "huber"] | None = None
    delta: Positive | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.loss = self.loss or ("huber" if self.delta else "squared")
        if self.loss == "squared" and self.delta:
            raise SettingError("delta belongs to the huber loss, not the squared one")
        self.delta = (self.delta or 1.0) if self.loss == "huber" else None

    def slope(self, error: float) -> float:
        return min(error, self.delta or error)

    def compare(self, online: Array, target: Array, next_action: Array, batch: Batch) -> Comparison:
        losses, errors = np.empty(len(online), np.float32), np.empty(len(online), np.float32)
        gradient = np.zeros(online.shape, np.float32)
        _compare(
            online, target, next_action, batch.action, batch.reward, batch.discount,
            self.delta or 0.0, losses, gradient, errors,
        )  # fmt: skip
        return losses, gradient, errors


@kernel
def huber(error: Any, delta: Any) -> tuple[Any, Any]:
    """The loss and its slope."""
    slope = min(max(error, -delta), delta)
    return slope * (error - slope * np.float32(0.5)), slope


@lean_kernel
def _compare(
    online: Array, target: Array, next_action: Array, action: Array, reward: Array, discount: Array,
    delta: float, losses: Array, gradient: Array, errors: Array,
) -> None:  # fmt: skip
    for row in range(len(online)):
        goes_on = discount[row] > 0 and next_action[row] != NO_ACTION
        next_value = target[row, next_action[row], 0] if goes_on else np.float32(0)
        td_target = reward[row] + discount[row] * next_value
        error = online[row, action[row], 0] - td_target
        loss, slope = huber(error, delta) if delta else (error**2, 2 * error)
        losses[row], gradient[row, action[row], 0], errors[row] = loss, slope, abs(error)
