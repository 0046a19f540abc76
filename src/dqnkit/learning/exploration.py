"""Chooses actions while training."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dqnkit.errors import SettingError
from dqnkit.kernels import Array, lean_kernel, random_streams, uniform
from dqnkit.learning.schedules import Plateau, as_schedule
from dqnkit.settings.validation import Component, Count


@dataclass
class Persistent(Component):
    """Epsilon-greedy that holds each random action for 1 to `longest` steps.

    It reaches places that single random steps, which the policy undoes at once, do not (after
    Dabney et al., 2021).
    """

    kind = "persistent"
    longest: Count = 8


class Explorer:
    """Epsilon-greedy, or the user's `policy(q_values, masks, epsilon, rng)`."""

    def __init__(self, epsilon: Any, policy: Any, lanes: int, seed: int) -> None:
        self.epsilon = as_schedule(epsilon)
        if isinstance(self.epsilon, Plateau):
            raise SettingError("epsilon cannot be a plateau, which follows the loss: it is for lr")
        if max(self.epsilon.start, self.epsilon.end) > 1:
            raise SettingError(f"epsilon is a probability, so at most 1, but it is {epsilon}")
        self.policy: Any = policy if callable(policy) else None
        self.longest = policy.longest if isinstance(policy, Persistent) else 1
        self.held = np.zeros((lanes, 2), np.int64)  # a random action, and its steps to go
        self.stream = random_streams(seed)
        self.rng = np.random.default_rng(seed)

    def choose(self, q_values: Array, masks: Array, steps: int, episodes: int) -> Array:
        epsilon = self.epsilon.value(steps, episodes)
        if self.policy is None:
            actions = np.empty(len(masks), np.int64)
            _pick(q_values, masks, epsilon, self.longest, self.held, self.stream, actions)
            return actions
        actions = np.asarray(self.policy(q_values, masks.copy(), epsilon, self.rng))
        is_index = actions.shape == (len(masks),) and actions.dtype.kind in "iu"
        every = np.arange(masks.shape[1])
        if not is_index or not (masks & (every == actions[:, None])).any(1).all():
            raise SettingError(
                f"exploration must give one allowed action index for each env, not {actions!r}"
            )
        return actions.astype(np.int64)

    def choose_at_random(self, masks: Array) -> Array:
        actions, q_values = np.empty(len(masks), np.int64), np.zeros(masks.shape, np.float32)
        _pick(q_values, masks, 1.0, self.longest, self.held, self.stream, actions)
        return actions

    def get_state(self) -> dict[str, Any]:
        own = self.policy.get_state() if hasattr(self.policy, "get_state") else None
        rng = self.rng.bit_generator.state
        return {"stream": self.stream, "held": self.held, "rng": rng, "policy": own}

    def set_state(self, state: dict[str, Any]) -> None:
        self.stream[:], self.held[:] = state["stream"], state["held"]
        self.rng.bit_generator.state = state["rng"]
        if state["policy"] is not None and hasattr(self.policy, "set_state"):
            self.policy.set_state(state["policy"])


@lean_kernel
def _pick(
    q_values: Array, masks: Array, epsilon: float, longest: int, held: Array, stream: Array,
    actions: Array,
) -> None:  # fmt: skip
    """Only allowed actions are picked, and ties are broken at random."""
    for row in range(len(masks)):
        if held[row, 1] and masks[row, held[row, 0]]:
            actions[row], held[row, 1] = held[row, 0], held[row, 1] - 1
            continue
        explores = uniform(stream, 0) < epsilon
        best, ties, actions[row] = 0.0, 0, 0  # an env that is resetting may allow nothing
        for action in range(masks.shape[1]):
            if masks[row, action]:
                value = 0.0 if explores else q_values[row, action]
                if not ties or value > best:
                    best, ties, actions[row] = value, 1, action
                elif value == best:
                    ties += 1
                    if uniform(stream, 0) * ties < 1:
                        actions[row] = action
        held[row, 0] = actions[row]
        held[row, 1] = int(uniform(stream, 0) * longest) if explores and longest > 1 else 0
