"""Turns what the user gives as a game's opponents into players."""

import inspect
from collections import Counter
from pathlib import Path
from typing import Any

from gymnasium import Space

from dqnkit.agents.policy import Policy
from dqnkit.envs.games.connect_four import Minimax
from dqnkit.envs.manager import EnvManager
from dqnkit.errors import FileError, SettingError
from dqnkit.learning.core import Core
from dqnkit.settings.opponents import MINIMAX, NAMES, PAST, RANDOM, SELF, with_paths
from dqnkit.settings.validation import suggest
from dqnkit.spaces.saved import space_from_data, space_to_data
from dqnkit.training.evaluator import Evaluator
from dqnkit.training.games.evaluation import League
from dqnkit.training.games.seats import AtRandom, ByRule, ByValues, Opponent
from dqnkit.training.games.self_play import SelfPlay
from dqnkit.training.games.settings import GameSettings

Spaces = tuple[Space[Any], Space[Any]]  # of observations, and of actions


def self_play(
    envs: EnvManager, core: Core, seed: int, settings: GameSettings
) -> tuple[SelfPlay, League]:
    """The loop that trains on a game, and whom its evaluations meet."""
    spaces = (core.encoder.space, core.actions.space)
    fixed = fixed_opponents(settings.eval_opponents, spaces, "eval_opponents")
    envs.fingerprint.note("eval_opponents", [each.name for each in fixed])
    loop = SelfPlay(envs, core, seed, settings, _opponents(settings.opponents, spaces, "opponents"))
    return loop, League(fixed, loop.past)


def given_league(entries: Any, evaluator: Evaluator) -> League:
    """For one evaluation's `opponents`, if there are any."""
    if entries is None:
        return evaluator.league
    spaces = (evaluator.encoder.space, evaluator.actions.space)
    return League(fixed_opponents(entries, spaces, "opponents"), evaluator.league.past, True)


def fixed_opponents(entries: Any, spaces: Spaces, setting: str) -> list[Opponent]:
    found = _opponents(entries, spaces, setting)
    if names := [each for each in found if isinstance(each, str)]:
        raise SettingError(
            f"{setting} cannot hold {names[0]}: scores need opponents that stay as they are. "
            "Past selves give the rating"
        )
    return [each for each in found if not isinstance(each, str)]


def _opponents(entries: Any, spaces: Spaces, setting: str) -> list[Opponent | str]:
    """Each has a name of its own. `self` and `past` stay names."""
    found = [_opponent(entry, spaces, setting) for entry in with_paths(entries, str)]
    if not found:
        raise SettingError(f"{setting} is empty: name one at least, such as random")
    seen = Counter[str]()
    for opponent in found:
        if not isinstance(opponent, str):
            seen[name := opponent.name] += 1
            opponent.name = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return found


def _opponent(entry: Any, spaces: Spaces, setting: str) -> Opponent | str:
    if isinstance(entry, str):
        if entry in (SELF, PAST):
            return entry
        if entry == RANDOM:
            return AtRandom()
        if entry != MINIMAX:
            return _by_policy(Path(entry).stem, _saved(entry, setting), spaces, setting)
        entry = Minimax()
    is_act = inspect.ismethod(entry) and entry.__name__ == "act"
    owner = entry.__self__ if is_act else entry
    if isinstance(policy := getattr(owner, "policy", owner), Policy):
        return _by_policy("policy", policy, spaces, setting)
    if not callable(entry) or isinstance(entry, type):
        raise SettingError(
            f"{setting}: an opponent is one of {', '.join(NAMES)}, a function from an observation "
            f"to an action, a policy or a saved policy's path, not {entry!r:.60}"
        )
    named = getattr(entry, "func", entry)  # of a partial
    return ByRule(getattr(named, "__name__", type(named).__name__), entry)


def _saved(path: str, setting: str) -> Policy:
    from dqnkit.agents.loading import load_policy  # it imports the agents, which import this

    if not path or not Path(path).exists():
        raise SettingError(
            f"{setting}: {path!r} is neither a saved policy nor a name; {suggest(path, NAMES)}"
        )
    try:
        return load_policy(path)
    except FileError as error:
        raise SettingError(f"{setting}: {error}. dq.load_policy's result is an opponent") from error


def _by_policy(name: str, policy: Policy, spaces: Spaces, setting: str) -> Opponent:
    own = (policy.encoder.space, policy.actions.space)
    for kind, theirs, needed in zip(("observations", "actions"), own, spaces, strict=True):
        if not _is_same(theirs, needed):
            raise SettingError(f"{setting}: {name} takes the {kind} {theirs}, not {needed}")
    return ByValues(name, policy.q_function, policy.encoder, policy.breaks_loops)


def _is_same(first: Space[Any], second: Space[Any]) -> bool:
    """As a file would keep them."""
    return bool(space_from_data(space_to_data(first)) == space_from_data(space_to_data(second)))
