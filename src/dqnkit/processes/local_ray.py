"""Keeps a Ray that dqnkit starts from talking to other machines.

It uses Ray's private names, since Ray has no option for either need:

- It listens on the machine's network address, and turns `127.0.0.1` back into that, unless a
  variable was set before it was imported.
- It always starts its API server. With the dashboard off, that holds only the usage module, which
  asks the clouds' metadata addresses where it is, even when usage statistics are off.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dqnkit.errors import SettingError, require

_VARIABLES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def loopback_only() -> Iterator[None]:
    """For the block in which Ray is started. A Ray that lacks these names is not started at all."""
    ray = require("ray", "ray")
    try:
        changes = [
            (ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
            (ray._private.node.Node, "start_api_server", lambda *_, **__: None),
        ]
        originals = [getattr(owner, name) for owner, name, _ in changes]
    except AttributeError as error:
        raise SettingError(
            f"Ray {ray.__version__} cannot be kept to this machine: start Ray yourself, and pass "
            "its address"
        ) from error
    with ExitStack() as undo:
        for (owner, name, value), original in zip(changes, originals, strict=True):
            undo.callback(setattr, owner, name, original)
            setattr(owner, name, value)
        undo.callback(os.environ.update, {k: os.environ[k] for k in _VARIABLES if k in os.environ})
        for name, text in _VARIABLES.items():  # for Ray's own processes
            undo.callback(os.environ.pop, name, None)
            os.environ[name] = text
        yield
