"""Tells the runs that learned from a dataset, and those whose scores are only estimates."""

from collections.abc import Sequence

from dqnkit.report.groups import Group
from dqnkit.storage.tables import INFO

LOG_VALUE, UNCOVERED = "log_value", "uncovered"  # in the `info` of an estimate's evaluation
# Where nothing is played, these charts are empty.
PLAY_CHARTS = ("returns", "returns_by_time", "epsilon", "actions")
CAVEAT = (
    "There is no env, so each score is a fitted-Q estimate of the policy's discounted return on "
    f"held-out episodes. {LOG_VALUE} is what the log itself earned on them. {UNCOVERED} is the "
    "share of their steps at which the policy does what the log seldom or never did there: the "
    "larger it is, the more the estimate is a guess."
)


def have_datasets(groups: Sequence[Group]) -> bool:
    return all(run.config.get("agent", {}).get("dataset") for g in groups for run in g.runs)


def are_estimated(groups: Sequence[Group]) -> bool:
    return any(INFO + LOG_VALUE in run.evaluations for group in groups for run in group.runs)
