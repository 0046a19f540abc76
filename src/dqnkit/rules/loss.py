"""A rule that the user writes in torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from dqnkit.rules.rule import Rule


@dataclass
class Loss(Rule):
    """`fn(online, target, batch)` gives one loss for each transition.

    `online` and `target` map observations to (batch, actions) Q-values, and `target` carries no
    gradient. `batch` is a `Batch` of tensors. The size of the loss is the transition's priority.
    """

    kind = "loss"
    fn: Callable[..., Any]
