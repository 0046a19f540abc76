"""ONNX Runtime against the agent. Exporting takes seconds, so most cases check the torch graph."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from test_docs import DOCS, blocks
from torch import nn
from typer.testing import CliRunner

import dqnkit as dq
from dqnkit.cli import app
from dqnkit.errors import SettingError
from dqnkit.export.onnx_file import export_onnx, is_exported_policy
from dqnkit.export.onnx_graph import PolicyGraph
from dqnkit.spaces.preprocess import ImageStep

BACKGROUND = {"background": [200, 1.5]}


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


class Noise(gym.Env):
    def __init__(self, observation_space, action_space=None):
        self.observation_space = observation_space
        self.action_space = action_space or spaces.Discrete(3, start=-1)


def history(policy, count=3):
    """The graph's inputs for `count` episodes' first frames, and the policy's answers."""
    space, depth = policy.encoder.space, policy.encoder.depth
    batched = gym.vector.utils.batch_space(space, count)
    batched.seed(0)
    moments = [batched.sample() for _ in range(depth)]
    for obs in moments:
        q_values = policy.q_values(obs)
    inputs = []
    for leaf in policy.encoder.leaves:
        arrays = [obs[leaf.path[0]] if leaf.path else obs for obs in moments]
        inputs.append(np.stack(arrays, axis=1) if depth > 1 else arrays[0])
    return inputs, q_values, policy.act(obs)


def session_of(path):
    return pytest.importorskip("onnxruntime").InferenceSession(path)


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        (spaces.Discrete(5, start=-2), {"noisy": True, "layer_norm": True}),
        (spaces.Box(-1, 1, (2, 3)), {"rule": dq.Quantile(7)}),
        (spaces.Discrete(2), {"rule": dq.Loss(print)}),
        (spaces.Box(-1, 1, (3,)), {"preprocess": [{"stack": 2}, "difference"]}),
        (spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]), {}),
        (spaces.Dict(z=pixels(3, 20, 24), a=spaces.Discrete(3)), {"preprocess": [{"stack": 2}]}),
        (pixels(20, 24), {"preprocess": [BACKGROUND, "difference"]}),
        (pixels(4, 4, 4), {"preprocess": ["channels_first"]}),
        (pixels(20, 24, 3), {"preprocess": ["grey", "flatten"]}),
        (pixels(20, 24, 3), {"preprocess": [{"resize": [10, 12]}]}),
        (pixels(20, 24, 3), {"preprocess": [{"channel": 1}, {"darker_than": 110}]}),
        (spaces.Box(0, 1, (20, 24, 3)), {"preprocess": ["grey", {"resize": [30, 17]}]}),
        (pixels(5, 6, 3), {"network": lambda: nn.Sequential(nn.Flatten(), nn.Linear(90, 3))}),
    ],
)
def test_the_graph_is_the_policy(space, settings):
    policy = dq.DQN(lambda: Noise(space), replay=dq.Uniform(100), seed=0, **settings).policy
    inputs, q_values, actions = history(policy)
    with torch.no_grad():
        outputs = PolicyGraph(policy)([torch.tensor(array) for array in inputs])
    assert outputs[0].numpy() == pytest.approx(q_values, rel=1e-4, abs=1e-6)
    assert outputs[1].tolist() == actions.tolist()


def test_no_image_step_is_new_to_the_graph():
    traced = "crop background channel darker_than grey resize flatten channels_first channels_last"
    assert set(ImageStep.kinds()) == set(traced.split())


def test_a_users_step_stays_outside_the_graph():
    def halve(image):
        return image[::2]

    steps = [{"skip": 2}, "grey", halve, BACKGROUND]
    agent = dq.DQN(lambda: Noise(pixels(40, 24, 3)), preprocess=steps, replay=dq.Uniform(100))
    graph = PolicyGraph(agent.policy)
    assert graph.before == [{"kind": "skip", "frames": 2}, {"kind": "grey"}, {"user_code": "halve"}]
    assert graph.examples["obs"].shape == (2, 20, 24, 1)


def test_the_manuals_player_runs_an_mlp_with_neither_dqnkit_nor_torch(tmp_path):
    pytest.importorskip("onnxruntime")
    agent = dq.DQN("CartPole-v1", hidden=[16], warmup=200, seed=0).learn(1500)
    agent.save(tmp_path)
    file = str(tmp_path / "policy.onnx")
    assert CliRunner().invoke(app, ["export", str(tmp_path), file]).exit_code == 0
    for count in (1, 7):
        (obs,), q_values, _ = history(agent.policy, count)
        assert session_of(file).run(None, {"obs": obs})[0] == pytest.approx(q_values, abs=1e-3)

    env, over = gym.make("CartPole-v1"), False
    obs, _ = env.reset(seed=0)
    while not over:
        obs, _, terminated, truncated, _ = env.step(agent.act(obs))
        over = terminated or truncated
    player = blocks(DOCS / "export.md", "python")[0].replace("reset()", "reset(seed=0)")
    player += "import sys; print(json.dumps([obs.tolist(), list(sys.modules)]))"
    output = subprocess.check_output([sys.executable, "-c", player], cwd=tmp_path)
    last_obs, imported = json.loads(output)
    assert last_obs == obs.tolist() and not {"dqnkit", "torch"} & set(imported)


