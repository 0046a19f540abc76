"""`DQN`: the deep agent."""

import logging
from typing import TYPE_CHECKING

from dqnkit.agents.agent import Agent
from dqnkit.agents.settings import DQNSettings
from dqnkit.learning.budget import BUDGETED, settings_for
from dqnkit.learning.deep import DeepCore
from dqnkit.settings.describe import describe
from dqnkit.settings.validation import takes

if TYPE_CHECKING:
    from torch import nn

log = logging.getLogger("dqnkit")


class DQN(Agent):
    """Deep Q-learning. Periods and schedules count steps: real transitions of one env.

    Its keywords are the fields of `DQNSettings`; `help(dq.DQN)` lists them all.
    """

    kind = "dqn"
    settings_type = DQNSettings
    core: DeepCore

    @takes(DQNSettings)
    def __init__(self, settings: DQNSettings) -> None:
        vars(settings).update(settings_for(settings.budget, settings.given))
        super().__init__(settings)
        if settings.budget:
            values = ", ".join(f"{name}={describe(self.settings[name])}" for name in BUDGETED)
            log.info("a budget of %s steps: %s", f"{settings.budget:,}", values)

    @property
    def network(self) -> "nn.Module":
        """The online network."""
        return self.core.q_function.module

    @property
    def backend(self) -> str:
        """`"dense"` or `"autograd"`."""
        return self.core.q_function.backend.name
