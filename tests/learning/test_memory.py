"""Recurrent networks, and the sequences that they learn from."""

import copy

import numba
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hard import Cue, Tank
from learners import learner_on, pixels
from toys import Masked, Sampled, assert_same, learned_state

import dqnkit as dq
from dqnkit.backends.gru import tanh
from dqnkit.errors import SettingError
from dqnkit.experiments.config import Config
from dqnkit.replay.sequences import SequenceReplay
from dqnkit.spaces.memory import MEMORY, ROWS

PLACE = spaces.Box(0, 999, (2,))  # the episode's number, and the step in it
SMALL = {"memory": 8, "hidden": [16], "warmup": 50, "batch_size": 40, "sequence_length": 12}
SMALL |= {"train_every": 10, "seed": 0}


def filled(lengths, space=PLACE, sampler=None, length=8, n_envs=1, **settings):
    """Episodes take turns. Action `t % 3` at step `t` pays `t`."""
    replay = SequenceReplay(
        space, spaces.Discrete(3), sampler, memory=5, length=length, n_envs=n_envs, seed=0,
        gamma=0.5, **settings,
    )  # fmt: skip
    space.seed(0)
    waiting, playing = list(enumerate(lengths)), {}
    while waiting or playing:
        for env in range(n_envs):
            if env not in playing and waiting:
                playing[env] = (*waiting.pop(0), 0)
                replay.start([playing[env][0], 0] if space is PLACE else space.sample(), env=env)
            if env in playing:
                number, end, t = playing.pop(env)
                obs = [number, t + 1] if space is PLACE else space.sample()
                replay.add(t % 3, t, obs, t + 1 == end, False, env=env)
                playing |= {} if t + 1 == end else {env: (number, end, t + 1)}
    return replay


def test_tanh():
    values = np.linspace(-12, 12, 4001, dtype=np.float32)
    ours = numba.njit(lambda xs: [tanh(x) for x in xs])(values)
    np.testing.assert_allclose(ours, np.tanh(values.astype(float)), atol=1e-6)


@pytest.mark.parametrize(("n_envs", "capacity"), [(1, 999), (3, 999), (2, 40)])
def test_sequences_hold_the_right_steps(n_envs, capacity):
    lengths = [1, 8, 9, 30, 3, 21, 2, 5]
    replay = filled(lengths, sampler=dq.Uniform(capacity), n_step=2, n_envs=n_envs)
    for _ in range(50):
        batch = replay.sample(40)
        (number, t), memory = batch.obs["vector"].T.astype(int), batch.obs[MEMORY]
        for row in np.flatnonzero(batch.weight):
            steps = min(2, lengths[number[row]] - t[row])
            assert batch.next_obs[ROWS][row] == row + steps
            assert memory[row + 1 : row + steps + 1, -1].all()
            assert batch.reward[row] == t[row] + (steps == 2) * 0.5 * (t[row] + 1)
            assert batch.action[row] == t[row] % 3
            lead = memory[: row + 1, -1][::-1].argmin()
            assert capacity == 40 or lead == (t[row] if t[row] < 8 else 2 + (t[row] - 8) % 6)
        for row in np.flatnonzero(memory[:, -1]):
            assert (number[row], t[row]) == (number[row - 1], t[row - 1] + 1)
            assert memory[row, :3].tolist() == [a == t[row - 1] % 3 for a in range(3)]


def test_steps_of_long_and_short_episodes_count_alike():
    lengths = [1, 20, 3, 8]
    replay, totals = filled(lengths), np.zeros((4, 21))
    for _ in range(600):
        batch = replay.sample(200)
        np.add.at(totals, tuple(batch.obs["vector"].T.astype(int)), batch.weight)
    shares = np.concatenate([totals[number, :end] for number, end in enumerate(lengths)])
    np.testing.assert_allclose(shares / shares.mean(), 1, atol=0.1)


