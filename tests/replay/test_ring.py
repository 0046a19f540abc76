"""The ring against a plain list of episodes."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import stored

import dqnkit as dq
from dqnkit.replay.ring import new_heads
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import CUT, ENDED, STARTED, STEPPED, TERMINAL, StepBatch

BITS = {
    "step": STEPPED,
    "lost life": STEPPED | TERMINAL,
    "terminated": STEPPED | TERMINAL | ENDED,
    "truncated": STEPPED | ENDED,
}


class Step(NamedTuple):
    event: str
    explores: bool


@dataclass
class Episode:
    """Observations are numbered as they come, over all episodes. A step pays its next one."""

    seen: list
    steps: list = field(default_factory=list)
    is_open: bool = True


def mask_of(number):
    return (True, number % 2 == 1)


def end_of_return(episode, first, n_step):
    """Where the return from step `first` stops, or None while that is not known."""
    for index in range(first, first + (3 if n_step == "auto" else n_step)):
        if index == len(episode.steps):
            return None if episode.is_open else index
        if n_step == "auto" and index > first and episode.steps[index].explores:
            return index
        if episode.steps[index].event != "step":
            return index + 1
    return index + 1


def expected_transitions(episode, oldest, depth, n_step):
    def stack(end):
        return tuple(episode.seen[max(i, 0)] for i in range(end - depth + 1, end + 1))

    for first in range(len(episode.steps)):
        last = end_of_return(episode, first, n_step)
        if last is not None and stack(first)[0] >= oldest:
            paid = sum(0.5**k * each for k, each in enumerate(episode.seen[first + 1 : last + 1]))
            is_final = episode.steps[last - 1].event in ("terminated", "lost life")
            discount = 0 if is_final else 0.5 ** (last - first)
            masks = mask_of(episode.seen[first]), mask_of(episode.seen[last])
            yield stack(first), episode.seen[first + 1] % 2, paid, discount, stack(last), *masks


def assert_holds(replay, expected):
    columns = (column.tolist() for column in stored(replay)[:7])
    found = [
        tuple(tuple(x) if isinstance(x, list) else x for x in transition)
        for transition in zip(*columns, strict=True)
    ]
    assert sorted(found) == sorted(expected)
    assert len(replay) == len(expected)
    assert np.array_equal(replay.sampler.tree.leaves > 0, replay.ring.spans > 0)


EVENTS = st.sampled_from(["step"] * 8 + [*BITS, "reset", "abandon", "look", "save"])


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    st.integers(1, 12), st.integers(1, 4), st.integers(1, 4),
    st.sampled_from([1, 2, 3, 4, "auto", "auto"]),
    st.lists(st.tuples(st.integers(0, 3), EVENTS, st.booleans()), min_size=20, max_size=90),
)  # fmt: skip
def test_ring_matches_a_plain_list(capacity, count, depth, n_step, script):
    def make():
        encoder = Encoder(spaces.Box(0, 1e6, (1,)), [{"stack": depth}])
        sampler = dq.Prioritized(capacity)
        return dq.Replay(encoder, spaces.Discrete(2), sampler, n_step=n_step, gamma=0.5)

    replay, heads, number = make(), new_heads(count), 0
    batch = StepBatch(replay.encoder, replay.actions, 1)
    episodes, latest = [], {}
    for key, event, explores in [*script, (0, "look", False)]:
        episode = latest.get(key := key % count, Episode([], is_open=False))
        if event == "look":
            oldest = number - len(replay.ring.rows)
            each = (expected_transitions(e, oldest, depth, n_step) for e in episodes)
            assert_holds(replay, [transition for found in each for transition in found])
            continue
        if event == "save":
            state, replay = replay.get_state(), make()
            replay.set_state(state)
            continue
        if event == "abandon":
            episode.is_open, bits = False, CUT
        elif event == "reset" or not episode.is_open:
            episode.is_open, bits = False, STARTED
            episodes.append(Episode([number]))
            latest[key] = episodes[-1]
        else:
            episode.seen.append(number)
            episode.steps.append(Step(event, explores))
            episode.is_open = not (bits := BITS[event]) & ENDED
        batch.observe(0, [number], mask_of(number), last=bool(bits & ENDED))
        batch.rewards[0], batch.events[0] = number, bits
        replay.record(batch, heads[key : key + 1], np.array([number % 2]), np.array([explores]))
        number += event != "abandon"
