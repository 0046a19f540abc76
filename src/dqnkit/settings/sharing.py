"""What a file that is meant for sharing leaves out: text that may be a secret, and local paths."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym

from dqnkit.settings import opponents
from dqnkit.settings.describe import USER_CODE

_PUBLIC_PACKAGES = ("gymnasium", "ale_py", "dqnkit")  # their envs take names of maps and modes


def shareable(settings: dict[str, Any]) -> dict[str, Any]:
    """An agent's described settings. What is left out is marked as its author's to supply."""
    kwargs = settings["env_kwargs"]
    hidden = {name: {USER_CODE: "hidden"} for name in private_arguments(settings["env"], kwargs)}
    players = {
        name: opponents.with_paths(settings[name], lambda path: {USER_CODE: "hidden"})
        for name in opponents.SETTINGS
        if name in settings
    }
    local = dict.fromkeys(settings.keys() & {"start_from", "ray"})
    return settings | players | local | {"env_kwargs": kwargs and kwargs | hidden}


def private_arguments(env: object, kwargs: Mapping[str, Any] | None) -> list[str]:
    """The names of those that hold any text; for a well-known env, of those that hold a path."""
    is_public = _is_public(env)
    return [
        name
        for name, value in (kwargs or {}).items()
        if any(not is_public or {"/", "\\"} & {*text} for text in texts_in(value))
    ]


def texts_in(value: object) -> Iterator[str]:
    """At any depth, and in keys too."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from texts_in(item)


def _is_public(env: object) -> bool:
    if not isinstance(env, str):
        return False
    module, _, name = env.rpartition(":")
    if not (spec := gym.registry.get(name)):  # ALE registers its games only once it is imported
        return name.startswith("ALE/") and module in ("", "ale_py")
    entry = spec.entry_point or spec.vector_entry_point
    source = entry if isinstance(entry, str) else getattr(entry, "__module__", "")
    return source.replace(":", ".").partition(".")[0] in _PUBLIC_PACKAGES
