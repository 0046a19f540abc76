"""Times each feature at a usual size and at ten times that: `python scripts/benchmarks/growth.py`.

Prints Markdown rows of seconds, and of the peak memory of a process that does only that job.
Unless a row says otherwise, the agent has the default settings and trains for 20,000 steps.
"""

import logging
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import dqnkit as dq

Job = Callable[[], object]
STEPS = 20_000


class Idle(gym.Env):
    """Any spaces, at almost no cost of its own."""

    def __init__(self, observations: gym.Space, actions: int = 4) -> None:
        self.observation_space, self.action_space = observations, spaces.Discrete(actions)
        observations.seed(0)
        self.shown = [observations.sample() for _ in range(100)]
        self.time = 0

    def reset(self, **_: object) -> tuple:
        self.time = 0
        return self.shown[0], {}

    def step(self, action: int) -> tuple:
        self.time += 1
        return self.shown[self.time], float(action == 0), self.time == 99, False, {}


def floats(count: int) -> gym.Space:
    return spaces.Box(-1, 1, (count,))


def training(env: Any = "CartPole-v1", steps: int = STEPS, **settings: Any) -> Job:
    agent = dq.DQN(env, seed=0, **settings).learn(3000)  # loads the kernels, and is not timed
    return lambda: agent.learn(steps)


def filled(rows: int, sampler: type = dq.Uniform) -> Any:
    settings = {"replay": sampler(rows), "n_envs": 50, "warmup": rows, "seed": 0}
    return dq.DQN("dqnkit/Banana-v0", **settings).learn(rows + 3000)


def learning_on(agent: Any) -> Job:
    return lambda: agent.learn(STEPS)


def from_config(steps: int) -> Job:
    config = {"env": "CartPole-v1", "agent": {"budget": None}, "train": {"steps": steps}}
    return lambda: dq.run(config, out="run")


def command(*arguments: object) -> Job:
    words = [sys.executable, "-m", "dqnkit", *map(str, arguments)]
    return lambda: subprocess.run(words, check=True, capture_output=True)


def train_command(steps: int) -> Job:
    Path("config.yaml").write_text("{env: CartPole-v1, agent: {budget: null}}")
    return command("train", "config.yaml", f"train.steps={steps}")


def tabular(steps: int) -> Job:
    agent = dq.QLearning("dqnkit/Grid-v0", seed=0).learn(1000)
    return lambda: agent.learn(steps)


def acting(rows: int) -> Job:
    agent, batch = dq.DQN("CartPole-v1"), np.zeros((rows, 4), np.float32)
    agent.act(batch)
    return lambda: [agent.act(batch) for _ in range(1000)]


def evaluating(episodes: int) -> Job:
    agent = dq.DQN("MountainCar-v0", seed=0)
    agent.evaluate(1)
    return lambda: agent.evaluate(episodes)


def saving(rows: int) -> Job:
    agent = filled(rows)
    return lambda: agent.save("saved")


def loading(rows: int) -> Job:
    saving(rows)()
    return lambda: dq.load("saved")


def reporting(steps: int) -> Job:
    config = {"env": "FrozenLake-v1", "agent": {"kind": "tabular"}}
    dq.run(config, {"train.steps": steps, "train.report": False}, "run")
    return command("report", "run")


# What grows, its usual size, and a function from a size to the job.
CASES: dict[str, tuple[int, Callable[[int], Job]]] = {
    "steps, from Python": (STEPS, lambda n: training(steps=n)),
    "steps, `dq.run`": (STEPS, from_config),
    "steps, `dqnkit train`": (STEPS, train_command),
    "steps, tabular": (100_000, tabular),
    "depth": (2, lambda n: training(hidden=[64] * n)),
    "width": (64, lambda n: training(hidden=[n, n])),
    "batch": (64, lambda n: training(batch_size=n)),
    "`n_envs`": (8, lambda n: training(n_envs=n)),
    "floats observed": (40, lambda n: training(Idle(floats(n)))),
    "`Discrete` states": (200, lambda n: training(Idle(spaces.Discrete(n)))),
    "`Dict` entries": (
        3, lambda n: training(Idle(spaces.Dict({str(key): floats(4) for key in range(n)})))
    ),
    "actions": (10, lambda n: training(Idle(floats(8), n))),
    "C51's atoms": (51, lambda n: training(rule=dq.Categorical(0, 100, n))),
    "quantiles": (20, lambda n: training(rule=dq.Quantile(n))),
    "rows of a full replay": (100_000, lambda n: learning_on(filled(n))),
    "rows, prioritised": (100_000, lambda n: learning_on(filled(n, dq.Prioritized))),
    "rows saved": (100_000, saving),
    "rows loaded": (100_000, loading),
    "rows in 1,000 calls of `act`": (100, acting),
    "episodes evaluated": (100, evaluating),
    "steps in `dqnkit report`": (100_000, reporting),
}  # fmt: skip


def measure(name: str, size: int, folder: str) -> str:
    logging.getLogger("dqnkit").setLevel(logging.ERROR)
    os.chdir(folder)
    job, start = CASES[name][1](size), time.perf_counter()
    job()
    seconds = time.perf_counter() - start
    users = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak = max(resource.getrusage(who).ru_maxrss for who in users)  # KiB, on Linux
    return f"{size:,} | {seconds:.2f} | {peak / 1024:,.0f}"


def in_new_process(name: str, size: int) -> str:
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(measure, name, size, folder).result()


if __name__ == "__main__":
    for name, (usual, _) in CASES.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            cells = (in_new_process(name, size) for size in (usual, 10 * usual))
            print(f"| {name} |", " | ".join(cells), "|", flush=True)
