"""Chooses the timetable and the schedules for the number of steps that a user can afford."""

import math
from collections.abc import Container
from typing import Any

from dqnkit.learning.schedules import Linear

AMPLE = 100_000  # steps. The defaults are the settings for this budget
BUDGETED = (
    "warmup", "train_every", "gradient_steps", "target_every", "lr", "weight_decay", "epsilon",
)  # fmt: skip


def settings_for(budget: int | None, given: Container[str] = ()) -> dict[str, Any]:
    """The values for a run of `budget` steps, of the settings that are not `given`."""
    if budget is None:
        return {}
    train_every = 4 if budget >= AMPLE else 2 if budget >= AMPLE // 2 else 1
    exploring = min(budget // 5, math.isqrt(budget * 4000))  # the two meet at `AMPLE`
    may_be_trained = "start_from" in given or "network" in given
    chosen = {
        "warmup": min(budget // 20, 1000),
        "train_every": train_every,
        "gradient_steps": 2 if budget <= AMPLE // 5 and "train_every" not in given else 1,
        # A value spreads back by one return at each move of the target, so it needs many moves.
        "target_every": min(train_every * max(budget // 1000, 10), 400),
        # A short run's last policy is a good one only if its weights have come to rest.
        "lr": Linear(1e-3, 1e-4 if budget >= AMPLE else 1e-5, budget),
        # Many updates on few steps overfit. But decay would also wear away what was learned before.
        "weight_decay": 0.15 if train_every == 1 and not may_be_trained else 0.0,
        "epsilon": Linear(1.0, 0.03, max(exploring, 1)),
    }
    return {name: value for name, value in chosen.items() if name not in given}
