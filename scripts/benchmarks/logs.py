"""Learning from logs and demonstrations.

    python scripts/benchmarks/logs.py scores [--learners dqnkit d3rlpy d3rlpy-tuned]
    python scripts/benchmarks/logs.py estimate [--policies stages]
    python scripts/benchmarks/logs.py demonstrations
    python scripts/benchmarks/logs.py loading

Times are CPU seconds. Run it with OMP_NUM_THREADS=1.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import dqnkit as dq

EXPERTS = {"CartPole-v1": 100_000, "Acrobot-v1": 60_000, "LunarLander-v3": 150_000}  # steps
LOG_STEPS, NOISE, BATCH, HIDDEN = 50_000, 0.3, 64, [128, 128]
Player = Callable[[Any], Any]


@functools.cache
def expert(env: str, folder: Path) -> dq.Policy:
    if not (file := folder / f"{env}.safetensors").exists():
        dq.DQN(env, seed=7).learn(EXPERTS[env]).export(file)
    return dq.load_policy(file)


def noisy(policy: dq.Policy, noise: float, seed: int) -> Player:
    rng, count = np.random.default_rng(seed), policy.actions.count
    return lambda obs: int(rng.integers(count)) if rng.random() < noise else policy.act(obs)


def recorded(player: Player, env: str, steps: int, seed: int) -> dq.Dataset:
    """Whole episodes, until there are `steps`."""
    data = dq.record(player, env, 10, seed=1000 * seed)
    while len(data) < steps:
        count = 1 + (steps - len(data)) * data.episodes // len(data)
        data += dq.record(player, env, count, seed=1000 * seed + data.episodes)
    return data


def log_of(env: str, kind: str, folder: Path) -> dq.Dataset:
    """A mixed log has as many steps of the expert as of random play."""
    if not (file := folder / f"{env}-{kind}.safetensors").exists():
        noises = {"expert": [0.0], "noisy": [NOISE], "mixed": [0.0, 1.0]}[kind]
        players = [noisy(expert(env, folder), noise, 2) for noise in noises]
        first, *rest = (recorded(each, env, LOG_STEPS // len(noises), 2) for each in players)
        sum(rest, first).save(file)
    return dq.Dataset.read(file)


def ours(data: dq.Dataset, updates: int, seed: int, **settings: Any) -> tuple[Any, float]:
    agent = dq.DQN(data, seed=seed, **settings).fit(1)
    began = time.process_time()
    agent.fit(updates - 1)
    return agent, (updates - 1) / (time.process_time() - began)


def peer(data: dq.Dataset, updates: int, seed: int, **settings: Any) -> tuple[Player, float]:
    """DiscreteCQL with our widths and batch, and scaled observations. The rest is its own."""
    import d3rlpy
    import structlog
    import torch

    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    is_last = np.isin(np.arange(len(data)), data.lengths.cumsum() - 1)
    terminals = is_last & np.repeat(data.terminated, data.lengths)
    theirs = d3rlpy.dataset.MDPDataset(
        data.observations, data.actions, data.rewards, terminals, is_last & ~terminals,
        action_size=data.action_space.n,
    )  # fmt: skip
    d3rlpy.seed(seed)
    algorithm = d3rlpy.algos.DiscreteCQLConfig(
        batch_size=BATCH,
        encoder_factory=d3rlpy.models.VectorEncoderFactory(HIDDEN),
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        **settings,
    ).create()
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    algorithm.fit(theirs, 1, 1, **quiet)
    began = time.process_time()
    algorithm.fit(theirs, updates - 1, updates - 1, **quiet)
    rate = (updates - 1) / (time.process_time() - began)
    with tempfile.TemporaryDirectory() as scratch:  # its exported policy acts much faster
        algorithm.save_policy(file := f"{scratch}/policy.pt")
        policy = torch.jit.load(file)
    return lambda obs: int(policy(torch.from_numpy(obs[None]))), rate


def scores(arguments: argparse.Namespace) -> None:
    learners = {
        "dqnkit": ours,
        "imitation": functools.partial(ours, imitate=True),
        "plain": functools.partial(ours, dueling=False, layer_norm=False),  # the peer's network
        "d3rlpy": peer,
        "d3rlpy-tuned": functools.partial(peer, learning_rate=1e-3, target_update_interval=100),
    }
    for env in arguments.envs:
        for kind in ("expert", "noisy", "mixed"):
            data = log_of(env, kind, arguments.folder)
            print(f"{env}, {kind}: the log scores {data.returns.mean():.4g}", flush=True)
            for name in arguments.learners:
                runs = [learners[name](data, arguments.updates, seed) for seed in arguments.seeds]
                means = [dq.evaluate(player, env, arguments.episodes).mean for player, _ in runs]
                each = "; ".join(f"{mean:.4g}" for mean in means)
                rate = np.median([rate for _, rate in runs])
                print(f"  {name}: {np.mean(means):.4g} ({each}), {rate:,.0f} updates/s", flush=True)


def five_policies(env: str, arguments: argparse.Namespace) -> Iterator[Any]:
    """Stages of another training run, or the expert with more and more random actions."""
    if arguments.policies == "noisy":
        for noise in (0.0, 0.2, 0.4, 0.6, 0.8):
            yield noisy(expert(env, arguments.folder), noise, arguments.seeds[0])
        return
    agent = dq.DQN(env, seed=arguments.seeds[0])
    for share in (0.02, 0.05, 0.12, 0.3, 0.8):
        yield agent.learn(int(share * EXPERTS[env]) - agent.steps)


def estimate(arguments: argparse.Namespace) -> None:
    """Five policies, judged in the env, and from the noisy and mixed logs together."""
    from scipy.stats import spearmanr

    for env in arguments.envs:
        data = log_of(env, "noisy", arguments.folder) + log_of(env, "mixed", arguments.folder)
        real, estimated = [], []
        for player in five_policies(env, arguments):
            own = isinstance(player, dq.DQN) and player.evaluate(arguments.episodes, warn=False)
            real.append((own or dq.evaluate(player, env, arguments.episodes)).mean)
            estimated.append(dq.estimate(player, data).value)
        correlation = spearmanr(real, estimated).statistic
        print(env, np.round(real, 1), np.round(estimated, 1), f"{correlation:.2f}", flush=True)


def demonstrations(arguments: argparse.Namespace) -> None:
    """The steps until MountainCar's greedy score first passes each goal."""
    env, goals = "MountainCar-v0", (-150, -130, -110)
    shown = dq.record(lambda obs: 2 if obs[1] >= 0 else 0, env, episodes=5)
    print(shown)
    for name, settings in {"alone": {}, "with five": {"demonstrations": shown}}.items():
        for seed in arguments.seeds:
            agent, reached = dq.DQN(env, seed=seed, **settings), dict.fromkeys(goals)
            while agent.steps < 250_000 and not reached[goals[-1]]:
                score = agent.learn(2500).evaluate(10, seed=agent.steps, warn=False).mean
                reached |= {g: agent.steps for g in goals if score >= g and not reached[g]}
            print(name, seed, reached, flush=True)