def test_a_burn_in_starts_from_the_state_that_the_whole_episode_gives():
    replay, learner = filled([30]), learner_on("dense", PLACE, memory=5, hidden=[8])
    for _ in range(30):
        batch = replay.sample(40)
        replay.update(batch, *learner.gradient_step(batch, 0.0))
    memory = np.zeros((30, 9), np.float32)
    memory[1:, -1] = memory[np.arange(1, 30), np.arange(29) % 3] = 1
    steps = np.stack([np.zeros(30), np.arange(30)], 1, dtype=np.float32)
    whole = learner.backend.predict({"vector": steps, MEMORY: memory})
    batch = replay.sample(100)
    pieces, used = learner.backend.predict(batch.obs), batch.weight > 0
    np.testing.assert_allclose(pieces[used], whole[batch.rows[used]], atol=1e-5)


def test_a_sequence_has_one_priority():
    replay = filled([2, 2], sampler=dq.Prioritized(99, alpha=1))
    batch = replay.sample(100)
    errors = np.float32([1, 3, 0, 5, 5, 0])[batch.rows]
    replay.update(batch, errors, errors)
    np.testing.assert_allclose(replay.sampler.tree.leaves[:6], [2.9, 0, 0, 5, 0, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        (spaces.Box(-1, 1, (4,)), {"hidden": [9, 7, 6]}),
        (spaces.Box(-1, 1, (4,)), {"hidden": [8], "double": False, "munchausen": True}),
        (spaces.Box(-1, 1, (4,)), {"hidden": [8], "rule": dq.Implicit(3), "noisy": True}),
        (pixels(9, 9, 1), {"hidden": [8], "rule": dq.Categorical(0, 20, 5), "layer_norm": False}),
    ],
)
def test_the_dense_backend_agrees_with_torch(space, settings):
    replay = filled([3, 20, 1, 7], space, n_step=2)
    learners = [learner_on(name, space, memory=5, **settings) for name in ("dense", "autograd")]
    for step in range(3):
        batch = replay.sample(30)
        batches = [copy.deepcopy(batch) for _ in learners]
        results = [one.gradient_step(own, 3e-3) for one, own in zip(learners, batches, strict=True)]
        np.testing.assert_allclose(*results, rtol=2e-3, atol=1e-4)
        np.testing.assert_allclose(*(own.obs[MEMORY] for own in batches), atol=1e-4)
        optimizer = learners[0].backend.optimizer
        gradient = optimizer.layout.split_as_in_torch(optimizer.gradient)
        for name, parameter in learners[1].network.named_parameters() if not step else ():
            np.testing.assert_allclose(gradient[name], parameter.grad, 1e-3, 1e-5, err_msg=name)


def test_it_remembers_what_a_network_without_memory_cannot(tmp_path):
    settings = SMALL | {"batch_size": 100, "epsilon": 0.3, "target_every": 100, "lr": 3e-3}
    agent = dq.DQN(Cue, **settings).learn(5000)
    assert agent.evaluate(40).mean == 1
    assert (
        dq.DQN(Cue, **settings | {"memory": None, "sequence_length": 128})
        .learn(2000)
        .evaluate(40)
        .mean
        < 0.5
    )
    agent.export(tmp_path / "cue.safetensors")
    assert dq.evaluate(dq.load_policy(tmp_path / "cue.safetensors").act, Cue, 10).mean == 1


