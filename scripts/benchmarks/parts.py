"""Times single parts.

`python scripts/benchmarks/parts.py [replay|act|products|startup|first_run|checkpoint|soak ...]`.

`replay` and `act` need the `bench` extra.
"""

import gc
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil

import dqnkit as dq

MIB = 2**20


def in_turns(calls: dict[str, Callable[[], object]], number: int, rounds: int = 5) -> list[float]:
    """Prints and gives each call's median time, in microseconds."""
    times = {name: [] for name in calls}
    for _ in range(rounds + 1):
        for name, call in calls.items():
            times[name].append(timeit.timeit(call, number=number) / number * 1e6)
    medians = {name: statistics.median(each[1:]) for name, each in times.items()}
    print("; ".join(f"{name} {median:,.1f} µs" for name, median in medians.items()))
    return list(medians.values())


def replay() -> None:
    """A prioritised sample of 64 and its priority update, from a million rows of 37 floats."""
    from cpprb import PrioritizedReplayBuffer

    size, chunk, rng = 1_000_000, 1000, np.random.default_rng(0)
    space = gym.spaces.Box(-1, 1, (37,))
    ours = dq.Replay(space, gym.spaces.Discrete(4), dq.Prioritized(size))
    columns = {"obs": {"shape": 37}, "act": {"dtype": np.int64}, "rew": {}, "done": {}}
    theirs = PrioritizedReplayBuffer(size, columns | {"next_obs": {"shape": 37}}, alpha=0.6)
    zeros = np.zeros(chunk, np.int64)
    ours.start(space.sample())
    for _ in range(size // chunk):
        obs = rng.random((chunk, 37), np.float32)
        for each in obs:
            ours.add(0, 0.0, each, False, False)
        theirs.add(obs=obs, act=zeros, rew=zeros, done=zeros, next_obs=obs)
    errors = rng.random(64, np.float32)
    mine, other = in_turns(
        {
            "dqnkit": lambda: ours.update(ours.sample(64), errors, errors),
            "cpprb": lambda: theirs.update_priorities(theirs.sample(64, 0.4)["indexes"], errors),
        },
        number=3000,
    )
    print(f"replay: {other / mine:.2f}× cpprb")


def act() -> None:
    """The greedy action for one CartPole observation, from a 64×64 network."""
    from stable_baselines3 import DQN

    ours, theirs = dq.DQN("CartPole-v1", hidden=[64, 64]), DQN("MlpPolicy", "CartPole-v1")
    obs = np.zeros(4, np.float32)
    calls = {
        "act": lambda: ours.act(obs),
        "predict": lambda: theirs.predict(obs, deterministic=True),
    }
    mine, other = in_turns(calls, number=2000)
    print(f"act: {other / mine:.1f}× Stable-Baselines3")


def startup() -> None:
    """A new process, with kernels cached: to its first step, and to its first update."""
    agent = "import dqnkit as dq; agent = dq.DQN('CartPole-v1', warmup=4); "
    programs = {
        "import torch": "import torch",
        "first step": agent + "next(agent.train(1))",
        "first update": agent + "agent.learn(8)",
    }
    command = [sys.executable, "-c"]
    in_turns(
        {
            name: lambda text=text: subprocess.run(
                [*command, f"{text}; import os; os._exit(0)"], check=True
            )
            for name, text in programs.items()
        },
        number=1,
        rounds=3,
    )


def first_run() -> None:
    """`dqnkit train` to its end, with no kernel compiled yet and then with all of them cached."""
    for config in (["cartpole"], ["pong", "train.steps=6000", "train.eval_every=null"]):
        with tempfile.TemporaryDirectory() as folder:
            env, seconds = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/kernels"}, []
            for run in ("first", "second"):
                command = [
                    sys.executable,
                    "-m",
                    "dqnkit",
                    "train",
                    *config,
                    "--out",
                    f"{folder}/{run}",
                ]
                start = time.perf_counter()
                subprocess.run(command, env=env, check=True, capture_output=True)
                seconds.append(time.perf_counter() - start)
        first, second = seconds
        print(f"{config[0]}: {first:.1f} s, then {second:.1f} s: {first / second:.1f}×")


def products() -> None:
    """The dense backend's product beside numpy's BLAS, in billions of multiplications a second.

    Run it with `OMP_NUM_THREADS=1`. No product is repeated soon enough for its zeros to be learned.
    """
    from dqnkit.backends.matmul import Matrix, multiply
    from dqnkit.backends.program import Program, zeros

    rng = np.random.default_rng(0)
    shapes = [(6400, 36, 16), (64, 128, 128), (1568, 576, 64), (64, 1600, 128), (32, 3136, 512)]
    for rows, inner, columns in [*shapes, (1, 3136, 512), (256, 1024, 1024), (1000, 2000, 3000)]:
        count = max(min(10**8 // (rows * inner * columns), 16), 1)
        lefts, right, product = (
            zeros(count, rows, inner),
            zeros(inner, columns),
            zeros(rows, columns),
        )
        lefts[:], right[:] = rng.normal(size=lefts.shape), rng.normal(size=right.shape)
        calls = [multiply(*map(Matrix.of, (left, right, product))) for left in lefts]
        ours = Program([[calls]]).run

        def blas(arrays: tuple = (lefts, right, product)) -> None:
            for left in arrays[0]:
                np.matmul(left, *arrays[1:])

        speeds = []
        for call, density in [(blas, 1), (ours, 1), (ours, 0.5), (ours, 0.2)]:
            lefts[:] = rng.normal(size=lefts.shape) * (rng.random(lefts.shape) < density)
            speeds.append(lefts.size * columns / min(timeit.repeat(call, number=1, repeat=9)) / 1e9)
        report = "BLAS {:.0f}; ours {:.0f}; with half zeros {:.0f}; with four fifths {:.0f}"
        print(f"{rows} × {inner} × {columns}:", report.format(*speeds))


class Noise(gym.Env):
    """Large observations, to fill a replay quickly."""

    observation_space, action_space = (
        gym.spaces.Box(0, 255, (256, 256), np.uint8),
        gym.spaces.Discrete(2),
    )
    frame = np.random.default_rng(0).integers(256, size=(256, 256), dtype=np.uint8)

    def reset(self, **_: object) -> tuple:
        return self.frame, {}

    def step(self, action: int) -> tuple:
        return self.frame, 0.0, False, False, {}

    def get_state(self) -> dict:
        return {}

    def set_state(self, state: dict) -> None:
        pass


def watched(name: str, call: Callable[[], object]) -> None:
    """Prints how long `call` takes, and the most memory that the process holds meanwhile."""
    process, peak = psutil.Process(), 0
    thread, start = threading.Thread(target=call), time.perf_counter()
    thread.start()
    while thread.is_alive():
        peak = max(peak, process.memory_info().rss)
        thread.join(0.005)
    print(f"{name}: {time.perf_counter() - start:.2f} s, peak {peak / MIB:,.0f} MiB")


def checkpoint() -> None:
    """Saving and loading a 4 GiB replay, beside copying its file."""
    rows = 4096 * MIB // Noise.frame.size
    agent = dq.DQN(Noise, network="small", replay=dq.Uniform(rows), warmup=rows - 8).learn(rows)
    print(f"before: {psutil.Process().memory_info().rss / MIB:,.0f} MiB")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        file, copy = Path(folder, "checkpoint.safetensors"), Path(folder, "copy")

        def copy_to_disk() -> None:
            shutil.copyfile(file, copy)
            with copy.open("r+b") as written:
                os.fsync(written.fileno())

        watched("save", lambda: agent.save(folder))
        watched("copy, to the page cache", lambda: shutil.copyfile(file, copy))
        copy.unlink()
        watched("copy, to disk as a save is", copy_to_disk)
        agent = None
        gc.collect()
        watched("load", lambda: dq.load(folder, env=Noise))


def soak() -> None:
    """Memory and speed over ten million steps."""
    agent = dq.DQN("CartPole-v1", hidden=[64, 64], replay=dq.Prioritized(100_000), seed=0).learn(
        2000
    )
    for million in range(1, 11):
        start = time.process_time()
        agent.learn(1_000_000)
        speed, memory = 1e6 / (time.process_time() - start), psutil.Process().memory_info().rss
        print(
            f"{million} million: {speed:,.0f} steps per CPU second, {memory / MIB:.1f} MiB",
            flush=True,
        )


if __name__ == "__main__":
    parts = {
        part.__name__: part
        for part in (replay, act, products, startup, first_run, checkpoint, soak)
    }
    for name in sys.argv[1:] or parts:
        parts[name]()