READ = """
import sys, time, psutil, pyarrow.compute, dqnkit as dq
dq.Dataset
before, began = psutil.Process().memory_info().rss, time.process_time()
data = dq.Dataset.read(sys.argv[1], observation=list("wxyz"), action="a", reward="r",
                       episode="trip", terminated="over")
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 - before
print(f"{time.process_time() - began:.1f} s, {peak / 1e6:.0f} MB for {data.nbytes / 1e6:.0f} MB")
"""


def loading(arguments: argparse.Namespace) -> None:
    """Ten million rows, whose episodes of 200 steps lie in order, or 100 at a time interleaved."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    rng, at = np.random.default_rng(0), np.arange(10_000_000)
    columns = {name: rng.standard_normal(len(at), np.float32) for name in "wxyzr"}
    columns["a"] = pa.array(["left", "right", "wait"]).take(rng.integers(3, size=len(at)))
    orders = {
        "in order": (at // 200, at % 200),
        "interleaved": (at // 20_000 * 100 + at % 100, at % 20_000 // 100),
    }
    for name, (trip, step) in orders.items():
        table = pa.table(columns | {"trip": trip, "over": step == 199})
        for suffix, write in (("csv", pa.csv.write_csv), ("parquet", pa.parquet.write_table)):
            write(table, file := arguments.folder / f"large.{suffix}")
            print(f"{suffix}, {name}, {file.stat().st_size / 1e6:.0f} MB: ", end="", flush=True)
            subprocess.run([sys.executable, "-c", READ, file], check=True)
            file.unlink()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scores, estimate, demonstrations, loading)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--envs", nargs="+", default=list(EXPERTS))
    parser.add_argument("--learners", nargs="+", default=["dqnkit", "imitation"])
    parser.add_argument("--policies", choices=["noisy", "stages"], default="noisy")
    parser.add_argument("--seeds", nargs="+", type=int, default=[21, 22, 23])
    parser.add_argument("--updates", type=int, default=30_000)
    parser.add_argument("--episodes", type=int, default=30)
    parser.add_argument("--folder", type=Path, default=Path("runs/logs"), help="keeps the logs")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    parts[arguments.part](arguments)
