"""The verbs that every agent has. `DQN` and `QLearning` add only their settings."""

import logging
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

from dqnkit.agents.policy import Policy
from dqnkit.envs.task import Task
from dqnkit.errors import FileError
from dqnkit.kernels import Array
from dqnkit.settings.validation import Whole, check, convert, describe
from dqnkit.spaces.actions import space_to_data
from dqnkit.storage import files, run_folder
from dqnkit.training.evaluation import Evaluation
from dqnkit.training.evaluator import Evaluator
from dqnkit.training.loop import Loop, Progress

log = logging.getLogger("dqnkit")
PathLike = str | os.PathLike[str]


class Agent:
    kind: ClassVar[str]
    method_type: ClassVar[Any]  # how it learns
    values_type: ClassVar[Any]  # the part of that which a policy needs
    one_hot: ClassVar[bool]

    def _assemble(self, arguments: dict[str, Any]) -> None:
        """Build the agent from its constructor's `locals()`."""
        settings = check(
            self.kinds()[self.kind], {k: v for k, v in arguments.items() if k != "self"}
        )
        self.check_together(settings)
        if settings["seed"] is None:
            settings["seed"] = secrets.randbits(31)
        self.task = task = Task(settings, self.one_hot)
        self.settings = settings | task.resolved()
        self.method = self.method_type(task.encoder, task.actions, settings, task.n_envs)
        self.settings |= self.method.resolved
        self.loop = Loop(task.training_pool(), task.encoder, self.method, settings["seed"])
        self.policy = Policy(task.encoder, task.actions, self.method, self.settings)
        self.evaluator = Evaluator(task, settings["gamma"], settings["seed"])
        self.budget = 0
        log.info("%s", self.method.describe())

    @classmethod
    def kinds(cls) -> dict[str, type["Agent"]]:
        return {child.kind: child for child in Agent.__subclasses__()}

    @classmethod
    def check_together(cls, settings: dict[str, Any]) -> None:
        """Refuse settings that are each valid but have no meaning together."""

    @property
    def steps(self) -> int:
        """Real transitions so far, over all envs."""
        return self.loop.board.steps

    @property
    def episodes(self) -> int:
        return self.loop.board.episodes

    @property
    def updates(self) -> int:
        return self.method.updates

    @property
    def observation_space(self) -> Any:
        return self.task.encoder.space

    @property
    def action_space(self) -> Any:
        return self.task.actions.space

    def learn(self, steps: int) -> Self:
        """Train for `steps` more steps. `learn(a).learn(b)` equals `learn(a + b)`."""
        for _ in self.train(steps):
            pass
        if self.steps <= (warmup := self.settings.get("warmup", -1)):
            log.warning(
                "nothing is learned yet: steps (%d) has not passed warmup (%d)", self.steps, warmup
            )
        return self

    def train(self, steps: int) -> Iterator[Progress]:
        """As `learn`, but yields whenever episodes end. Stop, save or evaluate at any yield."""
        self.budget = min(self.budget, self.steps) + convert(steps, Whole, "steps")
        return self.loop.run(self.budget)

    def act(self, obs: Any, mask: Any = None) -> Any:
        """The greedy action for a raw observation, or an array of them for a batch."""
        return self.policy.act(obs, mask)

    def q_values(self, obs: Any) -> Array:
        """One value for each action, for a raw observation or a batch."""
        return self.policy.q_values(obs)

    def reset(self) -> None:
        """Clear the frames that `act` and `q_values` have kept."""
        self.policy.reset()

    def evaluate(
        self, episodes: int = 10, *, seed: int | None = None, max_steps: int | None = None
    ) -> Evaluation:
        """Play whole episodes greedily, on envs of their own. Training is not affected."""
        result = self.evaluator(self.method.q_values, episodes, seed, max_steps)
        for warning in result.warnings:
            log.warning("%s", warning)
        return result

    def baselines(
        self, episodes: int = 10, *, seed: int | None = None, max_steps: int | None = None
    ) -> dict[str, Evaluation]:
        """What a random policy and each constant action score on `evaluate`'s episodes."""
        return self.evaluator.baselines(episodes, seed, max_steps)

    def save(self, folder: PathLike) -> None:
        """Write all that is needed to go on, for `dq.load`. Replaces an earlier save."""
        if run_folder.holds_run(Path(folder)):
            raise FileError(
                f"{folder} holds a run, whose checkpoint this would replace: save elsewhere"
            )
        with run_folder.locked(Path(folder)):
            files.write(Path(folder) / run_folder.CHECKPOINT, self.checkpoint())

    def export(self, path: PathLike) -> None:
        """Write the policy alone: for `dq.load_policy`, or as ONNX if `path` ends in `.onnx`."""
        if Path(path).suffix.lower() == ".onnx":
            from dqnkit.export.onnx_file import export_onnx

            export_onnx(self.policy, Path(path))
        else:
            files.write(Path(path), self.policy_tree())

    def close(self) -> None:
        """Close the envs, and end their workers."""
        self.evaluator.close()
        self.loop.pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.method.describe()}, {self.steps:,} steps>"

    def policy_tree(self) -> dict[str, Any]:
        actions = self.task.actions
        return {
            "kind": self.kind,
            "settings": describe(self.settings),
            "spaces": {
                "observation": space_to_data(self.task.encoder.space),
                "action": space_to_data(actions.space),
                "buttons": actions.buttons,
            },
            "steps": self.steps,
            "weights": self.method.get_weights(),
        }

    def checkpoint_bytes(self, steps: int) -> int:
        """About how large a checkpoint is by `steps`."""
        weights = sum(getattr(array, "nbytes", 0) for array in self.method.get_weights().values())
        rows = sum(array[: 2 * steps].nbytes for array in self.method.large_arrays().values())
        return 4 * weights + rows  # with a target and two moments; an episode adds a last row

    def checkpoint(self) -> dict[str, Any]:
        parts = {
            "budget": self.budget,
            "method": self.method.get_state(),
            "loop": self.loop.get_state(),
        }
        return self.policy_tree() | parts
