"""Joins a Ray cluster, or starts one on this machine, for sweeps and for actors."""

import logging
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from urllib.parse import urlsplit

from dqnkit.errors import DqnkitError, SettingError, require
from dqnkit.processes.local_ray import loopback_only

CONNECT_SECONDS = 10
LOCAL = "local"  # Ray's word for a new Ray on this machine
_held: list[str] = []  # the address that dqnkit has joined, once for each of its users


@contextmanager
def joined(address: str | None) -> Iterator[bool]:
    """Be on the Ray that the program has joined itself, the one at `address`, or a private one.

    Gives whether it is a private one. The last to leave ends what dqnkit began.
    """
    ray, address = require("ray", "ray"), address or LOCAL
    if not ray.is_initialized():
        _join(ray, address)
    elif not _held:
        yield False
        return
    elif address != _held[0]:
        raise SettingError(
            f"ray is {address}, but a program can be on only one Ray, and this one is on "
            f"{_held[0]}: close the agent that uses it"
        )
    _held.append(address)
    try:
        yield address == LOCAL
    finally:
        _held.remove(address)
        if not _held:
            ray.shutdown()


def is_elsewhere(address: object) -> bool:
    """Whether it may name another machine. A cluster can run code in whoever joins it."""
    if not isinstance(address, str) or address in (LOCAL, "auto"):
        return False
    host, _, port = address.rpartition(":")
    return not (host in ("127.0.0.1", "localhost") and port.isdigit())


def _join(ray: ModuleType, address: str) -> None:
    with _keeping_sigterm():
        if address == LOCAL:
            with loopback_only():
                try:
                    ray.init(LOCAL, include_dashboard=False, logging_level=logging.ERROR)
                except Exception as error:  # a bare one, if the machine is too busy
                    raise DqnkitError(f"Ray did not start on this machine: {error}") from error
            return
        try:
            place = urlsplit(address if "//" in address else f"//{address}")
            if place.hostname and place.port:  # Ray itself would keep trying for many minutes
                socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
            ray.init(address, logging_level=logging.ERROR)
        except (OSError, ValueError) as error:
            raise SettingError(f"no Ray cluster answers at {address}: {error}") from error


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """`ray.init` installs a handler that exits at once, in the middle of a step."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
