"""Finds a game's wins, draws and losses among the columns of its evaluations."""

import re
from collections.abc import Sequence

from dqnkit.report.groups import Group
from dqnkit.storage.tables import INFO

KINDS = ("wins", "draws", "losses")
_RESULT = re.compile(f"{re.escape(INFO)}({'|'.join(KINDS)}) (as .* against .*)", re.DOTALL)


def is_result(column: str) -> bool:
    return _RESULT.fullmatch(column) is not None


def pairings(groups: Sequence[Group]) -> dict[str, list[str]]:
    """For each pairing, such as "as player_0 against random", its column of each of `KINDS`."""
    columns = (name for group in groups for run in group.runs for name in run.evaluations)
    found = dict.fromkeys(match[2] for match in map(_RESULT.fullmatch, columns) if match)
    return {pairing: [f"{INFO}{kind} {pairing}" for kind in KINDS] for pairing in found}
