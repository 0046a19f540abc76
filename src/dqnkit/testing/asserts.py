"""Assertions about what an env does, and that it can be learned."""

from collections.abc import Sequence
from typing import Any

from dqnkit.settings.validation import Count, convert
from dqnkit.testing.compare import difference
from dqnkit.testing.episodes import Episode, play

LEARNING_CHECKS = 10


def assert_episode(
    env: Any,
    actions: Sequence[Any],
    *,
    seed: int = 0,
    rewards: Sequence[float] | None = None,
    total: float | None = None,
    observations: Sequence[Any] | None = None,
    last_obs: Any = None,
    terminated: bool | None = None,
    truncated: bool | None = None,
    tolerance: float = 1e-6,
) -> Episode:
    """Reset `env` with `seed`, take all of `actions`, and compare whatever else is given.

    `observations` starts with the reset's. `terminated` and `truncated` are the last step's.
    """
    episode = play(env, actions, seed=seed)
    last, problems = episode.steps[-1], []
    if len(episode.actions) < len(actions):
        problems.append(f"the episode ended after {len(episode.actions)} of {len(actions)} actions")
    pairs = {
        "rewards": (tuple(episode.rewards), None if rewards is None else list(rewards)),
        "total": (sum(episode.rewards), total),
        "observations": (
            tuple(episode.observations),
            None if observations is None else list(observations),
        ),
        "last_obs": (last.obs, last_obs),
        "terminated": (last.terminated, terminated),
        "truncated": (last.truncated, truncated),
    }
    for name, (got, expected) in pairs.items():
        if expected is not None and (text := difference(got, expected, name, tolerance)):
            problems.append(text)
    if problems:
        raise AssertionError(f"{'; '.join(problems)}.\nReproduce: {episode.as_code()}")
    return episode


def assert_learns(
    env: Any,
    score: float,
    *,
    steps: int = 50_000,
    episodes: int = 20,
    tabular: bool = False,
    seed: int = 0,
    **settings: Any,
) -> Any:
    """Train until the greedy mean over `episodes` is `score` or more, and return the agent.

    Fails if `steps` are not enough. `settings` go to `dq.DQN`, or if `tabular` to `dq.QLearning`.
    """
    import dqnkit as dq

    steps = convert(steps, Count, "steps")
    agent = (dq.QLearning if tabular else dq.DQN)(env, seed=seed, **settings)
    means = []
    while agent.steps < steps:
        agent.learn(min(max(steps // LEARNING_CHECKS, 1), steps - agent.steps))
        means.append(agent.evaluate(episodes=episodes).mean)
        if means[-1] >= score:
            return agent
    agent.close()
    raise AssertionError(
        f"The mean return did not reach {score:g} in {agent.steps:,} steps. Along the way it was "
        f"{', '.join(f'{mean:.4g}' for mean in means)}.\nIf it was rising, give more steps. "
        "If not, check that random play is sometimes rewarded, and that the observation holds all "
        "that a good action depends on."
    )
