"""Reports, from run folders with known numbers and from real runs."""

import getpass
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats
from test_docs import DOCS, blocks
from typer.testing import CliRunner

import dqnkit as dq
from dqnkit import report
from dqnkit.agents.agent import Agent
from dqnkit.cli import app
from dqnkit.errors import FileError, SettingError
from dqnkit.experiments.config import Config
from dqnkit.experiments.run import Run
from dqnkit.report.statistics import curve, estimate, interquartile_mean

LAKE = {
    "env": {"id": "FrozenLake-v1", "kwargs": {"desc": ["SFG"], "is_slippery": False}},
    "agent": {"kind": "tabular"},
    "train": {"steps": 600, "eval_every": 200, "eval_episodes": 3},
}
MARKUP = "<script>alert(1)</script>"


def made_up_run(folder, scores, seed=0, agent=None, env="Toy-v0", steps=400, **more):
    """A run with an evaluation every 100 steps."""
    folder.mkdir(parents=True)
    config = {"seed": seed, "env": {"id": env}, "agent": agent or {}, "train": {"steps": steps}}
    (folder / "config.yaml").write_text(json.dumps(config | more))
    rows = [f"{100 * (i + 1)},{i + 1},{score}\n" for i, score in enumerate(scores)]
    (folder / "evaluations.csv").write_text("step,seconds,mean\n" + "".join(rows))
    (folder / "episodes.csv").write_text("step,return,length,seconds,whole\n10,1,10,0.1,1\n")
    return folder


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    config = LAKE | {"reference": {"perfect": 1}}
    return dq.run(config, out=tmp_path_factory.mktemp("lake") / "run").folder


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 8, 11])
def test_the_interquartile_mean_is_scipys_trimmed_mean(count):
    values = np.random.default_rng(count).normal(size=(3, count))
    assert interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25, axis=1))


def test_the_interval_is_scipys_percentile_bootstrap():
    values = np.random.default_rng(1).normal(size=20)
    expected = stats.bootstrap(
        [values],
        lambda v, axis: stats.trim_mean(v, 0.25, axis),
        method="percentile",
        random_state=0,
    ).confidence_interval
    assert estimate(values)[1:] == pytest.approx(tuple(expected), abs=0.05)


def test_a_seed_that_stops_early_keeps_its_last_value():
    seeds = [([1, 2], [0, 10]), ([1, 2, 3], [0, 2, 4]), ([], [])]
    grid, summary = curve([(np.array(x, float), np.array(y, float)) for x, y in seeds])
    assert (grid.tolist(), summary.middle.tolist()) == ([1, 2, 3], [0, 6, 7])


def test_the_three_metrics(tmp_path):
    (run,) = report.read(made_up_run(tmp_path / "run", [2, 10, 6], steps=400))
    assert [run.score(metric) for metric in ("final", "best", "average")] == [6, 10, 6]
    with pytest.raises(SettingError, match="metric"):
        report.figures(tmp_path, metric="last")


def test_runs_are_grouped_by_config_and_ranked(tmp_path):
    for seed, score in enumerate([0, 4, 5, 6, 1000]):
        made_up_run(tmp_path / f"plain/{seed}", [score], seed, {"double": False, "n_step": 3})
        made_up_run(tmp_path / f"double/{seed}", [7], seed, {"double": True, "n_step": 3})
    made_up_run(tmp_path / "quick", [], agent={"double": True, "n_step": 3}, steps=9)
    groups = report.group(report.read(tmp_path))
    summary = [(each.name, len(each.runs), each.score.middle) for each in groups]
    assert summary == [("double", 5, 7), ("plain", 5, 5), ("quick", 1, 1)]
    assert groups[1].differences == {"agent.double": "false", "train.steps": "400"}


def test_a_repeated_seed_is_not_counted_as_another(tmp_path):
    for name, seed, score in [("old/0", 0, 1), ("old/1", 1, 3), ("rerun", 0, 9)]:
        made_up_run(tmp_path / name, [score], seed)
    groups = report.group(report.read(tmp_path))
    summary = [(each.label, len(each.runs), each.score.middle) for each in groups]
    assert summary == [("rerun", 1, 9), ("old", 2, 2)]


