"""A rule that the user writes in torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dqnkit.kernels import Array
from dqnkit.replay.batch import Batch
from dqnkit.rules.rule import Comparison, Rule


@dataclass
class Loss(Rule):
    """`fn(online, target, batch)` gives one loss for each transition.

    `online` and `target` map observations to (batch, actions) Q-values, and `target` carries no
    gradient. `batch` is a `Batch` of tensors. The size of the loss is the transition's priority.
    """

    kind = "loss"
    fn: Callable[..., Any]

    def slope(self, error: float) -> float:
        return min(error, 1.0)  # the loss is unknown, and this never makes a gradient too small

    def compare(self, online: Array, target: Array, next_action: Array, batch: Batch) -> Comparison:
        raise TypeError("a Loss works on tensors: the backend runs it, with `forward_loss`")
