"""`dq.evaluate`: any policy on any env."""

import logging
from collections.abc import Callable
from contextlib import closing
from typing import Any

from gymnasium import Space, spaces

from dqnkit.agents.agent import Agent
from dqnkit.agents.opponents import given_league
from dqnkit.agents.policy import Policy
from dqnkit.envs.layers import single_spaces
from dqnkit.envs.other_env import OtherEnv
from dqnkit.envs.source import EnvSource
from dqnkit.errors import EnvError, SettingError
from dqnkit.kernels import derived_seed
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.training.evaluation import Evaluation
from dqnkit.training.evaluator import Evaluator
from dqnkit.training.players import ByFunction

log = logging.getLogger("dqnkit")


def evaluate(
    player: Agent | Policy | Callable[..., Any],
    env: Any,
    episodes: int = 100,
    *,
    seed: int | None = None,
    max_steps: int | None = None,
    opponents: Any = None,
) -> Evaluation:
    """Score an agent, a policy, or a function from a raw observation to an action.

    `env` is an id, a class, a factory or an instance, which is played itself. With one `seed`, and
    so by default, every player gets the same episodes. In a game, it plays that many against each
    of `opponents`.
    """
    seed = derived_seed(0, "evaluation") if seed is None else seed
    if env is None:
        raise SettingError("env must be an id, a class, a factory or an env, not None")
    if isinstance(player, Agent):
        return player.evaluate(
            episodes, env=env, seed=seed, max_steps=max_steps, opponents=opponents
        )
    if isinstance(player, Policy):
        evaluator = Evaluator(
            player.encoder,
            player.actions,
            1,
            statistics=player.statistics,
            breaks_loops=player.breaks_loops,
        )
        evaluator.league = given_league(opponents, evaluator)
        result = evaluator(player.q_function.q_values, episodes, seed, max_steps, env)
    else:
        function = ByFunction(player)
        with closing(OtherEnv(EnvSource(env))) as made:
            observations, actions = single_spaces(made.env)
            evaluator = Evaluator(any_encoder(observations), Actions(actions), 1)
            evaluator.league = given_league(opponents, evaluator)
            result = evaluator.score(function, episodes, seed, max_steps, made.env)
    for warning in result.warnings:
        log.warning("%s", warning)
    return result


def any_encoder(space: Space[Any]) -> Encoder:
    """A function reads observations itself, so they may be of a kind that no network takes."""
    try:
        return Encoder(space)
    except EnvError:
        return Encoder(spaces.Discrete(1), [lambda obs: 0])