def test_baselines_of_different_games_are_not_mixed(tmp_path):
    for seed, (pay, random) in enumerate([(9, 4), (9, 6), (1, 0)]):
        folder = made_up_run(tmp_path / str(seed), [pay])
        config = {"seed": seed, "env": {"id": "Toy-v0", "kwargs": {"pay": pay}}}
        (folder / "config.yaml").write_text(json.dumps(config))
        (folder / "baselines.json").write_text(json.dumps({"random": random}))
    assert report.figures(tmp_path)["evaluations"].data[-1].y == (5, 5)


def test_abandoned_episodes_and_a_half_written_line_are_not_scores(tmp_path):
    folder = made_up_run(tmp_path / "run", [])
    with (folder / "episodes.csv").open("a") as file:
        file.write("20,-99,10,0.2,0\n30,3,10,0.3,1\n40,77")
    (run,) = report.read(folder)
    assert (run.episodes["return"].tolist(), run.score()) == ([1, 3], 2)


def test_a_finished_run_has_its_report_and_every_figure(lake):
    figures = report.figures(lake)
    (run,) = report.read(lake)
    assert all(figure.data for figure in figures.values()) and len(figures) == 8
    lines = {trace.name: list(trace.y) for trace in figures["evaluations"].data}
    assert lines["run"] == run.evaluations["mean"].tolist()
    assert lines["perfect"] == lines["always 2"] == [1, 1]  # going right reaches the goal
    assert run.baselines["always 0"] == 0 and "random" in lines and "always 0" not in lines
    assert "FrozenLake-v1" in (lake / "report.html").read_text("utf-8")


def test_baselines_are_measured_once_and_leave_out_what_never_ends(tmp_path, monkeypatch):
    cliff = {"env": "CliffWalking-v1", "agent": {"kind": "tabular"}}
    cliff["train"] = {"steps": 50, "eval_episodes": 1, "report": False}
    monkeypatch.setattr("dqnkit.training.evaluator.MAX_EPISODE_STEPS", 50)
    folder = dq.run(cliff, out=tmp_path).folder
    assert not [name for name in report.read(folder)[0].baselines if name.startswith("always")]
    monkeypatch.setattr(Agent, "baselines", lambda *_, **__: pytest.fail("measured again"))
    assert dq.run(cliff, {"train.steps": 100}, folder, resume=True).agent.steps == 100


def test_a_run_in_progress_can_be_reported(tmp_path):
    pages = [
        report.write(tmp_path / "run", tmp_path / "live.html").stat().st_size
        for _ in Run(Config.read(LAKE), tmp_path / "run")
    ]
    assert pages[0] < pages[-1]


def test_the_size_does_not_grow_with_the_episodes(tmp_path):
    folder = made_up_run(tmp_path / "run", [1])
    small = report.write(folder, tmp_path / "small.html").stat().st_size
    with (folder / "episodes.csv").open("a") as file:
        file.writelines(f"{10 * i},{i % 7},10,{i},1\n" for i in range(2, 200_000))
    assert report.write(folder, tmp_path / "large.html").stat().st_size < small + 100_000 < 10e6


def test_bad_folders_are_named(tmp_path):
    with pytest.raises(FileError, match="nowhere does not exist"):
        report.read(tmp_path / "nowhere")
    with pytest.raises(FileError, match="holds no run"):
        report.read(tmp_path)
    (made_up_run(tmp_path / "run", [1]) / "episodes.csv").write_text("step,return\n1,x\n")
    with pytest.raises(FileError, match=r"episodes.csv, line 2: return is 'x'"):
        report.read(tmp_path)


def test_the_command_writes_one_file(lake, tmp_path):
    other = made_up_run(tmp_path / "other", [1])
    result = CliRunner().invoke(app, ["report", str(lake), str(other), "--out", f"{tmp_path}/r"])
    assert result.exit_code == 0
    assert re.findall("<h2>(.*?)</h2>", (tmp_path / "r").read_text("utf-8")) == [
        "FrozenLake-v1",
        "Toy-v0",
    ]


def test_a_report_replaces_no_other_kind_of_file(tmp_path):
    folder = made_up_run(tmp_path / "run", [7])
    with pytest.raises(FileError, match="not a report to replace"):
        report.write(folder, folder / "evaluations.csv")
    assert report.read(folder)[0].score() == 7


