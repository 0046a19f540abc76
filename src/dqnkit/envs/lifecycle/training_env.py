"""One env that training plays, and the env that stands for it in an evaluation."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from dqnkit.envs.layers import UNWRAPPED, innermost
from dqnkit.envs.lifecycle import attributes, code, statistics
from dqnkit.envs.lifecycle.attributes import Baseline, Change, Numbers
from dqnkit.envs.lifecycle.copying import (
    NotCopyable,
    Portable,
    copy_env,
    is_rebuilt,
    is_self_contained,
)
from dqnkit.envs.lifecycle.isolation import log_paths, make_beside, own_generators, stop_recording
from dqnkit.envs.source import EnvSource

log = logging.getLogger("dqnkit")


class TrainingEnv:
    """It lives where the env does, which may be in a worker. `env` may be a `VectorEnv`."""

    def __init__(self, env: Any, source: EnvSource) -> None:
        self.env, self.source = env, source
        self.baseline = Baseline(env)
        self._assigned: dict[str, Any] = {}
        self._spare: Any = None  # a second env from the factory, kept since it may be slow to make
        self._is_only = False  # no second env can be had
        self._skips_copy = False

    def numbers(self) -> Numbers:
        """The numeric attributes that have changed since the env was made."""
        return {} if self.source.is_stock else self.baseline.state(self.env)

    def set_numbers(self, numbers: Numbers) -> None:
        if UNWRAPPED in numbers and not is_self_contained(self.env):  # one may be a handle
            numbers = {name: each for name, each in numbers.items() if name != UNWRAPPED}
        self.baseline.restore(self.env, numbers)

    def statistics(self) -> Numbers:
        return statistics.statistics_of(self.env, self.baseline)

    def set_statistics(self, saved: Numbers) -> None:
        statistics.set_statistics(self.env, saved)

    def keep_for_scoring(self, saved: Numbers) -> None:
        """Nothing will train on it, so evaluations need no second env."""
        self.env, self._is_only = statistics.with_statistics(self.env, saved), True

    def log_paths(self) -> list[str]:
        return log_paths(self.env)

    def set_attr(self, name: str, value: Any) -> None:
        for env in (self.env, self._spare):
            if env is not None:
                attributes.set_attr(env, name, value)
        self._assigned[name] = value

    def follow(self, changes: Sequence[Change]) -> bool:
        """Set what the user set on the instance. False if that has spoilt the open episode."""
        agreed = [change.apply(self.env) for change in changes]
        return all(agreed)

    @contextmanager
    def for_evaluation(self, seed: int, saved: Numbers) -> Iterator[Any]:
        """A copy of the env as it is now; or else another from its factory; or else itself.

        Its wrappers have the `saved` statistics, frozen.
        """
        twin = self._copy(seed)
        env = twin if twin is not None else self._from_factory()
        own = self.statistics() if env is None else None
        if env is None:
            env = self.env
        try:
            statistics.set_statistics(env, saved)
            with statistics.frozen(env), own_generators(env, seed):
                yield env
        except Exception:
            if env is self._spare:  # it may be broken
                with suppress(Exception):
                    self._close_spare()
            raise
        finally:
            if own is not None:
                self.set_statistics(own)
            if twin is not None and _holds_its_own(twin.unwrapped):
                twin.close()

    def skip_next_copy(self) -> bool:
        """Have the next evaluation use the factory. False if it would do no other."""
        self._skips_copy = not (self.source.is_instance or self.source.is_stock or self._is_only)
        return self._skips_copy

    def close(self) -> None:
        try:
            self._close_spare()
        finally:
            self.env.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"env": Portable(self.env), "_spare": None}

    def _copy(self, seed: int) -> Any:
        skips, self._skips_copy = self._skips_copy, False
        if not (self.source.is_stock or self._is_only or skips):
            with suppress(NotCopyable):
                return copy_env(self.env, seed, muted=True)
        return None

    def _from_factory(self) -> Any:
        if self._spare is None and not self._is_only:
            try:
                self._spare = self._make_spare()
            except Exception as error:
                self._is_only = True
                log.warning(
                    "evaluations play the training env itself, and cut its open episode, since "
                    "there is no second env (%s)",
                    error.__cause__ if isinstance(error, NotCopyable) else error,
                )
        return self._spare

    def _make_spare(self) -> Any:
        env = make_beside(self.source.make, self.log_paths())
        if innermost(env) is innermost(self.env):
            raise NotCopyable from ValueError("the factory gave the same env twice")
        stop_recording(env)
        for name, value in self._assigned.items():
            attributes.set_attr(env, name, value)
        return env

    def _close_spare(self) -> None:
        spare, self._spare = self._spare, None
        if spare is not None:
            spare.close()


def _holds_its_own(unwrapped: Any) -> bool:
    """Whether a copy must be closed. Others are not, since they may share the env's window."""
    is_ours = code.package(unwrapped) == "dqnkit"
    return is_rebuilt(unwrapped) and (is_ours or code.reaches_outside(unwrapped))
