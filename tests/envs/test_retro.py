import copy
import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import cartridge
import gymnasium as gym
import numpy as np
import psutil
import pytest

from dqnkit.envs.extra_ids import AIRSTRIKER, SONIC
from dqnkit.envs.retro import RetroEnv, custom_sonic
from dqnkit.envs.retro.sonic import SonicReward
from dqnkit.errors import EnvError, MissingExtra, SettingError

pytestmark = pytest.mark.skipif(not find_spec("stable_retro"), reason="needs the retro extra")

LEFT, RIGHT, DOWN, JUMP = (SONIC["buttons"].index(name) for name in ("LEFT", "RIGHT", "DOWN", "B"))
LEVELS = ["GreenHillZone.Act1", "GreenHillZone.Act2"]
PER_PIXEL = 9000 / (0x2560 - cartridge.START_X)  # the contest's pay in the first level


@pytest.fixture(scope="module")
def integration(tmp_path_factory):
    folder = tmp_path_factory.mktemp("integration")
    subprocess.run([sys.executable, cartridge.__file__, folder], check=True)
    return folder


@pytest.fixture(scope="module")
def sonic(integration):
    with custom_sonic(integration, sticky=0) as env:
        yield env


@pytest.fixture
def airstriker_rom(tmp_path):
    games = Path(find_spec("stable_retro").origin).parent / "data/stable"
    return shutil.copy(games / AIRSTRIKER["game"] / "rom.md", tmp_path / "my game.bin")


def play(env, actions, reward=None):
    """Each step's contest reward and training reward, and whether and how the episode ended."""
    reward = reward or SonicReward()
    obs, info = env.reset(seed=0)
    reward.reset(obs, info)
    raw, shaped = [], []
    for action in actions:
        obs, pay, terminated, _, info = env.step(action(obs) if callable(action) else action)
        raw.append(pay)
        shaped.append(reward(pay, terminated=terminated, info=info))
        if terminated:
            break
    return raw, shaped, terminated, info


def jump_at_orange(screen):
    red, _, blue = screen[176, 128:192].T
    return JUMP if ((red > 200) & (blue < 50)).any() else RIGHT


def test_progress_and_backtracking(sonic):
    reward = SonicReward(progress=1, slack=64, backtrack=0.5)
    raw, shaped, terminated, _ = play(sonic, [RIGHT] * 4 + [LEFT] * 3 + [RIGHT] * 4, reward)
    assert raw == pytest.approx(32 * PER_PIXEL * np.array([1] * 4 + [-1] * 3 + [1] * 4), rel=1e-5)
    assert shaped == [32] * 4 + [0, 0, -16] + [16, 0, 0, 32]
    assert not terminated


def test_holding_right_dies_at_the_first_hazard(sonic):
    raw, shaped, terminated, info = play(sonic, [RIGHT] * 100, SonicReward(progress=0, death=7))
    assert (terminated, info["lives"], info["x"]) == (True, 2, 528)
    assert sum(raw) == pytest.approx((528 - cartridge.START_X) * PER_PIXEL, rel=1e-5)
    assert shaped == [0] * 13 + [-7]


def test_jumping_at_what_the_screen_shows_finishes_the_level(sonic):
    reward = SonicReward(progress=0, score=2, finish=5)
    raw, shaped, terminated, info = play(sonic, [jump_at_orange] * 400, reward)
    assert (terminated, info["lives"], info["score"]) == (True, 3, 90)
    frames = (0x2560 - cartridge.START_X) / 8
    assert sum(raw) == pytest.approx(9000 + 1000 * (1 - frames / 18_000), abs=0.1)
    assert [pay for pay in shaped if pay] == [20] * 9 + [5]


def test_the_training_reward_refuses_bad_input():
    with pytest.raises(EnvError, match="needs x, score and lives"):
        SonicReward().reset(None, {})
    with pytest.raises(SettingError, match="death: should be greater"):
        SonicReward(death=-1)


