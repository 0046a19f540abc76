"""Configs: numbers as people type them, errors that name the key, limits, and users' code."""

import os

import pytest

import dqnkit as dq
from dqnkit.errors import SettingError
from dqnkit.experiments.config import Config, parse_overrides
from dqnkit.settings import yaml_io
from dqnkit.settings.imports import import_object

BASE = "env: {id: CartPole-v1}\n"


@pytest.fixture
def read(tmp_path):
    def read(text, *overrides):
        file = tmp_path / "mes essais é" / "my config.yaml"
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Config.read(file, parse_overrides(overrides))

    return read


def test_numbers_in_a_file_and_in_overrides(read):
    text = BASE + "agent: {lr: 1e-4, replay: {kind: uniform, capacity: 1e6}, warmup: 100_000}"
    overrides = ["agent.lr=1e-4", "agent.replay.capacity=1e6", "agent.warmup=100_000"]
    for config in (read(text), read(BASE, *overrides)):
        keywords = config.keywords()
        found = (keywords["lr"], keywords["replay"], keywords["warmup"])
        assert repr(found) == repr((0.0001, dq.Uniform(1_000_000), 100_000))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_people_save_them(read, encoding, newline):
    text = "# réglages\nenv:\n  id: CartPole-v1  \nagent:\n  lr: 0.5\n\n"
    saved = text.replace("\n", newline).encode(encoding)
    assert read(saved).data() == read(BASE + "agent: {lr: 0.5}").data()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("agent: {batch_size: 1.5}", r"agent\.batch_size: should be a valid integer"),
        ("agent: {batch_size: true}", r"agent\.batch_size cannot be true"),
        ("agent: {gamma: 1.5}", r"agent\.gamma: should be less than or equal to 1"),
        ("agent: {lr: .nan}", r"agent\.lr: should be a finite number"),
        ("agent: {lr: fast}", r"agent\.lr: should be a valid number"),
        ("agent: {hidden: [64, 0]}", r"agent\.hidden"),
        ("agent: {dobule: true}", r"agent\.dobule is not a setting; did you mean double\?"),
        ("agent: {replay: {capcity: 5}}", r"agent\.replay\.capcity .* did you mean capacity\?"),
        ("agent: {replay: prioritised}", r"agent\.replay\.kind .* did you mean prioritized\?"),
        ("agent: {replay: 1000}", r"agent\.replay cannot be 1000"),
        ("agent: {epsilon: {kind: linear, start: 1}}", r"agent\.epsilon\.end is required"),
        ("agent: {rule: {kind: categorical, v_min: 99}}", r"agent\.rule: v_min .* v_max"),
        ("agent: {reward: [sign]}", r"did you mean env\.reward\?"),
        ("agent: {kind: tabular, double: true}", r"agent\.double is not a setting"),
        ("agent: [1]", "agent must be a mapping"),
        ("trian: {}", "did you mean train"),
        ("train: {steps: -1}", r"train\.steps"),
        ("seed: abc", "seed: should be a valid integer"),
        ("agent:\n  lr: 1\n  lr: 2", r"agent\.lr is repeated, on line 4"),
        ("agent: {lr: [", "my config.yaml, line 2"),
        ("agent: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("agent: {network: 'missing.py:Net'}", "cannot import missing.py:Net"),
        ("#" * 70_000, "limit of 64 KiB"),
        ("agent: " + "[" * 5000, "limit of 16 levels"),
        ("agent: &a [*a]", "holds itself"),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(60)),
            "limit of 10,000 values",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_config_gets_one_line_that_names_the_cause(read, text, message):
    with pytest.raises(SettingError, match=message) as caught:
        read(BASE + text).keywords()
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["agent.lr"], "write key=value"),
        (["agent.batch_size=1.5"], r"agent\.batch_size"),
        (["seed=1", "seed=2"], "seed is repeated"),
        (["lr=1"], r"did you mean agent\.lr\?"),
        (["env.preprocess=[gray]"], r"env\.preprocess\[0\].* did you mean grey\?"),
        (["env.preprocess=[{crop: [1, 2]}]"], r"env\.preprocess\[0\]\.left is required"),
        (
            ["train.steps=50", "agent.warmup=90"],
            r"warmup \(90\) is not less than train\.steps \(50",
        ),
        (["agent.replay.capacity=10"], r"batch_size \(64\) is larger than replay\.capacity \(10\)"),
        (["env.id=CartPol-v1"], "Did you mean: `CartPole`"),
        (["env.kwargs={colour: red}"], "colour"),
    ],
)
def test_a_bad_override_is_named_and_leaves_no_run(tmp_path, overrides, message):
    with pytest.raises(dq.DqnkitError, match=message):
        dq.run({"env": "CartPole-v1"}, parse_overrides(overrides), tmp_path)
    assert not list(tmp_path.glob("[!.]*"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": lambda: 3}, "not an nn.Module"),
        ({"network": "nature"}, "nature needs images"),
        ({"network": lambda: None, "dueling": True}, "dueling .* cannot change your own"),
        ({"target_every": None, "tau": 0.1}, "tau .* target_every"),
        ({"epsilon": dq.Plateau(0.5)}, "epsilon cannot be a plateau"),
        ({"epsilon": dq.Linear(2, 0, 9)}, "at most 1"),
        ({"optimizer": "adamm"}, "did you mean adam"),
        ({"device": "tpu"}, "device 'tpu' cannot be used"),
        ({"preprocess": ["grey"]}, "grey needs an image"),
        ({"buttons": [[0]]}, "needs a MultiBinary"),
        ({"wrappers": ["noop_start"]}, "for Atari games"),
    ],
)
def test_keywords_with_no_meaning_are_refused_by_name(settings, message):
    with pytest.raises(SettingError, match=message):
        dq.DQN("CartPole-v1", **settings)


