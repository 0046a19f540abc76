"""The running statistics of wrappers such as `NormalizeObservation`, on which a policy depends."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv
from gymnasium.wrappers.utils import RunningMeanStd

from dqnkit.envs.layers import UNWRAPPED, is_library, named_layers
from dqnkit.envs.lifecycle.attributes import (
    FIELDS,
    Baseline,
    Numbers,
    is_running_mean,
    plain,
    restore_fields,
)
from dqnkit.errors import EnvError

NORMALIZER = "NormalizeObservation"
_SWITCH = "update_running_mean"  # Gymnasium's name


def statistics_of(env: Any, baseline: Baseline) -> Numbers:
    """Running means, and what has changed in a user's wrapper that keeps statistics.

    Of the envs in a vector env, the first's.
    """
    found: Numbers = {}
    for name, wrapper in _wrappers(env):
        numbers = {
            key: plain(value) for key, value in vars(wrapper).items() if is_running_mean(value)
        }
        if not is_library(wrapper) and (numbers or _keeps_statistics(wrapper)):
            numbers |= baseline.changed(env, name)
        if numbers:
            found.setdefault(name.rpartition("/")[2], numbers)
    if _normalizes_remotely(env):
        found[NORMALIZER] = {"obs_rms": plain(env.unwrapped.get_attr("obs_rms")[0])}
    return found


def set_statistics(env: Any, statistics: Numbers) -> None:
    for name, wrapper in _wrappers(env):
        restore_fields(wrapper, statistics.get(name.rpartition("/")[2], {}))
    if NORMALIZER in statistics and _normalizes_remotely(env):
        running = RunningMeanStd()
        restore_fields(running, statistics[NORMALIZER]["obs_rms"][FIELDS])
        env.unwrapped.set_attr("obs_rms", running)


def with_statistics(env: Any, statistics: Numbers) -> Any:
    """`env` with training's statistics. If it lacks a `NormalizeObservation`, it gets one."""
    names = {name.rpartition("/")[2] for name, _ in _wrappers(env)}
    if NORMALIZER in statistics.keys() - names and not _normalizes_remotely(env):
        is_vector = isinstance(env, VectorEnv)
        space = env.single_observation_space if is_vector else env.observation_space
        if (shape := np.shape(statistics[NORMALIZER]["obs_rms"][FIELDS]["mean"])) != space.shape:
            raise EnvError(
                f"the policy was trained on normalised observations of shape {shape}, and this "
                f"env gives {space}: wrap it as the training env was"
            )
        env = (gym.wrappers.vector if is_vector else gym.wrappers).NormalizeObservation(env)
    set_statistics(env, statistics)
    return env


def freeze(env: Any, is_frozen: bool = True) -> None:
    """Stop every running mean from following the data, or let it go on."""
    for _, wrapper in _wrappers(env):
        if hasattr(wrapper, _SWITCH):
            setattr(wrapper, _SWITCH, not is_frozen)
            continue
        for running in filter(is_running_mean, vars(wrapper).values()):
            if is_frozen:
                vars(running)["update"] = _ignore
            else:
                vars(running).pop("update", None)
    if _normalizes_remotely(env):
        env.unwrapped.set_attr(_SWITCH, not is_frozen)


@contextmanager
def frozen(env: Any) -> Iterator[None]:
    """Freeze an env that is only borrowed. What the user has frozen stays so."""
    switches = [
        (each, getattr(each, _SWITCH)) for _, each in _wrappers(env) if hasattr(each, _SWITCH)
    ]
    freeze(env)
    try:
        yield
    finally:
        freeze(env, False)
        for wrapper, was_on in switches:
            setattr(wrapper, _SWITCH, was_on)


def _ignore(*_: object, **__: object) -> None:
    pass


def _wrappers(env: Any) -> list[tuple[str, Any]]:
    return [each for each in named_layers(env).items() if each[0].rpartition("/")[2] != UNWRAPPED]


def _keeps_statistics(wrapper: object) -> bool:
    return isinstance(wrapper, gym.ObservationWrapper) or any(
        "mean" in key for key in vars(wrapper)
    )


def _normalizes_remotely(env: Any) -> bool:
    unwrapped = env.unwrapped
    return isinstance(unwrapped, AsyncVectorEnv) and all(
        unwrapped.call("has_wrapper_attr", "obs_rms")
    )
