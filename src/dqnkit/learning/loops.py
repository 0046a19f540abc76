"""Gets a greedy policy out of loops.

In a world without chance, a policy that comes back to where it was will do the same again, for
ever: turn left, turn right, turn left. Its Q-values tell that it is back, whatever it observes.
"""

import numpy as np

from dqnkit.kernels import Array, lean_kernel
from dqnkit.rules.rule import NO_ACTION, best_action

MEMORY = 64  # steps; so a loop is found if it is up to half as long
ALIKE = 1e-3  # of the gap between the best action and the worst
TRIES = 2  # of an action in one place, before the next best gets its turn


class LoopBreaker:
    """Remembers the latest Q-values and actions of each of several episodes."""

    def __init__(self, size: int, actions: int) -> None:
        self.q_values = np.zeros((size, MEMORY, actions), np.float32)
        self.actions = np.zeros((size, MEMORY), np.int64)
        self.steps = np.zeros(size, np.int64)

    def reset(self, which: slice | Array = slice(None)) -> None:
        self.steps[which] = 0

    def narrow(self, q_values: Array, masks: Array) -> Array:
        """`masks` without the actions that keep leading back here. The best of the rest is noted
        as played."""
        allowed = masks.copy()
        _narrow(q_values, masks, allowed, self.q_values, self.actions, self.steps)
        return allowed


@lean_kernel
def _narrow(
    q_values: Array, masks: Array, allowed: Array, seen: Array, played: Array, steps: Array
) -> None:
    for row in range(len(masks)):
        now = q_values[row]
        low, high = now[0], now[0]
        for value in now:
            low, high = min(low, value), max(high, value)
        best = best_action(q_values, row, allowed, row)
        while best != NO_ACTION:
            tries = 0
            for past in range(min(steps[row], MEMORY)):
                if played[row, past] == best:
                    apart = 0.0
                    for action in range(len(now)):
                        apart = max(apart, abs(seen[row, past, action] - now[action]))
                    tries += apart <= ALIKE * (high - low)
            if tries < TRIES:
                break
            allowed[row, best] = False
            best = best_action(q_values, row, allowed, row)
        if best == NO_ACTION:  # none gets out, so the policy may as well have its way
            best = best_action(q_values, row, masks, row)
            allowed[row, best] = masks[row, best]
        place = steps[row] % MEMORY
        for action in range(len(now)):
            seen[row, place, action] = now[action]
        played[row, place], steps[row] = best, steps[row] + 1
