"""`DQN`: the deep agent."""

import functools
import logging
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any, Self

from dqnkit.agents.agent import Agent
from dqnkit.agents.logs import settings_for_dataset
from dqnkit.agents.settings import DQNSettings
from dqnkit.errors import SettingError
from dqnkit.learning.budget import BUDGETED, settings_for
from dqnkit.learning.deep import DeepCore
from dqnkit.learning.schedules import as_schedule
from dqnkit.learning.scoreboard import Progress
from dqnkit.settings.describe import describe
from dqnkit.settings.validation import Whole, convert, takes
from dqnkit.spaces.pair import Spaces
from dqnkit.training.demonstrations import Demonstrations
from dqnkit.training.estimation import Estimate, Estimator, greedy_choices
from dqnkit.training.filling import fitted_to
from dqnkit.training.offline import Offline, split

if TYPE_CHECKING:
    from torch import nn

log = logging.getLogger("dqnkit")


class DQN(Agent):
    """Deep Q-learning. Periods and schedules count steps: real transitions of one env.

    An agent with a dataset takes no steps, and counts each update as one.
    Its keywords are the fields of `DQNSettings`; `help(dq.DQN)` lists them all.
    """

    kind = "dqn"
    settings_type = DQNSettings
    core: DeepCore

    @takes(DQNSettings)
    def __init__(self, settings: DQNSettings) -> None:
        self.datasets = settings.open_sources()
        data = self.datasets.get("dataset")
        choose = settings_for if data is None else settings_for_dataset
        given = {name: getattr(settings, name) for name in settings.given}
        vars(settings).update(choose(settings.budget, given))
        if data is not None and settings.env is None:
            settings.env = Spaces(data.observation_space, data.action_space)
            recorded: list[list[int | str]] = [list(each) for each in data.choices.buttons or ()]
            settings.buttons = settings.buttons or recorded or None
        super().__init__(settings)
        self._offline: Offline | None = None
        self._demonstrations: Demonstrations | None = None
        try:
            self._take_datasets(settings)
        except BaseException:
            self.close()
            raise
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

    def fit(self, updates: int) -> Self:
        """Make `updates` more updates on the dataset. `fit(a).fit(b)` equals `fit(a + b)`."""
        if self._offline is None:
            raise SettingError(
                "fit needs a dataset, as in dq.DQN(data); to play an env, call learn"
            )
        for _ in self._run(self.steps + convert(updates, Whole, "updates")):
            pass
        return self

    def estimate(self) -> Estimate:
        """The policy's value on the dataset's held-out episodes, beside the log's own."""
        if self._offline is None:
            raise SettingError("this agent has no dataset: call dq.estimate(agent, data)")
        return self._estimator(greedy_choices(self.core.encoder, self.core.q_function))

    def learn(self, steps: int) -> Self:
        self._require_no_dataset("learn")
        return super().learn(steps)

    def ask(self, obs: Any, mask: Any = None, key: Hashable = 0) -> Any:
        self._require_no_dataset("ask")
        return super().ask(obs, mask, key)

    def get_state(self) -> dict[str, Any]:
        shown = self._demonstrations
        return super().get_state() | ({"demonstrations": shown.get_state()} if shown else {})

    def set_state(self, weights: dict[str, Any], state: dict[str, Any]) -> None:
        super().set_state(weights, state)
        if self._demonstrations:
            self._demonstrations.set_state(state["demonstrations"])

    def _take_datasets(self, settings: DQNSettings) -> None:
        core, reward = self.core, self.settings["reward"]
        for name, given in self.datasets.items():
            if self.envs and self.envs.is_game:
                raise SettingError(f"{name} cannot combine with self-play")
            data = fitted_to(given, core.encoder, self.actions, name)
            if name == "demonstrations":
                guidance = as_schedule(settings.guidance)
                self._demonstrations = Demonstrations(core, data, guidance, reward)
            else:
                conservatism = None if settings.imitate else settings.conservatism
                self._offline = Offline(
                    core, split(data, settings.held_out)[0], conservatism, reward
                )
                self.settings["env"] = self.settings["env"] if self.envs else None

    @functools.cached_property
    def _estimator(self) -> Estimator:
        encoder, settings = self.core.encoder, self.settings
        data = self.datasets["dataset"].numbered_as(self.actions)
        return Estimator(encoder, data, settings["held_out"], settings["gamma"])

    def _run(self, until: int, each_episode: bool = True) -> Iterator[Progress]:
        if self._offline is None:
            return super()._run(until, each_episode)
        self._budget = until
        return self._offline.run(until)

    def _require_no_dataset(self, verb: str) -> None:
        if self._offline:
            raise SettingError(
                f"{verb} is for an agent that plays, but this one has a dataset: call fit. To go "
                "on in an env, save it, and pass that as start_from"
            )
