"""Trains the games' configs on three seeds, and scores each best policy on new episodes."""

import argparse
import csv
import logging
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

import dqnkit as dq
from dqnkit.experiments.saved import SavedPolicy
from dqnkit.experiments.shipped import shipped_configs

SEEDS = (1, 2, 3)
EPISODES = {"grid": 100_000, "flappy": 200, "banana": 300}
BANANA_SOLVED, WINDOW = 13, 100


def measure(config: str, seed: int) -> dict[str, float]:
    game = config.partition("-")[0]
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        run = dq.run(config, {"seed": seed, "train.report": False}, Path(folder, "run"))
        seconds = time.process_time() - start
        saved = SavedPolicy(run.folder)
        with closing(saved.evaluator()) as evaluator:
            score = evaluator(saved.policy().q_function.q_values, EPISODES[game]).mean
        figures = {"score": score, "CPU seconds": seconds}
        if game == "banana":
            rows = csv.DictReader((run.folder / "episodes.csv").read_text().splitlines())
            returns = [float(row["return"]) for row in rows]
            means = np.convolve(returns, np.ones(WINDOW), "valid") / WINDOW
            solved = np.flatnonzero(means >= BANANA_SOLVED)
            figures["solved at episode"] = solved[0] + WINDOW if len(solved) else np.inf
            figures["last 100 training episodes"] = means[-1]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    ours = [name for name in shipped_configs() if name.partition("-")[0] in EPISODES]
    parser.add_argument("configs", nargs="*", default=[n for n in ours if "unity" not in n])
    logging.getLogger("dqnkit").setLevel(logging.ERROR)
    for config in parser.parse_args().configs:
        runs = [measure(config, seed) for seed in SEEDS]
        for name in runs[0]:
            values = [run[name] for run in runs]
            each = ", ".join(f"{value:.4g}" for value in values)
            print(f"{config}, {name}: median {np.median(values):.4g} ({each})", flush=True)


if __name__ == "__main__":
    main()
