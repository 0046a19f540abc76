"""Settles the values in a config that could mean two things, or refuses them by key."""

from collections.abc import Callable
from typing import Any

from dqnkit.errors import SettingError
from dqnkit.experiments.code import map_values
from dqnkit.settings import variables
from dqnkit.settings.yaml_io import Doubtful

# Left blank, these hold nothing, as when every line under them is a comment.
_CONTAINERS = {
    "agent", "train", "reference", "baselines", "env.kwargs", "env.wrappers", "env.preprocess",
    "env.reward", "eval_env", "eval_env.kwargs",
}  # fmt: skip


def settled(data: Any, check: Callable[[Any], object]) -> Any:
    """`data` with no `Doubtful` in it. `check` raises if a config is not valid.

    Our own settings have types, which decide: `no` is false, and `1.000` is 1.0 if a fraction would
    do. The arguments of a user's env or code have none, so there a doubt is an error.
    """
    dotted: dict[str, Doubtful] = {}

    def settle(path: str, value: Any, is_argument: bool) -> Any:
        if isinstance(value, str) and not is_argument and variables.names_in(value):
            raise SettingError(
                f"{path} cannot come from a variable, since it is saved with the run. Only the "
                "arguments of an env, or of your own code, can"
            )
        if not isinstance(value, Doubtful):
            return value
        if not value and path in _CONTAINERS:
            return None
        if is_argument or not value:
            raise SettingError(f"{path} {value.problem}")
        if value.is_dotted:
            dotted[path] = value
        return float(value) if value.is_dotted else str(value)

    result = map_values(data, settle)
    if dotted:
        check(result)
    for path, value in dotted.items():
        try:
            check(_with_fraction(result, path))
        except SettingError:
            raise SettingError(f"{path} {value.problem}") from None
    return result


def words_as_text(data: Any) -> Any:
    """For a config that dqnkit wrote, where `no` without quotes has always been text."""

    def trust(path: str, value: Any, is_argument: bool) -> Any:
        is_word = isinstance(value, Doubtful) and value and not value.is_dotted
        return str(value) if is_word else value

    return map_values(data, trust)


def _with_fraction(data: Any, at: str) -> Any:
    return map_values(data, lambda path, value, _: value - 1e-6 if path == at else value)
