"""Steps a second: each game alone and batched, and tabular learning against a plain loop."""

import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import dqnkit as dq
from dqnkit.envs.games import GAMES

REPEATS = 3
BATCH = 1024


def rate(work: Callable[[], int]) -> float:
    """The median steps a second of `work`, which returns its steps. One run warms it up."""
    work()
    rates = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        rates.append(work() / (time.perf_counter() - start))
    return statistics.median(rates)


def single(env_id: str, steps: int = 100_000) -> int:
    env: Any = gym.make(env_id)
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(env.action_space.n, size=steps).tolist():
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return steps


def batched(env_id: str, calls: int = 1000) -> int:
    """Drawing the actions is timed, and a board's reset does not count as a step."""
    envs: Any = gym.make_vec(env_id, BATCH)
    envs.reset(seed=0)
    steps, resetting = 0, 0
    for actions in np.random.default_rng(0).integers(
        envs.single_action_space.n, size=(calls, BATCH)
    ):
        _, _, terminated, truncated, _ = envs.step(actions)
        steps += BATCH - resetting
        resetting = int(np.count_nonzero(terminated | truncated))
    return steps


def plain_q_learning(steps: int = 300_000) -> int:
    """The textbook loop over the single env, with a dict of lists: faster here than numpy rows."""
    env, chance = gym.make(GAMES["grid"]), random.Random(0)
    table: dict[tuple[int, ...], list[float]] = defaultdict(lambda: [0.0] * 4)
    values = table[tuple(env.reset(seed=0)[0].tolist())]
    for step in range(steps):
        explores = chance.random() < 1 - step / steps
        action = chance.randrange(4) if explores else values.index(max(values))
        obs, reward, terminated, truncated, _ = env.step(action)
        following = table[tuple(obs.tolist())]
        target = float(reward) + (0 if terminated else 0.99 * max(following))
        values[action] += 0.1 * (target - values[action])
        values = table[tuple(env.reset()[0].tolist())] if terminated or truncated else following
    return steps


def q_learning(n_envs: int, steps: int) -> int:
    epsilon = dq.Linear(1.0, 0.0, steps)
    agent = dq.QLearning(GAMES["grid"], lr=0.1, gamma=0.99, epsilon=epsilon, n_envs=n_envs, seed=0)
    return agent.learn(steps).steps


def main() -> None:
    print(f"| steps/s | single env | batch of {BATCH:,} |\n|---|---|---|")
    for name, env_id in GAMES.items():
        rates = (rate(partial(work, env_id)) for work in (single, batched))
        print(f"| {name} | {' | '.join(f'{each:,.0f}' for each in rates)} |")

    plain = rate(plain_q_learning)
    print("\n| Q-learning on Grid | steps/s | times the plain loop |\n|---|---|---|")
    print(f"| plain Python loop | {plain:,.0f} | 1 |")
    for n_envs, steps in ((1, 100_000), (BATCH, 10_000_000)):
        ours = rate(partial(q_learning, n_envs, steps))
        print(f"| `dq.QLearning`, `n_envs={n_envs}` | {ours:,.0f} | {ours / plain:.2f} |")


if __name__ == "__main__":
    main()
