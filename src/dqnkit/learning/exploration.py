"""Chooses actions while training."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dqnkit.errors import SettingError
from dqnkit.kernels import Array, lean_kernel, random_streams, uniform
from dqnkit.learning.actor import Actor
from dqnkit.learning.schedules import Plateau, Schedule, as_schedule
from dqnkit.rules.rule import best_action
from dqnkit.settings.validation import Component, Count, Function, Written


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

    def __init__(
        self,
        epsilon: float | Schedule | Written | Function,
        policy: Persistent | Written | Function | None,
        seed: int,
    ) -> None:
        self.epsilon = as_schedule(epsilon)
        if isinstance(self.epsilon, Plateau):
            raise SettingError("epsilon cannot be a plateau, which follows the loss: it is for lr")
        if max(self.epsilon.start, self.epsilon.end) > 1:
            raise SettingError(f"epsilon is a probability, so at most 1, but it is {epsilon}")
        self.policy: Any = policy if callable(policy) else None
        self.longest = policy.longest if isinstance(policy, Persistent) else 1
        self.stream = random_streams(seed)
        self.rng = np.random.default_rng(seed)
        # When actions were last chosen: epsilon, and the mean of the envs' best Q-values.
        self.last_epsilon, self.best_q = 1.0, math.nan

    def choose(self, actor: Actor, q_values: Array, steps: int, episodes: int) -> None:
        """Fill in the actor's actions, and which of them are off the greedy policy."""
        self.last_epsilon = epsilon = self.epsilon.value(steps, episodes)
        masks = actor.batch.masks
        if self.policy is None:
            _pick(q_values, masks, epsilon, self.longest, actor.held, self.stream, actor.actions)
        else:
            actions = self.policy(q_values.copy(), masks.copy(), epsilon, self.rng)
            actor.actions[:] = _checked(np.asarray(actions), masks)
        self.best_q = _mark_off_policy(q_values, masks, actor.actions, actor.off_policy)

    def choose_at_random(self, actor: Actor) -> None:
        masks = actor.batch.masks
        q_values = np.zeros(masks.shape, np.float32)
        _pick(q_values, masks, 1.0, self.longest, actor.held, self.stream, actor.actions)
        actor.off_policy.fill(True)

    def get_state(self) -> dict[str, Any]:
        own = self.policy.get_state() if hasattr(self.policy, "get_state") else None
        rng = self.rng.bit_generator.state
        last = [self.last_epsilon, self.best_q]
        return {"stream": self.stream, "rng": rng, "policy": own, "last": last}

    def set_state(self, state: dict[str, Any]) -> None:
        self.stream[:], (self.last_epsilon, self.best_q) = state["stream"], state["last"]
        self.rng.bit_generator.state = state["rng"]
        if state["policy"] is not None and hasattr(self.policy, "set_state"):
            self.policy.set_state(state["policy"])


def _checked(actions: Array, masks: Array) -> Array:
    is_index = actions.shape == (len(masks),) and actions.dtype.kind in "iu"
    if not is_index or not (masks & (np.arange(masks.shape[1]) == actions[:, None])).any(1).all():
        raise SettingError(
            f"exploration must give one allowed action index for each env, not {actions!r}"
        )
    return actions


@lean_kernel
def _pick(
    q_values: Array, masks: Array, epsilon: float, longest: int, held: Array, stream: Array,
    actions: Array,
) -> None:  # fmt: skip
    """Only allowed actions are picked, and ties are broken at random."""
    for row in range(len(masks)):
        if held[row] and masks[row, actions[row]]:
            held[row] -= 1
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
        held[row] = int(uniform(stream, 0) * longest) if explores and longest > 1 else 0


@lean_kernel
def _mark_off_policy(q_values: Array, masks: Array, actions: Array, off_policy: Array) -> float:
    """Also gives the mean value of the best actions."""
    total = 0.0
    for row in range(len(masks)):
        best = q_values[row, best_action(q_values, row, masks, row)]
        off_policy[row] = q_values[row, actions[row]] < best
        total += best
    return total / len(masks)
