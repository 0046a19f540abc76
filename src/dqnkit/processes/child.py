"""A child process that cannot outlive its parent."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

# It waits for a byte from the parent, or for its death, however it dies. It is a process of its own
# because a thread in the child would never run while native code hangs with the GIL held.
_GUARD = """
import contextlib, os, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.buffer.read(1)
with contextlib.suppress(OSError):
    getattr(os, "killpg", os.kill)(int(sys.argv[1]), 9)
"""

# A process group of its own keeps the terminal's Ctrl+C away, and lets the guard end grandchildren.
_OWN_GROUP: dict[str, Any]
if sys.platform == "win32":
    _OWN_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    _OWN_GROUP = {"start_new_session": True}


class ChildProcess:
    """Runs a command, with `subprocess.Popen`'s options, until `stop` or the parent's death."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._owner = os.getpid()
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, **_OWN_GROUP, **options)
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _GUARD, str(self.process.pid)],
            stdin=subprocess.PIPE,
            **_OWN_GROUP,
        )

    @property
    def owned(self) -> bool:
        """False in a fork of the parent, which must leave the child alone."""
        return os.getpid() == self._owner

    def stop(self, grace: float = 0.0) -> int:
        """Give the child `grace` seconds to end, kill what is left, and return its exit code."""
        try:
            self.process.wait(grace)
        except subprocess.TimeoutExpired:
            self.process.kill()
        finally:
            # Closing the pipe would not do: a fork of the parent may hold it open.
            if self._guard.stdin and not self._guard.stdin.closed:
                self._guard.communicate(b".")
        return self.process.wait()


def describe_exit(code: int) -> str:
    return f"signal {-code}" if code < 0 else f"exit code {code}"
