"""The learner's hold on its actors: it sends them orders, and takes their chunks in turn."""

import logging
import os
import sys
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import dqnkit
from dqnkit.envs.lifecycle.code import is_users
from dqnkit.errors import EnvError, SettingError, require
from dqnkit.processes.cluster import joined
from dqnkit.processes.memory import available_memory
from dqnkit.processes.shipping import Shipment
from dqnkit.training.actors.chunks import Chunk, Order, pickled
from dqnkit.training.actors.remote import Recipe, RemoteActor
from dqnkit.training.actors.settings import ActorSettings

log = logging.getLogger("dqnkit")
Reference: TypeAlias = object  # Ray's, to a value that may not be there yet
OPEN_ORDERS = 2  # of each actor: it plays one while the chunk of the other waits
FAILURES = 5  # of one actor in a row end the run. A row ends with an episode, or with ...
SOUND_STEPS = 1000  # ... this many steps
ACTOR_BYTES = 230 * 2**20  # Python, torch and numba, less what processes share
CLOSE_SECONDS, SILENT_SECONDS = 10.0, 120.0


@dataclass
class Member:
    """What the learner knows of one actor."""

    index: int
    handle: Any = None
    answers: deque[Reference] = field(default_factory=deque)
    life: int | None = None  # None until it has answered
    expected: tuple[int, int] | None = None  # the chain and the number of its next chunk
    must_reset: bool = False
    failures: int = 0
    sound_steps: int = 0


class Fleet:
    """An actor plays only what it is ordered to, so no queue can grow.

    `brief(index)` gives the arguments of an actor's next `play`.
    """

    def __init__(
        self,
        settings: ActorSettings,
        recipe: Recipe,
        brief: Callable[[int], tuple[Order, Reference, Reference]],
    ) -> None:
        self.ray, self.settings, self.brief = require("ray", "ray"), settings, brief
        packed = pickled(recipe)
        with ExitStack() as stack:
            address = settings.ray if isinstance(settings.ray, str) else None
            is_private = stack.enter_context(joined(address))
            if is_private:
                self._require_room()
            self._shipment = None if is_private else Shipment(_users_code())
            self._recipe = self.ray.put(packed)
            self._leave = stack.pop_all().close
        self.members = [Member(index) for index in range(settings.actors)]
        self._ready: deque[Member] = deque()
        self._warn_at = time.monotonic() + SILENT_SECONDS

    def take(self, timeout: float) -> tuple[int, Chunk] | None:
        """An actor's index and its next chunk, which begins with a reset or follows its last."""
        if not self._ready:
            self._wait(timeout)
        if not self._ready:
            return None
        member = self._ready.popleft()
        chunk = self._answer(member)
        self._order(member)
        return chunk and (member.index, chunk)

    def close(self) -> None:
        try:
            if self.ray.is_initialized():  # the program may have ended its own Ray
                closing = [each.handle.close.remote() for each in self.members if each.life]
                self.ray.wait(closing, num_returns=len(closing) or 1, timeout=CLOSE_SECONDS)
                for member in self.members:
                    self._dismiss(member)
        finally:
            self._leave()

    def _wait(self, timeout: float) -> None:
        """Line up every actor that has answered, so that none is passed over."""
        self._hire([member for member in self.members if member.handle is None])
        oldest = {member.answers[0]: member for member in self.members}
        ready = self.ray.wait([*oldest], num_returns=len(oldest), timeout=0)[0]
        self._ready.extend(
            map(oldest.__getitem__, ready or self.ray.wait([*oldest], timeout=timeout)[0])
        )
        if self._ready:
            self._warn_at = time.monotonic() + SILENT_SECONDS
        elif time.monotonic() > self._warn_at:
            self._warn_at = time.monotonic() + SILENT_SECONDS
            log.warning("no actor has answered for a while: does the env hang, or is Ray full?")

    def _hire(self, members: list[Member]) -> None:
        if not members:
            return
        if self._shipment:
            runtime_env: dict[str, object] = {"py_modules": self._shipment.upload()}
        else:
            runtime_env = {"env_vars": {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}}
        # Ray restarts an actor that has died, on any node, and sends it its open orders again.
        kind = self.ray.remote(
            num_cpus=self.settings.actor_cpus, scheduling_strategy="SPREAD", max_restarts=-1,
            max_task_retries=1, runtime_env=runtime_env, enable_task_events=False,
        )(RemoteActor)  # fmt: skip
        for member in members:
            member.handle = kind.remote(member.index)
            self._order(member)

    def _dismiss(self, member: Member) -> None:
        if member.handle is not None:
            self.ray.kill(member.handle)
        member.handle = member.life = None
        member.answers.clear()

    def _order(self, member: Member) -> None:
        while member.handle is not None and len(member.answers) < OPEN_ORDERS:
            order, *shared = self.brief(member.index)
            order, member.must_reset = order._replace(resets=member.must_reset), False
            member.answers.append(member.handle.play.remote(self._recipe, order, *shared))

    def _answer(self, member: Member) -> Chunk | None:
        expected, member.expected = member.expected, None
        try:
            chunk: Chunk = self.ray.get(member.answers.popleft())
        except self.ray.exceptions.RayTaskError as error:  # the actor makes its envs anew
            cause = error.cause
            cause.add_note(f"In actor {member.index}: {error.traceback_str}")
            self._count_failure(member, cause)
            return None
        except self.ray.exceptions.RayError as error:  # Ray has given up on it
            self._dismiss(member)
            self._count_failure(member, EnvError(f"an actor's process was lost: {error}"))
            return None
        life, member.life = member.life, chunk.life
        if life not in (None, chunk.life):
            self._count_failure(member, EnvError("an actor's process died, and Ray restarted it"))
        if chunk.number and (chunk.chain, chunk.number) != expected:
            member.must_reset = True
            return None
        member.expected = chunk.chain, chunk.number + 1
        member.sound_steps += chunk.length
        if chunk.endings or member.sound_steps >= SOUND_STEPS:
            member.failures = 0
        return chunk

    def _count_failure(self, member: Member, error: Exception) -> None:
        member.failures, member.sound_steps = member.failures + 1, 0
        if member.failures >= FAILURES:
            raise error from None
        first_line = str(error).partition("\n")[0]
        log.warning(
            "actor %d starts new episodes, after %s: %s",
            member.index, type(error).__name__, first_line,
        )  # fmt: skip

    def _require_room(self) -> None:
        """This machine's Ray cannot grow."""
        actors, cores = self.settings.actors, self.ray.cluster_resources()["CPU"]
        if actors * self.settings.actor_cpus > cores:
            raise SettingError(f"actors × actor_cpus is more than this machine's {cores:g} cores")
        if actors > (most := available_memory() // ACTOR_BYTES):
            raise SettingError(f"actors is {actors}, but this machine has the memory for {most}")


def _users_code() -> dict[Path, list[Path]]:
    """The files of the user's own modules that are loaded, by the folder they are imported from."""
    found, ours = defaultdict(list), Path(dqnkit.__file__).parent
    for name, module in list(sys.modules.items()):
        file = Path((isinstance(module, ModuleType) and vars(module).get("__file__")) or "")
        if (
            file.suffix == ".py"
            and file.is_file()
            and is_users(module)
            and ours not in file.parents
        ):
            name = getattr(module.__spec__, "name", name)  # `python -m` renames a module
            depth = name.count(".") + (file.stem == "__init__")
            if depth < len(file.resolve().parents):
                found[file.resolve().parents[depth]].append(file.resolve())
    return found
