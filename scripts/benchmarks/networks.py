"""Times one update and one `act` of the built-in networks: `python scripts/benchmarks/networks.py`.

The settings are the defaults. The inputs are noise, so no layer finds a background to skip.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np
from contenders import precision
from speed import AVX2

# The network, the shape of an observation, the batch, and the hidden widths if not the usual ones.
CASES = [
    ("small", (10, 10, 4), 64, None),
    ("nature", (84, 84, 4), 32, None),
    ("small", (7, 7, 3), 16, None),
    ("small", (6, 7, 2), 256, None),
    ("small", (19, 19, 17), 64, None),
    ("small", (32, 48, 3), 128, None),
    ("small", (84, 84, 1), 8, None),
    ("nature", (64, 64, 3), 256, None),
    ("nature", (96, 96, 12), 64, None),
    ("nature", (210, 160, 3), 32, None),
    ("mlp", (300,), 1024, [512, 512]),
    ("mlp", (40,), 256, [2048, 2048]),
]


class Noise(gym.Env):
    action_space = gym.spaces.Discrete(6)

    def __init__(self, shape: tuple[int, ...]) -> None:
        is_image = len(shape) == 3
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8 if is_image else np.float32)

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple:
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action: int) -> tuple:
        return self.observation_space.sample(), float(action == 0), False, False, {}


def seconds_for(call: Callable[[], object], budget: float) -> float:
    """The median of the calls that fit in `budget` seconds, or of five."""
    call()
    times: list[float] = []
    while sum(times) < budget or len(times) < 5:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def serve() -> None:
    """Answer each line of input, which holds a case's number, with its two times."""
    import dqnkit as dq

    for line in sys.stdin:
        network, shape, size, hidden = CASES[int(line)]
        env, rng = Noise(shape), np.random.default_rng(0)
        settings = {"network": network, "hidden": hidden, "device": "cpu", "precision": precision()}
        learner = dq.Learner(env.observation_space, env.action_space, **settings)
        inputs = (2, size, shape[-1], *shape[:-1])  # channels first
        obs, after = rng.integers(256, size=inputs).astype(env.observation_space.dtype)
        ones, mask = np.ones(size, np.float32), np.ones((size, 6), bool)
        actions = rng.integers(6, size=size)
        batch = dq.Batch(obs, actions, ones, ones, after, mask, mask, ones, np.arange(size))
        update = seconds_for(lambda: learner.update(batch, 0.0), 0.3)  # noqa: B023
        order = ["channels_last"] * (len(shape) == 3)
        agent = dq.DQN(env, replay=dq.Uniform(2000), preprocess=order, **settings)
        one = env.reset(seed=0)[0]
        print(update, seconds_for(lambda: agent.act(one), 0.1), flush=True)  # noqa: B023


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--avx2", action="store_true", help="hold the processor to AVX2")
    parser.add_argument("--before", metavar="SRC", help="also time the dqnkit in this folder")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        return serve()
    envs = {"now": os.environ | (AVX2 if options.avx2 else {})}
    if options.before:
        envs["before"] = envs["now"] | {"PYTHONPATH": options.before}
    command, pipe = [sys.executable, __file__, "--serve"], subprocess.PIPE
    children = {
        who: subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env)
        for who, env in envs.items()
    }
    for number, (network, shape, size, hidden) in enumerate(CASES):
        row = f"{network} {hidden or ''} on {shape}, batch {size}".ljust(44)
        for who, child in children.items():
            print(number, file=child.stdin, flush=True)
            update, act = map(float, child.stdout.readline().split())
            row += f"  {who}: update {update * 1e3:7.2f} ms, act {act * 1e6:6,.0f} µs"
        print(row, flush=True)
    for child in children.values():
        child.communicate()


if __name__ == "__main__":
    main()
