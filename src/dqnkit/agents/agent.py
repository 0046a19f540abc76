"""The verbs that every agent has. `DQN` and `QLearning` add only their settings."""

import logging
import secrets
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, ClassVar, Self

from gymnasium import Space

from dqnkit.agents import saving
from dqnkit.agents.opponents import given_league, self_play
from dqnkit.agents.policy import Policy
from dqnkit.agents.saving import PathLike as PathLike
from dqnkit.agents.settings import DQNSettings, QLearningSettings
from dqnkit.agents.start import Start
from dqnkit.envs.manager import EnvManager
from dqnkit.envs.rewards import Reward
from dqnkit.errors import SettingError
from dqnkit.kernels import Array
from dqnkit.learning.scoreboard import Progress, Scoreboard
from dqnkit.settings.validation import Whole, build_steps, convert
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.pair import Spaces
from dqnkit.spaces.preprocess import MaxPool, Skip
from dqnkit.storage.datasets.dataset import Dataset
from dqnkit.training.ask_tell import AskTell
from dqnkit.training.evaluation import Evaluation
from dqnkit.training.evaluator import Evaluator
from dqnkit.training.games.evaluation import League
from dqnkit.training.loop import SEEDS, Loop

log = logging.getLogger("dqnkit")


class Agent:
    kind: ClassVar[str]
    settings_type: ClassVar[type[DQNSettings | QLearningSettings]]
    datasets: Mapping[str, Dataset] = MappingProxyType({})  # by the settings that gave them

    def __init__(self, settings: DQNSettings | QLearningSettings) -> None:
        if settings.seed is None:
            settings.seed = secrets.randbelow(SEEDS)
        start = None if settings.start_from is None else Start(self.kind, settings)
        self.envs = envs = None if isinstance(settings.env, Spaces) else EnvManager(settings)
        if envs:
            encoder, self.actions = envs.encoder, envs.actions
            if envs.is_game:
                settings.suit_a_game()
        else:
            encoder = settings.encoder(settings.env.observation_space, settings.preprocess)
            self.actions = Actions(settings.env.action_space, settings.buttons)
            if any(isinstance(step, Skip | MaxPool) for step in encoder.preprocess):
                raise SettingError("preprocess: skip needs an env; repeat the action in your loop")
        self.core = core = settings.core(encoder, self.actions, envs.n_envs if envs else 1)
        if start:
            core.start_from(start.weights_for(encoder, self.actions))

        reward = build_steps(settings.reward, Reward, "reward")
        resolved = envs.resolved() if envs else {"preprocess": encoder.preprocess, "reward": reward}
        self.settings: dict[str, Any] = settings.settings() | resolved | core.resolved
        self.policy = Policy(encoder, self.actions, core.q_function, self.settings)
        self.policy.envs = envs
        self._ask_tell = AskTell(core, reward)
        self._loop: Loop | None
        if envs and envs.is_game:
            self._loop, league = self_play(envs, core, settings.seed, settings)
        else:
            settings.require_no_game()
            self._loop, league = (
                settings.loop(envs, core, settings.seed) if envs else None,
                League(),
            )
        if start and envs:
            start.pass_statistics(envs)
        self._evaluator = Evaluator(
            encoder,
            self.actions,
            settings.gamma,
            settings.seed,
            envs,
            breaks_loops=settings.break_loops,
            league=league,
        )
        self.loaded_from: Path | None = None  # the checkpoint, which it may always replace
        self._budget = 0  # the step that the last `learn` aimed for; several envs may pass it
        log.info("%s", core.describe())
        for path in encoder.text_entries:
            log.warning(
                "the agent does not see the text in the observation's entry %s: turn it into "
                "numbers in preprocess, or leave it out there with {drop: %s}", list(path), path[0],
            )  # fmt: skip

    @property
    def scoreboard(self) -> Scoreboard:
        return self.core.scoreboard

    @property
    def steps(self) -> int:
        """Real transitions so far, over all envs."""
        return self.scoreboard.steps

    @property
    def episodes(self) -> int:
        return self.scoreboard.episodes

    @property
    def updates(self) -> int:
        return self.core.updates

    @property
    def observation_space(self) -> Space[Any]:
        return self.core.encoder.space

    @property
    def action_space(self) -> Space[Any]:
        return self.actions.space

    @property
    def task_was_edited(self) -> bool:
        """Whether the env's code or text arguments differ from those of the save it came from."""
        return bool(self.envs and self.envs.edits)

    def learn(self, steps: int) -> Self:
        """Train for `steps` more steps. `learn(a).learn(b)` equals `learn(a + b)`."""
        for _ in self._run(self._goal_after(steps), each_episode=False):
            pass
        if self.steps <= (warmup := self.settings.get("warmup", -1)):
            log.warning(
                "nothing is learned yet: steps (%d) has not passed warmup (%d)", self.steps, warmup
            )
        return self

    def train(self, steps: int) -> Iterator[Progress]:
        """As `learn`, but yields whenever episodes end. Stop, save or evaluate at any yield."""
        return self._run(self._goal_after(steps))

    def train_until(self, step: int) -> Iterator[Progress]:
        """As `train`, until the agent has made `step` steps in all."""
        return self._run(step)

    def ask(self, obs: Any, mask: Any = None, key: Hashable = 0) -> Any:
        """The action to try next in the episode named `key`. It explores, as `act` does not."""
        return self._ask_tell.ask(obs, mask, key)

    def tell(
        self,
        reward: float,
        next_obs: Any,
        terminated: bool,
        truncated: bool,
        mask: Any = None,
        key: Hashable = 0,
        info: Mapping[str, Any] | None = None,
    ) -> None:
        """Store what the asked action led to, and learn if that is due.

        `mask` belongs to `next_obs`. The numbers in an episode's last `info` reach `progress`.
        """
        self._ask_tell.tell(reward, next_obs, terminated, truncated, mask, key, info)
        self._budget += 1

    def abandon(self, key: Hashable = 0) -> None:
        """Drop the open episode named `key`, if any. Its steps so far stay in the replay."""
        self._ask_tell.abandon(key)

    def progress(self) -> Progress:
        """Where training stands now."""
        return self.core.progress()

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
        self,
        episodes: int = 10,
        *,
        env: Any = None,
        seed: int | None = None,
        max_steps: int | None = None,
        opponents: Any = None,
        warn: bool = True,
    ) -> Evaluation:
        """Play whole episodes greedily, on `env`, or else `eval_env`, or else copies of the env.

        In a game, that many are played against each of `opponents`, or else of `eval_opponents`.
        With `warn`, the result's warnings are also logged.
        """
        evaluator = self._evaluator
        if opponents is not None:
            evaluator = replace(evaluator, league=given_league(opponents, evaluator))
        result = evaluator(self.core.q_function.q_values, episodes, seed, max_steps, env)
        for warning in result.warnings if warn else ():
            log.warning("%s", warning)
        return result

    def baselines(
        self,
        episodes: int = 10,
        *,
        seed: int | None = None,
        max_steps: int | None = None,
        functions: Mapping[str, Callable[..., Any]] | None = None,
        built_in: bool = True,
    ) -> dict[str, Evaluation]:
        """What random play, each constant action and `functions` score on `evaluate`'s episodes.

        Without `built_in`, only the functions play.
        """
        return self._evaluator.baselines(episodes, seed, max_steps, functions, built_in)

    def set_attr(self, name: str, value: Any) -> None:
        """Set an attribute of every training env, or of its wrapper that has one. It is saved."""
        if self.envs is None:
            raise SettingError("this agent has no env: set the attribute on your own")
        self.envs.set_attr(name, value)

    def save(self, folder: PathLike) -> None:
        """Write all that is needed to go on, for `dq.load`. Replaces a save of this task."""
        saving.save(self, folder)

    def export(self, path: PathLike) -> None:
        """Write the policy alone: for `dq.load_policy`, or as ONNX if `path` ends in `.onnx`."""
        saving.export(self, path)

    def close(self) -> None:
        """Close the envs, and end their workers or actors."""
        try:
            if self._loop:
                self._loop.close()
        finally:
            if self.envs:
                self.envs.close()

    def get_weights(self) -> dict[str, Any]:
        """The online network's `state_dict` as arrays, or the table."""
        return self.core.q_function.get_weights()

    def large_arrays(self) -> dict[str, Any]:
        """The parts of `get_state` that a checkpoint can be read straight into."""
        return {"core": self.core.large_arrays()}

    def get_state(self) -> dict[str, Any]:
        """All that training needs to go on, but the weights."""
        return {
            "budget": self._budget,
            "core": self.core.get_state(),
            "loop": self._loop and self._loop.get_state(),
            "ask_tell": self._ask_tell.get_state(),
        }

    def set_state(self, weights: dict[str, Any], state: dict[str, Any]) -> None:
        self._budget = state["budget"]
        self.core.q_function.set_weights(weights)
        self.core.set_state(state["core"])
        self._ask_tell.set_state(state["ask_tell"])
        if self._loop and state["loop"]:
            self._loop.set_state(state["loop"])

    def _goal_after(self, steps: int) -> int:
        """It counts from the last goal, so that what several envs overshoot does not add up."""
        more: int = convert(steps, Whole, "steps")
        return min(self._budget, self.steps) + more

    def _run(self, until: int, each_episode: bool = True) -> Iterator[Progress]:
        if self._loop is None:
            raise SettingError("this agent has no env to play: train it with ask and tell")
        self._budget = until
        return self._loop.run(until, each_episode)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.policy.envs = self.envs  # a policy that is copied leaves them behind

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.core.describe()}, {self.steps:,} steps>"
