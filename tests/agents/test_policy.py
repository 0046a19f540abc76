"""A policy's frame history, and its answers to several threads."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium import spaces

import dqnkit as dq
from dqnkit.agents.policy import Policy
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder


class Echo:
    """Gives the stack as the Q-values, and remembers it."""

    def q_values(self, actor):
        self.last = actor.stacks.view(np.float32).copy()
        return self.last


def echoing():
    encoder = Encoder(spaces.Box(0, 99, (1,)), [{"stack": 3}])
    return Policy(encoder, Actions(spaces.Discrete(3)), Echo(), {})


@pytest.mark.parametrize(
    "calls",
    ["a a a a a a", "q q q q q q", "qa " * 6, "aq " * 6, "a a a qa a qa", "q q qa q q qa"],
)
@pytest.mark.parametrize("shown", [[1, 2, 3, 4, 5, 6], [1, 2, 2, 2, 3, 3]], ids=["moving", "still"])
def test_act_and_q_values_see_each_step_once(calls, shown):
    policy = echoing()
    for _ in range(2):
        policy.reset()
        for step, verbs in enumerate(calls.split()):
            for verb in verbs:
                (policy.act if verb == "a" else policy.q_values)([shown[step]])
                expected = [shown[max(step - back, 0)] for back in (2, 1, 0)]
                assert policy.q_function.last[0].tolist() == expected


@pytest.fixture
def restless():
    """Threads switch at every chance."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("kind", [dq.DQN, dq.QLearning])
def test_threads_get_their_own_answers(restless, kind):
    agent = kind(dq.Spaces(spaces.Box(-3, 3, (2,)), spaces.Discrete(3)), seed=0)
    rng = np.random.default_rng(0)
    if kind is dq.QLearning:
        agent.table[:] = rng.random(agent.table.shape)
    rows = rng.normal(size=(3000, 2)).astype(np.float32)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(agent.q_values, rows))
    assert np.array_equal(answers, [agent.q_values(row) for row in rows])


def test_each_thread_that_resets_plays_an_episode_of_its_own(restless):
    policy = echoing()

    def play(first):
        policy.reset()
        return [policy.q_values([first + step % 9]).tolist() for step in range(300)]

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(play, [10, 20, 30, 40]))
    assert found == [play(first) for first in (10, 20, 30, 40)]


def test_one_episode_can_pass_from_thread_to_thread():
    policy, pools = echoing(), [ThreadPoolExecutor(1) for _ in range(3)]
    for episode in range(4):  # as a web server's threads would take its requests
        pools[episode % 3].submit(policy.reset).result()
        for step in range(4):
            stack = pools[step % 3].submit(policy.q_values, [10 * episode + step]).result()
        assert stack.tolist() == [10 * episode + step for step in (1, 2, 3)]


def test_a_copy_goes_on_with_the_episode():
    policy = echoing()
    policy.reset()
    policy.q_values([1]), policy.q_values([2])
    assert copy.deepcopy(policy).q_values([3]).tolist() == [1, 2, 3]
