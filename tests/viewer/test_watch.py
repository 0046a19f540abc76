"""`dqnkit watch`: what is drawn, and the files that it goes into."""

import sys
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from typer.testing import CliRunner

import dqnkit as dq
from dqnkit.cli import app
from dqnkit.errors import EnvError, MissingExtra, SettingError, UntrustedCode
from dqnkit.experiments.saved import SavedPolicy
from dqnkit.experiments.watch import Performance
from dqnkit.viewer.panel import PANEL_WIDTH, Moment, Panel

SHORT = {"steps": 30, "eval_every": None, "report": False}


class Blind(gym.Env):
    """Five steps, each paying its action. Action 2 is masked."""

    observation_space = gym.spaces.Discrete(6)
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {"action_mask": [1, 1, 0]}

    def step(self, action):
        self.place += 1
        return self.place, action, self.place == 5, False, {"action_mask": [1, 1, 0]}


class Fading(Blind):
    """Its red channel tells the step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        return np.full((31, 45, 3), (40 * self.place, 0, 200), np.uint8)


def run_of(env, folder):
    agent = {"kind": "tabular", "initial": -1, "gamma": 0}
    return dq.run({"env": f"{__file__}:{env}", "agent": agent, "train": SHORT}, out=folder).folder


def watch(*arguments):
    return CliRunner().invoke(app, ["watch", *map(str, arguments)])


@pytest.mark.parametrize("name", ["film.mp4", "film.gif"])
def test_a_video_holds_the_whole_episode(tmp_path, monkeypatch, name):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    monkeypatch.delenv("DISPLAY", raising=False)
    result = watch(run_of("Fading", tmp_path), "--video", tmp_path / name, "--trust-code")
    assert result.output.startswith("score 5\n")
    about, *frames = ffmpeg.read_frames(str(tmp_path / name))
    film = np.frombuffer(b"".join(frames), np.uint8).reshape(len(frames), *about["size"][::-1], 3)
    assert about["fps"] == 10
    assert film[:, 100, 100, 0] == pytest.approx([0, 40, 80, 120, 160] + [200] * 5, abs=6)


def test_the_bars_follow_the_q_values():
    panel = Panel(["a", "b", "c", "d"])
    panel.update(Moment(np.array([8.0, 10, 9, 99]), 1, np.array([1, 1, 1, 0], bool), 0, 0))
    pixels = panel.beside(np.zeros((10, 10, 3), np.uint8))[:, -PANEL_WIDTH:]
    rows = pixels[[105 + 48 * action for action in range(4)], 16:-16].astype(int)
    lengths = (rows[:, :, 1] > 60).mean(axis=1)
    assert lengths == pytest.approx([1 - 2 / 2.2, 1, 1 - 1 / 2.2, 0], abs=0.01)
    assert (rows[:, 0, 1] > 150).tolist() == [False, True, False, False]  # green


def test_a_built_in_game_is_shown_frame_by_frame(tmp_path):
    dq.QLearning("dqnkit/Flappy-v0", bins=2, seed=0).save(tmp_path)
    scores = []
    with closing(Performance(SavedPolicy(tmp_path))) as performance:
        count = sum(1 for _ in performance.frames(1, 0, scores.append))
    result = dq.load(tmp_path).evaluate(1, seed=0)
    assert performance.fps == 60 and scores == [result.mean]
    assert -(-(count - 30) // 10) == result.lengths[0]


def test_the_window_gets_the_frames(tmp_path, monkeypatch):
    pytest.importorskip("pygame")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    result = watch(run_of("Fading", tmp_path), "--episodes=2", "--fps=1000", "--trust-code")
    assert (result.exit_code, result.output) == (0, "score 5\nscore 5\n")


def test_an_env_that_cannot_draw_says_what_to_install(tmp_path, monkeypatch):
    dq.QLearning("FrozenLake-v1").save(tmp_path)
    monkeypatch.setitem(sys.modules, "pygame", None)
    performance = Performance(SavedPolicy(tmp_path))
    with closing(performance), pytest.raises(MissingExtra, match="pip install"):
        next(performance.frames())


def test_refusals(tmp_path):
    run, video = run_of("Blind", tmp_path / "run"), tmp_path / "film.gif"
    assert isinstance(watch(run, "--video", video).exception, UntrustedCode)
    assert isinstance(watch(run, "--video=film.avi", "--trust-code").exception, SettingError)
    pytest.importorskip("imageio_ffmpeg")
    error = watch(run, "--video", video, "--trust-code").exception
    assert isinstance(error, EnvError) and "render_mode" in str(error) and not video.exists()
