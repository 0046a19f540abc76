"""`dqnkit eval`: overrides, and policies that travel without their run."""

import json
import shutil
import sys
from pathlib import Path

import coin
import gymnasium as gym
import pytest

import dqnkit as dq

pytestmark = pytest.mark.usefixtures("scratch")
QUIET = {"train.report": False}


@pytest.fixture
def score(command):
    def score(*arguments):
        status, out = command("eval", *arguments, "--episodes", 3, "--json")
        return status or json.loads(out)["mean"]

    return score


def test_overrides_change_the_env_and_keep_the_rest(score):
    dq.run(coin.config(key="KEY-123"), QUIET, "run")
    assert score("run", "--trust-code") == 2
    assert score("run", "env.kwargs.pay=5", "--trust-code") == 10
    assert "--trust-code" in score("run", "env.kwargs.pay=5")
    assert score("run", f"env.id={coin.__file__}:Coin", "env.kwargs={pay: 3}") == 3
    assert "write false" in score("run", "env.kwargs.more=no", "--trust-code")
    assert "agent.lr cannot change" in score("run", "agent.lr=1")


def test_an_exported_policy_asks_for_what_it_left_out(score):
    dq.run(coin.config(key="KEY-123", pay=4), QUIET, "run").agent.export("policy")
    assert "add env.id=..." in score("policy")
    env = f"env.id={coin.__file__}:Coin"
    assert "add env.kwargs.key=..." in score("policy", env)
    assert score("policy", env, "env.kwargs.key=KEY-123") == 8


def test_an_id_with_its_package_is_scored_once_trusted(score, monkeypatch):
    shutil.copy(coin.__file__, "mint.py")
    with Path("mint.py").open("a") as file:
        file.write("gym.register('Mint-v0', Coin)\n")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    dq.run(coin.config("mint:Mint-v0"), QUIET, "run").agent.export("policy")
    del sys.modules["mint"], gym.registry["Mint-v0"]
    assert "--trust-code" in score("policy") and "mint" not in sys.modules
    assert score("policy", "--trust-code") == 1
    del sys.modules["mint"], gym.registry["Mint-v0"]


def test_a_policy_with_no_env_is_scored_on_one_that_is_named(score):
    agent = dq.QLearning(dq.Spaces(coin.Coin.observation_space, coin.Coin.action_space))
    agent.table[0] = [0, 1]
    agent.save("saved")
    assert "env.id=..." in score("saved")
    assert score("saved", f"env.id={coin.__file__}:Coin") == 1
    dq.load("saved").export("policy")
    assert dq.load_policy("policy").act(0) == 1


def test_an_env_with_other_spaces_is_refused(score):
    assert "observations are" in score("grid", "env.id=CartPole-v1")


@pytest.mark.parametrize(
    ("eval_env", "expected"),
    [
        ({"kwargs": {"pay": 5}}, 10),  # with the training env's key
        ({"id": f"{coin.__file__}:Coin", "kwargs": {"pay": 5}}, 5),
        (f"{coin.__file__}:Coin", 1),
    ],
)
def test_a_configs_eval_env_is_the_one_that_is_scored(score, eval_env, expected):
    config = coin.config(key="KEY-123") | {"eval_env": eval_env}
    assert dq.run(config, QUIET, "run").best == expected
    resumed = dq.run("run", {"train.steps": 150}, resume=True, trust_code=True)
    assert resumed.best == score("run", "--trust-code") == expected
    assert not list(Path("run").glob("best-until*"))
    assert score("run", "eval_env=null", "--trust-code") == 2
    assert score("run", "env.kwargs.pay=3", "--trust-code") == 6


def test_a_config_names_functions_as_baselines(command, caplog):
    Path("rules.py").write_text("def pay(obs): return 1\ndef broken(obs): return 1 / 0\n")
    config = coin.config(pay=3) | {"baselines": {"mine": "rules.py:pay", "bad": "rules.py:broken"}}
    (run,) = dq.report.read(dq.run(config, QUIET, "run").folder)
    assert run.baselines["mine"] == 3 and "bad" not in run.baselines
    assert "bad could not be measured: ZeroDivisionError" in caplog.text
    assert {"mine", "always 1"} <= {
        line.name for line in dq.report.figures("run")["evaluations"].data
    }
    evaluate = ["eval", "run", "--baselines", "--json", "--trust-code"]
    assert json.loads(command(*evaluate, "baselines.bad=rules.py:pay")[1])["baselines"]["bad"] == 3
