"""`DQN`: the deep agent."""

from typing import TYPE_CHECKING

from dqnkit.agents.agent import Agent
from dqnkit.agents.settings import DQNSettings
from dqnkit.learning.deep import DeepCore
from dqnkit.settings.validation import takes

if TYPE_CHECKING:
    from torch import nn


class DQN(Agent):
    """Deep Q-learning. Periods and schedules count steps: real transitions of one env.

    Its keywords are the fields of `DQNSettings`; `help(dq.DQN)` lists them all.
    """

    kind = "dqn"
    settings_type = DQNSettings
    core: DeepCore

    @takes(DQNSettings)
    def __init__(self, settings: DQNSettings) -> None:
        super().__init__(settings)

    @property
    def network(self) -> "nn.Module":
        """The online network."""
        return self.core.q_function.module

    @property
    def backend(self) -> str:
        """`"dense"` or `"autograd"`."""
        return self.core.q_function.backend.name
