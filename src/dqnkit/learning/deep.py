"""Deep Q-learning's timetable: when to explore, to update, and to move the target."""

from typing import Any

import numpy as np

from dqnkit.kernels import Array, derived_seed, lean_kernel
from dqnkit.learning.exploration import Explorer
from dqnkit.learning.learner import Learner
from dqnkit.learning.scales import CHECK_EVERY, fit_scales
from dqnkit.learning.schedules import Plateau, as_schedule
from dqnkit.replay.replay import Replay
from dqnkit.rules.rule import NO_ACTION, best_actions
from dqnkit.settings.validation import describe, parameters
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.encoding import Encoder
from dqnkit.spaces.step_batch import OFF_POLICY, STEPPED, StepBatch

AUTO_STEPS = 3


class DeepValues:
    """Q-values from a network: all that a policy needs."""

    def __init__(self, encoder: Encoder, actions: Actions, settings: dict[str, Any]) -> None:
        keywords = {name: settings[name] for name in parameters(Learner) if name in settings}
        keywords["seed"] = derived_seed(settings.get("seed", 0), "network")
        has_target = settings.get("target_every") is not None
        self.encoder = encoder
        self.learner = Learner(encoder, actions, has_target=has_target, **keywords)

    def q_values(self, stacks: Array) -> Array:
        return self.learner.q_values(self.encoder.inputs(stacks))

    def get_weights(self) -> dict[str, Any]:
        return self.learner.backend.get_weights()

    def set_weights(self, weights: dict[str, Any]) -> None:
        self.learner.backend.set_weights(weights)


class DeepMethod(DeepValues):
    def __init__(
        self, encoder: Encoder, actions: Actions, settings: dict[str, Any], lanes: int
    ) -> None:
        seed = settings["seed"]
        self.explorer = Explorer(
            settings["epsilon"], settings["exploration"], lanes, derived_seed(seed, "explorer")
        )
        self.is_auto = settings["n_step"] == "auto"
        n_step = AUTO_STEPS if self.is_auto else settings["n_step"]
        self.replay = Replay(
            encoder, actions, settings["replay"], n_step=n_step,
            gamma=settings["gamma"], n_envs=lanes, seed=derived_seed(seed, "replay"),
        )  # fmt: skip
        super().__init__(encoder, actions, settings)
        self.greedy = np.full(lanes, NO_ACTION)  # what the policy would have played
        self.resolved = self.learner.resolved
        self.lr = as_schedule(settings["lr"])
        self.warmup, self.batch_size = settings["warmup"], settings["batch_size"]
        self.train_every, self.gradient_steps = settings["train_every"], settings["gradient_steps"]
        self.target_every, self.tau = settings["target_every"], settings["tau"]
        self.normalize = settings["normalize"] and not callable(settings["network"])
        self.updates = 0
        self.owed = 0  # updates that fell due while the replay had nothing to sample
        self.scheduled = 0  # the step up to which work has been counted
        self.next_due = 1

    def choose(self, stacks: Array, masks: Array, steps: int, episodes: int) -> Array:
        if steps < self.warmup:
            return self.explorer.choose_at_random(masks)
        q_values = self.learner.q_values(self.encoder.inputs(stacks), True)
        if self.is_auto:
            self.greedy = best_actions(q_values, masks)
        return self.explorer.choose(q_values, masks, steps, episodes)

    def observe(self, actions: Array, tick: StepBatch) -> None:
        if self.is_auto:
            _mark_strays(actions, self.greedy, tick.events)
        self.replay.record(actions, tick)

    def learn(self, steps: int, episodes: int) -> None:
        """Work falls due at multiples of its period, however many steps one tick takes."""
        before = self.scheduled
        self.scheduled = steps if steps > before else before
        if steps < self.next_due:
            return
        if steps > self.warmup:
            due = steps // self.train_every - max(before, self.warmup) // self.train_every
            self.owed += due * self.gradient_steps
        if self.owed and len(self.replay):
            self._update(steps, episodes)
        self.next_due = steps + (1 if self.owed else self.train_every - steps % self.train_every)
        if period := self.target_every:
            if moves := steps // period - before // period:
                self.learner.move_target(self.tau if moves == 1 else 1 - (1 - self.tau) ** moves)
            self.next_due = min(self.next_due, steps + period - steps % period)

    def _update(self, steps: int, episodes: int) -> None:
        replay, learner, lr = self.replay, self.learner, self.lr
        while self.owed:
            if self.updates % CHECK_EVERY == 0 and self.normalize:
                fit_scales(learner, replay, self.updates)
            batch = replay.sample(self.batch_size, steps)
            replay.update(batch, *learner.update(batch, lr.value(steps, episodes)))
            if isinstance(lr, Plateau):
                lr.hear(learner.loss)
            self.owed -= 1
            self.updates += 1

    def metrics(self, stacks: Array, steps: int, episodes: int) -> dict[str, float]:
        return {
            "loss": self.learner.loss,
            "q": float(self.q_values(stacks).max(axis=1).mean()),
            "epsilon": 1.0 if steps < self.warmup else self.explorer.epsilon.value(steps, episodes),
            "lr": self.lr.value(steps, episodes),
        }

    def describe(self) -> str:
        backend = self.learner.backend
        caveat = "" if self.target_every else ", with no target network"
        return f"{type(backend.online).__name__} on the {backend}{caveat}"

    def large_arrays(self) -> dict[str, Array]:
        """Those that a checkpoint is read straight into, by their place in `get_state`."""
        return {f"replay/ring/{name}": array for name, array in self.replay.ring.columns().items()}

    def get_state(self) -> dict[str, Any]:
        return {
            "counts": [self.updates, self.owed, self.scheduled],
            "loss": self.learner.loss,
            "gain": self.learner.gain,
            "lr": {"setting": describe(self.lr), "state": getattr(self.lr, "state", None)},
            "explorer": self.explorer.get_state(),
            "backend": self.learner.backend.get_state(),
            "replay": self.replay.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.updates, self.owed, self.scheduled = state["counts"]
        self.next_due = self.scheduled + 1
        self.learner.loss, self.learner.gain = state["loss"], state["gain"]
        if isinstance(self.lr, Plateau) and state["lr"]["setting"] == describe(self.lr):
            self.lr.state = state["lr"]["state"]
        self.explorer.set_state(state["explorer"])
        self.learner.backend.set_state(state["backend"])
        self.replay.set_state(state["replay"])


@lean_kernel
def _mark_strays(actions: Array, greedy: Array, events: Array) -> None:
    for lane in range(len(events)):
        if events[lane] & STEPPED and actions[lane] != greedy[lane]:
            events[lane] |= OFF_POLICY
