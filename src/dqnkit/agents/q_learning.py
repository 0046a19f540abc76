"""`QLearning`: the tabular agent's settings."""

from typing import Any

from dqnkit.agents.agent import Agent
from dqnkit.agents.dqn import Function, Lanes
from dqnkit.kernels import Array
from dqnkit.learning.exploration import Persistent
from dqnkit.learning.schedules import Linear, Schedule
from dqnkit.learning.table import TableMethod, TableValues
from dqnkit.settings.validation import Count, Fraction, Positive, Whole


class QLearning(Agent):
    """Tabular Q-learning, with one update for each step. Keywords not listed are as in `DQN`.

    Args:
        bins: Cells for each number in an observation: a count for all, or a list with a count or
            `(low, high, count)` for each. Default: one for each integer, and 10 for a float.
        initial: The value that every entry of the table starts at.
    """

    kind = "tabular"
    method_type, values_type, one_hot = TableMethod, TableValues, False

    def __init__(
        self,
        env: Any,
        *,
        env_kwargs: dict[str, Any] | None = None,
        wrappers: Any = (),
        preprocess: Any = None,
        reward: Any = (),
        buttons: list[list[int | str]] | None = None,
        life_loss: bool = False,
        patience: Count | None = None,
        bins: Count | list[Count | tuple[float, float, Count] | None] | None = None,
        initial: float = 0.0,
        gamma: Fraction = 0.99,
        lr: Positive | Schedule | Function = 0.2,
        epsilon: Fraction | Schedule | Function = Linear(1.0, 0.05, 50_000),
        exploration: Persistent | Function | None = None,
        n_envs: Lanes = 1,
        workers: Whole = 0,
        seed: Whole | None = None,
    ) -> None:
        self._assemble(locals())

    @property
    def table(self) -> Array:
        """(cells, actions) Q-values."""
        return self.method.table
