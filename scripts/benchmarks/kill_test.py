"""Kills a run at random moments, resumes it each time, and compares it with an unbroken run."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import dqnkit as dq
from dqnkit.experiments.config import parse_overrides

SETTINGS = [
    "agent.hidden=[32]", "agent.n_step=3", "agent.replay={kind: prioritized, capacity: 5000}",
    "train.stop_at=null", "train.eval_every=500", "train.eval_episodes=1", "train.log_every=250",
    "train.report=false", "agent.budget=null",
]  # fmt: skip


def kill_once(folder: Path, rng: random.Random) -> bool:
    """Gives whether the kill fell during a save."""
    endless = ["train.steps=1e9", "train.checkpoint_seconds=0.01", "--resume", "--out", str(folder)]
    command = [sys.executable, "-m", "dqnkit", "train", "cartpole", *SETTINGS, *endless]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        if not any("evaluation" in line for line in child.stdout):
            sys.exit("the run did not resume")
        time.sleep(rng.uniform(0, 0.15))
        child.kill()
    return any(folder.glob(".*.partial"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--folder", type=Path, help="keep the two runs here")
    arguments, rng = parser.parse_args(), random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        killed, unbroken = (
            Path(arguments.folder or scratch, name) for name in ("killed", "unbroken")
        )
        in_saves = sum(kill_once(killed, rng) for _ in range(arguments.kills))
        steps = dq.load(killed).steps + 2000
        overrides = parse_overrides([*SETTINGS, f"train.steps={steps}"])
        runs = [dq.run("cartpole", overrides, folder, resume=True) for folder in (killed, unbroken)]
    ours, theirs = (run.agent.get_weights() for run in runs)
    if not all(np.array_equal(ours[name], theirs[name]) for name in ours):
        sys.exit("the weights differ")
    print(f"{arguments.kills} kills, {in_saves} during a save: the same weights at step {steps:,}")


if __name__ == "__main__":
    main()
