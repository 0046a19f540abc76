"""Memory on POPGym (Morad et al., 2023): `python scripts/benchmarks/run_popgym.py`.

It trains `dq.DQN(env, memory=64, budget=steps)`, and scores the last greedy policy. With `--ppo`,
sb3-contrib's RecurrentPPO then trains for as long. With `--speed`, it times training beside a
plain torch loop that does the same updates. Needs the `bench` extra.
"""

import argparse
import copy
import importlib
import logging
import random
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

import dqnkit as dq
from dqnkit.experiments.config import parse_overrides

TASKS = {
    "RepeatFirstEasy": "repeat_first",
    "RepeatPreviousEasy": "repeat_previous",
    "CountRecallEasy": "count_recall",
}
MEMORY, EPISODES = 64, 200


def maker(task: str) -> Callable[[], gym.Env]:
    return getattr(importlib.import_module(f"popgym.envs.{TASKS[task]}"), task)


def ours(task: str, steps: int, seed: int, settings: dict[str, Any]) -> tuple[float, float]:
    start = time.process_time()
    agent = dq.DQN(maker(task), **{"memory": MEMORY, "budget": steps, "seed": seed} | settings)
    agent.learn(steps)
    return time.process_time() - start, agent.evaluate(EPISODES, warn=False).mean


def ppo(task: str, seconds: float, seed: int) -> tuple[int, float]:
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model = RecurrentPPO("MlpLstmPolicy", make_vec_env(maker(task), 8, seed), seed=seed)
    end = time.process_time() + seconds
    model.learn(10**9, lambda *_: time.process_time() < end)
    return model.num_timesteps, evaluate_policy(model, make_vec_env(maker(task), 50), EPISODES)[0]


class PlainNetwork(nn.Module):
    """The built-in network, as one would write it by hand."""

    def __init__(self, inputs: int, actions: int, width: int = 128) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Linear(inputs, width), nn.LayerNorm(width), nn.ReLU())
        self.gru = nn.GRU(width + actions, MEMORY, batch_first=True)
        self.second = nn.Sequential(
            nn.Linear(width + MEMORY, width), nn.LayerNorm(width), nn.ReLU()
        )
        self.head = nn.Linear(width, actions + 1)

    def forward(self, obs: Tensor, before: Tensor, state: Tensor | None = None) -> Any:
        features = self.first(obs)
        states, state = self.gru(torch.cat([features, before], -1), state)
        outputs = self.head(self.second(torch.cat([features, states], -1)))
        advantages = outputs[..., :-1]
        return outputs[..., -1:] + advantages - advantages.mean(-1, keepdim=True), state


def plain_loop(task: str, steps: int, batch_size: int, train_every: int, warmup: int) -> None:
    """Double DQN on whole episodes, which here are all of one length."""
    env = gym.wrappers.FlattenObservation(maker(task)())
    count = int(env.action_space.n)
    online = PlainNetwork(env.observation_space.shape[0], count)
    target, optimizer = copy.deepcopy(online), torch.optim.Adam(online.parameters(), fused=True)
    flags, episodes, is_over = torch.eye(count + 1)[:, :count], [], True
    for step in range(1, steps + 1):
        if is_over:
            seen, actions, rewards, state = [env.reset()[0]], [count], [], None
        with torch.no_grad():
            obs = torch.tensor(seen[-1], dtype=torch.float32)
            values, state = online(obs[None, None], flags[actions[-1]][None, None], state)
        actions.append(random.randrange(count) if random.random() < 0.1 else int(values.argmax()))
        obs, reward, terminated, truncated, _ = env.step(actions[-1])
        seen.append(obs)
        rewards.append(float(reward))
        if is_over := terminated or truncated:
            episodes.append(
                (torch.tensor(np.float32(seen)), *map(torch.tensor, (actions, rewards)))
            )
        if step > warmup and step % train_every == 0:
            chosen = random.choices(episodes, k=round(batch_size / len(episodes[0][0])))
            obs, taken, paid = map(torch.stack, zip(*chosen, strict=True))
            values = online(obs, flags[taken])[0]
            with torch.no_grad():
                best = values.argmax(-1, keepdim=True)
                later = target(obs, flags[taken])[0].gather(-1, best)[:, 1:, 0]
                later[:, -1] = 0
            predicted = values[:, :-1].gather(-1, taken[:, 1:, None])[..., 0]
            optimizer.zero_grad()
            (predicted - paid - 0.99 * later).square().mean().backward()
            optimizer.step()
        if step % 400 == 0:
            target.load_state_dict(online.state_dict())


def speed(task: str, steps: int = 8000) -> None:
    agent = dq.DQN(maker(task), memory=MEMORY, warmup=200).learn(400)
    same = [agent.settings[name] for name in ("batch_size", "train_every", "warmup")]
    rates = []
    for run in (lambda: agent.learn(steps), lambda: plain_loop(task, steps, *same)):
        start = time.perf_counter()
        run()
        rates.append(steps / (time.perf_counter() - start))
    print("{}: {:,.0f} steps a second, plain torch {:,.0f}".format(task, *rates), end=", ")
    print(f"{rates[0] / rates[1]:.1f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--ppo", action="store_true")
    parser.add_argument("--speed", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("dqnkit").setLevel(logging.ERROR)
    for task in arguments.tasks:
        if arguments.speed:
            speed(task)
            continue
        for seed in arguments.seeds:
            seconds, score = ours(task, arguments.steps, seed, parse_overrides(arguments.settings))
            print(f"{task}, seed {seed}: {score:.3f} in {seconds:.0f} CPU seconds", flush=True)
            if arguments.ppo:
                print("  RecurrentPPO: {1:.3f} in {0:,} steps".format(*ppo(task, seconds, seed)))


if __name__ == "__main__":
    main()
