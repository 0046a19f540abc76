"""`Learner` and `Replay` on their own."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from toys import stored

import dqnkit as dq
from dqnkit.errors import EnvError, SettingError

NUMBER, TWO = spaces.Box(0, 9, (1,)), spaces.Discrete(2)


def started(space=NUMBER, obs=(0,), **keywords):
    replay = dq.Replay(space, TWO, **keywords)
    replay.start(obs)
    return replay


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(5, start=2),
        spaces.Box(-1, 1, (3,), np.float64),
        spaces.Box(0, 255, (6, 7, 3), np.uint8),
        spaces.Dict(at=spaces.Discrete(3), view=spaces.Box(0, 1, (5, 6, 2))),
        spaces.Tuple([spaces.Discrete(3), spaces.MultiBinary(2)]),
    ],
    ids=lambda space: str(space)[:20],
)
def test_raw_observations_give_what_their_encodings_give(space):
    space.seed(0)
    raw = [space.sample() for _ in range(4)]
    replay, learner = started(space, raw[0]), dq.Learner(space, TWO, hidden=[4])
    for obs in raw[1:]:
        replay.add(1, 0.5, obs, False, False)
    learner.update(batch := stored(replay))
    together = concatenate(space, raw[:3], create_empty_array(space, 3))
    np.testing.assert_allclose(learner.q_values(together), learner.q_values(batch.obs), atol=1e-6)
    np.testing.assert_allclose(learner.q_values(raw[0]), learner.q_values(together)[:1], atol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dq.Replay(NUMBER, TWO, gamma=7), "gamma"),
        (lambda: dq.Replay(NUMBER, TWO, n_step=0), "n_step"),
        (lambda: dq.Replay(NUMBER, TWO, n_envs=0), "n_envs"),
        (lambda: dq.Replay(NUMBER, TWO, "priority"), "prioritized"),
        (lambda: dq.Learner(NUMBER, TWO, precision="float16"), "precision"),
        (lambda: dq.Learner(NUMBER, TWO, hidden=[0]), "hidden"),
        (lambda: dq.Learner(NUMBER, TWO, duelling=True), "did you mean dueling"),
        (lambda: started().start([0], env=1), "n_envs=1"),
    ],
)
def test_settings_are_checked_as_an_agents_are(make, message):
    with pytest.raises(SettingError, match=message):
        make()


@pytest.mark.parametrize("action", [2, -1, 0.5, [0, 1], "left"])
def test_an_action_outside_the_space_is_refused(action):
    replay = started()
    with pytest.raises(EnvError, match="is not in Discrete"):
        replay.add(action, 0, [1], False, False)
    assert not len(replay)


@pytest.mark.parametrize(
    "change",
    [
        {"action": np.array([2])},
        {"action": np.array([-1])},
        {"reward": np.float32([0, 0])},
        {"next_mask": np.ones((1, 3), bool)},
    ],
    ids=str,
)
def test_a_batch_of_the_users_is_checked(change):
    replay = started()
    replay.add(0, 0, [1], False, False)
    with pytest.raises(SettingError, match=f"batch.{next(iter(change))}"):
        dq.Learner(NUMBER, TWO).update(stored(replay)._replace(**change))


def test_a_batch_in_other_dtypes_gives_the_same_update():
    replay = started()
    replay.add(1, 3, [1], False, False)
    batch = stored(replay)
    loose = batch._replace(
        action=[1], reward=[3], weight=np.ones(1), obs=[[0.0]], next_mask=[[1, 1]]
    )
    assert np.array_equal(*(dq.Learner(NUMBER, TWO).update(each) for each in (batch, loose)))


def test_an_open_episode_goes_on_after_set_state():
    first = started(n_step=2, gamma=0.5)
    first.add(0, 1, [1], False, False)
    second = dq.Replay(NUMBER, TWO, n_step=2, gamma=0.5)
    second.set_state(first.get_state())
    second.add(0, 2, [2], False, False)
    assert stored(second).reward.tolist() == [2]


def test_automatic_returns_stop_before_an_action_that_is_marked():
    replay = started(n_step="auto", gamma=1)
    for time in range(4):
        replay.add(0, 1, [time + 1], time == 3, False, off_policy=time == 2)
    assert stored(replay).reward.tolist() == [2, 1, 2, 1]


@pytest.mark.parametrize("shapes", [[1, (1, 1, 1), 1], [1, (1, 2), 1], [(), (1, 2, 1), 1]], ids=str)
def test_what_a_users_rule_gives_is_checked(shapes):
    class Mine(dq.Rule):
        def compare(self, online, target, next_action, batch):
            return tuple(map(np.zeros, shapes))

    replay = started()
    replay.add(0, 0, [1], False, False)
    with pytest.raises(SettingError, match=r"Mine\.compare must give .* \(1, 2, 1\)"):
        dq.Learner(NUMBER, TWO, rule=Mine()).update(stored(replay))
