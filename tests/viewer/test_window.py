"""The window and `dqnkit play`, with real key presses under Xvfb."""

import shutil
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

from dqnkit.cli.games import play
from dqnkit.envs.games import GAMES
from dqnkit.envs.games.adapters import GameEnv
from dqnkit.errors import FileError, SettingError
from dqnkit.storage.datasets.dataset import Dataset
from dqnkit.viewer.window import NoDisplay, Window

pygame = pytest.importorskip("pygame")
BLANK = np.zeros((100, 150, 3), np.uint8)


@pytest.fixture(scope="module")
def xvfb():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "640x600x24", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


@pytest.fixture
def display(xvfb, monkeypatch):
    monkeypatch.setenv("DISPLAY", xvfb)
    monkeypatch.setenv("SDL_VIDEODRIVER", "x11")


def xdotool(*arguments):
    subprocess.run(["xdotool", "mousemove", "320", "300", *arguments], check=True)


def soon(window, condition):
    return any(not window.show(BLANK) or condition() for _ in range(1000))


def test_a_small_frame_is_enlarged_in_its_own_colours(display):
    frame = BLANK.copy()
    frame[:50, 75:] = (255, 128, 0)
    with Window("test", 100) as window:
        assert window.show(frame)
        shown = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
    np.testing.assert_array_equal(shown, frame.repeat(4, axis=0).repeat(4, axis=1))


def test_keys_are_pressed_once_and_held_until_released(display):
    with Window("test", 100) as window:
        window.show(BLANK)
        xdotool("keydown", "Left")
        assert soon(window, lambda: window.pressed == ["left"])
        assert window.show(BLANK) and (window.pressed, window.held) == ([], ["left"])
        xdotool("keyup", "Left")
        assert soon(window, lambda: not window.held) and window.show(BLANK)
        xdotool("key", "Escape")
        assert soon(window, lambda: False) and not window.show(BLANK)


def test_the_close_button(display):
    with Window("test", 100) as window:
        pygame.event.post(pygame.event.Event(pygame.QUIT))
        assert not window.show(BLANK)


@pytest.fixture
def person(display, monkeypatch):
    """Plays a game: types each command once the key before has arrived. Returns the actions."""

    def run(game, commands, **options):
        waiting, taken = [[*command.split()] for command in commands], []
        show, step, frames = Window.show, GameEnv.step, iter(range(2000))

        def typing_show(window, frame):
            is_first = next(frames) == 0  # a game that hangs fails
            window.fps = 200
            is_open = show(window, frame)
            if waiting and (is_first or window.pressed):
                xdotool(*waiting.pop(0))
            return is_open

        monkeypatch.setattr(Window, "show", typing_show)
        monkeypatch.setattr(GameEnv, "step", lambda env, a: taken.append(a) or step(env, a))
        play(game, **options)
        return taken

    return run


def test_a_person_wins_grid(person, capsys):
    env = gym.make(GAMES["grid"])
    seed = next(s for s in range(999) if env.reset(seed=s)[0][:2].tolist() == [-1, 2])
    assert person("grid", ["key Up", "key w", "key Right"], seed=seed, episodes=1) == [0, 0, 3]
    assert "Episode 1: 8\n" in capsys.readouterr().out


def test_flappy_waits_for_the_first_flap_then_falls(person, capsys):
    first, *rest = person("dqnkit/Flappy-v0", ["key space"], episodes=1)
    assert (first, rest) == (1, [0] * 48)  # y = 240 - 7n + n(n - 1) / 4 passes 480 at n = 49
    assert "Episode 1: 0\n" in capsys.readouterr().out


def test_recorded_games_have_the_agents_steps_and_add_up(person, tmp_path):
    file, env = tmp_path / "games.safetensors", gym.make(GAMES["flappy"])
    for _ in range(2):
        taken = person("flappy", ["key space"], episodes=1, seed=3, record=file)
    replayed = [env.reset(seed=3)[0], *(env.step(action)[0] for action in list(taken))]
    _, second = Dataset.read(file)
    assert (second["actions"].tolist(), second["terminated"]) == ([1, 0, 0, 0, 0], True)
    np.testing.assert_array_equal(second["observations"], replayed)
    with pytest.raises(FileError, match="another game"):
        play("grid", record=file)


def test_banana_drives_while_a_key_is_held(person):
    taken = person("Banana", ["keydown Up", "keydown Left", "keyup Left keyup Up key Escape"])
    assert taken[0] == 0 and set(taken) == {0, 2}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
@pytest.mark.parametrize("has_session", [False, True])
def test_no_display_points_to_video(has_session, monkeypatch, tmp_path, capfd):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER", "XDG_RUNTIME_DIR"):
        monkeypatch.delenv(name, raising=False)
    if has_session:
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    with pytest.raises(NoDisplay, match="--video"):
        play("grid")
    assert "XDG_RUNTIME_DIR" not in capfd.readouterr().err


def test_an_unknown_game_lists_the_games():
    with pytest.raises(SettingError, match="grid, flappy, banana"):
        play("chess")
