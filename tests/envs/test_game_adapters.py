"""The single and batched envs that serve each game."""

import copy
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from dqnkit.envs.games import GAMES
from dqnkit.errors import EnvError, SettingError

each_game = pytest.mark.parametrize("env_id", GAMES.values())


def random_actions(envs, steps):
    return np.random.default_rng(0).integers(
        envs.single_action_space.n, size=(steps, envs.num_envs)
    )


@each_game
@pytest.mark.parametrize("options", [{}, {"max_episode_steps": 7}, {"max_episode_steps": -1}])
def test_the_batch_equals_single_envs_bit_for_bit(env_id, options):
    native, singles = (gym.make_vec(env_id, 3, mode, **options) for mode in (None, "sync"))
    assert native.metadata["autoreset_mode"] == singles.metadata["autoreset_mode"]
    assert data_equivalence(native.reset(seed=5), singles.reset(seed=5), exact=True)
    for actions in random_actions(native, 320):
        assert data_equivalence(native.step(actions), singles.step(actions), exact=True)
    mask = np.array([False, True, False])
    results = [e.reset(seed=[1, 2, 3], options={"reset_mask": mask}) for e in (native, singles)]
    assert data_equivalence(*results, exact=True)


@each_game
def test_a_restored_batch_goes_on_exactly(env_id):
    first, second = gym.make_vec(env_id, 40), gym.make_vec(env_id, 40)
    first.reset(seed=0)
    actions = random_actions(first, 400)
    for row in actions[:300]:  # Banana's boards are then all waiting for their reset
        first.step(row)
    state = first.get_state()
    expected = [first.step(row) for row in actions[300:]]
    second.set_state(state)
    assert data_equivalence([second.step(row) for row in actions[300:]], expected, exact=True)


@each_game
def test_copies_play_on_alone(env_id):
    env = gym.make(env_id)
    env.reset(seed=0)
    copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env))]
    expected = env.step(1), env.reset()
    assert all(data_equivalence((each.step(1), each.reset()), expected) for each in copies)


@pytest.mark.parametrize(
    ("game", "shape", "frames", "fps"),
    [("grid", (300, 300), 1, 6), ("flappy", (480, 640), 10, 60), ("banana", (560, 560), 5, 50)],
)
def test_films_hold_every_frame_and_change_nothing(game, shape, frames, fps):
    still, film = (gym.make(GAMES[game], render_mode=m) for m in ("rgb_array", "rgb_array_list"))
    assert (still.metadata["render_fps"], film.metadata["render_fps"]) == (fps / frames, fps)
    still.reset(seed=1), film.reset(seed=1)
    (start,) = film.render()
    assert data_equivalence(still.step(1), film.step(1), exact=True)
    shots = film.render()
    assert (len(shots), start.shape, start.dtype) == (frames, (*shape, 3), np.uint8)
    assert (shots[-1] == still.render()).all() and (shots[-1] != start).any()


@pytest.mark.parametrize("action", [4, -1, 1.5, "up", None, 2**70])
def test_a_bad_action_is_refused(action):
    env = gym.make(GAMES["grid"])
    env.reset(seed=0)
    with pytest.raises(EnvError, match=r"is not an action of grid. Use one of 0 \(up\)"):
        env.step(action)


@pytest.mark.parametrize("actions", [[0, 4], [0], [0.5, 1], [[0, 1]], ["up", "up"]])
def test_a_bad_batch_of_actions_moves_no_board(actions):
    envs = gym.make_vec(GAMES["grid"], 2)
    envs.reset(seed=0)
    before = envs.get_state()
    with pytest.raises(EnvError):
        envs.step(actions)
    assert data_equivalence(envs.get_state(), before)


def test_misuse_is_named():
    with pytest.raises(gym.error.ResetNeeded):
        gym.make(GAMES["grid"]).step(0)
    with pytest.raises(gym.error.ResetNeeded):
        gym.make_vec(GAMES["grid"]).step([0])
    with pytest.raises(gym.error.ResetNeeded):
        gym.make_vec(GAMES["grid"], 2).reset(options={"reset_mask": np.array([True, False])})
    for name in ("num_envs", "max_episode_steps"):
        with pytest.raises(SettingError, match=f"{name}=0"):
            gym.make_vec(GAMES["grid"], **{name: 0})
    with pytest.raises(SettingError, match="'vector' or 'board'"):
        gym.make(GAMES["grid"], observation="pixels")
    with pytest.raises(SettingError, match="frameskip=0"):
        gym.make(GAMES["flappy"], frameskip=0)
    with pytest.raises(EnvError, match="not that of 2 board"):
        gym.make_vec(GAMES["grid"], 2).set_state(gym.make_vec(GAMES["grid"], 1).get_state())


def test_imports_are_light():
    code = """
import sys, gymnasium, dqnkit.envs.games
assert not {"numba", "cv2", "torch"} & set(sys.modules)
import dqnkit.testing
dqnkit.testing.check_env("dqnkit/Grid-v0", episodes=2, skip=["render"])
assert not {"cv2", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
