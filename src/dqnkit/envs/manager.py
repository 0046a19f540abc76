"""An agent's envs, with everything that the settings add to them. It hands out pools."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from gymnasium.vector import VectorEnv

from dqnkit.envs import atari
from dqnkit.envs.layers import innermost, single_spaces, time_limit
from dqnkit.envs.lifecycle import attributes
from dqnkit.envs.lifecycle.attributes import Numbers, Watch
from dqnkit.envs.lifecycle.fingerprint import Fingerprint
from dqnkit.envs.lifecycle.training_env import TrainingEnv
from dqnkit.envs.other_env import OtherEnv
from dqnkit.envs.pools.local import LocalTrainingPool
from dqnkit.envs.pools.pool import EpisodeOptions, Pool, TrainingPool
from dqnkit.envs.pools.vector import VectorPool, VectorTrainingPool
from dqnkit.envs.rewards import Clip, Reward
from dqnkit.envs.settings import EnvSettings
from dqnkit.envs.source import EnvSource
from dqnkit.envs.turns import Turns
from dqnkit.envs.wrappers import Wrapper
from dqnkit.errors import SettingError
from dqnkit.kernels import derived_seed
from dqnkit.settings.validation import build_steps
from dqnkit.spaces.actions import Actions
from dqnkit.spaces.preprocess import Preprocess

log = logging.getLogger("dqnkit")
MAX_BATCHED_EVALUATION = 1024
STEP_LISTS = {"wrappers": Wrapper, "preprocess": Preprocess, "reward": Reward}


def source_of(settings: dict[str, Any]) -> EnvSource:
    wrappers, preprocess = (
        build_steps(settings[name], STEP_LISTS[name], name) for name in ("wrappers", "preprocess")
    )
    return EnvSource(settings["env"], settings["env_kwargs"] or {}, wrappers, preprocess)


class EnvCall(NamedTuple):
    """A call of a `TrainingEnv`'s method that sets one attribute."""

    number: int  # later ones have higher numbers
    method: str
    args: tuple[Any, ...]


