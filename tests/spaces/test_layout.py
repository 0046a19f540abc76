"""Which arrays become images, and observations in the forms that people really give."""

import logging

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from torch import nn
from toys import Fixed, Sampled, stored

import dqnkit as dq
from dqnkit.errors import EnvError, SettingError

SMALL = {"replay": dq.Uniform(100), "warmup": 12, "batch_size": 4, "hidden": [8], "seed": 0}


def box(shape, low=-np.inf, high=np.inf, dtype=np.float32):
    return spaces.Box(low, high, shape, dtype)


def pixels(*shape):
    return box(shape, 0, 255, np.uint8)


@pytest.mark.parametrize(
    ("space", "network", "shape"),
    [
        (box((16, 16)), "mlp", (16, 16)),
        (box((5, 6, 2), -1e5, 1e5), "mlp", (5, 6, 2)),
        (box((50, 40)), "mlp", (50, 40)),
        (spaces.Box(0, np.tile(np.float32([1, 900]), (8, 8, 1))), "mlp", (8, 8, 2)),
        (box((8, 8, 2), 0, 1), "small", (2, 8, 8)),
        (box((8, 8, 2), 0, 11, np.int64), "small", (2, 8, 8)),
        (box((20, 20), 0, 255), "small", (1, 20, 20)),
        (box((4, 40, 40)), "small", (4, 40, 40)),  # pixels under NormalizeObservation
        (pixels(4, 48, 48, 3), "small", (12, 48, 48)),
        (pixels(4, 3, 48, 40), "small", (12, 48, 40)),
        (pixels(4, 84, 84, 1), "small", (4, 84, 84)),
        (
            spaces.Dict(view=pixels(12, 12, 3), book=box((16, 16))),
            "small",
            {"view": (3, 12, 12), "vector": (256,)},
        ),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_tables_get_an_mlp_and_pictures_convolutions(tmp_path, space, network, shape):
    agent = dq.DQN(Sampled(space), **SMALL).learn(20)
    assert (agent.settings["network"], agent.core.encoder.shape) == (network, shape)
    agent.export(tmp_path / "policy")
    obs = space.sample()
    np.testing.assert_allclose(
        dq.load_policy(tmp_path / "policy").q_values(obs), agent.q_values(obs), atol=1e-4
    )


def test_a_named_network_or_an_image_step_overrules_the_bounds():
    def shape(space, **settings):
        return dq.DQN(Sampled(space), replay=dq.Uniform(100), **settings).core.encoder.shape

    assert shape(box((16, 16)), network="small") == (1, 16, 16)
    assert shape(box((16, 16)), preprocess=["channels_last"]) == (1, 16, 16)
    assert shape(box((16, 16)), encoding="plain") == (1, 16, 16)
    assert shape(box((16, 16)), network=nn.Sequential(nn.Flatten(), nn.Linear(256, 2))) == (
        1,
        16,
        16,
    )
    assert shape(pixels(2, 20, 20, 3), network="mlp") == (2, 20, 20, 3)


def test_stacked_colour_frames_become_channels_in_order():
    frames = pixels(2, 20, 24, 3).sample()
    agent = dq.DQN(Fixed(pixels(2, 20, 24, 3), frames), **SMALL).learn(1)
    expected = np.concatenate(frames.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(stored(agent.learn(5)).obs[0], expected)


class Mission(gym.Space):
    """Text that is not a `Text`, as in MiniGrid."""

    def __init__(self):
        super().__init__(dtype=str)

    def sample(self, mask=None, probability=None):
        return "go to the red door"


@pytest.mark.parametrize("text", [spaces.Text(9), Mission()], ids=["Text", "own"])
@pytest.mark.parametrize("preprocess", [None, [{"drop": "mission"}]], ids=["default", "dropped"])
def test_text_in_an_observation_is_left_out(tmp_path, caplog, text, preprocess):
    space = spaces.Dict(direction=spaces.Discrete(4), image=pixels(7, 7, 3), mission=text)
    with caplog.at_level(logging.WARNING, "dqnkit"):
        agent = dq.DQN(Sampled(space), preprocess=preprocess, **SMALL).learn(20)
    assert ("{drop: mission}" in caplog.text) == (preprocess is None)
    agent.save(tmp_path)
    obs = space.sample()
    for opened in (dq.load_policy(tmp_path), dq.load(tmp_path, env=Sampled(space))):
        np.testing.assert_allclose(opened.q_values(obs), agent.q_values(obs), atol=1e-4)


def test_a_step_of_the_users_can_read_the_text(tmp_path):
    def colour(obs):
        return np.float32([["red", "blue"].index(obs["mission"].split()[3]), obs["direction"]])

    space = spaces.Dict(direction=spaces.Discrete(4), mission=Mission())
    dq.DQN(Sampled(space), preprocess=[colour], **SMALL).learn(20).export(tmp_path / "policy")
    assert dq.load_policy(tmp_path / "policy", preprocess=[colour]).act(space.sample()) in (0, 1)


def test_a_wrong_key_to_drop_and_text_alone_are_named():
    space = spaces.Dict(direction=spaces.Discrete(4), mission=Mission())
    with pytest.raises(SettingError, match="did you mean mission"):
        dq.DQN(Sampled(space), preprocess=[{"drop": "mision"}])
    with pytest.raises(EnvError, match="holds no numbers"):
        dq.DQN(Sampled(spaces.Text(5)))


def test_numbers_in_an_object_array_are_taken_and_ragged_ones_named():
    row = np.array([1.5, 2, True], object)  # as a row of a pandas table with mixed columns
    agent = dq.DQN(Fixed(box((3,)), row), **SMALL).learn(20)
    assert stored(agent).obs[0].tolist() == [1.5, 2, 1]
    assert np.array_equal(agent.q_values(row), agent.q_values([1.5, 2, 1]))
    ragged = [np.array([2.0]), 1.0, 0.0]
    for use in (agent.act, lambda obs: dq.DQN(Fixed(box((3,)), obs)).learn(1)):
        with pytest.raises(EnvError, match=r"the observation is .* differ in shape"):
            use(ragged)
        with pytest.raises(EnvError, match="not numbers"):
            use(np.array(["1.5", 2, 1], object))
