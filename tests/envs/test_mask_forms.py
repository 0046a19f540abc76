"""Masks that a wrapper has stacked, or that `tell` gets in `info`."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import dqnkit as dq


class Turns(gym.Env):
    """Only one action is allowed, and it changes at each step."""

    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.time = -1
        return self.step(2)[0], {}

    def step(self, action):
        assert action == self.time % 3
        self.time += 1
        return {"action_mask": np.eye(3, dtype=np.int8)[self.time % 3]}, 1, self.time > 4, False, {}


def stacked():
    return gym.wrappers.FrameStackObservation(Turns(), 3)


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep"])
def test_of_stacked_masks_the_newest_counts(mode):
    env = gym.vector.SyncVectorEnv([stacked] * 2, autoreset_mode=mode) if mode else stacked
    agent = dq.DQN(env, warmup=20).learn(40)
    assert agent.evaluate(2).mean == 5
    masks = np.eye(3, dtype=np.int8)
    assert agent.act({"action_mask": masks}) == 2
    assert agent.act({"action_mask": np.stack([masks, masks[::-1]])}).tolist() == [2, 0]


def test_onnx_takes_the_newest_too(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    dq.DQN(stacked).export(path := tmp_path / "policy.onnx")
    masks = np.eye(3, dtype=np.int8)
    inputs = {"obs.action_mask": np.stack([masks, masks[::-1]])}
    assert runtime.InferenceSession(path).run(["action"], inputs)[0].tolist() == [2, 0]


def test_tell_finds_a_mask_in_info():
    agent = dq.DQN(dq.Spaces(spaces.Discrete(1), spaces.Discrete(3)))
    for time in range(20):
        assert agent.ask(0, mask=None if time else [1, 0, 0]) == time % 3
        agent.tell(0, 0, False, False, info={"action_mask": np.eye(3)[(time + 1) % 3]})


def test_a_function_may_give_its_action_as_a_tensor():
    assert dq.evaluate(lambda obs: torch.tensor(obs["action_mask"]).argmax(), Turns, 1).mean == 5
