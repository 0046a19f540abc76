"""Pools whose envs are shared among worker processes."""

import functools
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from dqnkit.envs.lifecycle.attributes import Numbers
from dqnkit.envs.lifecycle.isolation import own_randomness
from dqnkit.envs.lifecycle.training_env import TrainingEnv
from dqnkit.envs.pools.local import LocalPool, LocalTrainingPool
from dqnkit.envs.pools.pool import EpisodeOptions, Pool, PoolState
from dqnkit.envs.source import EnvSource
from dqnkit.errors import DqnkitError
from dqnkit.kernels import Array
from dqnkit.processes.remote import Remote
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import StepBatch

# What a checkpoint needs of the envs. It is fetched now and then, in case a worker hangs or dies.
_KEPT = ("numbers", "statistics")
KEEP_SECONDS = 10.0


class WorkerPool:
    """Steps one of each worker's pools: the one for training, or the one for an evaluation."""

    def __init__(self, workers: Sequence[tuple[slice, Remote]], batch: StepBatch, run: str) -> None:
        self.workers, self.batch, self._run = workers, batch, run
        self.live = len(batch.events)

    def reset(self, seed: int | None) -> None:
        self.batch.final_info.clear()
        for rows, worker in self.workers:
            worker.send(self._run, "reset", None if seed is None else seed + rows.start)
        self._gather()

    def send(self, actions: Array) -> None:
        for rows, worker in self.workers:
            worker.send(self._run, "step", actions[rows].tolist())

    def receive(self) -> None:
        self._gather()

    def observations(self) -> list[Any]:
        shares = [worker.call(self._run, "observations")[0] for _, worker in self.workers]
        return [obs for share in shares for obs in share]

    def _gather(self) -> list[Any]:
        results = []
        for rows, worker in self.workers:
            result, arrays, final_info = worker.receive()
            self.batch.set_state(arrays, rows)
            for row, numbers in final_info.items():
                self.batch.final_info[rows.start + row] = numbers
            results.append(result)
        return results


class WorkerTrainingPool(WorkerPool):
    def __init__(
        self,
        source: EnvSource,
        encoder: Encoder,
        actions: Actions,
        options: EpisodeOptions,
        size: int,
        workers: int,
        seed: int,
    ) -> None:
        build = functools.partial(_Worker, source, encoder, actions, options, seed)
        shares = [share.tolist() for share in np.array_split(range(size), min(workers, size))]
        remotes = [
            (slice(rows[0], rows[-1] + 1), Remote(functools.partial(build, rows)))
            for rows in shares
        ]
        super().__init__(remotes, StepBatch(encoder, actions, size), "train")
        self.encoder, self.has_episodes = encoder, False
        self._kept: dict[str, list[Numbers]] = {name: [{}] * size for name in _KEPT}
        self._keep_at, self._keep_every = 0.0, 0.01

    def receive(self) -> None:
        self._gather()
        if time.monotonic() > self._keep_at:
            self._keep()
            self._keep_every = min(2 * self._keep_every, KEEP_SECONDS)
            self._keep_at = time.monotonic() + self._keep_every

    def each(self, method: str, *args: Any) -> list[Any]:
        results = self._kept.get(method, [None] * self.live)
        for rows, worker in self.workers:
            if method not in _KEPT or worker.is_responsive():
                results[rows] = worker.call("train", "each", method, *args)[0]
        return list(results)

    @contextmanager
    def evaluation(
        self, size: int, options: EpisodeOptions, seed: int, statistics: Numbers
    ) -> Iterator[Pool]:
        shares = [
            (slice(rows.start, min(rows.stop, size)), worker)
            for rows, worker in self.workers
            if rows.start < size
        ]
        for rows, worker in shares:
            arguments = (rows.stop - rows.start, options, seed + rows.start, statistics)
            worker.send("open_evaluation", *arguments)
        had_episodes, self.has_episodes = self.has_episodes, False  # until all have answered
        are_lent = [worker.receive() for _, worker in shares]
        self.has_episodes = had_episodes and not any(are_lent)
        yield WorkerPool(shares, StepBatch(self.encoder, self.batch.actions, size), "evaluate")

    def get_state(self) -> Any:
        return [env for _, worker in self.workers for env in worker.call("train", "get_state")[0]]

    def set_state(self, state: PoolState, seed: int) -> int:
        numbers, batch, envs = state["numbers"], state["batch"], state["envs"]
        for rows, worker in self.workers:
            share = PoolState(
                numbers=numbers and numbers[rows],
                batch=batch and {name: array[rows] for name, array in batch.items()},
                envs=envs[rows] if isinstance(envs, list) else None,
            )
            worker.send("train", "set_state", share, seed + rows.start)
        cut = int(sum(self._gather()))
        self._keep()
        return cut

    def close(self) -> None:
        with suppress(DqnkitError):  # a worker has died, or its env was never made
            self._keep()
        for _, worker in self.workers:
            worker.close()

    def _keep(self) -> None:
        for name in _KEPT:
            self.each(name)


class _Worker:
    """The side of a worker process."""

    def __init__(
        self,
        source: EnvSource,
        encoder: Encoder,
        actions: Actions,
        options: EpisodeOptions,
        seed: int,
        rows: list[int],
    ) -> None:
        envs = [TrainingEnv(source.make_another(row, seed), source) for row in rows]
        self._training = LocalTrainingPool(envs, encoder, actions, options)
        self._evaluation: LocalPool | None = None
        self._open = ExitStack()

    def train(self, method: str, *args: Any) -> tuple[Any, ...]:
        if self._evaluation:  # it ends here, so that the parent never waits to end it
            self._close_evaluation()
        return _answer(self._training, method, args)

    def evaluate(self, method: str, *args: Any) -> tuple[Any, ...]:
        assert self._evaluation
        return _answer(self._evaluation, method, args)

    def open_evaluation(
        self, size: int, options: EpisodeOptions, seed: int, statistics: Numbers
    ) -> bool:
        """Whether it plays a training env itself."""
        self._close_evaluation()
        self._training.has_episodes = True
        with ExitStack() as stack:
            stack.enter_context(own_randomness(seed))
            pool = self._training.evaluation(size, options, seed, statistics)
            self._evaluation, self._open = stack.enter_context(pool), stack.pop_all()
        return not self._training.has_episodes

    def close(self) -> None:
        self._close_evaluation()
        self._training.close()

    def _close_evaluation(self) -> None:
        self._evaluation = None
        self._open.close()


def _answer(pool: LocalPool, method: str, args: tuple[Any, ...]) -> tuple[Any, ...]:
    result, batch = getattr(pool, method)(*args), pool.batch
    final_info, batch.final_info = batch.final_info, {}
    return result, batch.get_state(), final_info
