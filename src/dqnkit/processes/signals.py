"""Holds Ctrl+C and SIGTERM back until the work at hand is whole."""

import _signal  # `signal.signal` without its conversions to enums, which cost five times as much
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any


class _Interrupted(BaseException):
    pass


class HeldSignals:
    """Notes a signal in `caught`, and delivers it on exit. A second one is delivered at once."""

    def __init__(self) -> None:
        self.caught: int | None = None
        self._handlers: dict[int, Any] = {}
        self._interruptible = False

    def __enter__(self) -> "HeldSignals":
        self.caught = None
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._handlers[number] = _signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        self._release()

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """For work that can be thrown away: a signal ends the block early, and is still held."""
        with suppress(_Interrupted):
            try:
                self._interruptible = True
                yield
            finally:
                self._interruptible = False

    def _note(self, number: int, frame: FrameType | None) -> None:
        is_second, self.caught = self.caught is not None, number
        if is_second:
            self._release()
        elif self._interruptible:
            raise _Interrupted

    def _release(self) -> None:
        handlers, self._handlers = self._handlers, {}
        for number, handler in handlers.items():
            _signal.signal(number, _signal.SIG_DFL if handler is None else handler)
        if handlers and self.caught is not None:
            signal.raise_signal(self.caught)
