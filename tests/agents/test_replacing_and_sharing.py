"""What `save` and `export` may replace, what they give away, and what `load` asks for."""

from pathlib import Path

import coin
import gymnasium as gym
import pytest
import safetensors.numpy
from coin import Coin
from gymnasium.envs.registration import EnvSpec

import dqnkit as dq
from dqnkit.errors import FileError, SettingError

pytestmark = pytest.mark.usefixtures("scratch")


def contents():
    return {file: file.read_bytes() for file in Path().rglob("[!.]*") if file.is_file()}


@pytest.mark.parametrize("env", ["Coin-v0", Coin])
def test_an_exported_policy_holds_no_text_argument_and_no_path(env, scratch, monkeypatch):
    monkeypatch.setitem(gym.registry, "Coin-v0", EnvSpec("Coin-v0", Coin))
    kwargs = {"pay": 3, "key": "KEY-123", "more": {"KEY-456": [1]}}
    dq.QLearning(env).export("first.safetensors")
    agent = dq.QLearning(env, env_kwargs=kwargs, start_from=scratch / "first.safetensors")
    agent.export("shared.safetensors")
    data = Path("shared.safetensors").read_bytes()
    assert b"KEY" not in data and scratch.name.encode() not in data
    assert dq.load_policy("shared.safetensors").settings["env_kwargs"]["pay"] == 3
    agent.save("saved")  # which is private, and has to make the env again
    assert dq.load("saved", env=env).settings["env_kwargs"] == kwargs


def test_a_well_known_env_keeps_its_words():
    dq.QLearning("FrozenLake-v1", env_kwargs={"map_name": "8x8"}).export("lake")
    assert dq.load_policy("lake").settings["env_kwargs"] == {"map_name": "8x8"}


@pytest.mark.parametrize(
    "name",
    [
        "run/checkpoint.safetensors", "run/best.safetensors", "run/../run/BEST.safetensors",
        "run/config.yaml", "run", "saved/checkpoint.safetensors", "copy.safetensors",
        "model.safetensors", "model.onnx",
    ],
)  # fmt: skip
def test_export_replaces_nothing_but_a_policy(name):
    agent = dq.run(coin.config(), {"train.report": False}, "run").agent
    agent.save("saved")
    Path("copy.safetensors").write_bytes(Path("saved/checkpoint.safetensors").read_bytes())
    safetensors.numpy.save_file({}, "model.safetensors")
    Path("model.onnx").write_text("somebody's model")
    before = contents()
    with pytest.raises(dq.DqnkitError):
        agent.export(name)
    assert contents() == before


def test_a_script_can_be_run_again():
    Path("policy").touch()
    for lr, steps in [(0.1, 50), (0.2, 20)]:
        agent = dq.QLearning("FrozenLake-v1", lr=lr).learn(steps)
        agent.save("saved")
        agent.export("policy")
    dq.load("saved", env=lambda: gym.make("FrozenLake-v1")).learn(5).save("saved")
    assert dq.load("saved", env=gym.make("FrozenLake-v1")).steps == 25


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: dq.QLearning("Blackjack-v1"), "env"),
        (lambda: dq.QLearning("FrozenLake-v1", env_kwargs={"is_slippery": False}), "env_kwargs"),
        (lambda: dq.DQN("FrozenLake-v1"), "kind of agent"),
    ],
)
def test_save_keeps_another_tasks_save(make, cause):
    dq.QLearning("FrozenLake-v1").learn(20).save("saved")
    with pytest.raises(FileError, match=f"with another {cause}:"):
        make().save("saved")
    assert dq.load("saved").steps == 20


def test_save_tells_lambdas_apart_by_the_envs_that_they_make():
    class Other(Coin):
        pass

    for _ in range(2):
        dq.QLearning(lambda: Coin(pay=1)).save("saved")
    for env, cause in [(lambda: Coin(pay=2), r"env\.pay"), (lambda: Other(), "env class")]:
        with pytest.raises(FileError, match=f"another {cause}"):
            dq.QLearning(env).save("saved")


def test_save_keeps_a_foreign_file():
    safetensors.numpy.save_file({}, "checkpoint.safetensors")
    before = contents()
    with pytest.raises(FileError, match="move or delete it"):
        dq.QLearning("FrozenLake-v1").save(".")
    assert contents() == before


def test_a_checkpoint_with_overwritten_bytes_is_refused():
    dq.DQN("CartPole-v1").learn(500).save(".")
    with Path("checkpoint.safetensors").open("r+b") as file:
        file.seek(-20_000, 2)
        file.write(b"\x01" * 8)
    with pytest.raises(FileError, match="is damaged"):
        dq.load(".")


def test_an_error_in_a_users_factory_is_their_own():
    dq.QLearning(Coin).save(".")
    with pytest.raises(KeyError, match="level"):
        dq.load(".", env=lambda: {}["level"])


class Cautious(dq.QLearning):
    def __init__(self, env, margin=0.0, **settings):
        super().__init__(env, gamma=0.5, **settings)
        self.margin = margin


class Fixed(dq.QLearning):
    def __init__(self):
        super().__init__("FrozenLake-v1")


def test_a_subclass_is_asked_for():
    first = Cautious("FrozenLake-v1", lr=0.3).learn(30)
    first.save(".")
    with pytest.raises(FileError, match=r"pass agent_class= \(it was 'Cautious'\)"):
        dq.load(".")
    agent = dq.load(".", agent_class=Cautious, margin=2)
    assert (type(agent), agent.margin, agent.steps) == (Cautious, 2, 30)
    assert agent.settings == first.settings
    assert type(dq.load(".", agent_class=Fixed)) is Fixed
    assert type(dq.load(".", agent_class=dq.QLearning)) is dq.QLearning
    with pytest.raises(SettingError, match="subclass of QLearning"):
        dq.load(".", agent_class=dq.DQN)


def test_load_keeps_the_device_if_this_machine_has_it(caplog):
    agent = dq.DQN("CartPole-v1", device="cpu:0")
    agent.save(".")
    assert dq.load(".").settings["device"] == "cpu:0"
    agent.settings["device"] = "cuda:77"
    agent.save(".")
    assert dq.load(".").settings["device"] == "auto"
    assert "no device cuda:77" in caplog.text
