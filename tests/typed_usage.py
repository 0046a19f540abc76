"""mypy checks this file with the source: it must take the manual's forms, and refuse wrong ones.

An ignore that is not needed is an error too.
"""

from pathlib import Path
from typing import assert_type

import gymnasium as gym

import dqnkit as dq


def forms_in_the_manual(env: gym.Env[int, int]) -> None:
    agent = dq.DQN(
        "CartPole-v1",
        rule="quantile",
        replay={"kind": "prioritized", "capacity": 1000},
        optimizer={"kind": "adam", "eps": 1e-5},
        lr={"kind": "linear", "start": 1e-3, "end": 1e-4, "steps": 10},
        epsilon=lambda step: 0.1,
        exploration="persistent",
        preprocess=["grey", {"stack": 4}],
        reward="sign",
        hidden=[64, 64],
        n_step="auto",
        start_from=Path("runs/a"),
    )
    assert_type(agent.learn(10), dq.DQN)
    assert_type(agent.evaluate(5).mean, float)
    assert_type(next(agent.train(5)).info, dict[str, float])
    assert_type(dq.evaluate(lambda obs: 0, env, episodes=3).mean, float)
    dq.DQN(env, rule=dq.Categorical(0, 100), replay=dq.Prioritized(), lr=dq.Linear(1, 0, 9))
    bins = [(-2.4, 2.4, 4), (-3, 3, 6)]
    dq.QLearning(dq.Spaces(env.observation_space, env.action_space), bins=bins).ask(0, key="a")
    dq.Learner(env.observation_space, env.action_space, optimizer="rmsprop", rule="scalar")


def mistakes() -> None:
    dq.DQN("CartPole-v1", gama=0.9)  # type: ignore[call-arg]
    dq.DQN("CartPole-v1", batch_size="64")  # type: ignore[arg-type]
    dq.DQN("CartPole-v1", precision="float16")  # type: ignore[arg-type]
    dq.QLearning("FrozenLake-v1", double=True)  # type: ignore[call-arg]
