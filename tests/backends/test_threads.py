"""Helper threads really take jobs, and change no result."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from learners import VECTORS, learner_on, pixels, random_batch
from toys import assert_same

import dqnkit as dq
from dqnkit.backends import threads

FORK = """
import os, numpy as np, torch
from learners import learner_on, random_batch

learner, batch = learner_on("dense", hidden=[300, 300]), random_batch(np.random.default_rng(0))
torch.set_num_threads(2)
learner.update(batch)
if not os.fork():
    os._exit(0 if np.isfinite(learner.update(batch)).all() else 1)
assert os.wait()[1] == 0
"""


@pytest.fixture(autouse=True)
def thread_count_is_put_back():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


def helped():
    return int(threads.team(os.getpid()).board[threads.HELPED])


def trained(space, settings, count):
    """The weights after a few updates on `count` threads."""
    torch.set_num_threads(count)
    learner, rng = learner_on("dense", space, **settings), np.random.default_rng(0)
    for _ in range(4):
        learner.update(random_batch(rng, space, 50, density=0.3))
        learner.move_target(0.5)
    assert torch.get_num_threads() == count
    return learner.backend.get_weights()


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        (VECTORS, {"hidden": [400, 331]}),
        (VECTORS, {"hidden": [700, 531], "noisy": True, "rule": dq.Quantile(37)}),
        (pixels(40, 40, 2), {}),
    ],
)
def test_helpers_take_jobs_and_change_no_bit(space, settings):
    before = helped()
    alone = trained(space, settings, 1)
    assert helped() == before
    for count in (2, 5):
        before, limit = helped(), time.monotonic() + 60
        while helped() == before:  # on a busy machine, the caller may well do every job itself
            assert time.monotonic() < limit
            assert_same(alone, trained(space, settings, count))


def test_learners_in_several_threads_share_the_helpers():
    work = VECTORS, {"hidden": [400, 331]}
    alone = trained(*work, 1)
    learners = [learner_on("dense", **work[1]) for _ in range(3)]

    def train(learner):
        torch.set_num_threads(2)
        rng = np.random.default_rng(0)
        for _ in range(4):
            learner.update(random_batch(rng, VECTORS, 50, density=0.3))
            learner.move_target(0.5)
        return learner.backend.get_weights()

    with ThreadPoolExecutor(3) as pool:
        for weights in pool.map(train, learners):
            assert_same(alone, weights)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_goes_on_learning_and_both_processes_end():
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", FORK], env=env, check=True, timeout=120)
