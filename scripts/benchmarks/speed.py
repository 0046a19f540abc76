"""Times training beside other libraries: `python scripts/benchmarks/speed.py [WORK ...]`.

Needs the `bench` extra. Each contender runs in processes of its own, one held to a single core
and one free to use all. They take turns, and a contender's figure is its better median.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time

import contenders
import psutil
from contenders import Work

ALL_PEERS = ("sb3", "sbx", "hand_loop")
# What holds each library to AVX2 on a processor that has more.
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+f16c,+lzcnt,+popcnt,+movbe,+sse4.2,+cx16",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
WORKS = {
    "small": Work(ALL_PEERS),
    "wide": Work(
        ("sb3", "sbx"), hidden=(256, 256), train_every=256, gradient_steps=128, target_every=10,
        lr=2.3e-3,
    ),
    "banana": Work(env="dqnkit/Banana-v0", target_every=4, tau=0.003),
    "rainbow": Work(("tianshou",), rainbow=True),
    "nature": Work(
        env="PongNoFrameskip-v4", network="nature", batch=32, lr=1e-4, capacity=10_000, warmup=100,
        chunk=64,
    ),
    "board": Work(env="MinAtar/breakout", network="small"),
    "4-envs": Work(("rejax",), n_envs=4, chunk=8192),
    "4-envs-small-replay": Work(("rejax",), n_envs=4, chunk=8192, capacity=10_000),
    "200k": Work(hidden=(448, 448), batch=96),
    "32": Work(hidden=(32,)),
    "96x96": Work(hidden=(96, 96)),
    "128x128": Work(hidden=(128, 128)),
    "128x3": Work(hidden=(128,) * 3),
    "acrobot": Work(env="Acrobot-v1", hidden=(128, 128)),
    "deep": Work(hidden=(48,) * 5, capacity=1_000_000),
    "every-step": Work(hidden=(128, 128), train_every=1),
    "batch-512": Work(batch=512),
    "16-envs": Work(n_envs=16, train_every=16),
    "discrete": Work(env="FrozenLake8x8-v1"),
    "taxi": Work(env="Taxi-v4"),
    "ask-tell": Work(("ask_tell",)),
    "implicit": Work(("hand_loop",), hidden=(128, 128), levels=8),
    "munchausen": Work(("hand_loop",), hidden=(128, 128), munchausen=True),
    "impala": Work(
        ("hand_loop",), env="PongNoFrameskip-v4", network="impala", batch=32, lr=1e-4,
        capacity=10_000, warmup=100, chunk=16,
    ),
    "own-small": Work(network="tanh"),
    "own-large": Work(network="tanh", hidden=(1024, 1024), batch=256, warmup=256, chunk=64),
}  # fmt: skip


def serve(work: Work, contender: str, seconds: float) -> None:
    """Answer each line of input with the steps/s of one turn."""
    answers, sys.stdout = sys.stdout, sys.stderr
    learn = getattr(contenders, contender)(work)
    chunk = work.chunk
    learn(work.warmup + chunk)  # compiles, and is not timed
    print("ready", file=answers, flush=True)
    for _ in sys.stdin:
        steps, start = 0, time.perf_counter()
        while (took := time.perf_counter() - start) < seconds:
            learn(chunk)
            steps += chunk
        print(steps / took, file=answers, flush=True)


def start(name: str, who: str, cores: int, options: argparse.Namespace) -> subprocess.Popen[str]:
    env = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(cores))
    if who == "before":
        who, env["PYTHONPATH"] = "dqnkit", options.before
    command = [sys.executable, __file__, name, "--serve", who, "--seconds", str(options.seconds)]
    pipe = subprocess.PIPE
    child = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env)
    if hasattr(process := psutil.Process(child.pid), "cpu_affinity"):  # JAX goes by this
        process.cpu_affinity(process.cpu_affinity()[:cores])
    return child


def measure(name: str, options: argparse.Namespace) -> None:
    peers = (() if options.no_peers else WORKS[name].peers) + ("before",) * bool(options.before)
    everyone, counts = ("dqnkit", *peers), sorted({1, os.cpu_count() or 1})
    children = {
        (who, cores): start(name, who, cores, options) for who in everyone for cores in counts
    }
    for key, child in children.items():
        if child.stdout.readline() != "ready\n":
            sys.exit(f"{key[0]} did not start")
    speeds = {key: [] for key in children}
    for _ in range(options.rounds):
        for key, child in children.items():
            print(file=child.stdin, flush=True)
            speeds[key].append(float(child.stdout.readline()))
    for child in children.values():
        child.communicate()

    best = {who: max((statistics.median(speeds[who, n]), n) for n in counts) for who in everyone}
    for who, (speed, cores) in best.items():
        ratios = ", ".join(
            f"{speed / best[peer][0]:.2f}× {peer}" for peer in peers if who == "dqnkit"
        )
        print(f"{name:21}{who:12}{speed:9,.0f} steps/s on {cores} core(s)  {ratios}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=list(WORKS), help=", ".join(WORKS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of a turn")
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2")
    parser.add_argument("--before", metavar="SRC", help="also time the dqnkit in this folder")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.avx2:
        os.environ.update(AVX2)
    for name in arguments.works:
        if arguments.serve:
            serve(WORKS[name], arguments.serve, arguments.seconds)
        else:
            measure(name, arguments)


if __name__ == "__main__":
    main()