def test_an_override_reaches_into_a_default_and_a_short_form(read):
    config = read(
        "env: CartPole-v1\nagent: {replay: prioritized}",
        "agent.replay.alpha=1",
        "agent.epsilon.end=0",
    )
    assert config.keywords()["replay"] == dq.Prioritized(alpha=1)
    assert config.keywords()["epsilon"].end == 0


def test_a_delta_chooses_huber_and_dates_stay_text(read):
    config = read("env: {id: X, kwargs: {start: 2020-01-01, pay: {0: 1}}}", "agent.rule.delta=2")
    assert config.keywords()["rule"] == dq.Scalar("huber", 2)
    assert config.data()["env"]["kwargs"] == {"start": "2020-01-01", "pay": {0: 1}}


def test_what_is_written_reads_back_the_same():
    data = {"text": ["?a", ":a", "a, b", "no", "1e3", "null", "é\n"], "numbers": [[1e-5, -2], []]}
    assert yaml_io.parse(yaml_io.dump(data), "dumped") == data


def test_an_edited_file_is_imported_again(tmp_path):
    for value in (1, 2):
        (tmp_path / "mine.py").write_text(f"value = {value}")
        os.utime(tmp_path / "mine.py", (value, value))
        assert import_object("mine.py:value", tmp_path) == value


def test_users_code_beside_the_config_takes_arguments(read):
    config = read(
        """
env:
  id: parts.py:make
  kwargs: {length: 3}
  wrappers: [{"gymnasium.wrappers:TransformReward": {func: "parts.py:double"}}]
  reward: [{"parts.py:Bonus": {size: 10}}]
agent: {n_envs: 2, workers: 1, n_step: 1}
"""
    )
    (config.folder / "parts.py").write_text(
        """
import dataclasses, gymnasium
def make(length): return gymnasium.make("CartPole-v1", max_episode_steps=length)
def double(reward): return 2 * reward
@dataclasses.dataclass
class Bonus:
    size: float
    def __call__(self, reward): return reward + self.size
"""
    )
    with dq.DQN(**config.keywords()) as agent:
        assert next(agent.train(100)).mean_return == 6
        assert set(agent.core.replay.sample(9).reward) == {12}
