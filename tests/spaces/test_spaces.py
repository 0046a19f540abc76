"""Every kind of space trains, acts and exports; and bad envs are named."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from torch import nn
from toys import Counter, Fixed, Sampled, assert_same, collect, stored

import dqnkit as dq
from dqnkit.errors import DivergenceError, EnvError, SettingError
from dqnkit.spaces.encoding import Encoder, FrameWriter


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def encode(space, *observations, preprocess=()):
    encoder = Encoder(space, preprocess)
    frames = np.zeros((len(observations), encoder.frame_bytes), np.uint8)
    for row, obs in enumerate(observations):
        FrameWriter(encoder, frames).write(row, obs)
    return encoder.inputs(frames.reshape(1, -1))[0]


SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 3], start=[5, -1]),
    spaces.MultiDiscrete([[2, 3], [4, 2]], np.int8),
    spaces.MultiBinary(5),
    spaces.MultiBinary([5, 5, 2]),
    spaces.Box(-1, 1, (), np.float64),
    spaces.Box(-np.inf, np.inf, (2, 3)),
    spaces.Box(-1, 1, (3,), np.float16),
    spaces.Box(0, 1, (4,), bool),
    spaces.Box(np.int64([-3, 0]), np.int64([3, 9]), dtype=np.int64),
    spaces.Tuple([spaces.Discrete(4), pixels(3), spaces.Box(0, 1, (2,), np.float64)]),
    spaces.Dict(b=spaces.Discrete(2), a=spaces.Dict(c=spaces.Tuple([spaces.MultiBinary(3)]))),
    spaces.Dict(view=pixels(12, 12, 3), map=pixels(1, 20, 20), speed=spaces.Box(0, 9, (2,))),
    pixels(3, 40, 50),
    pixels(40, 50, 3),
    pixels(40, 50),
    pixels(7, 7, 3),
    spaces.Box(0, 1, (20, 20, 1)),
]


@pytest.mark.parametrize("space", SPACES, ids=lambda space: str(space)[:40])
@pytest.mark.parametrize("preprocess", [[], ["difference", {"stack": 2}]], ids=["plain", "stacked"])
def test_every_space_trains_acts_and_exports(tmp_path, space, preprocess):
    settings = {"warmup": 12, "batch_size": 4, "hidden": [8], "preprocess": preprocess}
    agent = dq.DQN(Sampled(space), n_envs=2, seed=0, **settings).learn(24)
    assert agent.updates == 3
    agent.export(tmp_path / "policy")
    policy, samples = dq.load_policy(tmp_path / "policy"), [space.sample() for _ in range(3)]
    singles = []
    for obs in samples:
        agent.reset()
        singles.append(agent.q_values(obs))
    batch = gym.vector.utils.concatenate(
        space, samples, gym.vector.utils.create_empty_array(space, 3)
    )
    np.testing.assert_allclose(policy.q_values(batch), singles, atol=1e-4)
    assert policy.act(batch).shape == (3,)
    assert agent.action_space.contains(agent.act(samples[0]))


def test_encodings():
    assert encode(spaces.Discrete(3, start=-1), -1).tolist() == [1, 0, 0]
    assert encode(spaces.MultiDiscrete([2, 3], start=[5, -1]), [6, 0]).tolist() == [0, 1, 0, 1, 0]
    number, flag = spaces.Box(0, 9, (1,)), spaces.Discrete(2)
    for space in (
        spaces.Dict([("b", flag), ("a", number)]),
        spaces.Dict([("a", number), ("b", flag)]),
    ):
        assert encode(space, {"b": 1, "a": [7]}).tolist() == [7, 0, 1]


def test_image_steps():
    red = np.zeros((40, 50, 3), np.uint8)
    red[..., 0] = 255
    for image in (red, red.transpose(2, 0, 1)):
        grey = encode(pixels(*image.shape), image, preprocess=["grey"])
        assert (grey.shape, grey.dtype, set(grey.flat)) == ((1, 40, 50), np.uint8, {76})
    ramp = np.arange(400).reshape(20, 20).astype(np.uint8)
    steps = [{"crop": [0, 2, 2, 6]}, {"resize": [1, 2]}, {"background": [30, 2]}]
    assert encode(pixels(20, 20), ramp * 2, preprocess=steps).tolist() == [[[10, 2]]]
    for channel, expected in [(0, 0), (1, 255)]:
        steps = [{"channel": channel}, {"darker_than": 9}]
        assert set(encode(pixels(40, 50, 3), red, preprocess=steps).flat) == {expected}
    frames = [np.full((20, 20), value, np.uint8) for value in (200, 10)]
    assert set(encode(pixels(20, 20), *frames, preprocess=["difference"]).flat) == {-190}


@pytest.mark.parametrize(("high", "dtype"), [(255, np.uint8), (1, np.float32), (255, np.float32)])
def test_pixels_are_scaled_once(high, dtype):
    space, seen = spaces.Box(0, high, (20, 30, 3), dtype), []
    network = nn.Sequential(nn.Flatten(), nn.Linear(1800, 2))
    network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    dq.DQN(Sampled(space), network=network).act(space.high)
    assert (seen[-1].shape, seen[-1].min(), seen[-1].max()) == ((1, 3, 20, 30), 1, 1)
    reference = dq.DQN(Sampled(pixels(20, 30, 3)), seed=0).q_values(pixels(20, 30, 3).high)
    np.testing.assert_allclose(
        dq.DQN(Sampled(space), seed=0).q_values(space.high), reference, atol=1e-5
    )


def test_a_users_step_keeps_an_image_an_image_at_its_scale():
    space = spaces.Box(0, 1, (20, 20, 3), np.uint8)
    encoder = Encoder(space, ["grey", np.squeeze, {"stack": 4}])
    assert (encoder.shape, encoder.scales) == ((4, 20, 20), {"image": 1})


@pytest.mark.parametrize("shape", [(3, 40, 3), (5, 4, 26), (10, 10, 10)])
def test_an_ambiguous_layout_asks(shape):
    with pytest.raises(SettingError, match="channels_first, channels_last"):
        dq.DQN(Sampled(pixels(*shape)))
    assert Encoder(pixels(3, 40, 4), ["channels_last"]).shape == (4, 3, 40)
    assert Encoder(pixels(3, 40, 4), ["channels_first"]).shape == (3, 40, 4)


def test_a_policy_alone_preprocesses_and_stacks_as_training_did(tmp_path):
    steps = ["grey", {"crop": [2, 30, 0, 28]}, {"resize": [14, 14]}, {"stack": 3}]
    agent = collect(Sampled(pixels(32, 32, 3)), 0, preprocess=steps)
    shown, env = [], agent.envs.pool.runners[0].env
    show = env.show
    env.show = lambda: shown.append(show()) or shown[-1]
    length = next(p for p in agent.train(999)).steps
    agent.export(tmp_path / "policy")
    policy = dq.load_policy(tmp_path / "policy")
    trained_on = agent.core.learner.q_values(stored(agent).obs)
    for _ in range(2):
        for obs, expected in zip(shown[:length], trained_on, strict=True):
            np.testing.assert_allclose(policy.q_values(obs), expected, atol=1e-6)
            assert policy.act(obs) == expected.argmax()
        policy.reset()


@pytest.mark.parametrize(
    ("space", "buttons", "expected"),
    [
        (spaces.Discrete(3, start=-1), None, [[-1], [0], [1]]),
        (spaces.MultiDiscrete([2, 3]), None, [[a, b] for a in (0, 1) for b in (0, 1, 2)]),
        (spaces.MultiDiscrete([1, 2], start=[4, -1]), None, [[4, -1], [4, 0]]),
        (spaces.MultiBinary(3), [[], [2], [0, 1]], [[0, 0, 0], [0, 0, 1], [1, 1, 0]]),
    ],
)
def test_action_spaces(tmp_path, space, buttons, expected):
    agent = collect(env := Sampled(spaces.Discrete(2), space), 100, buttons=buttons)
    assert sorted(map(list, set(map(tuple, env.played)))) == expected
    agent.export(tmp_path / "policy")
    policy = dq.load_policy(tmp_path / "policy")
    for mask, action in zip(np.eye(len(expected)), expected, strict=True):
        assert space.contains(policy.act(0, mask=mask))
        assert np.ravel(policy.act(0, mask=mask)).tolist() == action


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (spaces.Discrete(2), spaces.MultiBinary(12), "list the combinations"),
        (spaces.Discrete(2), spaces.Box(0, 1), "DQN needs discrete actions"),
        (spaces.Discrete(2), spaces.MultiDiscrete([1000] * 9), "the limit is 65,536"),
        (spaces.Text(5), spaces.Discrete(2), "Text.* holds no numbers"),
    ],
)
def test_spaces_that_cannot_work_are_refused(observations, actions, message):
    with pytest.raises(EnvError, match=message):
        dq.DQN(Sampled(observations, actions))


@pytest.mark.parametrize(
    ("space", "good", "bad", "message"),
    [
        (pixels(1), [3], {"obs": [0.5]}, "holds 0.5"),
        (pixels(1), [3], {"obs": [-1]}, "holds -1"),
        (pixels(1), [3], {"obs": np.array([300])}, "holds 300"),
        (spaces.Discrete(3), 0, {"obs": 3}, "holds 3"),
        (spaces.Box(0, 1, (2,)), [0, 0], {"obs": np.float32([0, np.nan])}, "holds nan"),
        (spaces.Box(0, 1, (2,)), [0, 0], {"obs": np.float32([0])}, r"shape \(1,\)"),
        (spaces.Dict(a=pixels(1)), {"a": [0]}, {"obs": {"b": [0]}}, r"no entry \['a'\]"),
        (pixels(1), [3], {"reward": np.nan}, "reward is nan"),
        (pixels(1), [3], {"reward": None}, "reward is None"),
        (pixels(1), [3], {"info": {"action_mask": [0, 0]}}, "allows no action"),
        (pixels(1), [3], {"info": {"action_mask": [1]}}, "2 zeros and ones"),
        (pixels(1), [3], {"info": {"action_mask": ["a", "b"]}}, "2 zeros and ones"),
        (pixels(1), [3], {"info": {"action_mask": [1, [0, 1]]}}, "2 zeros and ones"),
    ],
)
def test_a_bad_value_is_named_with_its_step_and_spoils_nothing(space, good, bad, message):
    agent = collect(Fixed(space, good, **bad), 6)
    before = copy.deepcopy(agent.core.replay.get_state())
    with pytest.raises(EnvError, match=f"at step 7: .*{message}"):
        agent.learn(5)
    assert agent.steps == 6
    assert_same(before, agent.core.replay.get_state())


def test_a_vector_envs_bad_reward_is_named():
    vector = gym.vector.SyncVectorEnv([lambda: Fixed(pixels(1), np.uint8([3]), reward=np.inf)])
    with pytest.raises(EnvError, match="at step 7: the reward is inf"):
        collect(vector, 9)


def test_divergence_names_the_step():
    agent = dq.DQN("CartPole-v1", optimizer="sgd", lr=1e9, warmup=100, seed=0)
    with pytest.raises(DivergenceError, match=r"at step 1\d\d: training diverged"):
        agent.learn(1000)


class OldStep(Counter):
    def step(self, action):
        return self.show(), 0, False, {}


class OldGym(OldStep):
    def reset(self):
        return self.show()


def test_the_old_gym_api_is_named_with_each_fix():
    with pytest.raises(EnvError, match=r"takes no seed.*returns no info.*step returns 4 values"):
        dq.DQN(OldGym).learn(1)
    with pytest.raises(EnvError, match="step returns 4 values: return five"):
        dq.DQN(OldStep, wrappers=[{"time_limit": 9}]).learn(1)
