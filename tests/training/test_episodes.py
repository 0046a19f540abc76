"""What the learner is given at episode ends, with several envs, and when work falls due."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toys import Counter, Masked, assert_same, collect, learned_state, stored, transitions

import dqnkit as dq


@pytest.mark.parametrize(("ending", "target"), [("truncated", 6), ("terminated", 1), ("both", 1)])
def test_only_termination_stops_the_bootstrap(ending, target):
    ((_, reward, discount, _),) = transitions(collect(Counter([1], ending), 1))
    assert reward + discount * 10 == target


@pytest.mark.parametrize("in_place", [False, True])
def test_the_last_transition_leads_to_the_last_observation(in_place):
    found = transitions(collect(Counter(in_place=in_place), 3))
    assert [(t[0], t[3]) for t in found] == [(0, 1), (1, 2), (100, 101)]


@pytest.mark.parametrize(("ending", "target"), [("truncated", 4), ("terminated", 2)])
def test_n_step_returns_stop_at_the_episodes_end(ending, target):
    agent = collect(env := Counter([1, 2], ending), 2, n_step=3)
    env.rewards = [100, 100]
    _, reward, discount, after = transitions(agent.learn(2))[0]
    assert (reward + discount * 8, after) == (target, 2)


@pytest.mark.parametrize(
    ("n_step", "spans"), [("auto", [2, 1, 3, 3, 2, 1]), (3, [3, 3, 3, 3, 2, 1])]
)
def test_automatic_returns_stop_before_an_exploring_action(n_step, spans):
    strays = iter([0, 0, 1, 0, 0, 0])

    def explore(q_values, masks, epsilon, rng):
        return q_values.argmax(1) ^ next(strays)

    settings = {"warmup": 0, "train_every": 99, "gamma": 1, "exploration": explore}
    agent = dq.DQN(Counter([1] * 6), n_step=n_step, **settings).learn(6)
    assert [(t[1], t[3] - t[0]) for t in transitions(agent)] == [(span, span) for span in spans]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_what_single_envs_give(mode):
    makers = [
        lambda: Counter([1, 2], "terminated"),
        lambda: Counter([3, 4, 5], first=10, later=110),
    ]
    vector = SyncVectorEnv(makers, autoreset_mode=mode)
    agent = collect(vector, 17, n_step=2)
    steps = [(env.resets - 1) * len(env.rewards) + env.time for env in vector.envs]
    assert agent.steps == sum(steps)
    singles = [collect(make(), n, n_step=2) for make, n in zip(makers, steps, strict=True)]
    assert transitions(agent) == sorted(t for single in singles for t in transitions(single))
    assert agent.episodes == sum(single.episodes for single in singles)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_envs_masks_are_obeyed_and_stored(mode):
    agent = dq.DQN(
        lambda: SyncVectorEnv([Masked] * 3, autoreset_mode=mode), warmup=50, n_step=1, seed=0
    )
    batch = stored(agent.learn(200))
    assert np.array_equal(batch.mask, batch.obs)
    assert np.array_equal(batch.next_mask, batch.next_obs * (batch.discount > 0)[:, None])
    assert agent.evaluate(7).lengths.tolist() == [5] * 7


def test_idle_envs_of_a_vector_env_obey_their_masks():
    class NeverFirst(Masked):
        def deal(self):
            self.mask = np.int8([0, 1, 1, 1])
            return self.mask.copy(), {"action_mask": self.mask.copy()}

    assert dq.DQN(lambda: SyncVectorEnv([NeverFirst] * 3)).evaluate(2).lengths.tolist() == [5, 5]


def test_returns_never_mix_envs():
    vector = SyncVectorEnv([lambda: Counter([1] * 99), lambda: Counter([100] * 99)])
    agent = collect(vector, 60, n_step=2, replay=dq.Uniform(10))
    assert set(stored(agent).reward) == {1.5, 150}


@pytest.mark.parametrize("capacity", [100, 4])
def test_the_replayed_stack_is_the_one_acted_on(capacity):
    settings = {"preprocess": [{"stack": 3}], "replay": dq.Uniform(capacity)}
    agent = collect(Counter([0] * 3, first=1, later=9), 0, **settings)
    acted_on, choose = [], agent.core.choose

    def spy(episodes):
        acted_on.append(episodes.actor.stacks.view(np.float32)[0].tolist())
        return choose(episodes)

    agent.core.choose = spy
    batch = stored(agent.learn(20))
    assert acted_on[:5] == [[1, 1, 1], [1, 1, 2], [1, 2, 3], [9, 9, 9], [9, 9, 10]]
    assert sorted(batch.obs.tolist()) == sorted(acted_on[-len(batch.obs) :])


def test_an_episode_whose_last_observation_is_unknown_is_not_bootstrapped_from():
    class Cut(Counter):
        def step(self, action):
            *result, truncated, _ = super().step(action)
            return *result, truncated, {"cut": truncated}

    agent = collect(Cut([1, 2, 4]), 3, n_step=3)
    assert transitions(agent) == [(0, 2, 0.25, 2), (1, 2, 0.5, 2)]
    assert agent.core.scoreboard.mean_return == 7


@pytest.mark.parametrize("n_envs", [1, 10])
@pytest.mark.parametrize(("warmup", "updates"), [(0, 501), (1000, 401)])
def test_periods_count_steps_whatever_the_number_of_envs(monkeypatch, n_envs, warmup, updates):
    settings = {"train_every": 10, "target_every": 501, "hidden": [4], "n_step": 3}
    agent, moves = dq.DQN("CartPole-v1", n_envs=n_envs, warmup=warmup, seed=0, **settings), []
    monkeypatch.setattr(agent.core.learner, "move_target", moves.append)
    agent.learn(5010)
    assert (agent.steps, agent.updates, moves) == (5010, updates, [1] * 10)


def test_soft_target_moves_compound_when_one_vector_step_holds_several(monkeypatch):
    agent, moves = dq.DQN("CartPole-v1", n_envs=4, target_every=2, tau=0.5), []
    monkeypatch.setattr(agent.core.learner, "move_target", moves.append)
    agent.learn(8)
    assert moves == [0.75, 0.75]


@pytest.mark.parametrize("n_envs", [1, 4])
def test_learning_in_parts_equals_learning_at_once(n_envs):
    parts, whole = (
        dq.DQN("CartPole-v1", n_envs=n_envs, warmup=50, hidden=[8], seed=3) for _ in "ab"
    )
    parts.learn(101).learn(2).learn(198)
    assert_same(learned_state(parts), learned_state(whole.learn(301)))
    assert whole.steps == (301 if n_envs == 1 else 304)


def test_train_yields_each_episode_and_can_be_left():
    agent = dq.DQN(Counter([1, 2], "terminated"), seed=0)
    for progress in agent.train(1000):
        assert progress.finished[["step", "return", "length"]].tolist() == [(progress.steps, 3, 2)]
        if progress.episodes == 3:
            break
    assert (progress.mean_return, agent.steps) == (3, 6)
    assert agent.learn(4).steps == 10


def test_workers_change_nothing():
    states = []
    for workers in (0, 2):
        with dq.DQN(Masked, n_envs=3, workers=workers, warmup=30, hidden=[8], seed=0) as agent:
            states.append(learned_state(agent.learn(200))["core"])
    assert_same(*states)


def test_an_id_that_the_user_registered_works_in_a_worker(monkeypatch):
    monkeypatch.setitem(gym.registry, "Mine-v0", EnvSpec("Mine-v0", lambda: Counter([7])))
    with dq.DQN("Mine-v0", workers=1) as agent:
        assert next(agent.train(9)).mean_return == 7


def test_a_workers_traceback_reaches_the_parent():
    class Raises(gym.Wrapper):
        def step(self, action):
            raise RuntimeError("the belt snapped")

    agent = dq.DQN("CartPole-v1", wrappers=[Raises], workers=1)
    with agent, pytest.raises(dq.DqnkitError, match=r"(?s)at step 1.*in step.*the belt snapped"):
        agent.learn(5)
