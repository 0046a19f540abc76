"""Checks of sweeps and reports that take too long for the tests.

python scripts/benchmarks/sweeps.py cores      one sweep on one core, and on two (Linux)
python scripts/benchmarks/sweeps.py cluster    two Ray nodes on this machine, of which one is killed
python scripts/benchmarks/sweeps.py report     the report of a million episodes
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import dqnkit as dq
from dqnkit.processes.local_ray import loopback_only

DQNKIT = [sys.executable, "-m", "dqnkit"]
SWEEP = [*DQNKIT, "sweep", "cartpole", "agent.double=true,false", "train.stop_at=null"]


def timed(command: list[str], cores: list[int] | None = None) -> float:
    pin = functools.partial(os.sched_setaffinity, 0, cores) if cores else None
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, preexec_fn=pin)
    return time.perf_counter() - began


def cores(folder: Path) -> None:
    """Whole commands, from start-up to the report."""
    command = [*SWEEP, "--seeds=5", "train.steps=100_000", "train.eval_every=50_000"]
    available = sorted(os.sched_getaffinity(0))
    one, two = (timed([*command, f"--out={folder}/{n}"], available[:n]) for n in (1, 2))
    print(f"one core {one:.1f} s, two cores {two:.1f} s: {one / two:.2f} times as fast")
    compare(folder / "1", folder / "2")


def cluster(folder: Path) -> None:
    from ray.cluster_utils import Cluster

    command = [*SWEEP, "--seeds=2", "train.steps=30_000", "train.checkpoint_seconds=0.5"]
    timed([*command, f"--out={folder}/local"])
    with loopback_only():
        nodes = Cluster()
        try:
            nodes.add_node(num_cpus=1, include_dashboard=False)
            second = nodes.add_node(num_cpus=1)
            command += [f"--out={folder}/ray", f"--address={nodes.address}"]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sweep:
                while sweep.poll() is None and len(in_progress(folder / "ray")) < 2:
                    time.sleep(0.05)
                nodes.remove_node(second, allow_graceful=False)
                print(output := sweep.communicate()[0])
        finally:
            nodes.shutdown()
    if sweep.returncode or "trying again" not in output:
        sys.exit("the sweep failed, or no run was on the node when it was killed")
    compare(folder / "local", folder / "ray")


def in_progress(sweep: Path) -> list[Path]:
    """The runs that have sent a checkpoint home, and are less than half done."""
    runs = [file.parent for file in sweep.glob("*/*/checkpoint.safetensors")]
    return [run for run in runs if dq.report.Record.read(run).last("step") < 15_000]


def compare(first: Path, second: Path) -> None:
    def outcome(run: dq.report.Record) -> list[np.ndarray]:
        weights = dq.load_policy(run.folder / "checkpoint.safetensors").q_function.get_weights()
        return [run.episodes["return"], run.evaluations["mean"], *weights.values()]

    pairs = list(zip(dq.report.read(first), dq.report.read(second), strict=True))
    same = sum(all(map(np.array_equal, outcome(a), outcome(b))) for a, b in pairs)
    print(f"{same} of {len(pairs)} runs have the same episodes, evaluations and weights")
    if same < len(pairs):
        sys.exit(1)


def report(folder: Path) -> None:
    """A real run's folder, with a million made-up episodes in place of its own."""
    dq.run("cartpole", out=folder)
    lengths = np.random.default_rng(0).integers(8, 501, 1_000_000)
    steps = lengths.cumsum()
    rows = np.column_stack([steps, lengths, lengths, steps / 20_000, np.ones(len(steps))])
    header = (folder / "episodes.csv").read_text().partition("\n")[0]
    np.savetxt(folder / "episodes.csv", rows, "%d,%.1f,%d,%.3f,%d", header=header, comments="")
    seconds = timed([*DQNKIT, "report", str(folder)])
    print(f"{(folder / 'report.html').stat().st_size / 1e6:.1f} MB in {seconds:.1f} s")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (cores, cluster, report)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("check", choices=checks)
    with tempfile.TemporaryDirectory() as scratch:
        checks[parser.parse_args().check](Path(scratch))
