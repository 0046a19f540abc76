"""Holds Ctrl+C, SIGTERM and SIGHUP back until the work at hand is whole."""

import _signal  # `signal.signal` without its conversions to enums, which cost five times as much
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

_HANGUP = getattr(signal, "SIGHUP", None)  # Windows has none


class _Interrupted(BaseException):
    pass


class HeldSignals:
    """Notes a signal in `caught`, and delivers it on exit.

    A second one raises `KeyboardInterrupt` at once. That ends a wait for a hung env, and still lets
    the callers save their work.
    """

    def __init__(self) -> None:
        self.caught: int | None = None
        self._handlers: dict[int, Any] = {}
        self._interruptible = False

    def __enter__(self) -> "HeldSignals":
        self.caught = None
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._handlers[number] = _signal.signal(number, self._note)
            if _HANGUP and _signal.getsignal(_HANGUP) != _signal.SIG_IGN:  # as under `nohup`
                self._handlers[_HANGUP] = _signal.signal(_HANGUP, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        handlers, self._handlers = self._handlers, {}
        for number, handler in handlers.items():
            _signal.signal(number, _signal.SIG_DFL if handler is None else handler)
        if self.caught is not None:
            signal.raise_signal(self.caught)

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
        if is_second and number != _HANGUP:  # a closing terminal and its shell each send one
            raise KeyboardInterrupt
        if self._interruptible:
            raise _Interrupted