class EnvManager:
    def __init__(self, settings: EnvSettings) -> None:
        self.workers, self.eval_env = settings.workers, settings.eval_env
        self.source = source = source_of(settings.settings())
        self.reward = build_steps(settings.reward, Reward, "reward")
        self.options = EpisodeOptions(self.reward, settings.life_loss, settings.patience)
        env = self._make_first(settings)
        self.is_vector, self.is_atari = isinstance(env, VectorEnv), atari.is_atari(env)
        self.n_envs: int = env.num_envs if self.is_vector else settings.n_envs
        if self.is_vector and (self.workers or settings.n_envs not in (1, self.n_envs)):
            raise SettingError("a VectorEnv has its own size and workers: drop n_envs and workers")
        self.is_game = isinstance(env, Turns)
        if self.is_game:
            for name in filter(
                settings.settings().get, ("workers", "actors", "life_loss", "patience")
            ):
                raise SettingError(f"{name} does not combine with self-play on a PettingZoo game")
            self.options = EpisodeOptions()  # each seat shapes its own rewards
        observations, actions = single_spaces(env)
        self.actions = Actions(actions, settings.buttons, getattr(env.unwrapped, "buttons", ()))
        self.encoder = settings.encoder(observations, source.preprocess)
        self.time_limit = time_limit(env)
        # A user's reward step may keep state, which evaluation must not disturb.
        self.shapes_evaluation = all(isinstance(step, Reward) for step in self.reward)
        self.shapes_evaluation &= not (self.is_game and self.reward)
        steps = {"reward": self.reward, "preprocess": source.preprocess}
        self.fingerprint = Fingerprint.of(env, source.env, steps, self.eval_env)
        self.edits: list[str] = []  # how the task differs from the saved one that it goes on from
        self._statistics: Numbers = {}
        self._assigned: dict[str, Any] = {}
        self._calls: dict[object, EnvCall] = {}  # the latest for each attribute, oldest first
        self.has_copies = bool(self.workers) or (self.n_envs > 1 and not self.is_vector)
        self._first = [env]  # made to learn the spaces, and then used
        self._eval_env: OtherEnv | None = None
        self._games: VectorPool | None = None  # a built-in game's boards for evaluation
        self._watch: Watch | None = None

    def resolved(self) -> dict[str, Any]:
        """The settings that were given in short, or left to be chosen."""
        source = self.source
        return {"wrappers": source.wrappers, "preprocess": source.preprocess, "reward": self.reward}

    def start(self, seed: int) -> TrainingPool:
        """Make the envs for training."""
        self.pool = self._training_pool(self._first.pop(), derived_seed(seed, "copies"))
        self._start_watching()
        return self.pool

    def start_for_scoring(self, statistics: Numbers) -> None:
        """Make envs that only score a saved policy, whose wrappers had these `statistics`."""
        self.start(0).each("keep_for_scoring", statistics)

    def set_attr(self, name: str, value: Any) -> None:
        self.copy_changed_attributes()
        self.pool.each("set_attr", name, value)
        if self.workers and self.source.is_instance:
            attributes.set_attr(self.source.env, name, value)
        self._assigned[name] = value
        self._note_call(name, "set_attr", name, value)
        self.note_attributes()

    @property
    def calls(self) -> list[EnvCall]:
        """What brings an env that is played elsewhere up to date with the user's changes."""
        return list(self._calls.values())

    def note_attributes(self) -> None:
        """The user's code runs next, and may set attributes on the instance."""
        if self._watch:
            self._watch.note_attributes()

    def copy_changed_attributes(self) -> None:
        """Set on every env what the user has set on the instance since `note_attributes`."""
        if self._watch and (changes := self._watch.changes()):
            self.pool.has_episodes &= all(self.pool.each("follow", changes))
            for change in changes:
                self._note_call((change.layer, change.name), "follow", [change])
            self.note_attributes()

    def statistics(self) -> Numbers:
        """The running statistics of the first env's wrappers."""
        if not self.source.is_stock:
            with suppress(Exception):  # a vector env's processes have ended: the last ones stand
                self._statistics = self.pool.each("statistics")[0]
        return self._statistics

    def evaluation_options(self) -> EpisodeOptions:
        """Envs play whole games, and wait at the end of each."""
        reward = self.options.reward if self.shapes_evaluation else ()
        return EpisodeOptions(reward, self.options.life_loss, patience=None, autoreset=False)

    @contextmanager
    def evaluation(self, most: int, seed: int) -> Iterator[Pool]:
        """At `most` so many envs that stand for the training envs as they are now, just reset."""
        self.copy_changed_attributes()
        options = self.evaluation_options()
        if self._can_batch() and not self._assigned:
            size = min(most, MAX_BATCHED_EVALUATION)
            if self._games is None or self._games.env.num_envs != size:
                boards = self.source.make_batch(size)
                self._games = VectorPool(boards, self.encoder, self.actions, options)
            self._games.reset(seed)
            yield self._games
            return
        request = (min(most, self.n_envs), options, seed, self.statistics())
        with ExitStack() as stack:
            stack.callback(self.note_attributes)
            try:
                pool = stack.enter_context(self.pool.evaluation(*request))
                pool.reset(seed)
            except Exception:  # a copy may refuse a reset in the middle of an episode
                if not any(self.pool.each("skip_next_copy")):
                    raise
                pool = stack.enter_context(self.pool.evaluation(*request))
                pool.reset(seed)
            yield pool

    @contextmanager
    def other(self, env: Any) -> Iterator[OtherEnv | None]:
        """`env`, or else `eval_env`, with the agent's wrappers. None means the training env."""
        chosen = self.eval_env if env is None else env
        if chosen is None or self.source.is_this_instance(chosen):
            yield None
        elif env is None:
            self._eval_env = self._eval_env or self._other(chosen)
            yield self._eval_env
        else:
            with closing(self._other(env)) as other:
                yield other

    def get_state(self) -> dict[str, Any]:
        """All but the open episodes. An attribute that has changed does not define the task."""
        self.copy_changed_attributes()
        numbers = self.pool.each("numbers")
        changed = {
            f"{layer.removeprefix('0/')}.{name.lstrip('_')}"
            for each in numbers
            for layer, names in each.items()
            for name in names
        }
        changed |= {f"env.{name}" for name in self._assigned}
        return {
            "fingerprint": asdict(self.fingerprint.without(changed)),
            "assigned": self._assigned,
            "numbers": numbers,
            "statistics": self.statistics() if self.is_vector else {},  # of envs in its processes
        }

    def set_state(self, state: dict[str, Any]) -> None:
        """All but `numbers`, which the pool sets once it has gone back to the open episodes."""
        if state["fingerprint"]:
            self.edits = self.fingerprint.edits_since(Fingerprint(**state["fingerprint"]))
        if self.edits:
            log.warning(
                "since the save, there is a change in %s. The replay still holds what the env did "
                "before, and earlier scores no longer count.",
                " and in ".join(self.edits),
            )
        for name, value in (state["assigned"] or {}).items():
            self.set_attr(name, value)
        if state["statistics"]:
            self.pool.each("set_statistics", state["statistics"])

    def close(self) -> None:
        other, self._eval_env = self._eval_env, None
        if other:
            other.close()
        if self._first:
            self._first[0].close()
        else:
            self.statistics()  # for a later export
            self.pool.close()

    def __getstate__(self) -> dict[str, Any]:
        self.copy_changed_attributes()
        unshared = {"_eval_env": None, "_games": None, "_watch": None}
        return {"pool": self.pool} | vars(self) | unshared  # the pool copies the instance

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_watching()

    def _make_first(self, settings: EnvSettings) -> Any:
        source = self.source
        bare = source.make_bare(original=True)
        env = source.wrap(bare)
        if atari.is_vector(env.unwrapped):  # the pool does what it would have done to the scores
            clips, ends_at_lives = atari.replaced_in(env.unwrapped)
            reward = [Clip()] * clips + self.reward
            self.options = replace(
                self.options, reward=reward, life_loss=settings.life_loss or ends_at_lives
            )
        elif settings.preprocess is None and atari.is_atari(env):
            only_ours = all(isinstance(wrapper, Wrapper) for wrapper in source.wrappers)
            is_id = isinstance(source.env, str)
            owns_skip = is_id and only_ours and "frameskip" not in source.kwargs
            source.preprocess = atari.default_preprocess(env, owns_skip)
            env = source.wrap(bare) if owns_skip else env
        return env

    def _training_pool(self, first: Any, seed: int) -> TrainingPool:
        source, parts = self.source, (self.encoder, self.actions, self.options)
        if self.is_vector:
            return VectorTrainingPool(TrainingEnv(first, source), *parts)
        if not self.workers and not (self.n_envs > 1 and self._can_batch()):
            envs = [first] + [source.make_another(row, seed) for row in range(1, self.n_envs)]
            if any(innermost(env) is innermost(first) for env in envs[1:]):
                raise SettingError(
                    "env: the factory gave the same env twice; it must make a new one"
                )
            return LocalTrainingPool([TrainingEnv(env, source) for env in envs], *parts)
        if not source.is_instance:
            first.close()
        if self.workers:
            from dqnkit.envs.pools.workers import WorkerTrainingPool

            return WorkerTrainingPool(source, *parts, self.n_envs, self.workers, seed)
        return VectorTrainingPool(TrainingEnv(source.make_batch(self.n_envs), source), *parts)

    def _note_call(self, attribute: object, method: str, *args: Any) -> None:
        number = self.calls[-1].number + 1 if self._calls else 0
        self._calls.pop(attribute, None)
        self._calls[attribute] = EnvCall(number, method, args)

    def _start_watching(self) -> None:
        if self.source.is_instance and self.has_copies:
            self._watch = Watch(self.source.env)

    def _other(self, env: Any) -> OtherEnv:
        logs = [path for paths in self.pool.each("log_paths") for path in paths]
        return OtherEnv(EnvSource(env, {}, self.source.wrappers, self.source.preprocess), logs)

    def _can_batch(self) -> bool:
        plain_rewards = all(getattr(step, "takes_arrays", False) for step in self.reward)
        per_env = self.workers or self.options.life_loss or self.options.patience
        return self.source.can_batch() and plain_rewards and not per_env
