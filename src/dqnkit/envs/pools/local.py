"""Pools of envs in this process."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

from dqnkit.envs.contract import old_api_faults
from dqnkit.envs.lifecycle.attributes import Numbers
from dqnkit.envs.lifecycle.copying import is_self_contained, loses_episode
from dqnkit.envs.lifecycle.training_env import TrainingEnv
from dqnkit.envs.pools.pool import EpisodeOptions, PoolState
from dqnkit.envs.pools.resuming import ResumingRunner
from dqnkit.envs.pools.runner import EnvRunner
from dqnkit.errors import DqnkitError, EnvError
from dqnkit.kernels import Array
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import IDLE, StepBatch


class LocalPool:
    def __init__(
        self, envs: Sequence[Any], encoder: Encoder, actions: Actions, options: EpisodeOptions
    ) -> None:
        self.batch = StepBatch(encoder, actions, len(envs))
        self.live = len(envs)
        self.runners: Sequence[EnvRunner] = [
            EnvRunner(env, self.batch, row, options) for row, env in enumerate(envs)
        ]
        self._chosen: list[int] = []

    def reset(self, seed: int | None) -> None:
        self.batch.final_info.clear()
        for runner in self.runners:
            try:
                runner.start(None if seed is None else seed + runner.row)
            except (TypeError, ValueError, AttributeError) as error:
                _explain(error, runner.env)

    def send(self, actions: Array) -> None:
        self._chosen = actions.tolist()

    def receive(self) -> None:
        for runner in self.runners:
            try:
                if (action := self._chosen[runner.row]) == IDLE:
                    self.batch.events[runner.row] = 0
                else:
                    runner.step(action)
            except (TypeError, ValueError, AttributeError) as error:
                _explain(error, runner.env)

    def step(self, actions: list[int]) -> None:
        self._chosen = actions
        self.receive()

    def observations(self) -> list[Any]:
        return [runner.obs for runner in self.runners]


class LocalTrainingPool(LocalPool):
    runners: Sequence[ResumingRunner]

    def __init__(
        self,
        envs: Sequence[TrainingEnv],
        encoder: Encoder,
        actions: Actions,
        options: EpisodeOptions,
    ) -> None:
        super().__init__([each.env for each in envs], encoder, actions, options)
        self.envs, self.encoder, self.options = envs, encoder, options
        self.has_episodes = False
        self._make_runners()

    def each(self, method: str, *args: Any) -> list[Any]:
        return [getattr(env, method)(*args) for env in self.envs]

    @contextmanager
    def evaluation(
        self, size: int, options: EpisodeOptions, seed: int, statistics: Numbers
    ) -> Iterator[LocalPool]:
        with ExitStack() as stack:
            envs = []
            for row, each in enumerate(self.envs[:size]):
                envs.append(stack.enter_context(each.for_evaluation(seed + row, statistics)))
                self.has_episodes &= envs[-1] is not each.env
            yield LocalPool(envs, self.encoder, self.batch.actions, options)

    def get_state(self) -> Any:
        return [runner.get_state() for runner in self.runners]

    def set_state(self, state: PoolState, seed: int) -> int:
        saved, batch, failed = state["envs"], state["batch"], []
        for row, runner in enumerate(self.runners):
            numbers = state["numbers"][row] if state["numbers"] else {}
            episode = saved[row] if isinstance(saved, list) else None
            if not (batch and episode and runner.set_state(episode, batch["frames"][row], numbers)):
                failed.append(runner)
                if numbers and is_self_contained(runner.env):
                    runner.start(seed + row)  # a first reset may build what the numbers describe
            runner.owner.set_numbers(numbers)
        if batch:
            self.batch.set_state(batch)
            self.batch.events[:] = 0
            self.batch.final_info.clear()
            for runner in failed:
                runner.start(seed + runner.row)
        return len(failed)

    def close(self) -> None:
        self.each("close")

    def __getstate__(self) -> dict[str, Any]:
        """A copy gets new runners. They take over, or go back to, each open episode."""
        state = vars(self) | {"runners": [each.progress() for each in self.runners]}
        if self.has_episodes and loses_episode(self.envs[0].env):
            batch = {name: array.copy() for name, array in self.batch.get_state().items()}
            state["saved"] = PoolState(
                numbers=self.each("numbers"), batch=batch, envs=self.get_state()
            )
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = state.pop("saved", None)
        vars(self).update(state)
        self._make_runners()
        for runner, progress in zip(self.runners, state["runners"], strict=True):
            vars(runner).update(progress)
        if saved:
            self.has_episodes = self.set_state(saved, 0) == 0

    def _make_runners(self) -> None:
        self.runners = [
            ResumingRunner(env, self.batch, row, self.options) for row, env in enumerate(self.envs)
        ]


def _explain(error: Exception, env: Any) -> NoReturn:
    """Raise `error`, or what lies behind it if the env follows the old Gym API."""
    if not isinstance(error, DqnkitError) and (faults := old_api_faults(env.unwrapped)):
        raise EnvError("the env follows the old Gym API: " + "; ".join(faults)) from error
    raise error