def test_the_manuals_example(lake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(lake, "runs/a"), shutil.copytree(lake, "runs/b")
    shown = []
    monkeypatch.setattr("plotly.graph_objects.Figure.show", lambda figure: shown.append(figure))
    exec(*blocks(DOCS / "reports.md", "python"), {})
    assert [figure.layout.title.text for figure in shown] == ["Evaluation score"]
    assert "<h1>2 runs</h1>" in (tmp_path / "both.html").read_text("utf-8")


def test_tensorboard_gets_the_metrics(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    (run,) = report.read(dq.run(LAKE, {"train.tensorboard": True}, tmp_path).folder)
    board = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for tag, table in (("evaluations/mean", run.evaluations), ("metrics/epsilon", run.metrics)):
        points = board.Scalars(tag)
        assert [point.step for point in points] == table["step"].tolist()
        assert [point.value for point in points] == pytest.approx(table[tag.split("/")[1]])


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_in_a_browser_it_draws_offline_and_names_stay_text(lake, tmp_path):
    named = shutil.copytree(lake, tmp_path / "runs" / MARKUP)
    for seed in range(2):
        odd = {"note": "<b>bold</b>"}, "FrozenLake-v1"
        # They score best, so it is their known score that gets a line and a legend.
        made_up_run(tmp_path / f"runs/{seed}", [seed + 5], seed, *odd, reference={MARKUP: 2})
    page = report.write([named, tmp_path / "runs"], tmp_path / "report.html")
    command = [
        "chromium", "--headless", *["--no-sandbox"] * (getpass.getuser() == "root"),
        "--disable-gpu", "--enable-logging=stderr",
        "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND",
        "--no-proxy-server", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri(),
    ]  # fmt: skip
    browser = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    console = [line for line in browser.stderr.splitlines() if ":CONSOLE" in line]
    assert [line for line in console if "source: chrome" not in line] == []
    body = browser.stdout.partition("<body>")[2].partition('<script type="application/json"')[0]
    assert body.count('class="js-plotly-plot"') == 8
    as_text = "&lt;script&gt;alert(1)&lt;/script&gt;"
    assert f"<td>{as_text}</td>" in body and f">{as_text}</text>" in body
    assert not re.search("<script|<b>bold", re.sub('"[^"]*"', "", body))


def test_a_report_holds_no_text_argument_and_no_local_path(tmp_path):
    for name, key, score in [("a", "KEY-A", 1), ("b", "KEY-B", 2), ("c", "KEY-B", 4)]:
        env = {
            "id": f"{tmp_path}/mine.py:Env",
            "kwargs": {"key": key, "logins": {"KEY-C": 1}, "size": 7},
            "wrappers": [{"kind": "w.py:W", "token": "KEY-D"}, {"w:V": {"token": "KEY-E"}}],
        }
        env["wrappers"][0]["kind"] = f"{tmp_path}/w.py:W"
        config = {"seed": score, "env": env, "agent": {"start_from": f"{tmp_path}/KEY-F"}}
        (made_up_run(tmp_path / name, [score]) / "config.yaml").write_text(json.dumps(config))
    page = report.write(tmp_path, tmp_path / "report.html").read_text("utf-8")
    assert not re.search("KEY-[A-F]", page) and tmp_path.name not in page
    assert "<h2>mine.py:Env</h2>" in page and "<td>env.kwargs.size</td><td>7</td>" in page
    groups = report.group(report.read(tmp_path))
    assert [(each.label, each.score.middle) for each in groups] == [
        ("kwargs.key=hidden 2", 3),
        ("kwargs.key=hidden 1", 1),
    ]


def test_a_well_known_env_keeps_its_words_but_not_its_paths(tmp_path):
    env = {"id": "dqnkit/Sonic-v0", "kwargs": {"rom": r"C:\me\sonic.md", "level": "Hill.Act1"}}
    (made_up_run(tmp_path / "run", [1]) / "config.yaml").write_text(json.dumps({"env": env}))
    (group,) = report.group(report.read(tmp_path))
    assert [group.settings[f"env.kwargs.{key}"] for key in env["kwargs"]] == [
        "hidden 1",
        "Hill.Act1",
    ]
