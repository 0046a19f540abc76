"""Trains a config on several seeds, and scores each: `python scripts/benchmarks/score.py cartpole`.

Times are those of the whole `dqnkit train` command. With `--zoo`, Stable-Baselines3 runs
RL Zoo's tuned recipe for the same env instead (needs the `bench` extra).
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DQNKIT = [sys.executable, "-m", "dqnkit"]
# From hyperparams/dqn.yml of rl_zoo3: env, steps, and keywords.
ZOO = {
    "cartpole": ("CartPole-v1", 50_000, {
        "learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000, "learning_starts": 1000,
        "target_update_interval": 10, "train_freq": 256, "gradient_steps": 128,
        "exploration_fraction": 0.16, "exploration_final_eps": 0.04,
    }),
    "lunarlander": ("LunarLander-v3", 100_000, {
        "learning_rate": 6.3e-4, "batch_size": 128, "buffer_size": 50_000, "learning_starts": 0,
        "target_update_interval": 250, "train_freq": 4, "gradient_steps": -1,
        "exploration_fraction": 0.12, "exploration_final_eps": 0.1,
    }),
}  # fmt: skip


def ours(config: str, overrides: list[str], seed: int, episodes: int) -> tuple[float, float, int]:
    with tempfile.TemporaryDirectory() as folder:
        out, start = str(Path(folder, "run")), time.perf_counter()
        train = [*DQNKIT, "train", config, *overrides, f"seed={seed}", "--out", out]
        subprocess.run(train, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        evaluate = [*DQNKIT, "eval", out, "--json", "--episodes", str(episodes)]
        result = json.loads(subprocess.check_output(evaluate))
    return result["mean"], seconds, result["steps"]


def zoo(config: str, _: list[str], seed: int, episodes: int) -> tuple[float, float, int]:
    start = time.perf_counter()
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    env, steps, keywords = ZOO[config]
    model = DQN("MlpPolicy", env, policy_kwargs={"net_arch": [256, 256]}, seed=seed, **keywords)
    model.learn(steps)
    seconds = time.perf_counter() - start
    return evaluate_policy(model, make_vec_env(env, 10, seed + 1000), episodes)[0], seconds, steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--zoo", action="store_true")
    arguments = parser.parse_args()
    train = zoo if arguments.zoo else ours
    results = []
    for seed in arguments.seeds:
        results.append(train(arguments.config, arguments.overrides, seed, arguments.episodes))
        print(
            "seed {}: score {:,.1f}, {:.1f} s, policy of step {:,}".format(seed, *results[-1]),
            flush=True,
        )
    print(
        "median: score {:,.1f}, {:.1f} s".format(
            *map(statistics.median, zip(*results, strict=True))
        )
    )


if __name__ == "__main__":
    main()
