"""Chooses the settings that a user leaves open, to suit the budget of steps and the other ones."""

import math
from collections.abc import Container, Mapping
from types import MappingProxyType
from typing import Any

from dqnkit.learning.exploration import Novelty
from dqnkit.learning.schedules import Linear
from dqnkit.learning.settings import DeepSettings

AMPLE = 100_000  # steps. The defaults are the settings for this budget
LARGER = 4  # times, for a batch with memory
NOVELTY_EPSILON = 0.01
BUDGETED = (
    "warmup", "train_every", "gradient_steps", "target_every", "lr", "weight_decay", "epsilon",
)  # fmt: skip


def settings_for(
    budget: int | None, given: Mapping[str, Any] = MappingProxyType({})
) -> dict[str, Any]:
    """Values for the settings that are not `given`, where their usual defaults do not suit."""
    chosen = {} if budget is None else _for_budget(budget, given)
    if given.get("memory"):  # a batch must hold a few sequences, so there are fewer updates
        every = chosen.get("train_every", DeepSettings.train_every)
        chosen |= {"batch_size": LARGER * DeepSettings.batch_size, "train_every": LARGER * every}
    way = given.get("exploration")  # built, or as a config writes it
    if (way.get("kind") if isinstance(way, dict) else getattr(way, "kind", way)) == Novelty.kind:
        chosen["epsilon"] = Linear(NOVELTY_EPSILON, NOVELTY_EPSILON, 1)
    return {name: value for name, value in chosen.items() if name not in given}


def _for_budget(budget: int, given: Container[str]) -> dict[str, Any]:
    train_every = 4 if budget >= AMPLE else 2 if budget >= AMPLE // 2 else 1
    exploring = min(budget // 5, math.isqrt(budget * 4000))  # the two meet at `AMPLE`
    may_be_trained = "start_from" in given or "network" in given
    return {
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
