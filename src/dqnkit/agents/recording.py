"""`dq.record` and `dq.estimate`: from any policy to a dataset, and from a dataset to its value."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from dqnkit.agents.agent import Agent
from dqnkit.agents.logs import HELD_OUT, Share
from dqnkit.agents.policy import Policy
from dqnkit.agents.scoring import any_encoder
from dqnkit.envs.layers import single_spaces
from dqnkit.envs.other_env import OtherEnv
from dqnkit.envs.source import EnvSource
from dqnkit.errors import SettingError
from dqnkit.kernels import derived_seed
from dqnkit.replay.replay import GAMMA
from dqnkit.settings.validation import Count, Fraction, Whole, convert
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.storage.datasets.dataset import Dataset
from dqnkit.training.estimation import Estimate, Estimator, function_choices, greedy_choices
from dqnkit.training.filling import fitted_to
from dqnkit.training.players import ByFunction, Greedy
from dqnkit.training.recording import Recorder


def record(
    player: Agent | Policy | Callable[..., Any],
    env: Any,
    episodes: int = 50,
    *,
    seed: int = 0,
    max_steps: int | None = None,
) -> Dataset:
    """The episodes that an agent, a policy or a function plays on `env`.

    Observations and rewards are the env's own. Each `seed` gives other episodes, and none gives
    those of an evaluation.
    """
    seed = derived_seed(convert(seed, Whole, "seed"), "recording")
    limits = convert(episodes, Count, "episodes"), convert(max_steps, Count | None, "max_steps")
    if env is None:
        raise SettingError("env must be an id, a class, a factory or an env, not None")
    policy, envs = (player.policy, player.envs) if isinstance(player, Agent) else (player, None)
    if isinstance(policy, Policy):
        recorder = Recorder(policy.encoder, policy.actions, 1, seed, envs, policy.statistics)
        greedy = Greedy(policy.q_function.q_values, policy.breaks_loops)
        return recorder.record(greedy, env, policy.encoder.space, *limits)
    function = ByFunction(policy)
    with closing(OtherEnv(EnvSource(env))) as made:
        observations, actions = single_spaces(made.env)
        recorder = Recorder(any_encoder(observations), Actions(actions), 1, seed)
        return recorder.record(function, made.env, observations, *limits)


def estimate(
    player: Agent | Policy | Callable[..., Any],
    data: Dataset,
    *,
    gamma: float = GAMMA,
    held_out: float = HELD_OUT,
    seed: int = 0,
) -> Estimate:
    """The value of an agent, a policy or a function, going by `data` alone."""
    if not isinstance(data, Dataset):
        raise SettingError(f"data must be a dq.Dataset, not {data!r:.60}")
    policy = player.policy if isinstance(player, Agent) else player
    if isinstance(policy, Policy):
        encoder, choices = policy.encoder, greedy_choices(policy.encoder, policy.q_function)
        data = fitted_to(data, encoder, policy.actions, "data")
    else:
        encoder = Encoder(data.observation_space, auto=True)
        choices = function_choices(ByFunction(policy))
    gamma, share = convert(gamma, Fraction, "gamma"), convert(held_out, Share, "held_out")
    return Estimator(encoder, data, share, gamma, convert(seed, Whole, "seed"))(choices)
