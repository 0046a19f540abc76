"""What a careful person writes in plain torch: the same networks and losses as ours."""

import copy
import math
import random

import gymnasium as gym
import numpy as np
import torch
from contenders import CLIP, EPSILON, GAMMA, Learn, Work
from torch import Tensor, nn
from torch.nn import functional as F

ALPHA, TEMPERATURE = 0.9, 0.03  # Munchausen's


def mlp(inputs: int, hidden: tuple[int, ...], outputs: int, activation: str) -> nn.Sequential:
    layers = nn.Sequential()
    for width in hidden:
        layers.extend([nn.Linear(inputs, width), getattr(nn, activation)()])
        inputs = width
    return layers.append(nn.Linear(inputs, outputs))


class Implicit(nn.Module):
    def __init__(self, inputs: int, hidden: tuple[int, ...], actions: int, count: int) -> None:
        super().__init__()
        self.first, self.embedding = nn.Linear(inputs, hidden[0]), nn.Linear(64, hidden[0])
        self.rest = mlp(hidden[0], hidden[1:], actions, "ReLU")
        self.midpoints = (torch.arange(count) + 0.5) / count
        self.frequencies = math.pi * torch.arange(64)

    def forward(self, obs: Tensor, levels: Tensor | None = None) -> Tensor:
        levels = self.midpoints if levels is None else levels
        embedded = self.embedding(torch.cos(levels[..., None] * self.frequencies)).relu()
        return self.rest(self.first(obs).relu()[..., None, :] * embedded)


class Impala(nn.Module):
    def __init__(self, actions: int) -> None:
        super().__init__()
        widths = [(4, 16), (16, 32), (32, 32)]
        self.stages = nn.ModuleList(
            nn.ModuleList(nn.Conv2d(n, out, 3, 1, 1) for n in [inputs, *[out] * 4])
            for inputs, out in widths
        )
        self.rest = mlp(32 * 11 * 11, (256,), actions, "ReLU")

    def forward(self, obs: Tensor) -> Tensor:
        x = (obs.view(-1, 4, 84, 84) / 255).contiguous(memory_format=torch.channels_last)
        for first, *others in self.stages:
            x = F.max_pool2d(first(x), 3, 2, 1)
            for one, two in (others[:2], others[2:]):
                x = x + two(one(x.relu()).relu_())
        return self.rest(x.relu().flatten(1))


def plain_loss(online: nn.Module, target: nn.Module, *batch: Tensor) -> Tensor:
    obs, action, reward, discount, after = batch
    with torch.no_grad():
        td_target = reward + discount * target(after).amax(1)
    return F.huber_loss(online(obs).gather(1, action).squeeze(1), td_target)


def munchausen_loss(online: nn.Module, target: nn.Module, *batch: Tensor) -> Tensor:
    obs, action, reward, discount, after = batch
    with torch.no_grad():
        log_policy = TEMPERATURE * (target(obs) / TEMPERATURE).log_softmax(1)
        bonus = ALPHA * log_policy.gather(1, action).squeeze(1).clamp(-1, 0)
        value = TEMPERATURE * (target(after) / TEMPERATURE).logsumexp(1)
    return F.huber_loss(online(obs).gather(1, action).squeeze(1), reward + bonus + discount * value)


def implicit_loss(online: Implicit, target: Implicit, *batch: Tensor) -> Tensor:
    obs, action, reward, discount, after = batch
    rows, levels = torch.arange(len(obs)), torch.rand(len(obs), len(online.midpoints))
    with torch.no_grad():
        later = target(after)
        td_target = reward[:, None] + discount[:, None] * later[rows, :, later.mean(1).argmax(1)]
    errors = online(obs, levels)[rows, :, action[:, 0], None] - td_target[:, None]
    weights = (levels[..., None] - (errors > 0).float()).abs()
    losses = weights * F.huber_loss(errors, torch.zeros_like(errors), reduction="none")
    return losses.sum(1).mean()


def learner(work: Work, env: gym.Env) -> Learn:
    space, actions = env.observation_space, int(env.action_space.n)
    if work.network == "impala":
        online = Impala(actions).to(memory_format=torch.channels_last)
    elif work.levels:
        online = Implicit(space.shape[0], work.hidden, actions, work.levels)
    else:
        online = mlp(space.shape[0], work.hidden, actions, "ReLU")
    loss_of = implicit_loss if work.levels else munchausen_loss if work.munchausen else plain_loss
    target = copy.deepcopy(online)
    optimizer = torch.optim.Adam(online.parameters(), work.lr, fused=True)
    before, after = np.zeros((2, work.capacity, *space.shape), space.dtype)
    reward, discount = np.zeros((2, work.capacity), np.float32)
    taken = np.zeros((work.capacity, 1), np.int64)
    rng, (obs, _), step = np.random.default_rng(0), env.reset(seed=0), 0

    def update() -> None:
        rows = rng.integers(min(step, work.capacity), size=work.batch)
        batch = (torch.from_numpy(x[rows]) for x in (before, taken, reward, discount, after))
        loss = loss_of(online, target, *batch)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(online.parameters(), CLIP, foreach=True)
        optimizer.step()

    def learn(steps: int) -> None:
        nonlocal obs, step
        for _ in range(steps):
            if step < work.warmup or random.random() < EPSILON:
                action = random.randrange(actions)
            else:
                with torch.inference_mode():
                    values = online(torch.from_numpy(obs))
                    action = int((values.mean(0) if work.levels else values).argmax())
            row = step % work.capacity
            before[row], taken[row] = obs, action
            obs, reward[row], terminated, truncated, _ = env.step(action)
            after[row], discount[row] = obs, GAMMA * (not terminated)
            if terminated or truncated:
                obs, _ = env.reset()
            step += 1
            if step > work.warmup and step % work.train_every == 0:
                for _ in range(work.gradient_steps):
                    update()
            if step % work.target_every == 0:
                target.load_state_dict(online.state_dict())

    return learn
