"""Actors on a slow env, beside RLlib; and what one learner can take in.

python scripts/benchmarks/actors.py score --actors 24   steps and seconds to CartPole's 475
python scripts/benchmarks/actors.py rllib --actors 24   the same for RLlib's DQN (ray[rllib])
python scripts/benchmarks/actors.py intake              the learner's rate, and its memory

With --pause, it waits for Enter once the processes have started, so that you can idle the machine.
"""

import argparse
import copy
import logging
import time
from collections.abc import Callable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
import psutil
import ray

import dqnkit as dq
from dqnkit.processes.cluster import joined
from dqnkit.training.actors import fleet, loop

GOAL, EPISODES, EVERY = 475, 10, 500  # the greedy mean, of so many episodes, every so many steps


class Waiting(gym.Wrapper):
    """CartPole, whose steps wait for an exponentially distributed time with a mean of 30 ms."""

    def __init__(self, _: object = None) -> None:
        super().__init__(gym.make("CartPole-v1"))
        self.waits = np.random.default_rng()

    def step(self, action: int) -> Any:
        time.sleep(self.waits.exponential(0.03))
        return self.env.step(action)


class KeptFleet(fleet.Fleet):
    """Passes its processes on to the next seed's agent, which builds its own envs in them."""

    handles: ClassVar[list[Any]] = []

    def _hire(self, members: list[fleet.Member]) -> None:
        if not self.handles:
            super()._hire(members)
            self.handles += [member.handle for member in members]
        for member in members:
            member.handle = self.handles[member.index]
            self._order(member)

    def _dismiss(self, member: fleet.Member) -> None:
        member.answers.clear()


def start(agent: dq.DQN) -> None:
    """Wait until every actor is playing."""
    members = agent.learn(1)._loop._intake.fleet.members
    ray.get([member.answers[0] for member in members])


def greedy_score(player: dq.DQN | Callable[..., Any], steps: int) -> float:
    return dq.evaluate(player, "CartPole-v1", EPISODES, seed=steps).mean


def started(began: float, pause: bool) -> None:
    print(f"started in {time.perf_counter() - began:.0f} s", flush=True)
    if pause:
        input()


def score(arguments: argparse.Namespace) -> None:
    """The policies are kept, and scored afterwards on CartPole without its waits."""
    loop.Fleet = KeptFleet
    for seed in arguments.seeds:
        began, policies = time.perf_counter(), []
        with dq.DQN(Waiting, actors=arguments.actors, budget=10_000, seed=seed) as agent:
            start(agent)
            started(began, arguments.pause and seed == arguments.seeds[0])
            began = time.perf_counter()
            while agent.steps < arguments.steps:
                agent.learn(EVERY - agent.steps % EVERY)
                seconds = time.perf_counter() - began
                policies.append((agent.steps, seconds, copy.deepcopy(agent.get_weights())))
        reached = "not reached"
        for steps, then, weights in policies:
            agent.core.q_function.set_weights(weights)
            if greedy_score(agent, steps) >= GOAL:
                reached = f"reached in {steps:,} steps and {then:.1f} s"
                break
        print(f"seed {seed}: {agent.steps / seconds:.1f} steps/s; {GOAL} {reached}", flush=True)


def rllib(arguments: argparse.Namespace) -> None:
    """RLlib's tuned example for CartPole. `training_intensity` keeps that example's update for
    every five steps, which would otherwise fall with the number of env runners."""
    import torch
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    began = time.perf_counter()
    replay = {
        "type": "PrioritizedEpisodeReplayBuffer",
        "capacity": 50_000,
        "alpha": 0.6,
        "beta": 0.4,
    }
    network = DefaultModelConfig(
        fcnet_hiddens=[256], fcnet_activation="tanh", fcnet_bias_initializer="zeros_",
        head_fcnet_bias_initializer="zeros_", head_fcnet_hiddens=[256],
    )  # fmt: skip
    config = DQNConfig().environment(Waiting).rl_module(model_config=network)
    config.env_runners(num_env_runners=arguments.actors, num_cpus_per_env_runner=0)
    config.training(
        lr=5e-4, train_batch_size_per_learner=32, replay_buffer_config=replay, n_step=(2, 5),
        double_q=True, dueling=True, epsilon=[(0, 1.0), (10_000, 0.02)], training_intensity=32 / 5,
    )  # fmt: skip
    config.reporting(min_sample_timesteps_per_iteration=EVERY).debugging(seed=arguments.seeds[0])
    algorithm = config.build_algo()
    started(began, arguments.pause)

    def act(obs: np.ndarray) -> int:
        outputs = algorithm.get_module().forward_inference({"obs": torch.tensor(obs[None])})
        return int(outputs["actions"][0])

    seconds = mean = 0.0
    while seconds < arguments.seconds and mean < GOAL:
        began = time.perf_counter()
        steps = int(algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"])
        seconds += time.perf_counter() - began
        mean = greedy_score(act, steps)
        print(f"{steps:,} steps, {seconds:.1f} s: {mean:.0f}", flush=True)
    algorithm.stop()


def intake(arguments: argparse.Namespace) -> None:
    """Steps for each CPU second of the learner's process, with two actors on the plain CartPole."""
    loop.Fleet = KeptFleet
    me, small = psutil.Process(), dq.Uniform(10_000)
    works = {
        "no updates": (Waiting, {"warmup": 10**9}, 600),
        "no updates, full chunks": ("CartPole-v1", {"warmup": 10**9}, 100_000),
        "an update every 4 steps": ("CartPole-v1", {}, 50_000),
    }
    for name, (env, settings, steps) in works.items():
        with dq.DQN(env, actors=2, replay=small, seed=1, **settings) as agent:
            start(agent)
            agent.learn(min(steps // 4, 2_000))
            seconds, memory = 0.0, []
            for _ in range(4):
                began = time.process_time()
                agent.learn(steps // 4)
                seconds += time.process_time() - began
                sizes = (each.memory_full_info().pss for each in [me, *me.children(True)])
                memory.append(sum(sizes) >> 20)
        print(f"{name}: {steps / seconds:,.0f} steps/s; MiB of all processes {memory}", flush=True)


if __name__ == "__main__":
    checks = {check.__name__: check for check in (score, rllib, intake)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("check", choices=checks)
    parser.add_argument("--actors", type=int, default=24)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, default=10_000, help="of dqnkit")
    parser.add_argument("--seconds", type=float, default=600, help="of RLlib, at most")
    parser.add_argument("--pause", action="store_true")
    logging.getLogger("dqnkit").setLevel(logging.ERROR)
    with joined(None):
        checks[parser.parse_args().check](parser.parse_args())
