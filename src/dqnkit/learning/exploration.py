"""Chooses actions while training."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dqnkit.errors import SettingError
from dqnkit.kernels import Array, direct, lean_kernel, random_streams, uniform
from dqnkit.learning.actor import Actor
from dqnkit.learning.novelty import NoveltyTable
from dqnkit.learning.schedules import Plateau, Schedule, as_schedule
from dqnkit.settings.validation import Component, Count, Function, Positive, Written
from dqnkit.spaces.encoding import Encoder


class Exploration(Component):
    """The built-in ways to explore, beside epsilon-greedy."""


@dataclass
class Persistent(Exploration):
    """Epsilon-greedy that holds each random action for 1 to `longest` steps.

    It reaches places that single random steps, which the policy undoes at once, do not (after
    Dabney et al., 2021).
    """

    kind = "persistent"
    longest: Count = 8


@dataclass
class Novelty(Exploration):
    """Heads for what has been tried least, by a bonus on each Q-value while it trains.

    The bonus is up to `bonus` usual rewards. Observations of real numbers are sorted into about
    `cells` cells, and whole numbers are told apart exactly.
    """

    kind = "novelty"
    bonus: Positive = 1.0
    cells: Count = 4096


class Explorer:
    """Epsilon-greedy, or the user's `policy(q_values, masks, epsilon, rng)`."""

    def __init__(
        self,
        epsilon: float | Schedule | Written | Function,
        policy: Exploration | Written | Function | None,
        seed: int,
        encoder: Encoder,
        actions: int,
    ) -> None:
        self.epsilon = as_schedule(epsilon)
        if isinstance(self.epsilon, Plateau):
            raise SettingError("epsilon cannot be a plateau, which follows the loss: it is for lr")
        if max(self.epsilon.start, self.epsilon.end) > 1:
            raise SettingError(f"epsilon is a probability, so at most 1, but it is {epsilon}")
        self.policy: Any = policy if callable(policy) else None
        self.longest = policy.longest if isinstance(policy, Persistent) else 1
        self.novelty = None
        if isinstance(policy, Novelty):
            self.novelty = NoveltyTable(encoder, actions, policy.bonus, policy.cells)
        self.stream = random_streams(seed)
        self.rng = np.random.default_rng(seed)
        # When actions were last chosen: epsilon, and the mean of the envs' best Q-values.
        self.last_epsilon, self.best_q = 1.0, math.nan

    def choose(self, actor: Actor, q_values: Array, steps: int, episodes: int) -> None:
        """Fill in the actor's actions, and which of them are off the greedy policy."""
        self.last_epsilon = epsilon = self.epsilon.value(steps, episodes)
        masks = actor.batch.masks
        if self.policy is not None:
            actions = self.policy(q_values.copy(), masks.copy(), epsilon, self.rng)
            actor.actions[:] = _checked(np.asarray(actions), masks)
            actor.held[:] = 1  # so `_pick` keeps these actions, and only judges them
        liked = q_values = np.ascontiguousarray(q_values, np.float32)
        if self.novelty:
            liked = q_values + self.novelty.bonuses(actor)
        self.best_q = _pick(
            q_values, liked, masks, float(epsilon), self.longest, self.stream, actor.held,
            actor.actions, actor.off_policy,
        )  # fmt: skip

    def choose_at_random(self, actor: Actor) -> None:
        masks = actor.batch.masks
        level = np.zeros(masks.shape, np.float32)
        _pick(
            level, level, masks, 1.0, self.longest, self.stream, actor.held, actor.actions,
            actor.off_policy,
        )  # fmt: skip
        actor.off_policy.fill(True)

    def get_state(self) -> dict[str, Any]:
        own = self.policy.get_state() if hasattr(self.policy, "get_state") else None
        novelty = self.novelty and self.novelty.get_state()
        rng = self.rng.bit_generator.state
        last = [self.last_epsilon, self.best_q]
        return {"stream": self.stream, "rng": rng, "policy": own, "novelty": novelty, "last": last}

    def set_state(self, state: dict[str, Any]) -> None:
        self.stream[:], (self.last_epsilon, self.best_q) = state["stream"], state["last"]
        self.rng.bit_generator.state = state["rng"]
        if state["policy"] is not None and hasattr(self.policy, "set_state"):
            self.policy.set_state(state["policy"])
        if state["novelty"] and self.novelty:
            self.novelty.set_state(state["novelty"])


def _checked(actions: Array, masks: Array) -> Array:
    is_index = actions.shape == (len(masks),) and actions.dtype.kind in "iu"
    if not is_index or not (masks & (np.arange(masks.shape[1]) == actions[:, None])).any(1).all():
        raise SettingError(
            f"exploration must give one allowed action index for each env, not {actions!r}"
        )
    return actions


@direct
@lean_kernel
def _pick(
    q_values: Array, liked: Array, masks: Array, epsilon: float, longest: int, stream: Array,
    held: Array, actions: Array, off_policy: Array,
) -> float:  # fmt: skip
    """Pick the most `liked` allowed actions where none is held. Gives the mean best Q-value."""
    total = 0.0
    for row in range(len(masks)):
        best = most = -np.inf
        for action in range(masks.shape[1]):
            best = max(best, q_values[row, action] if masks[row, action] else -np.inf)
            most = max(most, liked[row, action] if masks[row, action] else -np.inf)
        if held[row] and masks[row, actions[row]]:
            held[row] -= 1
        else:
            explores = uniform(stream, 0) < epsilon
            ties = actions[row] = 0  # an env that is resetting may allow nothing
            for action in range(masks.shape[1]):
                if masks[row, action] and (explores or not liked[row, action] < most):
                    ties += 1
                    if ties == 1 or uniform(stream, 0) * ties < 1:  # each is as likely
                        actions[row] = action
            held[row] = int(uniform(stream, 0) * longest) if explores and longest > 1 else 0
        off_policy[row] = q_values[row, actions[row]] < best
        total += best if best > -np.inf else 0.0
    return total / len(masks)
