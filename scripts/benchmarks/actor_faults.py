"""A run with actors on two Ray nodes of this machine loses an actor, a node, and its learner.

`python scripts/benchmarks/actor_faults.py`. It then checks every transition in the replay, and that
an env that always raises ends its run. It uses only loopback.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from ray.cluster_utils import Cluster

import dqnkit as dq
from dqnkit.processes.local_ray import loopback_only

SUPPORT = Path(__file__).parents[2] / "tests" / "support"
CONFIG = f"""
env: {{id: "{SUPPORT / "tagged.py"}:Tagged", kwargs: {{wait: 0.02}}}}
agent: {{actors: 2, gamma: 1, n_step: 3, hidden: [8], warmup: 50}}
train: {{steps: 1e6, eval_every: 2000, eval_episodes: 1, checkpoint_seconds: 2}}
"""
PATIENCE = 600  # seconds


def await_that(is_so: Callable[[], object], what: str) -> None:
    began = time.monotonic()
    while not is_so():
        if time.monotonic() - began > PATIENCE:
            sys.exit(f"it never happened that {what}")
        time.sleep(1)
    print(f"after {time.monotonic() - began:.0f} s, {what}", flush=True)


def players(run: Path) -> set[int]:
    """The processes that have finished an episode."""
    lines = (
        (run / "episodes.csv").read_text().split("\n") if (run / "episodes.csv").exists() else []
    )
    return {int(float(line.rpartition(",")[2])) for line in lines[1:-1]}


def main(folder: Path, nodes: Cluster) -> None:
    nodes.add_node(num_cpus=1, include_dashboard=False)
    second = nodes.add_node(num_cpus=1)
    (config := folder / "config.yaml").write_text(CONFIG)
    run = folder / "run"
    train = [sys.executable, "-m", "dqnkit", "train", str(config), f"agent.ray={nodes.address}"]
    with subprocess.Popen([*train, f"--out={run}"], stdout=subprocess.DEVNULL) as learner:
        try:
            await_that(lambda: len(players(run)) == 2, "both actors play")
            raylet = psutil.Process(second.all_processes["raylet"][0].process.pid)
            (on_head,) = players(run) - {child.pid for child in raylet.children(True)}
            nodes.remove_node(second, allow_graceful=False)
            await_that(lambda: len(players(run)) == 3, "the lost node's actor plays elsewhere")
            os.kill(on_head, signal.SIGKILL)
            await_that(lambda: len(players(run)) == 4, "a killed actor plays again")
            time.sleep(5)
        finally:
            learner.kill()
    await_that(lambda: not any(map(psutil.pid_exists, players(run))), "the actors have ended too")

    sys.path.append(str(SUPPORT))
    from tagged import PROCESS, sound_transitions

    steps = dq.report.Record.read(run).episodes["step"][-1] + 1_000
    overrides = {"agent.ray": nodes.address, "train.steps": int(steps)}
    agent = dq.run(config, overrides, run, resume=True).agent
    first, record = sound_transitions(agent), dq.report.Record.read(run)
    assert (np.diff(record.episodes["step"]) > 0).all() and (run / "report.html").exists()
    assert agent.updates == agent.steps // 4 - 50 // 4
    print(
        f"resumed: {agent.steps:,} steps, and {len(first):,} sound transitions "
        f"from {len(set(first[:, PROCESS]))} processes"
    )
    failing = [*train, "env.kwargs.fails_at=3", "agent.actors=1", f"--out={folder / 'failing'}"]
    result = subprocess.run(failing, capture_output=True, text=True)
    assert result.returncode and "ZeroDivisionError: the simulator broke" in result.stderr
    print("an env that always raises ended its run with its error")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, loopback_only():
        cluster = Cluster()
        try:
            main(Path(scratch), cluster)
        finally:
            cluster.shutdown()
