"""What a rule is, and how the best allowed action is found."""

from abc import ABC, abstractmethod
from typing import TypeAlias

import numpy as np

from dqnkit.errors import SettingError
from dqnkit.kernels import Array, lean_kernel
from dqnkit.replay.batch import Batch
from dqnkit.settings.validation import Component

NO_ACTION = -1
# For each transition: its loss, the gradient of that by its outputs, and its priority.
Comparison: TypeAlias = tuple[Array, Array, Array]


class Rule(Component, ABC):
    """How Q-values are represented, and what they are pulled towards.

    A network's outputs have the shape (batch, actions, `outputs_per_action`). A subclass with a
    `kind`, in any file of this package, can be named in configs.
    """

    homes = ("dqnkit.rules",)

    @property
    def outputs_per_action(self) -> int:
        return 1

    def slope(self, error: float) -> float | None:
        """About how steep the loss is at an error of this size. None if outputs are not values.

        The fitted scales use it to take the reward's unit out of the gradient. This is the
        squared error's.
        """
        return error

    def q_values(self, outputs: Array) -> Array:
        """The (batch, actions) values that the outputs stand for."""
        return outputs[:, :, 0]

    @abstractmethod
    def compare(self, online: Array, target: Array, next_action: Array, batch: Batch) -> Comparison:
        """Each transition's loss, the loss's gradient with respect to `online`, and its error.

        `online` is the online network's outputs for `batch.obs`, and `target` is the target
        network's for `batch.next_obs`. Where `next_action` is `NO_ACTION`, nothing follows.
        """

    def checked(self, comparison: Comparison, shape: tuple[int, ...]) -> Comparison:
        """What `compare` gave for outputs of `shape`. numpy would spread too small a gradient."""
        found = [getattr(part, "shape", None) for part in comparison]
        if found != (expected := [shape[:1], shape, shape[:1]]):
            raise SettingError(
                f"rule: {type(self).__name__}.compare must give losses, a gradient and errors as "
                f"arrays of the shapes {expected}, not {found}"
            )
        return comparison


@lean_kernel
def best_action(q_values: Array, row: int, masks: Array, mask_row: int) -> int:
    """The first best action in `row` that `masks[mask_row]` allows, or `NO_ACTION`."""
    best = NO_ACTION
    for action in range(masks.shape[1]):
        if masks[mask_row, action] and (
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
