"""All the settings of each agent: those of its envs, and those of its learning."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from gymnasium import Space

from dqnkit.agents.logs import LogSettings
from dqnkit.envs.manager import EnvManager
from dqnkit.envs.settings import EnvSettings
from dqnkit.errors import SettingError
from dqnkit.learning.actor import QFunction
from dqnkit.learning.core import Core
from dqnkit.learning.deep import DeepCore
from dqnkit.learning.network import QNetwork
from dqnkit.learning.settings import TableSettings
from dqnkit.learning.table import Table, TableCore
from dqnkit.replay.samplers import Prioritized
from dqnkit.settings.validation import Count, parameters
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.pair import Spaces
from dqnkit.storage.datasets.dataset import Dataset
from dqnkit.training.actors.loop import ActorLoop
from dqnkit.training.actors.settings import ActorSettings
from dqnkit.training.games.settings import GameSettings
from dqnkit.training.loop import Loop

WITHOUT_ENV = ("env", "preprocess", "reward", "buttons")  # the env's settings that need no env


@dataclass(kw_only=True)
class AgentSettings(GameSettings, EnvSettings):
    """What both agents take, beside the settings of their learning.

    Args:
        start_from: A run, a save or an exported policy, whose weights and scales are the first
            ones. The replay and the schedules start anew.
    """

    start_from: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.start_from, os.PathLike):
            self.start_from = os.fspath(self.start_from)
        super().__post_init__()
        if isinstance(self.env, Dataset):
            raise SettingError("a dataset is for dq.DQN: a table does not learn from logs")
        if isinstance(self.env, Spaces):
            self.require_no_env("dq.Spaces")

    def suit_a_game(self) -> None:
        """Take the defaults of self-play, now that the env has turned out to be a game."""

    def require_no_env(self, instead: str) -> None:
        for name, declared in parameters(EnvSettings).items():
            value = getattr(self, name)
            if name not in WITHOUT_ENV and value and value != declared.default:
                raise SettingError(f"{name} needs an env, but this agent has only {instead}")


@dataclass(kw_only=True)
class DQNSettings(ActorSettings, LogSettings, AgentSettings):
    """The keywords of `DQN`.

    Args:
        encoding: `auto` tells tables of numbers from images by their bounds, and keeps float64.
            `plain` goes by shape alone, in float32; your own network always gets that.
        budget: The steps that you can afford. It chooses the warm-up, the updates per step, the
            target's period, the schedules and the weight decay, where those are not given. In a
            config it is `train.steps` unless you write it.
    """

    encoding: Literal["auto", "plain"] = "auto"
    budget: Count | None = None

    def __post_init__(self) -> None:
        if isinstance(self.env, Dataset):  # short for `dataset=`; an env then serves only to score
            if self.dataset is not None:
                raise SettingError("the dataset is given twice: as the env, and as dataset")
            self.dataset, self.env, self.eval_env = self.env, self.eval_env, None
        super().__post_init__()
        if self.env is None and self.dataset is not None:
            self.require_no_env("a dataset")
        if self.actors and (self.dataset is not None or isinstance(self.env, Spaces)):
            raise SettingError("actors needs an env to train on, not a dataset or dq.Spaces")

    def suit_a_game(self) -> None:
        if "replay" not in self.given:  # or the usual lines of play drown the rare positions
            self.replay = Prioritized()

    def encoder(self, space: Space[Any], preprocess: Sequence[Any]) -> Encoder:
        """The `auto` encoder where it suits the network. `encoding` then says which it is."""
        if self.encoding == "auto" and not callable(self.network):
            encoder = Encoder(space, preprocess, auto=True)
            if self.network is None or (self.network == "mlp") != bool(encoder.scales):
                return encoder
        self.encoding = "plain"
        return Encoder(space, preprocess)

    def core(self, encoder: Encoder, actions: Actions, n_envs: int) -> Core:
        return DeepCore(encoder, actions, self, n_envs)

    def loop(self, envs: EnvManager, core: Core, seed: int) -> Loop:
        assert isinstance(core, DeepCore)
        return ActorLoop(envs, core, seed, self) if self.actors else Loop(envs, core, seed)

    def q_function(self, encoder: Encoder, actions: Actions) -> QFunction:
        return QNetwork(encoder, actions, self)


@dataclass(kw_only=True)
class QLearningSettings(TableSettings, AgentSettings):
    """The keywords of `QLearning`."""

    def encoder(self, space: Space[Any], preprocess: Sequence[Any]) -> Encoder:
        return Encoder(space, preprocess, one_hot=False)

    def core(self, encoder: Encoder, actions: Actions, n_envs: int) -> Core:
        return TableCore(encoder, actions, self)

    def loop(self, envs: EnvManager, core: Core, seed: int) -> Loop:
        return Loop(envs, core, seed)

    def q_function(self, encoder: Encoder, actions: Actions) -> QFunction:
        return Table(encoder, actions, self)
