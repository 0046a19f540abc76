"""Runs bsuite (Osband et al., 2020) with the config `general`, and scores it by its own rules.

    python scripts/benchmarks/run_bsuite.py --out runs/bsuite --chart docs/media/bsuite.png

It takes every third setting of each sweep, and leaves out MNIST. Each run's log is kept in `--out`,
so a second call goes on where the first stopped. Needs the `bench` extra.
"""

import argparse
import importlib
import inspect
import json
import logging
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from bsuite import bsuite, sweep
from bsuite.utils.wrappers import Logging
from gymnasium import spaces

import dqnkit as dq
from dqnkit.experiments.config import Config, parse_overrides

EXPERIMENTS = sorted({name.split("/")[0] for name in sweep.SWEEP if "mnist" not in name})
# bsuite counts deep sea as solved once, so a run may stop there: share of bad episodes, and from.
SOLVED = {"deep_sea": (0.9, 0), "deep_sea_stochastic": (0.8, 100)}
# From table 13 of the DreamerV3 paper (Hafner et al., 2023), in the order of `EXPERIMENTS`.
PUBLISHED = {
    "DQN": [
        0.93, 0.71, 0.74, 0.85, 0.82, 0.72, 0, 0.92, 0.58, 0.85,
        0, 0, 0.25, 0.04, 0, 0.93, 0.89, 0.85, 0.30, 0.39,
    ],
    "DreamerV3": [
        0.96, 0.75, 0.78, 0.93, 0.93, 0.92, 0.03, 0.96, 0.53, 0.94,
        0, 0, 0.40, 0.65, 0.59, 0.92, 0.87, 0.90, 0.74, 0.78,
    ],
}  # fmt: skip


class Log(list):
    write = list.append


def is_solved(experiment: str, row: dict[str, Any]) -> bool:
    share, first = SOLVED.get(experiment, (0, np.inf))
    return row["episode"] >= first and row["total_bad_episodes"] / row["episode"] < share


def play(name: str, overrides: list[str], seed: int, out: Path) -> list[dict[str, Any]]:
    """bsuite's own log of one run, such as `catch/3`."""
    if (path := out / f"{name.replace('/', '-')}.json").exists():
        return json.loads(path.read_text())
    logging.getLogger("dqnkit").setLevel(logging.ERROR)
    experiment, number = name.split("/")
    make, settings = bsuite.EXPERIMENT_NAME_TO_ENVIRONMENT[experiment], dict(sweep.SETTINGS[name])
    seed = 100 * seed + int(number)
    seeded = {"seed": seed} if "seed" in inspect.signature(make).parameters else {}
    env, start = Logging(make(**settings | seeded), log := Log()), time.process_time()
    observations = spaces.Box(-np.inf, np.inf, (np.prod(env.observation_spec().shape),))
    keywords = Config.read("general", parse_overrides([*overrides, f"seed={seed}"])).keywords()
    own = dq.Spaces(observations, spaces.Discrete(env.action_spec().num_values))
    agent = dq.DQN(**keywords | {"env": own})
    for _ in range(env.bsuite_num_episodes):
        step = env.reset()
        while not step.last():
            step = env.step(agent.ask(step.observation.ravel()))
            is_over = step.last() and not step.discount
            agent.tell(step.reward, step.observation.ravel(), is_over, step.last())
        if is_solved(experiment, log[-1]):
            break
    rows = [row | settings | {"bsuite_id": name} for row in log]
    rows[-1]["seconds"] = time.process_time() - start
    path.write_text(json.dumps(rows, default=float))
    return json.loads(path.read_text())


def score(experiment: str, logs: list[list[dict[str, Any]]]) -> float:
    import pandas as pd

    if experiment in SOLVED:  # bsuite's own function for this fails on pandas 2
        lasts = (log[-1] for log in logs)
        return np.mean(
            [is_solved(experiment, r) and r["episode"] < 2 ** r["size"] + 100 for r in lasts]
        )
    analysis = importlib.import_module(f"bsuite.experiments.{experiment}.analysis")
    return analysis.score(pd.DataFrame([row for log in logs for row in log]))


def draw(scores: dict[str, float], path: Path) -> None:
    import matplotlib.pyplot as plt

    angles = np.linspace(0, 2 * np.pi, len(EXPERIMENTS) + 1)
    _, axes = plt.subplots(figsize=(8, 7), subplot_kw={"projection": "polar"}, layout="constrained")
    for agent, values in (PUBLISHED | {"dqnkit": [scores[name] for name in EXPERIMENTS]}).items():
        axes.plot(angles, [*values, values[0]], label=f"{agent}: {np.mean(values):.2f}")
        axes.fill(angles, [*values, values[0]], alpha=0.08)
    axes.set_xticks(angles[:-1], [name.replace("_", "\n") for name in EXPERIMENTS])
    axes.tick_params(axis="x", pad=16)
    axes.set(ylim=(0, 1), yticks=[0.5, 1])
    plt.figlegend(loc="outside lower center", ncols=3, frameon=False)
    plt.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=EXPERIMENTS, choices=EXPERIMENTS)
    parser.add_argument("--first", type=int, default=1, help="the first setting of each sweep")
    parser.add_argument("--every", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--chart", type=Path)
    arguments, scores = parser.parse_args(), {}
    arguments.out.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        common = arguments.overrides, arguments.seed, arguments.out
        jobs = {
            experiment: [
                pool.submit(play, name, *common)
                for name in getattr(sweep, experiment.upper())[arguments.first :: arguments.every]
            ]
            for experiment in arguments.only
        }
        for experiment, runs in jobs.items():
            logs = [run.result() for run in runs]
            scores[experiment] = score(experiment, logs)
            seconds = sum(log[-1]["seconds"] for log in logs)
            print(
                f"{experiment}: {scores[experiment]:.2f} ({len(logs)} runs, {seconds:.0f} s)",
                flush=True,
            )
    print(f"mean: {np.mean(list(scores.values())):.2f}")
    if arguments.chart:
        draw(scores, arguments.chart)


if __name__ == "__main__":
    main()
