"""Prints the library's log while a command runs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

log = logging.getLogger("dqnkit")


class _ConsoleHandler(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console

    def emit(self, record: logging.LogRecord) -> None:
        self.console.print(record.getMessage(), soft_wrap=True)


@contextmanager
def printed_log() -> Iterator[Console]:
    """Gives the console that the log goes to. The logger is left as it was found."""
    console = Console(markup=False, highlight=False, emoji=False)
    found = log.handlers, log.propagate, log.level
    log.handlers, log.propagate = [_ConsoleHandler(console)], False
    log.setLevel(logging.INFO)
    try:
        yield console
    finally:
        log.handlers, log.propagate, level = found
        log.setLevel(level)
