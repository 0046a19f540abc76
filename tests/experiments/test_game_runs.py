"""A run of self-play: its scores, its report, and the commands that take it."""

import io
import json
import shutil
from pathlib import Path

import pytest

import dqnkit as dq
from dqnkit.errors import SettingError
from dqnkit.storage.files import SavedFile

NIM = f"{Path(__file__).parents[1] / 'support' / 'tiny_games.py'}:Nim"


def nim(**train):
    agent = {"kind": "tabular", "epsilon": 0.1, "snapshot_every": 200}
    train = {"steps": 1200, "eval_every": 300, "eval_episodes": 20, "report": False} | train
    return {"env": NIM, "agent": agent, "train": train}


@pytest.fixture(scope="module")
def tictactoe_run(tmp_path_factory):
    config = {
        "env": "classic/tictactoe_v3",
        "agent": {"hidden": [16], "warmup": 100, "budget": None},
        "train": {"steps": 300, "eval_every": 150, "eval_episodes": 4},
    }
    return dq.run(config, out=tmp_path_factory.mktemp("runs") / "run").folder


def test_the_best_policy_is_the_one_with_the_most_points(tmp_path):
    run = dq.run(nim(), out=tmp_path)
    rows = dq.report.read(tmp_path)[0].evaluations
    points = sum(rows[f"info.wins as {seat} against random"] for seat in ("p0", "p1")) / 2
    assert rows["mean"] == pytest.approx(points)
    with SavedFile(tmp_path / "best.safetensors") as best:
        assert best.tree["score"] == run.best == pytest.approx(points.max())


@pytest.mark.parametrize(
    ("stop_on", "column", "goal"), [("evaluation", "mean", 0.8), ("rating", "info.rating", 20)]
)
def test_stop_at_goes_by_the_score_or_the_rating(tmp_path, stop_on, column, goal):
    run = dq.run(nim(steps=9000, stop_at=goal, stop_on=stop_on), out=tmp_path)
    *earlier, last = dq.report.read(tmp_path)[0].evaluations[column]
    assert run.reason == "stop_at"
    assert last >= goal > max(earlier, default=0)


def test_stopping_on_what_says_nothing_is_refused(tmp_path):
    with pytest.raises(SettingError, match="self-play return says nothing"):
        dq.run(nim(stop_at=0.5, stop_on="training"), out=tmp_path / "a")
    with pytest.raises(SettingError, match=r"only self-play .* has a rating"):
        dq.run(nim(stop_on="rating"), {"env": "FrozenLake-v1", "agent": {}}, tmp_path / "b")


def test_a_saved_opponent_moves_with_its_project_and_its_path_is_not_shared(tmp_path, command):
    project = tmp_path / "project"
    dq.run(nim(steps=300), out=project / "private" / "rival")
    config = nim(steps=300, report=True)
    config["agent"] |= {"opponents": "private/rival", "eval_opponents": ["private/rival"]}
    (project / "config.yaml").write_text(json.dumps(config))
    dq.run(project / "config.yaml", out=project / "run")
    for shared in ("report.html", "best.safetensors"):
        assert b"private/rival" not in (project / "run" / shared).read_bytes()
    run = shutil.move(project, tmp_path / "moved") / "run"
    assert dq.run(run, {"train.steps": 400}, resume=True, trust_code=True).agent.steps == 400
    assert "rival    any seat" in command("eval", run, "--trust-code")[1]


def test_other_evaluation_opponents_set_the_old_best_policy_aside(tmp_path):
    dq.run(nim(steps=300), out=tmp_path)
    dq.run(nim(steps=600), {"agent.eval_opponents": lambda obs: 0}, tmp_path, resume=True)
    assert (tmp_path / "best-until-step-300.safetensors").exists()


def test_the_report_shows_each_seat_and_no_training_return(tictactoe_run):
    page = (tictactoe_run / "report.html").read_text("utf-8")
    assert "<td>as player_2 against random</td>" in page
    assert "as player_1 against random: wins (solid)" in page
    assert "<th>final rating</th>" in page
    assert "Training return" not in page


def test_a_games_replay_is_prioritized_unless_one_is_given(tictactoe_run):
    assert dq.report.read(tictactoe_run)[0].settings["agent.replay.kind"] == "prioritized"
    assert dq.DQN("classic/tictactoe_v3", replay="uniform").settings["replay"] == dq.Uniform()


def test_eval_gives_a_line_for_each_seat(tictactoe_run, command):
    status, out = command("eval", tictactoe_run, "--episodes", 6, "--baselines")
    rows = [line.split() for line in out.splitlines()[2:4]]
    assert [row[:2] for row in rows] == [["random", "player_1"], ["random", "player_2"]]
    assert (status, [sum(map(int, row[2:5])) for row in rows]) == (0, [3, 3])
    assert "dqnkit play" in command("watch", tictactoe_run)[0]


def test_a_person_plays_in_the_terminal(tictactoe_run, command, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("x\n 4 \n" + "\n".join("012345678" * 9)))
    status, out = command("play", tictactoe_run, "--episodes", 2)
    assert status == 0
    assert "You are player_1" in out and "You are player_2" in out
    assert " 0 1 2\n 3 4 5\n 6 7 8" in out
    assert "'x' is not one of the moves" in out
    assert sum(map(out.count, ("You win.", "A draw.", "You lose."))) == 2


def test_the_end_of_input_quits_and_a_wrong_seat_is_named(tictactoe_run, command, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    status, out = command("play", tictactoe_run, "--seat", 2)
    assert (status, out.count("player_1 plays")) == (0, 1)
    assert out.endswith("You won 0, drew 0 and lost 0.\n")
    assert "choose from 1, 2, player_1" in command("play", tictactoe_run, "--seat", 3)[0]
