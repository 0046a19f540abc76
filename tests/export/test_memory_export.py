"""A recurrent policy as ONNX."""

import numpy as np
import onnxruntime
from hard import Cue

import dqnkit as dq


def test_the_graph_takes_and_gives_the_state(tmp_path):
    agent = dq.DQN(Cue, memory=6, hidden=[8], rule=dq.Implicit(3), seed=0)
    agent.export(tmp_path / "cue.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "cue.onnx")
    (width,) = (each.shape[1] for each in session.get_inputs() if each.name == "state")
    rng, state = np.random.default_rng(0), np.zeros((3, width), np.float32)
    for obs in rng.normal(size=(6, 3, 2)).astype(np.float32):
        mask = np.eye(2, dtype=bool)[rng.integers(2, size=3)]
        q_values, action, state = session.run(None, {"obs": obs, "state": state, "mask": mask})
        np.testing.assert_allclose(q_values, agent.q_values(obs), atol=1e-5)
        assert action.tolist() == agent.act(obs, mask).tolist()
