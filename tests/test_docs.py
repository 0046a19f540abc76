"""The manual's examples run, its links lead somewhere, and its reference is current."""

import re
import runpy
from pathlib import Path

import pytest

import dqnkit as dq

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", ["python", "runs", "algorithms", "from-sb3", "../README"])
def test_examples_run(tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    code = blocks(DOCS / f"{page}.md", "python")
    assert code
    exec("\n".join(code), {"__name__": "example"})


def test_the_extension_examples_work_from_python_and_from_a_config(tmp_path):
    (tmp_path / "parts.py").write_text("\n".join(blocks(DOCS / "extending.md", "python")))
    (tmp_path / "config.yaml").write_text(blocks(DOCS / "extending.md", "yaml")[0])
    for steps in (1100, 1200):
        overrides = {"train.report": False, "train.steps": steps}
        agent = dq.run(tmp_path / "config.yaml", overrides, tmp_path / "run", resume=True).agent
    assert (agent.updates, agent.network[0].out_features) == (50, 64)
    replay = agent.core.replay
    assert replay.sample(4).rows[0] == replay.sampler.newest > 1000


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *DOCS.glob("*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_config_reference_is_current():
    script = runpy.run_path(ROOT / "scripts/docs/make_config_reference.py")
    assert script["page"]() == (DOCS / "config.md").read_text("utf-8")