@pytest.mark.parametrize("calls", ["q " * 5, "qa " * 5, "aq " * 5, "a a qa a qa", "q q qa a a"])
def test_act_keeps_the_state_and_reset_clears_it(calls):
    agent = dq.DQN(Cue, **SMALL)
    shown = np.float32([[1, 0], [0, 0], [0, 0], [0, 0], [0, 1]])
    expected, memory = [], torch.zeros(1, 11)
    with torch.no_grad():
        for obs in torch.tensor(shown):
            values, state = agent.network.unroll({"vector": obs[None], MEMORY: memory})
            memory = torch.cat([torch.eye(2)[values.argmax(1)], state, torch.zeros(1, 1)], 1)
            expected.append(values[0].numpy())
    for _ in range(2):
        agent.reset()
        for obs, values, verbs in zip(shown, expected, calls.split(), strict=True):
            for verb in verbs:
                if verb == "a":
                    assert agent.act(obs) == values.argmax()
                else:
                    np.testing.assert_allclose(agent.q_values(obs), values, atol=1e-5)


def squared_error(online, target, batch):
    value = online(batch.obs).gather(1, batch.action[:, None])[:, 0]
    return (value - batch.reward - batch.discount * target(batch.next_obs).amax(1)) ** 2


def test_a_loss_of_ones_own_sees_sequences():
    rules = dq.Scalar(), dq.Loss(squared_error)
    agents = [dq.DQN(Cue(20), rule=r, double=False, normalize=False, **SMALL) for r in rules]
    built_in, own = (agent.learn(120).get_weights() for agent in agents)
    for name in own:
        np.testing.assert_allclose(own[name], built_in[name], atol=1e-4)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (lambda: Cue(30), {"replay": dq.Prioritized(150), "n_envs": 2, "td_lambda": 0.7}),
        (Masked, {"munchausen": True, "replay": dq.Threshold(200)}),
        (lambda: Sampled(pixels(8, 8, 1)), {"random_shift": 1, "preprocess": [{"stack": 2}]}),
    ],
)
def test_it_resumes_exactly(env, settings, tmp_path):
    agent = dq.DQN(env, **SMALL | settings).learn(205)
    agent.save(tmp_path)
    resumed = dq.load(tmp_path, env=env)
    assert_same(learned_state(resumed.learn(100)), learned_state(agent.learn(100)))


def test_what_cannot_have_memory_is_refused():
    with pytest.raises(SettingError, match="memory shapes the built-in networks"):
        dq.DQN(Cue, memory=8, network=torch.nn.Linear(2, 2))
    with pytest.raises(SettingError, match="memory needs a hidden layer"):
        dq.DQN(Cue, memory=8, hidden=[])
    with pytest.raises(SettingError, match="sequence_length needs memory"):
        dq.DQN(Cue, sequence_length=9)
    with pytest.raises(SettingError, match="use ask and tell"):
        dq.Learner(PLACE, spaces.Discrete(2), memory=8).q_values([[0, 0]])


def test_all_three_parts_together_resume_exactly_in_ones_own_loop(tmp_path):
    def play(agent, env, obs, steps):
        for _ in range(steps):
            obs, reward, is_over, *_ = env.step(agent.ask(obs))
            agent.tell(reward, obs, is_over, False)
            obs = env.reset()[0] if is_over else obs
        return obs

    env = Tank(length=15)
    own = dq.Spaces(env.observation_space, env.action_space)
    agent = dq.DQN(**Config.read("general").keywords() | {"env": own, "hidden": [8], "memory": 4})
    obs = play(agent, env, env.reset(seed=0)[0], 607)
    assert agent.core.credit.model
    agent.save(tmp_path)
    resumed = dq.load(tmp_path)
    for each in (agent, resumed):
        play(each, copy.deepcopy(env), obs, 300)
    assert_same(learned_state(resumed), learned_state(agent))


def test_a_batch_and_its_period_grow_unless_they_are_given():
    def chosen(**settings):
        keywords = Config.read({"env": "CartPole-v1", "agent": settings}).keywords()
        agent = dq.DQN("CartPole-v1", **settings)
        found = [
            [each[n] for n in ("batch_size", "train_every")] for each in (keywords, agent.settings)
        ]
        assert found[0] == found[1]
        return found[0]

    assert chosen(memory=4) == [256, 16]
    assert chosen(memory=4, train_every=2) == [256, 2]
