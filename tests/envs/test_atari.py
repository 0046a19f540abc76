"""Atari on the real emulator."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from toys import assert_same, collect, stored

import dqnkit as dq
from dqnkit.envs import atari
from dqnkit.envs.atari import SkiingGates
from dqnkit.experiments.config import Config

GATES_LEFT = 107  # the RAM byte, in BCD
atari.register()


def play(env, steps, **settings):
    return collect(env, steps, replay=dq.Uniform(2000), hidden=None, **settings)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("ALE/Pong-v5", {}),
        ("PongNoFrameskip-v4", {}),
        ("ALE/Pong-v5", {"preprocess": [{"skip": 4}, {"resize": [20, 20]}]}),
        ("ALE/Pong-v5", {"env_kwargs": {"obs_type": "ram"}}),
        (lambda: gym.make("ALE/Pong-v5"), {}),
        ("PongNoFrameskip-v4", {"wrappers": [gym.wrappers.MaxAndSkipObservation]}),
    ],
)
def test_a_step_is_four_frames(env, settings):
    ale = (agent := play(env, 1, **settings)).envs.pool.runners[0].env.unwrapped.ale
    before = ale.getEpisodeFrameNumber()
    agent.learn(5)
    assert ale.getEpisodeFrameNumber() - before == 20


def test_an_id_works_without_importing_ale():
    program = (
        "import dqnkit.envs.source as s; print(s.EnvSource('ALE/Pong-v5').make().action_space)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "Discrete(6)\n"


def test_defaults_and_resume(tmp_path, caplog):
    agent = dq.DQN("ALE/Pong-v5", replay=dq.Uniform(99), warmup=40, batch_size=2, seed=0).learn(50)
    batch = stored(agent)
    assert (batch.obs.shape[1:], batch.obs.dtype) == ((4, 84, 84), np.uint8)
    assert (
        agent.envs.pool.runners[0].env.unwrapped.ale.getFloat("repeat_action_probability") == 0.25
    )
    agent.save(tmp_path)
    resumed = dq.load(tmp_path)
    assert_same(batch, stored(resumed))
    assert_same(agent.get_weights(), resumed.get_weights())
    assert_same(agent.core.get_state()["backend"], resumed.core.get_state()["backend"])
    assert resumed.learn(10).updates == 5

    policy = dq.load_policy(tmp_path)
    env = policy.wrap(gym.make("ALE/Pong-v5"))
    assert env.step(policy.act(env.reset()[0]))[4]["episode_frame_number"] == 4


def test_lives_end_values_but_not_games():
    settings = {"life_loss": True, "reward": "sign", "preprocess": [{"resize": [16, 16]}]}
    agent = play("ALE/Breakout-v5", 0, **settings)
    progress = next(each for each in agent.train(5000) if each.episodes)
    batch = stored(agent)
    assert (batch.discount == 0).sum() == 5
    assert len(batch.discount) == progress.finished["length"][0]


def test_noop_starts_vary_and_their_time_still_counts():
    env = atari.NoopStart(30)(gym.make("ALE/Skiing-v5", repeat_action_probability=0))
    env.reset(seed=0)
    frames = set()
    for _ in range(5):
        env.reset()
        _, reward, _, _, info = env.step(0)
        assert reward == pytest.approx(-info["episode_frame_number"] * 100 / 60, abs=4)
        frames.add(info["episode_frame_number"])
    assert len(frames) > 2


def steer(ram):
    """Heads for the next gate, by the skier's and the objects' places in RAM."""
    x, heading = int(ram[25]), int(ram[15])
    gates = [
        (ram[86 + i], int(ram[62 + i])) for i in range(8) if ram[70 + i] == 2 and ram[86 + i] < 125
    ]
    offset = max(gates)[1] + 14 - x if gates else 0
    wanted = 8 + max(-3, min(2, offset // 4))
    return 0 if heading == wanted else 1 if heading < wanted else 2


@pytest.mark.parametrize(("obs_type", "player"), [("rgb", lambda ram: 0), ("grayscale", steer)])
def test_gates_read_from_the_screen_are_those_in_ram(obs_type, player):
    env, gates = gym.make("ALE/Skiing-v5", obs_type=obs_type), SkiingGates()
    gates.reset(*env.reset(seed=0))
    seen, passed, score, paid, over = [], [], 0, 0, False
    for step in range(5000):
        left = env.unwrapped.ale.getRAM()[GATES_LEFT]
        obs, reward, over, _, _ = env.step(player(env.unwrapped.ale.getRAM()))
        shaped = gates(reward, obs, over)
        seen += [step] * (shaped > 0)
        passed += [step] * int(env.unwrapped.ale.getRAM()[GATES_LEFT] != left)
        score, paid = score + reward, paid + shaped
        if over:
            break
    assert passed
    assert all(0 <= late - true <= 1 for late, true in zip(seen, passed, strict=True))
    assert paid == pytest.approx(score + 20 * 500, abs=10)


@pytest.mark.parametrize("name", ["skiing-classic-dqn", "skiing-classic-ddqn"])
def test_the_classic_replay_fits_in_three_and_a_half_gigabytes(name):
    keywords = Config.read(name).keywords()
    assert keywords["replay"].capacity == 500_000
    columns = dq.DQN(**keywords | {"replay": dq.Uniform(500)}).core.replay.ring.columns()
    assert sum(column[0].nbytes for column in columns.values()) * 500_010 < 3.5e9


TINY = [{"resize": [8, 8]}, "flatten"]


@pytest.mark.parametrize("env", ["ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_a_time_limit_counts_steps(env):
    result = play(env, 0, env_kwargs={"max_episode_steps": 12}).evaluate(1)
    assert (result.lengths[0], result.cut, result.info["episode_frame_number"]) == (12, 0, 48)


@pytest.mark.parametrize("kwargs", [{}, {"autoreset_mode": "SameStep"}, {"episodic_life": True}])
def test_ales_vector_env_gives_whole_raw_scores_and_still_clips_for_the_learner(kwargs):
    env = gym.make_vec("ALE/Asterix-v5", 2, img_height=8, img_width=8, **kwargs)
    agent = collect(env, 0, preprocess=["flatten"])
    progress = next(each for each in agent.train(5000) if each.episodes)
    assert progress.mean_return >= 50
    assert progress.mean_return % 50 == 0
    batch = stored(agent)
    assert set(batch.reward) == {0, 1}
    lives = 3 if "episodic_life" in kwargs else 1
    assert lives <= (batch.discount == 0).sum() <= 2 * lives
    assert agent.evaluate(1, max_steps=300).mean % 50 == 0


def test_a_vector_env_that_may_clip_unseen_is_refused():
    from ale_py.vector_env import AtariVectorEnv

    with pytest.raises(dq.DqnkitError, match=r"gym\.make_vec"):
        dq.DQN(AtariVectorEnv("pong", 1))


def test_a_game_that_never_serves_is_stalled_and_one_at_the_emulators_limit_is_cut():
    result = dq.evaluate(lambda obs: 2, "ALE/Breakout-v5", 1)
    assert (result.stalled, result.cut) == (1, 1)
    assert result.lengths[0] < 600
    assert "stalled" in result.warnings[0]
    result = dq.evaluate(lambda obs: 0, gym.make("ALE/Pong-v5", max_num_frames_per_episode=80), 1)
    assert (result.stalled, result.cut) == (0, 1)


def test_a_later_game_resumes_exactly(tmp_path, caplog):
    steps = {"wrappers": ["noop_start", {"time_limit": 60}], "preprocess": [{"skip": 4}, *TINY]}
    agent = collect("ALE/Boxing-v5", 160, **steps)
    agent.save(tmp_path)
    assert_same(stored(dq.load(tmp_path).learn(50)), stored(agent.learn(50)))
    assert "cut" not in caplog.text
