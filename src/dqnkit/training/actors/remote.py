"""The side of an actor's process."""

import copy
import pickle
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from dqnkit.backends.optimizers import Adam
from dqnkit.envs.lifecycle.training_env import TrainingEnv
from dqnkit.envs.manager import EnvCall, EnvManager
from dqnkit.envs.pools.local import LocalTrainingPool
from dqnkit.envs.pools.pool import EpisodeOptions
from dqnkit.envs.source import EnvSource
from dqnkit.kernels import Array
from dqnkit.learning.deep import DeepCore
from dqnkit.learning.episodes import OpenEpisodes
from dqnkit.learning.schedules import as_schedule
from dqnkit.learning.settings import DeepSettings
from dqnkit.replay.samplers import Uniform
from dqnkit.settings.validation import parameters
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.training.actors.chunks import Chunk, Order, Recorder, Weights

# A chunk ends at the first of these. Longer ones cost Ray less, but are played with older weights.
CHUNK_SECONDS, CHUNK_STEPS, CHUNK_BYTES = 0.2, 128, 2**22
CHUNKS_PER_SECOND = 120  # in all. Each costs the learner milliseconds, so many actors play longer


@dataclass
class Recipe:
    """What an actor is built from."""

    source: EnvSource
    options: EpisodeOptions
    n_envs: int
    encoder: Encoder
    actions: Actions
    settings: DeepSettings
    chunk_seconds: float

    @classmethod
    def of(cls, envs: EnvManager, core: DeepCore, actors: int) -> "Recipe":
        """An actor's core only acts, so it needs no real replay, target, optimiser or GPU."""
        settings = {name: getattr(core.settings, name) for name in parameters(DeepSettings)}
        settings |= {
            "replay": Uniform(CHUNK_STEPS), "batch_size": 1, "target_every": None, "tau": 1.0,
            "optimizer": Adam(), "lr": 1.0, "epsilon": 1.0, "device": "cpu", "precision": "float32",
            "late_credit": False,
        }  # fmt: skip
        if not core.q_function.is_built_in:
            settings["network"] = copy.deepcopy(core.q_function.module).cpu()
        return cls(
            envs.source, envs.options, envs.n_envs, core.encoder, core.actions,
            DeepSettings(**settings), max(CHUNK_SECONDS, actors / CHUNKS_PER_SECOND),
        )  # fmt: skip


class RemoteActor:
    """Each order comes with all that it needs, so an actor that Ray has restarted just goes on."""

    def __init__(self, index: int) -> None:
        self.index, self.life = index, secrets.randbits(62)
        self.player: _Player | None = None

    def play(self, recipe: Array, order: Order, weights: Weights, calls: Array) -> Chunk:
        """`recipe` and `calls` are `pickled`."""
        try:
            self.player = self.player or _Player(
                pickle.loads(recipe.data), self.index, order.seed, weights
            )
            self.player.follow(pickle.loads(calls.data))
            return self.player.play(order, weights, self.life)
        except Exception:
            with suppress(Exception):  # the first error is the one to tell
                self.close()
            raise

    def close(self) -> None:
        player, self.player = self.player, None
        if player:
            player.pool.close()


class _Player:
    """Envs, and a core that chooses their actions but never learns."""

    def __init__(self, recipe: Recipe, index: int, seed: int, weights: Weights) -> None:
        import torch

        torch.set_num_threads(1)
        source, encoder, size = recipe.source, recipe.encoder, recipe.n_envs
        self.core = DeepCore(encoder, recipe.actions, replace(recipe.settings, seed=seed), size)
        rows = range(index * size, (index + 1) * size)
        envs = [TrainingEnv(source.make_another(row, seed), source) for row in rows]
        self.pool = LocalTrainingPool(envs, encoder, recipe.actions, recipe.options)
        self.pool.each("set_statistics", weights.statistics)
        self.episodes = OpenEpisodes(self.pool.batch, encoder)
        self.chunk_seconds = recipe.chunk_seconds
        self.most_steps = min(CHUNK_STEPS, CHUNK_BYTES // self.pool.batch.frames.nbytes)
        self.version = self.last_call = self.chain = self.number = -1

    def follow(self, calls: Sequence[EnvCall]) -> None:
        """Set on the envs what the user has set on the learner's."""
        for call in calls:
            if call.number > self.last_call:
                self.last_call = call.number
                self.pool.has_episodes &= False not in self.pool.each(call.method, *call.args)

    def play(self, order: Order, weights: Weights, life: int) -> Chunk:
        core, pool, episodes = self.core, self.pool, self.episodes
        core.q_function.backend.draw_noise()
        if weights.version != self.version:
            core.q_function.set_weights(weights.arrays)
        self.version, self.number = weights.version, self.number + 1
        core.scoreboard.steps, core.explorer.epsilon = order.steps, as_schedule(order.epsilon)
        recorder, ends_at = Recorder(episodes), time.monotonic() + self.chunk_seconds
        if order.resets or not pool.has_episodes:
            pool.reset(order.seed)
            recorder.record()
            core.observe(episodes)
            pool.has_episodes, self.chain, self.number = True, secrets.randbits(62), 0
        while True:
            pool.send(core.choose(episodes))
            pool.receive()
            recorder.record()
            core.observe(episodes)
            if len(recorder.steps) >= self.most_steps or time.monotonic() >= ends_at:
                break
        return Chunk(
            life, self.chain, self.number, recorder.columns(), recorder.endings,
            core.explorer.best_q, pool.envs[0].statistics(),
        )  # fmt: skip