def test_a_cnn_takes_raw_frames(tmp_path):
    pytest.importorskip("onnxruntime")
    steps = ["grey", {"crop": [2, 58, 0, 50]}, {"resize": [26, 26]}, BACKGROUND, {"stack": 3}]
    agent = dq.DQN(
        lambda: Noise(pixels(60, 50, 3), spaces.MultiDiscrete([2, 3])),
        preprocess=steps, rule=dq.Categorical(-500, 500, 5), replay=dq.Uniform(100), seed=0,
    )  # fmt: skip
    export_onnx(policy := agent.policy, tmp_path / "policy.onnx")
    session = session_of(tmp_path / "policy.onnx")
    (obs,), q_values, actions = history(policy, 5)
    outputs = session.run(None, {"obs": obs})
    # Resizing may round a tie the other way, which moves a pixel by one level.
    assert abs(outputs[0] - q_values).max() < np.ptp(q_values, axis=0).min() / 10
    assert outputs[1].tolist() == actions.tolist()
    facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert (facts["frames"], facts["before"], facts["actions"][4]) == (3, [], [1, 1])


def test_a_table(tmp_path):
    pytest.importorskip("onnxruntime")
    space = spaces.Tuple([spaces.Discrete(4, start=1), spaces.Box(-2, 2, (2,))])
    agent = dq.QLearning(lambda: Noise(space), bins=[None, (-1, 1, 5), 3])
    agent.table[:] = np.random.default_rng(0).normal(size=agent.table.shape)
    export_onnx(policy := agent.policy, tmp_path / "policy.onnx")
    inputs, q_values, _ = history(policy, 50)
    feed = {"obs.0": inputs[0], "obs.1": inputs[1]}
    assert session_of(tmp_path / "policy.onnx").run(None, feed)[0].tolist() == q_values.tolist()


def test_safetensors_and_refusals(tmp_path):
    agent = dq.QLearning("FrozenLake-v1", initial=1, seed=0).learn(100)
    agent.save(tmp_path)

    def export(name):
        return CliRunner().invoke(app, ["export", str(tmp_path), str(tmp_path / name)]).exception

    assert export("policy.safetensors") is None
    assert dq.load_policy(tmp_path / "policy.safetensors").q_values(0) == pytest.approx(
        agent.table[0]
    )
    for name in ("policy.pt", "checkpoint.safetensors"):
        assert isinstance(export(name), SettingError)
    assert dq.load(tmp_path).steps == 100


def test_masks_are_obeyed_and_nothing_private_is_held(tmp_path):
    pytest.importorskip("onnxruntime")
    flags = spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)])
    space = spaces.Dict(x=spaces.Box(-1, 1, (2,)), action_mask=flags)
    agent = dq.DQN(
        lambda key: Noise(space, spaces.MultiDiscrete([2, 3])),
        env_kwargs={"key": "KEY-123"}, preprocess=[{"stack": 2}], seed=0,
    )  # fmt: skip
    (path := tmp_path / "policy.onnx").touch()
    agent.export(path)
    assert is_exported_policy(path)
    for private in ("KEY-123", str(Path(dq.__file__).parent), sys.prefix):
        assert private.encode() not in path.read_bytes()
    feed = {
        "obs.x": np.zeros((3, 2, 2), np.float32),
        "obs.action_mask.0": np.int8([[[1, 1], [1, 0]], [[1, 1], [0, 1]], [[1, 0], [0, 1]]]),
        "obs.action_mask.1": np.tile(np.eye(3, dtype=np.int8)[:, None], (1, 2, 1)),
    }
    assert session_of(path).run(None, feed)[1].tolist() == [[0, 0], [1, 1], [1, 2]]
    feed = {name: np.ones_like(array) for name, array in feed.items()}
    chosen = session_of(path).run(None, feed | {"mask": np.eye(6, dtype=bool)[[5, 0, 3]]})[1]
    assert chosen.tolist() == [[1, 2], [0, 0], [1, 0]]


def test_a_subclassed_rule_is_exported_only_if_it_acts_as_its_parent(tmp_path):
    class Renamed(dq.Quantile):
        pass

    class Cautious(dq.Quantile):
        def q_values(self, outputs):
            return outputs.min(axis=2)

    policy = dq.DQN("CartPole-v1", rule=Renamed(4), seed=0).policy
    (obs,), q_values, _ = history(policy)
    outputs = PolicyGraph(policy)([torch.tensor(obs)])[0].detach().numpy()
    assert outputs == pytest.approx(q_values, rel=1e-4, abs=1e-6)
    with pytest.raises(SettingError, match="Cautious has a q_values of its own"):
        dq.DQN("CartPole-v1", rule=Cautious(4)).export(tmp_path / "policy.onnx")


def test_a_wrappers_statistics_are_in_the_metadata(tmp_path):
    pytest.importorskip("onnxruntime")
    wrappers = [gym.wrappers.NormalizeObservation]
    agent = dq.DQN("CartPole-v1", wrappers=wrappers, hidden=[4], seed=0).learn(200)
    agent.export(tmp_path / "policy.onnx")
    facts = session_of(tmp_path / "policy.onnx").get_modelmeta().custom_metadata_map
    running = json.loads(facts["statistics"])["NormalizeObservation"]["obs_rms"]
    raw, _ = gym.make("CartPole-v1").reset(seed=1)
    seen, _ = agent.policy.wrap(gym.make("CartPole-v1")).reset(seed=1)
    assert (raw - running["mean"]) / np.sqrt(np.add(running["var"], 1e-8)) == pytest.approx(
        seen, 1e-4
    )
