"""The replay and its samplers against known answers."""

import numpy as np
import pytest
from gymnasium import spaces
from toys import stored, transitions

import dqnkit as dq
from dqnkit.errors import EnvError, SettingError
from dqnkit.replay import memory
from dqnkit.replay.sum_tree import SumTree
from dqnkit.spaces.encoding import Encoder

NUMBER, TWO = spaces.Box(-1e6, 1e6, (1,)), spaces.Discrete(2)


def filled(rewards, sampler=None, **keywords):
    replay = dq.Replay(NUMBER, TWO, sampler, gamma=0.5, **keywords)
    replay.start([0])
    for index, reward in enumerate(rewards):
        replay.add(0, reward, [index + 1], False, False)
    return replay


def test_a_full_ring_does_not_wrap_a_return_onto_its_oldest_row():
    found = transitions(filled([1, 2, 3, 4, 5, 6], dq.Uniform(4), n_step=3))
    assert [t[:2] for t in found] == [(0, 2.75), (1, 4.5), (2, 6.25), (3, 8)]  # not yet from 4
    assert len(filled(range(50), dq.Uniform(4), n_step=3)) == 4


def test_uniform_is_uniform_and_batches_are_not_reused():
    replay = filled(range(5), dq.Uniform(100))
    first = replay.sample(20_000)
    before = first.obs.copy()
    replay.sample(20_000)
    assert np.array_equal(first.obs, before)
    np.testing.assert_allclose(np.bincount(first.rows) / 20_000, [0.2] * 5, atol=0.015)


def test_priorities_give_shares_and_weights():
    replay = filled([0, 0], dq.Prioritized(8, alpha=1, beta=1, floor=1e-9))
    replay.update(stored(replay), np.float32([1, 3]), None)
    batch = replay.sample(400)
    assert np.bincount(batch.rows).tolist() == [100, 300]
    np.testing.assert_allclose(batch.weight, np.where(batch.rows, 1 / 3, 1), rtol=1e-6)


def test_beta_rises_with_the_steps():
    replay = filled([0, 0], dq.Prioritized(8, alpha=1, beta=0, beta_steps=100))
    replay.update(stored(replay), np.float32([1, 4]), None)
    least = [replay.sample(50, steps).weight.min() for steps in (0, 50, 100, 999)]
    np.testing.assert_allclose(least, [1, 0.5, 0.25, 0.25], rtol=1e-4)


def test_a_new_transition_gets_the_largest_mass():
    replay = filled([0, 0], dq.Prioritized(8, alpha=0.5))
    replay.update(stored(replay), np.float32([16, 1]), None)
    replay.add(0, 0, [3], False, False)
    assert len(replay) == 3
    np.testing.assert_allclose(replay.sampler.tree.leaves[:4], [4, 1, 4, 0], rtol=1e-5)


def test_the_tree_does_not_drift_or_give_empty_rows():
    tree, rng = SumTree(500), np.random.default_rng(0)
    for _ in range(100):
        tree.set(rng.integers(3, 103, 100_000), 10 ** rng.uniform(-8, 8, 100_000))
    tree.set(np.arange(3, 103), rng.random(100) * 1e-6)
    assert tree.total == pytest.approx(tree.leaves.sum(), rel=1e-14)
    assert tree.find(np.array([0, tree.total, 2 * tree.total])).tolist() == [3, 102, 102]


@pytest.mark.parametrize("size", [1, 8, 9, 64, 65, 4097])
def test_the_tree_matches_a_cumulative_sum(size):
    tree, rng = SumTree(size), np.random.default_rng(size)
    masses = np.append(rng.integers(0, 3, size - 1), 1).astype(float)
    tree.set(np.arange(size), masses)
    points = rng.random(300) * masses.sum()
    assert np.array_equal(tree.find(points), np.searchsorted(masses.cumsum(), points, "right"))


def test_threshold_replays_the_surprising_the_new_and_deaths_and_never_runs_dry():
    replay = filled([0] * 5, dq.Threshold(100, threshold=0.5))
    replay.add(0, 0, [6], True, False)
    replay.update(stored(replay), None, np.float32([0.1, 0.9, 0.1, 0.1, 0.1, 0.1]))
    replay.start([10])
    replay.add(0, 0, [11], False, False)
    assert {obs for _ in range(30) for obs in replay.sample(2).obs.ravel()} == {1, 5, 10}
    assert set(replay.sample(200).obs.ravel()) == {0, 1, 2, 3, 4, 5, 10}


def test_misuse_is_named():
    replay = dq.Replay(NUMBER, TWO)
    with pytest.raises(SettingError, match="no whole transition"):
        replay.sample(1)
    with pytest.raises(EnvError, match=r"replay\.start"):
        replay.add(0, 0, [0], False, False)


def test_a_million_stacked_frames_take_the_room_of_a_million_frames(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 2**30)
    encoder = Encoder(spaces.Box(0, 255, (84, 84), np.uint8), [{"stack": 4}])
    with pytest.raises(SettingError, match=r"needs 6\.6 GiB.*1\.0 GiB.*capacity of 120,000 fits"):
        dq.Replay(encoder, TWO, dq.Uniform(1_000_000))
    columns = dq.Replay(encoder, TWO, dq.Uniform(120_000)).ring.columns()
    assert sum(column.nbytes for column in columns.values()) < 120_000 * 84 * 84 * 1.01


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_container_limit_counts(tmp_path, monkeypatch, line, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"{2**31}\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(line + "\n")
    monkeypatch.setattr("dqnkit.processes.memory._CGROUPS", tmp_path)
    monkeypatch.setattr("dqnkit.processes.memory._OWN_CGROUPS", tmp_path / "own")
    with pytest.raises(SettingError, match=r"needs 3\.7 GiB"):
        dq.Replay(NUMBER, TWO, dq.Uniform(100_000_000))


@pytest.mark.parametrize(
    ("rows", "weights"),
    [
        ([[0], [0]], [1, 1]),
        ([0, 0], [1]),
        ([0.5, 0], [1, 1]),
        ([0, 99], [1, 1]),
        ([0, 1], [1, 1]),
    ],
)
def test_a_users_sampler_is_checked(rows, weights):
    class Mine(dq.Sampler):
        def sample(self, size, filled, steps):
            return rows, weights

    replay = dq.Replay(spaces.Box(0, 9, (1,)), spaces.Discrete(2), Mine(10))
    replay.start([0])
    replay.add(0, 1, [1], False, False)
    with pytest.raises(SettingError, match="sampler"):
        replay.sample(2)
    rows, weights = [0, 0], [1, 1]
    assert replay.sample(2).reward.tolist() == [1, 1]
