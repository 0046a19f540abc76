"""`QLearning`: the tabular agent."""

from dqnkit.agents.agent import Agent
from dqnkit.agents.settings import QLearningSettings
from dqnkit.kernels import Array
from dqnkit.learning.table import TableCore
from dqnkit.settings.validation import takes


class QLearning(Agent):
    """Tabular Q-learning, with one update for each step.

    Its keywords are the fields of `QLearningSettings`; `help(dq.QLearning)` lists them all.
    """

    kind = "tabular"
    settings_type = QLearningSettings
    core: TableCore

    @takes(QLearningSettings)
    def __init__(self, settings: QLearningSettings) -> None:
        super().__init__(settings)

    @property
    def table(self) -> Array:
        """(cells, actions) Q-values."""
        return self.core.q_function.table
