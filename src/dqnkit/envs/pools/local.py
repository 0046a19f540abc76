"""Pools step several envs at once: in this process, or split among worker processes."""

import functools
from collections.abc import Sequence
from typing import Any, NoReturn, Protocol

import numpy as np

from dqnkit.envs.contract import old_api_faults
from dqnkit.envs.pools.runner import EnvRunner, EpisodeOptions
from dqnkit.envs.source import EnvSource
from dqnkit.errors import DqnkitError, EnvError
from dqnkit.kernels import Array
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import IDLE, StepBatch


class Pool(Protocol):
    batch: StepBatch
    live: int  # how many real transitions the next step makes

    def reset(self, seed: int | None) -> None:
        """Start an episode in every env. Env i gets `seed + i`."""

    def send(self, actions: Array) -> None:
        """Begin a step. Workers go on with it while the caller learns."""

    def receive(self) -> None:
        """Finish the step, and fill `batch`."""

    def get_state(self) -> Any: ...

    def set_state(self, state: Any, batch: dict[str, Array], seed: int) -> int:
        """Restore envs and `batch`. Those that cannot be restored start anew; gives how many."""

    def close(self) -> None: ...


class LocalPool:
    def __init__(
        self, envs: Sequence[Any], encoder: Encoder, actions: Actions, terms: EpisodeOptions
    ) -> None:
        self.batch = StepBatch(encoder, actions, len(envs))
        self.live = len(envs)
        self.lanes = [EnvRunner(env, self.batch, row, terms) for row, env in enumerate(envs)]
        self._chosen: list[int] = []

    def reset(self, seed: int | None) -> None:
        for lane in self.lanes:
            try:
                lane.start(None if seed is None else seed + lane.row)
            except (TypeError, ValueError, AttributeError) as error:
                _explain(error, lane.env)

    def send(self, actions: Array) -> None:
        self._chosen = actions.tolist()

    def receive(self) -> None:
        for lane in self.lanes:
            try:
                if (action := self._chosen[lane.row]) == IDLE:
                    self.batch.events[lane.row] = 0
                else:
                    lane.step(action)
            except (TypeError, ValueError, AttributeError) as error:
                _explain(error, lane.env)

    def get_state(self) -> Any:
        return [lane.get_state() for lane in self.lanes]

    def set_state(self, state: Any, batch: dict[str, Array], seed: int) -> int:
        failed = [
            lane
            for lane in self.lanes
            if not (
                isinstance(state, list)
                and lane.set_state(state[lane.row], batch["frames"][lane.row])
            )
        ]
        self.batch.set_state(batch)
        self.batch.events[:] = 0
        for lane in failed:
            lane.start(seed + lane.row)
        return len(failed)

    def close(self) -> None:
        for lane in self.lanes:
            lane.env.close()


class WorkerPool:
    """Gives each worker process a `LocalPool` with its share of the envs."""

    def __init__(
        self,
        source: EnvSource,
        encoder: Encoder,
        actions: Actions,
        terms: EpisodeOptions,
        size: int,
        workers: int,
    ) -> None:
        from dqnkit.processes.remote import Remote

        self.batch = StepBatch(encoder, actions, size)
        self.live = size
        shares = np.array_split(np.arange(size), min(workers, size))
        build = functools.partial(_Share, source, encoder, actions, terms)
        self._workers = [
            (slice(int(rows[0]), int(rows[-1]) + 1), Remote(functools.partial(build, len(rows))))
            for rows in shares
        ]

    def reset(self, seed: int | None) -> None:
        for rows, worker in self._workers:
            worker.send("run", "reset", None if seed is None else seed + rows.start)
        self.receive()

    def send(self, actions: Array) -> None:
        for rows, worker in self._workers:
            worker.send("run", "step", actions[rows].tolist())

    def receive(self) -> Any:
        results = []
        for rows, worker in self._workers:
            result, batch = worker.receive()
            self.batch.set_state(batch, rows)
            results.append(result)
        return results

    def get_state(self) -> Any:
        return [lane for _, worker in self._workers for lane in worker.call("get_state")]

    def set_state(self, state: Any, batch: dict[str, Array], seed: int) -> int:
        for rows, worker in self._workers:
            lanes = state[rows] if isinstance(state, list) else None
            share = {name: array[rows] for name, array in batch.items()}
            worker.send("run", "set_state", lanes, share, seed + rows.start)
        return int(sum(self.receive()))

    def close(self) -> None:
        for _, worker in self._workers:
            worker.close()


class _Share(LocalPool):
    def __init__(
        self,
        source: EnvSource,
        encoder: Encoder,
        actions: Actions,
        terms: EpisodeOptions,
        size: int,
    ) -> None:
        envs = [source.make() for _ in range(size)]
        super().__init__(envs, encoder, actions, terms)

    def step(self, actions: list[int]) -> None:
        self._chosen = actions
        self.receive()

    def run(self, method: str, *args: Any) -> tuple[Any, dict[str, Array]]:
        return getattr(self, method)(*args), self.batch.get_state()


def _explain(error: Exception, env: Any) -> NoReturn:
    """Raise `error`, or what lies behind it if the env follows the old Gym API."""
    if not isinstance(error, DqnkitError) and (faults := old_api_faults(env.unwrapped)):
        raise EnvError("the env follows the old Gym API: " + "; ".join(faults)) from error
    raise error
