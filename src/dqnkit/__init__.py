"""Fast, trustworthy and readable DQN, double DQN and tabular Q-learning.

Names are imported on first use, so that `import dqnkit` costs no more than Gymnasium does.
"""

import importlib
from typing import TYPE_CHECKING, Any

from dqnkit.envs import extra_ids as _extra_ids
from dqnkit.envs import games as _games  # noqa: F401  # registers the built-in games

if TYPE_CHECKING:
    from dqnkit import report as report
    from dqnkit import testing as testing
    from dqnkit.agents.dqn import DQN as DQN
    from dqnkit.agents.loading import load as load
    from dqnkit.agents.loading import load_policy as load_policy
    from dqnkit.agents.policy import Policy as Policy
    from dqnkit.agents.q_learning import QLearning as QLearning
    from dqnkit.agents.recording import estimate as estimate
    from dqnkit.agents.recording import record as record
    from dqnkit.agents.scoring import evaluate as evaluate
    from dqnkit.backends.optimizers import Adam as Adam
    from dqnkit.backends.optimizers import RMSProp as RMSProp
    from dqnkit.errors import DqnkitError as DqnkitError
    from dqnkit.experiments.run import run as run
    from dqnkit.experiments.sweep import sweep as sweep
    from dqnkit.learning.deep import Learner as Learner
    from dqnkit.learning.exploration import Novelty as Novelty
    from dqnkit.learning.exploration import Persistent as Persistent
    from dqnkit.learning.schedules import Exponential as Exponential
    from dqnkit.learning.schedules import Linear as Linear
    from dqnkit.learning.schedules import Plateau as Plateau
    from dqnkit.learning.scoreboard import Progress as Progress
    from dqnkit.networks.layers import NoisyLinear as NoisyLinear
    from dqnkit.replay.batch import Batch as Batch
    from dqnkit.replay.replay import Replay as Replay
    from dqnkit.replay.samplers import Prioritized as Prioritized
    from dqnkit.replay.samplers import Sampler as Sampler
    from dqnkit.replay.samplers import Threshold as Threshold
    from dqnkit.replay.samplers import Uniform as Uniform
    from dqnkit.rules.categorical import Categorical as Categorical
    from dqnkit.rules.implicit import Implicit as Implicit
    from dqnkit.rules.loss import Loss as Loss
    from dqnkit.rules.munchausen import Munchausen as Munchausen
    from dqnkit.rules.quantile import Quantile as Quantile
    from dqnkit.rules.rule import Rule as Rule
    from dqnkit.rules.scalar import Scalar as Scalar
    from dqnkit.spaces.labels import Labels as Labels
    from dqnkit.spaces.pair import Spaces as Spaces
    from dqnkit.storage.datasets.dataset import Dataset as Dataset

_extra_ids.register()

_PACKAGES = ("report", "testing")
_NAMES = {
    "agents.dqn": ["DQN"],
    "learning.exploration": ["Novelty", "Persistent"],
    "learning.deep": ["Learner"],
    "agents.loading": ["load", "load_policy"],
    "agents.policy": ["Policy"],
    "agents.q_learning": ["QLearning"],
    "agents.recording": ["estimate", "record"],
    "storage.datasets.dataset": ["Dataset"],
    "spaces.labels": ["Labels"],
    "agents.scoring": ["evaluate"],
    "learning.schedules": ["Exponential", "Linear", "Plateau"],
    "backends.optimizers": ["Adam", "RMSProp"],
    "errors": ["DqnkitError"],
    "experiments.run": ["run"],
    "experiments.sweep": ["sweep"],
    "networks.layers": ["NoisyLinear"],
    "replay.batch": ["Batch"],
    "replay.replay": ["Replay"],
    "replay.samplers": ["Prioritized", "Sampler", "Threshold", "Uniform"],
    "rules.categorical": ["Categorical"],
    "rules.implicit": ["Implicit"],
    "rules.loss": ["Loss"],
    "rules.munchausen": ["Munchausen"],
    "rules.quantile": ["Quantile"],
    "rules.rule": ["Rule"],
    "spaces.pair": ["Spaces"],
    "learning.scoreboard": ["Progress"],
    "rules.scalar": ["Scalar"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}


def _load(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"dqnkit.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'dqnkit' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"dqnkit.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_PACKAGES])


if not TYPE_CHECKING:  # or a checker would accept any misspelt name
    __getattr__ = _load
