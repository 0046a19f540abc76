"""Chooses actions while training."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dqnkit.agents.schedules import Plateau, as_schedule
from dqnkit.errors import SettingError
from dqnkit.kernels import Array, lean_kernel, random_streams, uniform


class Explorer:
    """Epsilon-greedy, or the user's `policy(q_values, masks, epsilon, rng)`."""

    def __init__(self, epsilon: Any, policy: Callable[..., Any] | None, seed: int) -> None:
        self.epsilon = as_schedule(epsilon)
        if isinstance(self.epsilon, Plateau):
            raise SettingError("epsilon cannot be a plateau, which follows the loss: it is for lr")
        if max(self.epsilon.start, self.epsilon.end) > 1:
            raise SettingError(f"epsilon is a probability, so at most 1, but it is {epsilon}")
        self.policy = policy
        self.stream = random_streams(seed)
        self.rng = np.random.default_rng(seed)

    def choose(self, q_values: Array, masks: Array, steps: int, episodes: int) -> Array:
        epsilon = self.epsilon.value(steps, episodes)
        if self.policy is None:
            return self._epsilon_greedy(q_values, masks, epsilon)
        actions = np.asarray(self.policy(q_values, masks.copy(), epsilon, self.rng))
        is_index = actions.shape == (len(masks),) and actions.dtype.kind in "iu"
        if not (
            is_index and (masks & (np.arange(masks.shape[1]) == actions[:, None])).any(1).all()
        ):
            raise SettingError(
                f"exploration must give one allowed action index for each env, not {actions!r}"
            )
        return actions.astype(np.int64)

    def choose_at_random(self, masks: Array) -> Array:
        return self._epsilon_greedy(np.zeros(masks.shape, np.float32), masks, 1.0)

    def _epsilon_greedy(self, q_values: Array, masks: Array, epsilon: float) -> Array:
        actions = np.zeros(len(masks), np.int64)
        _pick(q_values, masks, epsilon, self.stream, actions)
        return actions

    def get_state(self) -> dict[str, Any]:
        own = self.policy.get_state() if hasattr(self.policy, "get_state") else None  # type: ignore[union-attr]
        return {"stream": self.stream, "rng": self.rng.bit_generator.state, "policy": own}

    def set_state(self, state: dict[str, Any]) -> None:
        self.stream[:] = state["stream"]
        self.rng.bit_generator.state = state["rng"]
        if state["policy"] is not None and hasattr(self.policy, "set_state"):
            self.policy.set_state(state["policy"])  # type: ignore[union-attr]


@lean_kernel
def _pick(q_values: Array, masks: Array, epsilon: float, stream: Array, actions: Array) -> None:
    """Only allowed actions are picked, and ties are broken at random."""
    for row in range(len(masks)):
        explores = uniform(stream, 0) < epsilon
        best, ties = 0.0, 0
        for action in range(masks.shape[1]):
            if masks[row, action]:
                value = 0.0 if explores else q_values[row, action]
                if not ties or value > best:
                    best, ties, actions[row] = value, 1, action
                elif value == best:
                    ties += 1
                    if uniform(stream, 0) * ties < 1:
                        actions[row] = action
