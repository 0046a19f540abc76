"""`budget`: the settings that follow from it, and that they stay put once a run has begun."""

import logging
import shutil
from pathlib import Path

import pytest

import dqnkit as dq
from dqnkit.errors import SettingError
from dqnkit.experiments.config import Config
from dqnkit.experiments.shipped import shipped_configs
from dqnkit.learning.budget import AMPLE, BUDGETED, settings_for
from dqnkit.learning.settings import DeepSettings

DEFAULTS = {name: getattr(DeepSettings(), name) for name in BUDGETED}
CONFIG = {
    "env": "CartPole-v1",
    "agent": {"hidden": [8]},
    "train": {"steps": 200, "eval_every": None, "report": False},
}


def chosen(agent):
    return {name: agent.settings[name] for name in BUDGETED}


def test_the_defaults_are_the_settings_for_an_ample_budget():
    assert settings_for(AMPLE) == DEFAULTS


@pytest.mark.parametrize("budget", [1, 7, 100, 2_000, 49_999, 50_000, 10**6, 10**12])
def test_any_budget_leaves_most_of_its_steps_for_learning(budget):
    settings = DeepSettings(**settings_for(budget))
    assert settings.warmup <= budget / 20
    assert settings.epsilon.value(budget // 2 + 1, 0) == 0.03
    assert settings.lr.steps == budget


def test_a_short_run_ends_with_its_schedules(caplog):
    caplog.set_level(logging.INFO, "dqnkit")
    progress = dq.DQN("CartPole-v1", budget=400, hidden=[8]).learn(400).progress()
    assert (progress.epsilon, progress.lr, progress.updates) == (0.03, 1e-5, 2 * 380)
    assert "warmup=20, train_every=1, gradient_steps=2, target_every=10" in caplog.text


def test_a_given_setting_wins_even_if_it_is_the_default():
    agent = dq.DQN("CartPole-v1", budget=4_000, warmup=1_000, train_every=4, target_every=None)
    given = {"warmup": 1_000, "train_every": 4, "gradient_steps": 1, "target_every": None}
    assert chosen(agent) == settings_for(4_000) | given


def test_a_save_keeps_what_was_chosen(tmp_path):
    dq.DQN("CartPole-v1", budget=4_000).save(tmp_path)
    assert chosen(dq.load(tmp_path)) == settings_for(4_000)
    with pytest.raises(SettingError, match="budget cannot change"):
        dq.load(tmp_path, budget=8_000)


@pytest.mark.parametrize("budget", [0, -5, 2.5, True, "many"])
def test_a_budget_is_a_count(budget):
    with pytest.raises(SettingError, match="budget"):
        dq.DQN("CartPole-v1", budget=budget)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, settings_for(200)),
        ({"agent.budget": 4_000, "train.steps": 300}, settings_for(4_000)),
        ({"agent.budget": None, "train.steps": 2_000}, DEFAULTS),
        ({"agent.epsilon.end": 0.5}, settings_for(200) | {"epsilon": dq.Linear(1, 0.5, 40)}),
    ],
)
def test_a_configs_steps_are_its_budget(overrides, expected):
    keywords = Config.read(CONFIG, overrides).training_keywords()
    assert {name: keywords[name] for name in BUDGETED} == expected


@pytest.mark.parametrize("by_folder", [False, True])
def test_a_resume_with_more_steps_moves_nothing(tmp_path, caplog, by_folder):
    before = chosen(dq.run(CONFIG, {"agent.lr.start": 0.01}, tmp_path).agent)
    more = {"agent.lr.start": 0.01, "train.steps": 300}
    agent = dq.run(tmp_path if by_folder else CONFIG, more, tmp_path, resume=True).agent
    assert (chosen(agent), agent.settings["budget"], agent.steps) == (before, 200, 300)
    assert "is now" not in caplog.text


def test_a_run_from_before_budgets_resumes_without_one(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "data" / "run-format-1", tmp_path / "run")
    before = dq.load(folder)
    more = {"train.steps": before.steps + 10, "train.report": False}
    agent = dq.run(folder, more, resume=True).agent
    assert (chosen(agent), agent.settings["budget"]) == (chosen(before), None)


@pytest.mark.parametrize("name", [n for n in shipped_configs() if Config.read(n).kind is dq.DQN])
def test_a_shipped_recipe_does_not_depend_on_its_budget(name):
    keywords = (
        Config.read(name, overrides).keywords(only=BUDGETED)
        for overrides in ({}, {"agent.budget": None})
    )
    assert next(keywords) == next(keywords)


def test_weights_that_may_have_been_trained_do_not_decay():
    decays = [settings_for(4_000, given)["weight_decay"] for given in ({}, {"start_from": "run"})]
    assert decays == [0.15, 0]
