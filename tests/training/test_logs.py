"""Learning from a dataset, estimating a policy from one, and demonstrations."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import dqnkit as dq
from dqnkit.errors import EnvError, SettingError
from dqnkit.spaces.encoding import Encoder
from dqnkit.training import estimation, filling, playback
from dqnkit.training.filling import fill, rows_for

SMALL = {"hidden": [32], "seed": 0}


class Corridor(gym.Env):
    """Each step costs `cost`, until the right end, three steps away. Action 2 stands still."""

    observation_space = spaces.Box(0, 3, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, cost=1.0):
        self.cost = cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = 0, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.place, self.steps = max(self.place + (-1, 1, 0)[action], 0), self.steps + 1
        seen = np.array([self.place], np.float32)
        return seen, -self.cost, self.place == 3, self.steps == 30, {}


def wandering(cost=1.0, episodes=60):
    """It goes left more often than right, and never stands still."""
    rng = np.random.default_rng(0)
    return dq.record(lambda obs: int(rng.random() < 0.42), Corridor(cost), episodes)


@pytest.fixture(scope="module")
def log():
    return wandering()


def same_weights(one, other):
    theirs = other.get_weights()
    return all(np.array_equal(theirs[name], own) for name, own in one.get_weights().items())


@pytest.mark.parametrize(
    ("cost", "rule"),
    [
        (1e-4, "scalar"),
        (1e4, "scalar"),
        (1, dq.Implicit(8)),
        (1, dq.Quantile(8)),
        (1, dq.Scalar(delta=1)),
        (1, dq.Categorical(-30, 0, 31)),
    ],
)
def test_it_beats_its_log_whatever_the_rule_and_the_rewards_size(cost, rule):
    agent = dq.DQN(wandering(cost), rule=rule, **SMALL).fit(2000)
    assert (agent.backend, agent.updates) == ("dense", 2000)
    assert agent.evaluate(1, env=Corridor, warn=False).mean == -3


def test_an_action_that_the_log_lacks_is_what_conservatism_keeps_out(log):
    places = np.arange(3.0)[:, None]
    assert 2 in dq.DQN(log, conservatism=0, **SMALL).fit(1500).act(places)
    assert dq.DQN(log, imitate=True, **SMALL).fit(500).act(places).tolist() == [0, 0, 0]


@pytest.mark.parametrize("depth", [1, 3])
def test_the_replay_holds_exactly_the_logs_transitions(depth, monkeypatch):
    for module in (playback, filling):
        monkeypatch.setattr(module, "PIECE", 4)
    episodes, expected, start = [], set(), 0
    for steps, ending in [(9, "terminated"), (1, "stopped"), (6, "stopped"), (10, "seen")] * 2:
        seen, start = np.arange(start, start + steps + (ending == "seen"), 1.0), start + 100
        episodes.append(
            {"observations": seen, "actions": seen[:steps] % 2, "rewards": -seen[:steps]}
            | {"terminated": ending == "terminated"}
        )
        for at in range(steps - (ending == "stopped")):
            stack = tuple(seen[np.maximum(np.arange(at - depth, at) + 1, 0)])
            following = None if at + 1 == len(seen) else seen[at + 1]
            expected.add((stack, seen[at] % 2, -seen[at], following))
    data = dq.Dataset.from_episodes(episodes)
    encoder = Encoder(data.observation_space, [{"stack": depth}])
    fill(replay := dq.Replay(encoder, data.choices, dq.Uniform(rows_for(data))), data)
    assert len(replay) == len(expected)
    found = zip(*replay.sample(2000)[:5], strict=True)
    assert {(tuple(o), a, r, n[-1] if d else None) for o, a, r, d, n in found} == expected


def test_a_dataset_is_seen_as_a_policy_would_see_it(log):
    agent = dq.DQN(log, preprocess=[{"stack": 2}], **SMALL)
    values, last_values = playback.q_values_of(log, agent.core.encoder, agent.core.q_function)
    one_by_one = [agent.q_values(obs) for obs in next(iter(log))["observations"]]
    np.testing.assert_allclose([*values[: log.lengths[0]], last_values[0]], one_by_one, atol=1e-5)


def test_labels_come_back_from_act_and_from_files(log, tmp_path):
    words = np.array(["west", "east"])
    episodes = [each | {"actions": words[each["actions"]]} for each in log]
    agent = dq.DQN(dq.Dataset.from_episodes(episodes), **SMALL).fit(2000)
    agent.export(tmp_path / "policy.safetensors")
    assert agent.act([2]) == dq.load_policy(tmp_path / "policy.safetensors").act([2]) == "east"
    with pytest.raises(EnvError, match="in the env's order"):
        agent.evaluate(env=Corridor)
    in_order = dq.Dataset.from_episodes(episodes, action_space=["west", "east", "wait"])
    assert same_weights(*(dq.DQN(Corridor, dataset=d, **SMALL).fit(9) for d in (in_order, log)))
    assert dq.DQN(in_order, **SMALL).evaluate(1, env=Corridor, warn=False).mean <= -3


@pytest.mark.parametrize(
    "steps", [[{"scale": 2}, "death"], lambda r, terminated: 2 * r - terminated]
)
def test_reward_steps_shape_the_log(log, steps):
    batch = dq.DQN(log, reward=steps, **SMALL).core.replay.sample(3000)
    assert set(zip(batch.reward, batch.discount > 0, strict=True)) == {(-2, True), (-3, False)}


@pytest.mark.parametrize("setting", ["dataset", "demonstrations"])
def test_a_save_goes_on_exactly_and_needs_no_log(log, setting, tmp_path):
    def trained(agent, steps):
        return agent.fit(steps) if setting == "dataset" else agent.learn(steps)

    settings = {setting: log, "replay": dq.Prioritized(200), "warmup": 0} | SMALL
    agent = trained(dq.DQN(None if setting == "dataset" else Corridor, **settings), 300)
    agent.save(tmp_path)
    parts = {"env": Corridor} if agent.envs else {}
    others = [dq.load(tmp_path, **parts), copy.deepcopy(agent)]
    trained(agent, 300)
    assert all(same_weights(agent, trained(trained(each, 100), 200)) for each in others)
    with pytest.raises(SettingError, match=f"{setting} cannot change"):
        dq.load(tmp_path, **parts, **{setting: log.select(slice(5))})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda log: dq.DQN(log).learn(1), "call fit"),
        (lambda log: dq.DQN(log).ask([0]), "call fit"),
        (lambda log: dq.DQN(Corridor).fit(1), "fit needs a dataset"),
        (lambda log: dq.QLearning(log), "a dataset is for dq.DQN"),
        (lambda log: dq.DQN(log, epsilon=0.1), "epsilon cannot combine"),
        (lambda log: dq.DQN(log, demonstrations=log), "demonstrations cannot combine"),
        (lambda log: dq.DQN(log, n_envs=2), "n_envs needs an env"),
        (lambda log: dq.DQN(Corridor, imitate=True), "imitate needs a dataset"),
        (lambda log: dq.DQN("CartPole-v1", demonstrations=log), "demonstrations does not fit"),
        (lambda log: dq.record(abs, gym.make_vec("FrozenLake-v1")), "a single env"),
    ],
)
def test_what_cannot_combine_is_named(log, make, message):
    with pytest.raises(SettingError, match=message):
        make(log)


def test_a_recording_keeps_masks_and_is_what_the_env_did():
    data = dq.record(lambda obs, mask: mask.argmax(), "Taxi-v4", 2, max_steps=3)
    taxi = gym.make("Taxi-v4").unwrapped
    for episode in data:
        states = episode["observations"]
        assert episode["masks"].tolist() == [taxi.action_mask(each).tolist() for each in states]
        assert taxi.P[states[0]][episode["actions"][0]][0][1] == states[1]
    assert (data.lengths.tolist(), data.terminated.any()) == ([3, 3], False)


def test_the_estimate_finds_known_values(log, monkeypatch):
    monkeypatch.setattr(estimation, "UPDATES", 1500)
    monkeypatch.setattr(estimation, "IMITATION_UPDATES", 200)
    right, left, still = (dq.estimate(lambda obs, a=a: a, log, gamma=0.9) for a in (1, 0, 2))
    assert right.value == pytest.approx(-10 * (1 - 0.9**3), rel=0.05)
    assert left.value == pytest.approx(-10 * (1 - 0.9**30), rel=0.05)
    assert (right.uncovered, still.uncovered, right.horizon, right.episodes) == (0, 1, 30, 6)
    assert left.value < right.log_value < right.value


def test_in_the_logs_value_a_stopped_episode_goes_on_as_the_others_do():
    def episode(rewards, terminated):
        steps = np.zeros(len(rewards))
        return {
            "observations": steps,
            "actions": steps,
            "rewards": rewards,
            "terminated": terminated,
        }

    ended = dq.Dataset.from_episodes([episode([1], True), episode([3, 8], True)])
    assert estimation.log_value(ended, 0.5, 9) == (1 + 7) / 2
    stopped = dq.Dataset.from_episodes([episode([1], False), episode([3, 8], True)])
    assert estimation.log_value(stopped, 0.5, 9) == (5 + 7) / 2


def test_demonstrations_guide_at_once_and_outlast_the_replay():
    shown = dq.record(lambda obs: 2, Corridor, 1)  # which no reward would teach
    settings = {"replay": dq.Uniform(100), "warmup": 200, "train_every": 1} | SMALL
    agent = dq.DQN(Corridor, demonstrations=shown, guidance=100, **settings).learn(700)
    assert (agent.steps, agent.act([0])) == (700, 2)
    faded = dq.DQN(Corridor, demonstrations=shown, guidance=dq.Linear(100, 0, 500), **settings)
    assert faded.learn(3000).act([0]) == 1
