"""Our defaults beside Stable-Baselines3's, at equal steps.

`python scripts/benchmarks/defaults.py [TASK ...]`.

Prints Markdown rows with the greedy score of each seed's last policy. Needs the `bench` extra.
"""

import argparse
import logging
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
from gymnasium import wrappers

import dqnkit as dq

Make = Callable[[], gym.Env]


class Task(NamedTuple):
    make: Make
    steps: int = 100_000
    episodes: int = 100


def plain(name: str, **keywords: Any) -> Make:
    return lambda: gym.make(name, **keywords)


def scaled(name: str, factor: float) -> Make:
    return lambda: wrappers.TransformReward(gym.make(name), lambda reward: factor * reward)


def blackjack() -> gym.Env:
    return wrappers.FlattenObservation(gym.make("Blackjack-v1"))  # SB3 takes no tuples


def pendulum() -> gym.Env:
    return wrappers.DiscretizeAction(gym.make("Pendulum-v1"), 5)


def minatar(game: str) -> Make:
    from minatar.gym import BaseEnv

    return lambda: wrappers.TimeLimit(BaseEnv(game, use_minimal_action_set=True), 2501)


def minigrid(name: str) -> Make:
    from minigrid.wrappers import ImgObsWrapper

    return lambda: ImgObsWrapper(gym.make(f"MiniGrid-{name}-v0"))


TASKS = {
    "CartPole": Task(plain("CartPole-v1"), 200_000),
    "Acrobot": Task(plain("Acrobot-v1")),
    "MountainCar": Task(plain("MountainCar-v0"), 200_000),
    "Pendulum": Task(pendulum),
    "FrozenLake": Task(plain("FrozenLake-v1"), episodes=1000),
    "FrozenLake8x8": Task(plain("FrozenLake8x8-v1"), 200_000, 1000),
    "CliffWalking": Task(plain("CliffWalking-v1", max_episode_steps=200), episodes=1),
    "Taxi": Task(plain("Taxi-v4"), 200_000, 500),
    "Blackjack": Task(blackjack, episodes=50_000),
    "CartPole/1000": Task(scaled("CartPole-v1", 0.001), 200_000),
    "FrozenLake*1000": Task(scaled("FrozenLake-v1", 1000), episodes=1000),
    "FrozenLake8x8/1000": Task(scaled("FrozenLake8x8-v1", 0.001), 200_000, 1000),
    "Breakout": Task(minatar("breakout")),
    "MiniGrid-Empty": Task(minigrid("Empty-Random-6x6"), 50_000),
}


def dqnkit(task: Task, seed: int) -> float:
    return dq.DQN(task.make, seed=seed).learn(task.steps).evaluate(task.episodes).mean


def budgeted(task: Task, seed: int) -> float:
    agent = dq.DQN(task.make, budget=task.steps, seed=seed)
    return agent.learn(task.steps).evaluate(task.episodes).mean


def sb3(task: Task, seed: int) -> float:
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model = DQN("MlpPolicy", task.make(), seed=seed)  # its CNN needs 36 pixels a side
    envs = make_vec_env(task.make, min(task.episodes, 10), seed + 1000)
    return evaluate_policy(model.learn(task.steps), envs, task.episodes)[0]


def main() -> None:
    libraries = {library.__name__: library for library in (dqnkit, budgeted, sb3)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--libraries", nargs="+", choices=libraries, default=list(libraries))
    arguments = parser.parse_args()
    logging.getLogger("dqnkit").setLevel(logging.ERROR)
    for name in arguments.tasks:
        cells = [name, f"{TASKS[name].steps:,}"]
        for library in arguments.libraries:
            scores = [libraries[library](TASKS[name], seed) for seed in arguments.seeds]
            each = "; ".join(f"{score:.3g}" for score in scores)
            cells.append(f"{statistics.mean(scores):.3g} ({each})")
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
