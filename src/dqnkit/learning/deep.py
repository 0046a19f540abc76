"""Deep Q-learning from top to bottom: act, store, sample, update, and move the target."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
from gymnasium import Space

from dqnkit.errors import DivergenceError, SettingError
from dqnkit.kernels import Array, derived_seed, lean_kernel
from dqnkit.learning.episodes import OpenEpisodes
from dqnkit.learning.exploration import Explorer
from dqnkit.learning.network import QNetwork
from dqnkit.learning.scales import Scaler
from dqnkit.learning.schedules import Plateau, as_schedule
from dqnkit.learning.scoreboard import NO_EPISODES, Progress, Scoreboard
from dqnkit.learning.settings import DeepSettings, LearnerSettings
from dqnkit.learning.timetable import Timetable
from dqnkit.replay.batch import Batch, checked
from dqnkit.replay.credit import LateCredit
from dqnkit.replay.replay import Replay
from dqnkit.replay.sequences import SequenceReplay
from dqnkit.rules.conservative import Penalty
from dqnkit.rules.implicit import Implicit
from dqnkit.rules.loss import Loss
from dqnkit.rules.munchausen import Munchausen
from dqnkit.rules.rule import Comparison, Rule, best_actions
from dqnkit.rules.scalar import Scalar
from dqnkit.settings.describe import describe
from dqnkit.settings.validation import NonNegative, Whole, convert, parameters, takes
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder


class Updater(Protocol):
    """The `Learner`, or what adds rows to its batches."""

    def gradient_step(self, batch: Batch, lr: float) -> tuple[Array, Array]: ...


class DeepCore:
    """The core of `DQN`."""

    def __init__(
        self, encoder: Encoder, actions: Actions, settings: DeepSettings, n_envs: int = 1
    ) -> None:
        seed = settings.seed or 0
        self.encoder, self.actions, self.settings = encoder, actions, settings
        self.scoreboard = Scoreboard(actions.count)
        self.timetable = Timetable(settings)
        self.explorer = Explorer(
            settings.epsilon,
            settings.exploration,
            derived_seed(seed, "explorer"),
            encoder,
            actions.count,
        )
        kind: Callable[..., Replay] = Replay
        if settings.memory:
            kind = partial(SequenceReplay, memory=settings.memory, length=settings.sequence_length)
        self.replay = kind(
            encoder, actions, settings.replay, n_step=settings.n_step,
            td_lambda=settings.td_lambda, gamma=settings.gamma, random_shift=settings.random_shift,
            n_envs=n_envs, seed=derived_seed(seed, "replay"),
        )  # fmt: skip
        self.credit = LateCredit(self.replay.ring, encoder) if settings.late_credit else None
        self.learner: Learner = Learner(
            encoder, actions, has_target=settings.target_every is not None,
            seed=derived_seed(seed, "network"),
            **{name: getattr(settings, name) for name in parameters(LearnerSettings)},
        )  # fmt: skip
        self.updater: Learner | Updater = self.learner
        self.q_function: QNetwork = self.learner.q_function
        self.scaler = Scaler(self.q_function, self.replay, settings.normalize)
        self.resolved = self.q_function.resolved
        self.lr = as_schedule(settings.lr)
        self.updates = 0

    def choose(self, episodes: OpenEpisodes) -> Array:
        """An action index for each env, with exploration."""
        actor, board = episodes.actor, self.scoreboard
        if board.steps < self.settings.warmup:
            self.explorer.choose_at_random(actor)
        else:
            q_values = self.q_function.for_actor(actor)
            self.explorer.choose(actor, q_values, board.steps, board.episodes)
        return actor.actions

    def observe(self, episodes: OpenEpisodes) -> Array | None:
        """Store what the actions led to. Gives the episodes that ended, if any."""
        actor = episodes.actor
        self.replay.record(episodes.batch, episodes.heads, actor.actions, actor.off_policy)
        if actor.has_history:
            actor.observe()
        if self.explorer.novelty:
            self.explorer.novelty.observe(actor)
        return self.scoreboard.count(episodes)

    def learn(self, steps: int) -> None:
        """Do the updates that are due once there are `steps` in all, and move the target if due."""
        timetable, replay, learner = self.timetable, self.replay, self.learner
        if steps < timetable.next_due and not timetable.pending_updates:
            return
        tau = timetable.advance(steps)
        while timetable.pending_updates and len(replay):
            if self.credit and self.credit.catch_up():
                self.scaler.expect_new_rewards()
            if self.updates >= self.scaler.next_check:
                self.scaler.fit(self.updates)
            batch = replay.sample(self.settings.batch_size, steps)
            lr = self.lr.value(steps, self.scoreboard.episodes)
            errors, losses = self.updater.gradient_step(batch, lr)
            replay.update(batch, errors, losses)
            if isinstance(self.lr, Plateau):
                self.lr.record_loss(learner.loss)
            timetable.pending_updates -= 1
            self.updates += 1
        if tau:
            learner.move_target(tau)

    def progress(self, finished: Array = NO_EPISODES) -> Progress:
        loss = self.learner.loss
        return self.scoreboard.progress(finished, self.updates, loss, self.explorer, self.lr)

    def start_from(self, weights: dict[str, Any]) -> None:
        """Take another agent's weights and scales, for both networks."""
        self.q_function.set_weights(weights)
        self.learner.move_target()

    def describe(self) -> str:
        caveat = "" if self.settings.target_every else ", with no target network"
        return f"{type(self.q_function.module).__name__} on the {self.q_function.backend}{caveat}"

    def large_arrays(self) -> dict[str, Any]:
        """The parts of `get_state` that a checkpoint is read straight into."""
        return {"replay": {"ring": self.replay.ring.columns()}}

    def get_state(self) -> dict[str, Any]:
        """All but the online network's weights."""
        return {name: part.get_state() for name, part in self._parts().items()} | {
            "updates": self.updates,
            "loss": self.learner.loss,
            "lr": {"setting": describe(self.lr), "state": getattr(self.lr, "state", None)},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.set_state(state[name])
        self.updates, self.learner.loss = state["updates"], state["loss"]
        if isinstance(self.lr, Plateau) and state["lr"]["setting"] == describe(self.lr):
            self.lr.state = state["lr"]["state"]

    def _parts(self) -> dict[str, Any]:
        names: tuple[str, ...] = ("scoreboard", "timetable", "explorer", "replay", "scaler")
        names += ("credit",) if self.credit else ()
        return {name: getattr(self, name) for name in names} | {"backend": self.q_function.backend}


@dataclass
class LearnerArguments(LearnerSettings):
    """What a `Learner` takes.

    Args:
        has_target: Keep a target network. Without one, targets come from the online network.
        seed: Fixes the first weights, and the noise.
    """

    observation_space: Space[Any] | Encoder
    action_space: Space[Any] | Actions
    _: KW_ONLY
    has_target: bool = True
    seed: Whole = 0


class Learner:
    """The update, written once for every rule and backend.

    In your own loop, call `update` with a `Replay`'s batches, and `move_target` now and then.
    """

    @takes(LearnerArguments)
    def __init__(self, settings: LearnerArguments) -> None:
        encoder = Encoder.of(settings.observation_space)
        actions = Actions.of(settings.action_space)
        self.q_function: QNetwork = QNetwork(
            encoder, actions, settings, settings.has_target, settings.seed
        )
        self.network, self.backend = self.q_function.module, self.q_function.backend
        # Naming the default rule lets an editor jump from a call to its code.
        self.rule: Scalar | Rule = self.q_function.rule
        self.n_actions = actions.count
        self.double, self.max_grad_norm = settings.double, settings.max_grad_norm
        self.weight_decay = settings.weight_decay
        self.munchausen = None
        if asked := settings.munchausen:
            self.munchausen = Munchausen() if asked is True else Munchausen.of(asked)
            if isinstance(self.rule, Loss):
                raise SettingError("munchausen changes a rule's target, but a Loss makes its own")
        self.penalty: Penalty | None = None  # a further loss, such as CQL's
        self.loss = math.nan  # of the last batch

    def update(self, batch: Batch, lr: float = 1e-3) -> tuple[Array, Array]:
        """Check a batch, which may be of your own making, and take a `gradient_step` on it."""
        inputs = self.q_function.inputs_for
        batch = batch._replace(obs=inputs(batch.obs), next_obs=inputs(batch.next_obs))
        return self.gradient_step(checked(batch, self.n_actions), convert(lr, NonNegative, "lr"))

    def gradient_step(self, batch: Batch, lr: float) -> tuple[Array, Array]:
        """One update. Gives each transition's error and loss, for `Replay.update`."""
        backend = self.backend
        losses, gradient, errors = self._losses(batch)
        loss = _apply_weights(losses, gradient, batch.weight, self.q_function.gradient_gain)
        if not math.isfinite(loss):
            raise _diverged(f"the loss is {loss}")
        backend.backward(gradient)
        if not backend.step(lr, self.max_grad_norm, self.weight_decay):
            raise _diverged(f"the loss is {loss:g} and its gradient is not finite")
        backend.draw_noise()
        self.loss = loss
        return errors, losses

    def _losses(self, batch: Batch) -> Comparison:
        """Run the networks, and have the rule compare their outputs with the TD target."""
        backend, rule = self.backend, self.rule
        if isinstance(rule, Loss):
            losses = backend.forward_loss(rule.fn, batch)
            return losses, np.ones((len(losses), 1, 1), np.float32), abs(losses)
        # `next_for_choice` comes from the target network in plain DQN, and from the online one in
        # double DQN (van Hasselt et al., 2016). Only Munchausen asks for `target_on_obs`.
        outputs, next_for_choice, next_target, *target_on_obs = backend.forward(
            batch.obs, batch.next_obs, self.double, self.munchausen is not None
        )
        next_action = best_actions(rule.q_values(next_for_choice), batch.next_mask)
        if self.munchausen:
            now, chooser, target = map(
                rule.q_values, (*target_on_obs, next_for_choice, next_target)
            )
            unit = self.q_function.reward_unit
            batch = self.munchausen.shaped(batch, now, chooser, target, next_action, unit)
        if isinstance(rule, Implicit):
            comparison = rule.compare_at(backend.levels, outputs, next_target, next_action, batch)
        else:
            comparison = rule.compare(outputs, next_target, next_action, batch)
        if type(rule) is not Scalar:
            rule.checked(comparison, outputs.shape)
        if self.penalty:
            return self.penalty(outputs, comparison, batch, backend.levels)
        return comparison

    def move_target(self, tau: float = 1.0) -> None:
        """Move the target network `tau` of the way to the online one."""
        self.backend.move_target(float(tau))

    def q_values(self, obs: Any, explore: bool = False) -> Array:
        """(batch, actions) values, for a batch of raw observations or the `obs` of a `Batch`.

        Noisy layers are noisy only to `explore`.
        """
        outputs = self.backend.predict(self.q_function.inputs_for(obs), explore)
        return self.rule.q_values(outputs.copy())


def _diverged(symptom: str) -> DivergenceError:
    return DivergenceError(
        f"training diverged: {symptom}. The update was not applied; lower lr, or scale the rewards"
    )


@lean_kernel
def _apply_weights(losses: Array, gradient: Array, weights: Array, gain: float) -> float:
    """The weighted mean loss. In place, `gradient` becomes that mean's, times `gain`."""
    mean = 0.0
    for row in range(len(losses)):
        share = weights[row] / np.float32(len(losses))
        mean += share * losses[row]
        share *= np.float32(gain)
        for action in range(gradient.shape[1]):
            for atom in range(gradient.shape[2]):
                gradient[row, action, atom] *= share
    return mean
