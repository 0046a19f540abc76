"""What `budget` alone achieves in few steps.

`python scripts/benchmarks/budget.py [TASK ...]`.

Prints the greedy score of each seed's last policy. `highway` needs the `bench` extra, and `--sb3`
runs Stable-Baselines3 on it, with the settings of highway-env's own quickstart.
"""

import argparse
import logging
from typing import NamedTuple

import dqnkit as dq


class Task(NamedTuple):
    env: str
    steps: int
    episodes: int = 100


TASKS = {
    "cartpole": Task("CartPole-v1", 10_000),
    "acrobot": Task("Acrobot-v1", 12_000),
    "lunarlander": Task("LunarLander-v3", 40_000),
    "highway": Task("highway_env:highway-fast-v0", 10_000, 30),
}


def dqnkit(task: Task, seed: int) -> dq.DQN:
    return dq.DQN(task.env, budget=task.steps, seed=seed).learn(task.steps)


def sb3(task: Task, seed: int) -> object:
    import gymnasium as gym
    from stable_baselines3 import DQN

    model = DQN(
        "MlpPolicy", gym.make(task.env), policy_kwargs={"net_arch": [256, 256]}, learning_rate=5e-4,
        buffer_size=15_000, learning_starts=200, batch_size=32, gamma=0.8, train_freq=1,
        gradient_steps=1, target_update_interval=50, seed=seed,
    ).learn(task.steps)  # fmt: skip
    return lambda obs: int(model.predict(obs, deterministic=True)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--sb3", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("dqnkit").setLevel(logging.ERROR)
    for name in arguments.tasks:
        task = TASKS[name]
        for seed in arguments.seeds:
            player = (sb3 if arguments.sb3 else dqnkit)(task, seed)
            result = dq.evaluate(player, task.env, task.episodes)
            length = result.lengths.mean()
            print(f"{name}, seed {seed}: {result.mean:.1f} in {length:.0f} steps", flush=True)


if __name__ == "__main__":
    main()
