"""The manual's examples run, its links lead somewhere, and its reference is current."""

import copy
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import dqnkit as dq

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [
        "how-it-works",
        "python",
        "runs",
        "algorithms",
        "from-sb3",
        "logs",
        "slow-envs",
        "hard-problems",
        "../README",
    ],
)
def test_examples_run(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    code = blocks(DOCS / f"{page}.md", "python")
    assert code
    exec("\n".join(code), {"__name__": "example"})


def test_the_extension_examples_work_from_python_and_from_a_config(tmp_path):
    (tmp_path / "parts.py").write_text("\n".join(blocks(DOCS / "extending.md", "python")))
    (tmp_path / "config.yaml").write_text(blocks(DOCS / "extending.md", "yaml")[0])
    for steps in (1100, 1200):
        overrides = {"train.report": False, "train.steps": steps, "agent.budget": None}
        agent = dq.run(tmp_path / "config.yaml", overrides, tmp_path / "run", resume=True).agent
    assert (agent.updates, agent.network[0].out_features) == (50, 64)
    replay = agent.core.replay
    assert replay.sample(4).rows[0] == replay.sampler.newest > 1000


@pytest.mark.parametrize(
    ("backend", "optimizer"), [("dense", "adam"), ("autograd", torch.optim.Adam)]
)
def test_the_real_update_is_the_one_in_the_listing(backend, optimizer):
    listing = {}
    exec(blocks(DOCS / "how-it-works.md", "python")[0].rpartition("\ntrain(")[0], listing)
    agent = dq.DQN("CartPole-v1", optimizer=optimizer, lr=1e-3, seed=0).learn(1000)
    assert agent.backend == backend
    online, target = copy.deepcopy(agent.network), copy.deepcopy(agent.network)
    adam, first = torch.optim.Adam(online.parameters(), lr=1e-3), copy.deepcopy(agent.network)
    for count in range(1, 13):
        batch = agent.core.replay.sample(64)
        agent.core.learner.gradient_step(batch, 1e-3)
        listing["update"](online, target, adam, *map(torch.from_numpy, batch[:5]))
        if count % 5 == 0:
            agent.core.learner.move_target()
            target.load_state_dict(online.state_dict())
    assert not torch.allclose(online.head.linear.weight, first.head.linear.weight, atol=1e-3)
    torch.testing.assert_close(agent.network.state_dict(), online.state_dict(), rtol=0, atol=5e-5)


def test_the_manuals_rule_becomes_a_built_in_as_one_file(tmp_path):
    (rule,) = [
        code for code in blocks(DOCS / "extending.md", "python") if "class Expectile" in code
    ]
    header = "import numpy as np\nimport dqnkit as dq\n"
    (tmp_path / "expectile.py").write_text(header + rule.rpartition("dq.DQN")[0])
    program = f"""
import dqnkit as dq, dqnkit.rules
dqnkit.rules.__path__.append({str(tmp_path)!r})
dq.DQN("CartPole-v1", rule={{"kind": "expectile", "level": 0.9}}).learn(1100).save("saved")
assert dq.load("saved").learn(100).settings["rule"].level == 0.9
from dqnkit.export.onnx_graph import PolicyGraph
PolicyGraph(dq.load_policy("saved"))
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *DOCS.glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_config_reference_is_current():
    script = runpy.run_path(ROOT / "scripts/docs/make_config_reference.py")
    assert script["page"]() == (DOCS / "config.md").read_text("utf-8")
