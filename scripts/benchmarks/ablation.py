"""What each part of DQN is worth: `python scripts/benchmarks/ablation.py` prints a Markdown table.

With `--minatar`, it takes each part out of the `minatar` config, or puts it in.
Each cell is the mean over seeds, and its standard error, of the last policy's greedy score.
"""

import argparse
import logging
import os
import statistics
from concurrent.futures import ProcessPoolExecutor

import dqnkit as dq
from dqnkit.experiments.config import Config

# Steps, and the range of discounted returns that the categorical rule covers.
TASKS = {
    "dqnkit/Banana-v0": (50_000, (-2, 10)),
    "LunarLander-v3": (70_000, (-200, 200)),
    "Acrobot-v1": (25_000, (-100, 0)),
}
BASE = {
    "hidden": [64, 64], "double": True, "dueling": True, "n_step": 3, "normalize": True,
    "layer_norm": True, "rule": dq.Scalar("squared"), "lr": dq.Linear(1e-3, 1e-4, 100_000),
    "train_every": 4, "target_every": 400, "epsilon": dq.Linear(1, 0.03, 20_000),
}  # fmt: skip


def variants(support: tuple[int, int]) -> dict[str, dict]:
    plain = {"double": False, "dueling": False, "n_step": 1}
    plain |= {"layer_norm": False, "normalize": False}
    noisy, prioritized = {"noisy": True, "epsilon": 0}, {"replay": dq.Prioritized()}
    categorical = {"rule": dq.Categorical(*support)}
    return {
        "plain DQN": plain | {"rule": dq.Scalar("huber")},
        "base": {},
        **{f"base, `{name}={value}`": {name: value} for name, value in plain.items()},
        "base, Huber loss": {"rule": dq.Scalar("huber")},
        "base, prioritised": prioritized,
        "base, noisy": noisy,
        "base, C51": categorical,
        "base, QR-DQN": {"rule": dq.Quantile()},
        "Rainbow": noisy | prioritized | categorical,
    }


GAMES, GAME_STEPS = ("breakout", "space_invaders"), 250_000
GAME_VARIANTS = {
    "`minatar`": {},
    "QR-DQN in place of IQN": {"rule": dq.Quantile(8)},
    "the scalar rule in place of IQN": {"rule": dq.Scalar()},
    "double DQN in place of Munchausen": {"munchausen": False, "double": True},
    "with λ-returns, 0.8": {"td_lambda": 0.8},
    "with random shifts, 1 pixel": {"random_shift": 1},
    "with weight decay, 0.1": {"weight_decay": 0.1},
    "with the Impala encoder": {"network": "impala"},
}


def game_score(game: str, variant: str, seed: int) -> float:
    logging.getLogger("dqnkit").setLevel(logging.ERROR)
    overrides = {"env.kwargs.game": game, "agent.lr.steps": GAME_STEPS, "seed": seed}
    with dq.DQN(**Config.read("minatar", overrides).keywords() | GAME_VARIANTS[variant]) as agent:
        return agent.learn(GAME_STEPS).evaluate(64).mean


def score(env: str, variant: str, seed: int) -> float:
    logging.getLogger("dqnkit").setLevel(logging.ERROR)
    steps, support = TASKS[env]
    with dq.DQN(env, seed=seed, **BASE | variants(support)[variant]) as agent:
        return agent.learn(steps).evaluate(15).mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13, 14, 15])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--minatar", nargs="*", metavar="GAME", help=f"default: {GAMES}")
    arguments = parser.parse_args()
    run, rows, envs = score, variants((0, 1)), {env: steps for env, (steps, _) in TASKS.items()}
    if arguments.minatar is not None:
        run, rows = game_score, GAME_VARIANTS
        envs = dict.fromkeys(arguments.minatar or GAMES, GAME_STEPS)
    print("| |", " | ".join(f"{env}, {steps:,} steps" for env, steps in envs.items()), "|")
    print("|---" * (len(envs) + 1) + "|")
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for variant in rows:
            jobs = [[pool.submit(run, env, variant, s) for s in arguments.seeds] for env in envs]
            scores = [[job.result() for job in seeds] for seeds in jobs]
            cells = (
                f"{statistics.mean(s):.1f} ± {statistics.stdev(s) / len(s) ** 0.5:.1f}"
                for s in scores
            )
            print(f"| {variant} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