def test_levels_sticky_frames_and_the_step_limit(integration):
    with custom_sonic(integration, level=LEVELS, max_steps=2) as env:
        pay_per_pixel, moves = {}, []
        for seed in range(100):
            act = env.reset(seed=seed)[1]["act"]
            _, pay, _, truncated, before = env.step(RIGHT)
            assert not truncated
            *_, truncated, after = env.step(DOWN)
            assert truncated
            pay_per_pixel[act] = pay / 32
            moves.append(after["x"] - before["x"])
    second = 9000 / (0x1F60 - cartridge.START_X)
    assert pay_per_pixel == pytest.approx({0: PER_PIXEL, 1: second}, rel=1e-5)
    assert set(moves) == {0, 8}
    assert 15 <= moves.count(8) <= 35


def test_a_copy_has_its_own_emulator_and_plays_alike(airstriker_rom):
    with RetroEnv(**AIRSTRIKER, rom=airstriker_rom) as env, copy.deepcopy(env) as twin:
        np.testing.assert_equal(twin.reset(seed=1), env.reset(seed=1))
        for action in np.random.default_rng(0).integers(6, size=50):
            np.testing.assert_equal(twin.step(action), env.step(action))


def test_default_buttons_and_rendering():
    with gym.make("dqnkit/Retro-v0", game=AIRSTRIKER["game"], render_mode="rgb_array") as env:
        assert {"NOOP", "LEFT", "B"} <= set(env.unwrapped.buttons) - {"START"}
        obs, info = env.reset(seed=0)
        assert obs.shape == (224, 320, 3)
        assert np.array_equal(env.render(), obs)
        assert info == {"gameover": 9, "lives": 3, "score": 0}
        with pytest.raises(EnvError, match=r"1\.5 is not an index into the buttons"):
            env.unwrapped.step(1.5)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"rom": "absent.md"}, "cannot be read"),
        ({"rom": __file__}, "is not the ROM of Sonic.*69e102855d"),
        ({"game": "Sonic-Genesis"}, "no game.*Sonic"),
        ({"level": "../Level1"}, "no level.*GreenHillZone.Act1"),
        ({"scenario": "my/scenario.json"}, "no scenario.*contest"),
        (AIRSTRIKER | {"scenario": "scenario", "buttons": ["B+FIRE"]}, "no button 'FIRE'"),
        ({"buttons": "B"}, "buttons: should be a valid list"),
        ({"level": []}, "kwargs.level"),
        ({"frame_skip": 0}, "kwargs.frame_skip"),
        ({"sticky": 2}, "kwargs.sticky"),
    ],
)
def test_bad_settings_get_one_line(kwargs, message):
    with pytest.raises((EnvError, SettingError), match=message) as caught:
        gym.make("dqnkit/Sonic-v0", **kwargs)
    assert "\n" not in str(caught.value)


def test_no_rom_says_how_to_give_one():
    with pytest.raises(EnvError, match=r"needs your own ROM.*env\.kwargs\.rom=PATH"):
        gym.make("dqnkit/Sonic-v0")


def test_a_registered_id_takes_no_custom_integration(integration):
    with pytest.raises(TypeError, match="integration"):
        gym.make("dqnkit/Sonic-v0", integration=integration)


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    (tmp_path / "stable_retro.py").write_text("raise ImportError('absent')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(MissingExtra, match=r"pip install .*\[retro\]"):
        RetroEnv(**AIRSTRIKER)


@pytest.mark.parametrize(("blow", "message"), [("SIGKILL", "died"), ("SIGSTOP", "no answer")])
def test_an_emulator_that_dies_or_hangs_is_reported_and_gone(blow, message):
    env = RetroEnv(**AIRSTRIKER, timeout=1)
    env.reset()
    os.kill(env._emulator.pid, getattr(signal, blow))
    with pytest.raises(EnvError, match=f"emulator is lost.*{message}"):
        env.step(0)
    assert not psutil.pid_exists(env._emulator.pid)
