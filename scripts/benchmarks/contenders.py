"""The same training work, set up in each library. Each function gives `learn(steps)`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

Learn = Callable[[int], object]
EPSILON, GAMMA, CLIP = 0.05, 0.99, 10.0


@dataclass(frozen=True)
class Work:
    """Plain one-step DQN with the Huber loss, Adam and clipping, unless it says otherwise."""

    peers: tuple[str, ...] = ("sb3",)
    env: str = "CartPole-v1"
    hidden: tuple[int, ...] = (64, 64)
    network: str = "mlp"  # or a CNN's name; or tanh, which we get as a user's nn.Module
    batch: int = 64
    train_every: int = 4
    gradient_steps: int = 1
    target_every: int = 1000
    tau: float = 1.0
    lr: float = 5e-4
    capacity: int = 100_000
    n_envs: int = 1
    warmup: int = 1000
    rainbow: bool = False
    levels: int = 0  # IQN's
    munchausen: bool = False
    chunk: int = 512  # steps for each call of `learn`


def precision() -> str:
    """An older dqnkit would choose bfloat16 on a processor that has been told not to use it."""
    return "float32" if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2" else "auto"


def dqnkit(work: Work) -> Learn:
    return _agent(work).learn


def ask_tell(work: Work) -> Learn:
    """dqnkit, in a loop that the user owns."""
    env = _make(work.env)
    agent, (obs, _) = _agent(work), env.reset(seed=0)

    def learn(steps: int) -> None:
        nonlocal obs
        for _ in range(steps):
            obs, reward, terminated, truncated, _ = env.step(agent.ask(obs))
            agent.tell(reward, obs, terminated, truncated)
            if terminated or truncated:
                obs, _ = env.reset()

    return learn


def _agent(work: Work) -> Any:
    import dqnkit as dq

    settings: dict[str, Any] = {"double": False, "dueling": False, "n_step": 1, "epsilon": EPSILON}
    settings |= {"rule": dq.Scalar("huber"), "replay": dq.Uniform(work.capacity)}
    if work.rainbow:
        settings = {"double": True, "dueling": True, "n_step": 3, "noisy": True, "epsilon": 0}
        settings |= {"rule": dq.Categorical(0, 100, 51), "replay": dq.Prioritized(work.capacity)}
    if work.network == "tanh":
        from plain_torch import mlp

        settings["network"] = lambda shape, outputs: mlp(shape[0], work.hidden, outputs, "Tanh")
    elif work.network == "mlp":
        settings["hidden"] = work.hidden
    else:
        settings["network"] = work.network
    if work.levels:
        settings["rule"] = dq.Implicit(work.levels)
    if work.munchausen:
        settings["munchausen"] = True
    env = (lambda: _make(work.env)) if work.network == "small" else work.env
    return dq.DQN(
        env, batch_size=work.batch, train_every=work.train_every, lr=work.lr, gamma=GAMMA,
        gradient_steps=work.gradient_steps, target_every=work.target_every, tau=work.tau,
        warmup=work.warmup, max_grad_norm=None if work.rainbow else CLIP, n_envs=work.n_envs,
        layer_norm=False, precision=precision(), device="cpu", seed=0, **settings,
    )  # fmt: skip


def sb3(work: Work) -> Learn:
    import torch
    from stable_baselines3 import DQN

    activation = torch.nn.Tanh if work.network == "tanh" else torch.nn.ReLU
    return _baselines(DQN, work, {"activation_fn": activation}, max_grad_norm=CLIP, device="cpu")


def sbx(work: Work) -> Learn:
    from sbx import DQN  # it has no clipping, and a squared loss

    return _baselines(DQN, work, {})


def _baselines(algorithm: Any, work: Work, policy: dict[str, Any], **extra: Any) -> Learn:
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    if work.network == "nature":
        import ale_py  # noqa: F401

        name, env = "CnnPolicy", VecFrameStack(make_atari_env(work.env, work.n_envs), 4)
    else:
        name, env = "MlpPolicy", make_vec_env(lambda: _make(work.env), work.n_envs)
        policy = policy | {"net_arch": list(work.hidden)}
    if work.network == "small":
        policy = policy | {"net_arch": [128], "features_extractor_class": _board_features()}
    model = algorithm(
        name, env, learning_rate=work.lr, buffer_size=work.capacity, learning_starts=work.warmup,
        batch_size=work.batch, tau=work.tau, gamma=GAMMA, gradient_steps=work.gradient_steps,
        train_freq=work.train_every // work.n_envs, target_update_interval=work.target_every,
        exploration_initial_eps=EPSILON, exploration_final_eps=EPSILON, policy_kwargs=policy,
        seed=0, **extra,
    )  # fmt: skip
    return lambda steps: model.learn(steps, reset_num_timesteps=False)


def _board_features() -> Any:
    """The convolution of our small CNN on a board, for Stable-Baselines3."""
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import nn

    class BoardFeatures(BaseFeaturesExtractor):
        def __init__(self, space: gym.spaces.Box) -> None:
            height, width, channels = space.shape
            super().__init__(space, 16 * height * width)
            self.layers = nn.Sequential(nn.Conv2d(channels, 16, 3, 1, 1), nn.ReLU(), nn.Flatten())

        def forward(self, boards: Any) -> Any:
            return self.layers(boards.permute(0, 3, 1, 2))

    return BoardFeatures


def rejax(work: Work) -> Learn:
    """The env too is compiled, as gymnax's. Its network is always 64×64, and its loss squared."""
    import jax
    from rejax import DQN

    algorithm = DQN.create(
        env=work.env, num_envs=work.n_envs, num_epochs=work.gradient_steps, ddqn=False,
        agent_kwargs={"activation": "relu"}, learning_rate=work.lr, gamma=GAMMA,
        batch_size=work.batch, buffer_size=work.capacity, fill_buffer=work.warmup,
        target_update_freq=work.target_every, eps_start=EPSILON, eps_end=EPSILON,
        max_grad_norm=CLIP,
    )  # fmt: skip
    state = algorithm.init_state(jax.random.PRNGKey(0))

    def iterate(state: Any, count: Any) -> Any:  # the loop of its `train`, without evaluations
        return jax.lax.fori_loop(0, count, lambda _, each: algorithm.train_iteration(each), state)

    compiled = jax.jit(iterate)

    def learn(steps: int) -> None:
        nonlocal state
        state = jax.block_until_ready(compiled(state, steps // work.n_envs))

    learn(work.n_envs)  # the first state has other types, so its loop is compiled separately
    return learn


def hand_loop(work: Work) -> Learn:
    import plain_torch

    return plain_torch.learner(work, _make(work.env))


def tianshou(work: Work) -> Learn:
    """Rainbow, driven without Tianshou's trainer and its logging."""
    from tianshou.algorithm import RainbowDQN
    from tianshou.algorithm.modelfree.c51 import C51Policy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, PrioritizedVectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.utils.net.common import Net
    from tianshou.utils.net.discrete import NoisyLinear
    from tianshou.utils.torch_utils import policy_within_training_step

    env = _make(work.env)
    noisy = {"linear_layer": NoisyLinear}
    network = Net(
        state_shape=env.observation_space.shape, action_shape=env.action_space.n, softmax=True,
        hidden_sizes=work.hidden, num_atoms=51, dueling_param=(noisy, noisy), **noisy,
    )  # fmt: skip
    policy = C51Policy(network, env.action_space, num_atoms=51, v_min=0, v_max=100)
    algorithm = RainbowDQN(
        policy=policy, optim=AdamOptimizerFactory(lr=work.lr), gamma=GAMMA,
        n_step_return_horizon=3, target_update_freq=work.target_every // work.train_every,
    )  # fmt: skip
    buffer = PrioritizedVectorReplayBuffer(work.capacity, 1, alpha=0.6, beta=0.4)
    collector = Collector(algorithm, DummyVectorEnv([lambda: env]), buffer, exploration_noise=True)
    collector.reset()
    collector.collect(n_step=work.warmup, random=True)

    def learn(steps: int) -> None:
        with policy_within_training_step(policy):
            for _ in range(steps // work.train_every):
                collector.collect(n_step=work.train_every)
                algorithm.update(buffer, work.batch)

    return learn


def _make(name: str) -> Any:
    import dqnkit  # noqa: F401  # registers the games

    if name.startswith("MinAtar/"):
        from minatar.gym import BaseEnv

        return BaseEnv(name.removeprefix("MinAtar/"), use_minimal_action_set=True)
    if "NoFrameskip" in name:
        import ale_py  # noqa: F401

        return gym.wrappers.FrameStackObservation(
            gym.wrappers.AtariPreprocessing(gym.make(name)), 4
        )
    return gym.make(name)
