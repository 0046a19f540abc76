"""Configs with a dataset: runs, resumes, reports, sweeps and exports, with and without an env."""

import json

import numpy as np
import pytest

import dqnkit as dq
from dqnkit.errors import SettingError
from dqnkit.experiments.config import Config
from dqnkit.experiments.sweep.runner import PROCESS_BYTES, Runner, pickled

pytest.importorskip("pyarrow")
CONFIG = """
agent:
  dataset: {path: secret-log.csv, observation: [w, x, y, z], action: push, reward: r,
            episode: trip, terminated: over, action_space: [left, right]}
  hidden: [16]
  budget: 400
train: {steps: 400, eval_every: 200, eval_episodes: 2}
"""


@pytest.fixture
def project(scratch, monkeypatch):
    monkeypatch.setattr("dqnkit.training.estimation.UPDATES", 100)
    monkeypatch.setattr("dqnkit.training.estimation.IMITATION_UPDATES", 100)
    monkeypatch.setattr("dqnkit.training.estimation.LONGEST", 10)
    lines = ["trip,w,x,y,z,push,r,over"]
    for trip, episode in enumerate(dq.record(lambda obs: int(obs[2] > 0), "CartPole-v1", 10)):
        for step, action in enumerate(episode["actions"]):
            is_over = step + 1 == len(episode["actions"])
            cells = [trip, *episode["observations"][step], ["left", "right"][action], 1, is_over]
            lines.append(",".join(map(str, cells)))
    (scratch / "secret-log.csv").write_text("\n".join(lines))
    (scratch / "log.yaml").write_text(CONFIG)
    return scratch


def test_a_run_with_no_env_reports_estimates_and_resumes_without_its_log(project, command):
    whole = dq.run("log.yaml", {"train.report": False}, "whole")
    dq.run("log.yaml", {"train.steps": 200, "train.report": False}, "parts")
    (project / "secret-log.csv").unlink()
    resumed = dq.run("parts", {"train.steps": 400, "train.report": True}, resume=True)
    np.testing.assert_equal(resumed.agent.get_weights(), whole.agent.get_weights())

    (record,) = dq.report.read("parts")
    assert record.score() == pytest.approx(whole.agent.estimate().value)
    assert record.evaluations["info.log_value"] == pytest.approx(sum(0.99 ** np.arange(10)))
    page = (project / "parts" / "report.html").read_text()
    assert "fitted-Q estimate" in page and "final uncovered" in page and "secret" not in page
    assert "epsilon" not in dq.report.figures("parts")

    assert command("export", "parts", "policy.safetensors")[0] == 0
    exported = (project / "policy.safetensors").read_bytes()
    assert b"secret" not in exported and b"rewards" not in exported
    assert dq.load_policy("policy.safetensors").act(np.zeros(4)) in ("left", "right")
    assert command("eval", "parts", "env.id=CartPole-v1", "--episodes", 2)[0] == 0


@pytest.mark.parametrize("key", ["env", "eval_env"])
def test_an_env_scores_a_run_beside_its_log(project, key):
    run = dq.run("log.yaml", {key: "CartPole-v1", "train.report": False}, "run")
    baselines = json.loads((run.folder / "baselines.json").read_text())
    assert baselines["the dataset"] == run.agent.datasets["dataset"].returns.mean()
    assert (run.agent.episodes, run.agent.updates) == (0, 400) and run.best > 8


def test_a_log_that_has_changed_is_not_resumed_with(project):
    quick = {"train.eval_every": None, "train.report": False}
    dq.run("log.yaml", quick, "run")
    log = project / "secret-log.csv"
    log.write_text(log.read_text() + "\n99,0,0,0,0,left,1,True")
    with pytest.raises(SettingError, match="dataset cannot change"):
        dq.run("log.yaml", quick | {"train.steps": 500}, "run", resume=True)


def test_demonstrations_from_python_resume_from_the_runs_own_config(scratch):
    shown = dq.record(lambda obs: 0, "CartPole-v1", 2)
    train = {"steps": 200, "eval_every": None, "report": False}
    dq.run({"env": "CartPole-v1", "agent": {"demonstrations": shown}, "train": train}, out="run")
    agent = dq.run("run", {"train.steps": 300}, resume=True).agent
    assert (agent.steps, agent.datasets["demonstrations"].summary) == (300, shown.summary)


def test_a_sweep_counts_the_logs_memory(project):
    runner = Runner(1)
    runner.accept(pickled(Config.read("log.yaml")), project)
    assert 0 < runner.memory() - PROCESS_BYTES < 10**6
