"""Configs as people type them: words for booleans, blanks, separators, and variables."""

import pytest
from test_docs import DOCS, blocks

import dqnkit as dq
from dqnkit.errors import SettingError, UntrustedCode
from dqnkit.experiments.config import Config, parse_overrides
from dqnkit.experiments.sweep import parse_space
from dqnkit.settings import yaml_io


@pytest.fixture
def read(tmp_path):
    def read(text, *overrides):
        text = text if text.startswith("env") else f"env: {{id: X}}\n{text}"
        (tmp_path / "c.yaml").write_text(text, "utf-8")
        return Config.read(tmp_path / "c.yaml", parse_overrides(overrides))

    return read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("env: {id: X, kwargs: {wind: no}}", r"env\.kwargs\.wind is no, .* write false"),
        ("env: {id: X, kwargs: {a: [{b: ON}]}}", r"env\.kwargs\.a\[0\]\.b is ON, .* write true"),
        ("env: {id: X, kwargs: {mode: None}}", "write null"),
        ("env: {id: X, kwargs: {size: 1.000}}", "write 1 or 1000"),
        ("env: {id: X, kwargs: {size: }}", r"env\.kwargs\.size is blank"),
        ("env:\n  id: X\n  kwargs:\n    size: 1,000", r"env\.kwargs\.size is 1,000"),
        ("env:\n  id: X\n  kwargs:\n    mass: 0,5", r"env\.kwargs\.mass is 0,5"),
        ("env: {id: X, wrappers: [{kind: 'my.py:W', noisy: off}]}", r"wrappers\[0\]\.noisy is off"),
        ("agent:\n  target_every:\n", r"agent\.target_every is blank: .* null for none"),
        ("train:\n  eval_every:  # later\n", r"train\.eval_every is blank"),
        ("seed:", "seed is blank"),
        ("agent:\n\tlr: 0.1", "line 3 has a tab"),
        ("agent:\xa0\n  lr: 0.1", "line 2 has a tab or a no-break space"),
        ("agent: {hidden: [1,024]}", r"agent\.hidden holds 1,024.* write 1024"),
        ("agent: {hidden: [64, 1,536]}", r"agent\.hidden holds 1,536"),
        ("agent: {warmup: 10,000}", r"agent\.warmup holds 10,000"),
        ("agent: {warmup: 1.000}", r"agent\.warmup is 1\.000.* write 1 or 1000"),
        ("agent: {replay: {capacity: 100.000}}", r"agent\.replay\.capacity is 100\.000"),
        ("train: {steps: 50.000}", r"train\.steps is 50\.000"),
        ("agent:\n  lr: ${RATE}", r"agent\.lr cannot come from a variable"),
        ("env: {id: X, kwargs: {key: ${KEY}}}", r"env\.kwargs\.key: .* needs quotes"),
    ],
)
def test_a_value_with_two_meanings_is_refused_by_its_key(read, text, message):
    with pytest.raises(SettingError, match=message):
        read(text)


@pytest.mark.parametrize("override", ["seed=", "env.kwargs.wind=no", "agent.warmup=1.000"])
def test_overrides_are_held_to_the_same(read, override):
    with pytest.raises(SettingError, match=override.partition("=")[0]):
        read("", override)


def test_a_sweeps_choices_are_too():
    with pytest.raises(SettingError, match="100,000"):
        parse_space(["agent.replay.capacity=100,000"])
    assert parse_space(["a=64,128", "b=[8,200,0,160]"]) == {"a": [64, 128], "b": [[8, 200, 0, 160]]}


def test_what_has_one_meaning_is_taken(read):
    config = read(
        "env:\n  id: X\n  kwargs: {country: 'no', on: 1, mass: 1.125}\n  wrappers:\n"
        "agent: {double: no, gamma: 1.000, target_every: null, hidden: [64,128]}\ntrain:\n"
    )
    keywords = config.keywords()
    assert keywords["env_kwargs"] == {"country": "no", "on": 1, "mass": 1.125}
    found = [keywords[name] for name in ("double", "gamma", "target_every", "hidden")]
    assert found == [False, 1.0, None, [64, 128]]
    assert read(yaml_io.dump(config.data()).replace("seed: 0\n", "")).keywords() == keywords


def test_an_older_runs_bare_no_is_still_text(tmp_path):
    (tmp_path / "config.yaml").write_text("env: {id: X, kwargs: {country: no}}")
    assert Config.read(tmp_path).keywords()["env_kwargs"] == {"country": "no"}


def test_a_variable_is_read_when_the_env_is_made(read, monkeypatch, tmp_path):
    config = read("env:\n  id: X\n  kwargs:\n    url: db://${KEY}@here\n    shell: $${HOME}")
    with pytest.raises(SettingError, match=r"env\.kwargs\.url: .* KEY is not set"):
        config.keywords()
    monkeypatch.setenv("KEY", "007")
    assert config.keywords()["env_kwargs"] == {"url": "db://007@here", "shell": "${HOME}"}
    (tmp_path / "config.yaml").write_text(text := yaml_io.dump(config.data(config.keywords())))
    assert "db://${KEY}@here" in text and "db://007" not in text
    with pytest.raises(UntrustedCode, match="the variable KEY"):
        Config.read(tmp_path).keywords()
    assert Config.read(tmp_path).keywords(True)["env_kwargs"] == config.keywords()["env_kwargs"]


def test_the_references_first_config_runs(scratch):
    (scratch / "rules.py").write_text("def play(obs): return 2")
    (scratch / "c.yaml").write_text(blocks(DOCS / "config.md", "yaml")[0])
    run = dq.run("c.yaml", {"train.steps": 200, "train.report": False})
    assert "by hand" in dq.report.read(run.folder)[0].baselines
