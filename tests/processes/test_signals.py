"""Signals wait for the work at hand, unless the user insists."""

import signal
import sys

import pytest

from dqnkit.processes.signals import HeldSignals

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")


@pytest.fixture
def delivered():
    numbers = []
    before = {
        number: signal.signal(number, lambda number, _: numbers.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    }
    yield numbers
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_second_signal_breaks_into_nested_holds_and_leaves_time_to_save(delivered, name):
    number = getattr(signal, name)
    with HeldSignals():
        with pytest.raises(KeyboardInterrupt), HeldSignals():
            signal.raise_signal(number)
            signal.raise_signal(number)
        assert delivered == []
    assert delivered == [number]


def test_a_terminals_two_hangups_count_as_one(delivered):
    with HeldSignals():
        signal.raise_signal(signal.SIGHUP)
        signal.raise_signal(signal.SIGHUP)
        assert delivered == []
    assert delivered == [signal.SIGHUP]


def test_nohup_is_obeyed(delivered):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with HeldSignals() as held:
        signal.raise_signal(signal.SIGHUP)
    assert held.caught is None
