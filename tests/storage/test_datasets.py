"""Datasets from arrays, and in files."""

import json

import numpy as np
import pytest
from gymnasium import spaces

from dqnkit.errors import FileError, SettingError
from dqnkit.spaces.labels import Labels
from dqnkit.storage.datasets.dataset import Dataset


def episode(steps=3, **changes):
    arrays = {
        "observations": np.arange(steps + 1.0)[:, None] * [1, -1],
        "actions": np.arange(steps) % 2,
        "rewards": np.ones(steps),
    }
    return arrays | changes


def nested():
    pictures = np.random.default_rng(0).integers(256, size=(4, 40, 40, 3), dtype=np.uint8)
    space = spaces.Dict(
        picture=spaces.Box(0, 255, (40, 40, 3), np.uint8),
        cards=spaces.Tuple([spaces.Discrete(4), spaces.Discrete(2)]),
        goal=spaces.Text(5),
    )
    seen = [{"picture": p, "cards": (at, 1), "goal": "ab"} for at, p in enumerate(pictures)]
    changes = {"observations": seen, "actions": ["up", "down", "up"], "masks": np.ones((4, 2))}
    episodes = [episode(**changes, terminated=True), episode(**changes)]
    return Dataset.from_episodes(episodes, space, ["up", "down"])


def test_episodes_come_back_as_they_went_in():
    given = [
        episode(2, terminated=[False, True]),
        episode(4),
        episode(observations=np.ones((3, 2))),
    ]
    data = Dataset.from_episodes(given)
    assert (data.lengths.tolist(), data.terminated.tolist()) == ([2, 4, 3], [True, False, False])
    assert data.action_space == spaces.Discrete(2)
    for back, original in zip(data, given, strict=True):
        np.testing.assert_array_equal(back["observations"], original["observations"])
    assert Dataset.from_episodes(data).summary == data.summary
    assert (data.select([0]) + data.select(slice(1, None))).summary == data.summary


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [1, np.nan, 1]}, "episode 1: at step 1, the reward is missing"),
        ({"observations": [[0, 0], [0, 0], [None, 0]]}, "episode 1: at step 2, the observation"),
        ({"observations": np.ones((6, 2))}, "6 observations for 3 actions"),
        ({"observations": np.ones((4, 3))}, r"shape \(3,\), not \(2,\)"),
        ({"terminated": [True, False, False]}, "true only last"),
        ({"done": True}, "done is not a setting"),
        ({"actions": [0, 1, 7]}, "episode 1, step 2: the action 7 is not in Discrete"),
        ({"masks": [[1, 0]] * 4}, "episode 1, step 1: the mask forbids"),
    ],
)
def test_faults_name_the_episode_and_step(changes, message):
    with pytest.raises(SettingError, match=message):
        Dataset.from_episodes([episode(), episode(**changes)], action_space=2)


def test_continuous_actions_are_refused():
    with pytest.raises(SettingError, match="looks continuous"):
        Dataset.from_episodes([episode(100, actions=np.linspace(0, 1, 100))])


def test_a_saved_dataset_is_the_same_and_replaces_nothing_else(tmp_path):
    data, file = nested(), tmp_path / "data.safetensors"
    for _ in range(2):
        data.save(file)
    back = Dataset.read(file)
    assert (back.summary, back.action_space) == (data.summary, Labels(["up", "down"]))
    assert back.observations["goal"].tolist() == ["ab"] * 6
    file.write_text("my notes")
    with pytest.raises(FileError):
        data.save(file)
    assert file.read_text() == "my notes"


def test_minari_reads_what_is_saved_for_it_and_nothing_is_lost(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    data = nested()
    monkeypatch.chdir(tmp_path)
    data.save_minari(folder := "mine/cards-v0")
    theirs = minari.load_dataset("mine/cards-v0")
    assert (theirs.total_steps, theirs[0].terminations.tolist()) == (6, [False, False, True])
    for back in (Dataset.read(folder), *map(Dataset.from_minari, [theirs, "mine/cards-v0"])):
        assert (back.summary, back.action_space) == (data.summary, data.action_space)
    with pytest.raises(FileError, match="exists already"):
        data.save_minari(folder)


def test_a_minari_folder_never_causes_an_import(tmp_path):
    pytest.importorskip("minari")
    (tmp_path / "metadata.json").write_text(json.dumps({"env_spec": "{}"}))
    with pytest.raises(FileError, match="would run the code"):
        Dataset.read(tmp_path)
