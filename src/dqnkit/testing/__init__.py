"""A kit for testing your own env under pytest. Only `assert_learns` imports torch."""

from dqnkit.testing.asserts import assert_episode, assert_learns
from dqnkit.testing.check import check_env
from dqnkit.testing.episodes import Episode, Step, play
from dqnkit.testing.faults import CHECKS, EnvFaults, Fault

__all__ = [
    "CHECKS",
    "EnvFaults",
    "Episode",
    "Fault",
    "Step",
    "assert_episode",
    "assert_learns",
    "check_env",
    "play",
]
