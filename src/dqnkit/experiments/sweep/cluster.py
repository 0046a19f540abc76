"""Workers on Ray: an actor for each run, placed by the cores and the memory that it needs."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from dqnkit.errors import SettingError, require
from dqnkit.experiments.sweep.runner import Runner
from dqnkit.experiments.sweep.workers import Call, Lost, Stopped

POLL_SECONDS = 0.5
CONNECT_SECONDS = 10


@contextmanager
def loopback_only() -> Iterator[None]:
    """A Ray that is started in this block talks to this machine alone.

    Ray has no option for leaving out its API server. With the dashboard off, that holds only the
    usage module, which asks the clouds' metadata addresses where it is, even when it is off.
    """
    require("ray", "ray")
    variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        patch.dict(os.environ, variables),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


class RayWorkers:
    """On the Ray that the program has joined already, the one at `address`, or a private one."""

    share_disk = False

    def __init__(self, address: str | None, cpus: int, gpus: float, stop: threading.Event) -> None:
        self._ray = ray = require("ray", "ray")
        self.cpus, self.gpus, self.stop = cpus, gpus, stop
        with ExitStack() as stack:
            if not ray.is_initialized():
                stack.callback(ray.shutdown)
                self._join(address)
            resources = ray.cluster_resources()
            if gpus > resources.get("GPU", 0) or cpus > max(resources.get("CPU", 0), 1):
                raise SettingError("the Ray cluster has fewer --cpus or --gpus than a run asks for")
            self.slots = max(int(resources.get("CPU", 0)) // cpus, 1)
            self._actor = ray.remote(Runner)
            self.close = stack.pop_all().close

    @contextmanager
    def lease(self, memory: int) -> Iterator[Call]:
        ray = self._ray
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        largest = max((node.get("memory", 0) for node in nodes if "CPU" in node), default=memory)
        actor = self._actor.options(  # alone on a node, a run is its own judge of what fits
            num_cpus=self.cpus, num_gpus=self.gpus, memory=int(min(memory, largest))
        ).remote(self.cpus)

        def call(*args: Any) -> Any:
            return ray.get(actor.call.remote(*args))

        try:
            placed = actor.call.remote("close")
            while not ray.wait([placed], timeout=POLL_SECONDS)[0]:
                if self.stop.is_set():
                    raise Stopped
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

    def _join(self, address: str | None) -> None:
        if address is None or address == "local":
            with loopback_only():
                self._ray.init("local", include_dashboard=False, logging_level=logging.ERROR)
            return
        try:
            place = urlsplit(address if "//" in address else f"//{address}")
            if place.hostname and place.port:  # Ray itself would keep trying for many minutes
                socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
            self._ray.init(address, logging_level=logging.ERROR)
        except (OSError, ValueError) as error:
            raise SettingError(f"no Ray cluster answers at {address}: {error}") from error
