"""Workers on Ray: an actor for each run, placed by the cores and the memory that it needs."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from dqnkit.errors import SettingError, require
from dqnkit.experiments.sweep.runner import Runner
from dqnkit.experiments.sweep.workers import POLL_SECONDS, Call, Lost, NoRoom, Stopped
from dqnkit.processes.cluster import joined
from dqnkit.processes.shipping import Shipment

log = logging.getLogger("dqnkit")
GROW_SECONDS = 600  # for an autoscaler to add a node. Ray does not say whether there is one


class RayWorkers:
    """On the Ray that the program has joined already, the one at `address`, or a private one."""

    share_disk = False

    def __init__(self, address: str | None, cpus: int, gpus: float, stop: threading.Event) -> None:
        self._ray = ray = require("ray", "ray")
        self.cpus, self.gpus, self.stop = cpus, gpus, stop
        self._no_room = f"no Ray node has the {cpus} --cpus and {gpus:g} --gpus that a run asks for"
        with ExitStack() as stack:
            is_private = stack.enter_context(joined(address))
            if not (nodes := self._fitting_nodes()):
                if is_private:
                    raise SettingError(self._no_room)
                log.warning("%s: waiting up to %d s for one to join", self._no_room, GROW_SECONDS)
            self.slots = max(sum(map(self._runs_on, nodes)), 1)
            self._actor = ray.remote(Runner)
            self.close = stack.pop_all().close

    @contextmanager
    def lease(self, memory: int, code: Iterable[Path] = ()) -> Iterator[Call]:
        ray = self._ray
        runtime_env = {
            "py_modules": Shipment(dict.fromkeys(code, ())).upload(),
            # Ray shows every GPU to an actor that asks for none.
            "env_vars": {} if self.gpus else {"CUDA_VISIBLE_DEVICES": ""},
        }
        largest = max((node.get("memory", 0) for node in self._fitting_nodes()), default=0)
        actor = self._actor.options(
            num_cpus=self.cpus,
            num_gpus=self.gpus,
            memory=int(min(memory, largest)),  # alone on a node, a run judges what fits
            runtime_env=runtime_env,
        ).remote(self.cpus)

        def call(*args: Any) -> Any:
            return ray.get(actor.call.remote(*args))

        try:
            self._await_placement(actor.call.remote("close"))
            try:
                yield call
            finally:
                with suppress(ray.exceptions.RayError):
                    call("close")
        except ray.exceptions.RayError as error:
            raise Lost(f"Ray worker was lost ({type(error).__name__})") from None
        finally:
            if ray.is_initialized():
                ray.kill(actor)

    def _await_placement(self, answer: object) -> None:
        """The waiting actor is what makes an autoscaler add a node."""
        fitted_at = time.monotonic()
        while not self._ray.wait([answer], timeout=POLL_SECONDS)[0]:
            if self.stop.is_set():
                raise Stopped
            if self._fitting_nodes():  # only busy
                fitted_at = time.monotonic()
            elif time.monotonic() - fitted_at > GROW_SECONDS:
                raise NoRoom(f"{self._no_room}, and none has joined in {GROW_SECONDS} s")

    def _fitting_nodes(self) -> list[dict[str, float]]:
        """The resources of each node that is large enough. A run cannot be split over several."""
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        return [node for node in nodes if self._runs_on(node)]

    def _runs_on(self, node: dict[str, float]) -> int:
        runs, gpus = int(node.get("CPU", 0) // self.cpus), node.get("GPU", 0)
        if self.gpus >= 1:
            return min(runs, int(gpus // self.gpus))
        return min(runs, int(gpus) * int(1 / self.gpus)) if self.gpus else runs
