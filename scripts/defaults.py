"""Our defaults beside Stable-Baselines3's, at equal steps: `python scripts/defaults.py [ENV ...]`.

Prints Markdown rows with each seed's greedy score. Needs the `bench` extra. None of these envs
had a part in choosing the defaults.
"""

import argparse
import logging
from collections.abc import Callable

import gymnasium as gym
from gymnasium.wrappers import TransformReward

import dqnkit as dq


def minatar(game: str) -> gym.Env:
    from minatar.gym import BaseEnv

    return gym.wrappers.TimeLimit(BaseEnv(game, use_minimal_action_set=True), 2500)


def scaled(name: str, factor: float) -> gym.Env:
    return TransformReward(gym.make(name), lambda reward: factor * reward)


# A factory, steps of training, and episodes of evaluation.
TASKS: dict[str, tuple[Callable[[], gym.Env], int, int]] = {
    "MountainCar-v0": (lambda: gym.make("MountainCar-v0"), 150_000, 30),
    "FrozenLake8x8-v1": (lambda: gym.make("FrozenLake8x8-v1"), 100_000, 200),
    "CliffWalking-v1": (lambda: gym.make("CliffWalking-v1", max_episode_steps=200), 50_000, 1),
    "Taxi-v4": (lambda: gym.make("Taxi-v4"), 100_000, 100),
    "Blackjack-v1": (
        lambda: gym.wrappers.FlattenObservation(gym.make("Blackjack-v1")),
        30_000,
        10_000,
    ),
    "FrozenLake-v1, rewards × 1000": (lambda: scaled("FrozenLake-v1", 1000), 50_000, 300),
    "MinAtar Breakout": (lambda: minatar("breakout"), 50_000, 50),
}


def ours(make: Callable[[], gym.Env], steps: int, episodes: int, seed: int) -> float:
    return dq.DQN(make, seed=seed).learn(steps).evaluate(episodes).mean


def theirs(make: Callable[[], gym.Env], steps: int, episodes: int, seed: int) -> float:
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model = DQN("MlpPolicy", make(), seed=seed).learn(steps)  # its CNN needs 36 pixels a side
    return evaluate_policy(model, make_vec_env(make, min(episodes, 10), seed + 1000), episodes)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--only-ours", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("dqnkit").setLevel(logging.ERROR)
    for name in arguments.tasks:
        cells = (
            ", ".join(f"{train(*TASKS[name], seed):.3g}" for seed in arguments.seeds)
            for train in ([ours] if arguments.only_ours else [ours, theirs])
        )
        print(f"| {name} | {TASKS[name][1]:,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
