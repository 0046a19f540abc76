"""Checks that play recorded episodes again in another way, and expect the same answers."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import iterate

from dqnkit.envs.lifecycle import state as env_state
from dqnkit.envs.masks import MaskReader, VectorMaskReader
from dqnkit.envs.source import EnvSource
from dqnkit.errors import FileError, SettingError
from dqnkit.storage import files
from dqnkit.testing.compare import snapshot, step_difference
from dqnkit.testing.episodes import Episode, Step, run
from dqnkit.testing.faults import Fault, crash, moment

FEW = 5  # episodes are played again by the checks that need a new env for each
RENDERED_STEPS = 20
VECTOR_SIZE = 3
VECTOR_TOLERANCE = 1e-4  # batched arithmetic may round differently

Finding = tuple[str, list[Episode]] | None  # the problem, and the episodes that lead to it


class Replays:
    """`played` are whole episodes of one new env, with rising seeds; the last may be unseeded."""

    def __init__(self, source: EnvSource, played: list[Episode]) -> None:
        self.source, self.played = source, played
        self.seeded = [episode for episode in played if episode.seed is not None]
        self._open = ExitStack()  # the envs of the check that is running

    def faults(self, skip: Collection[str], vector: Callable[[int], Any] | None) -> Iterator[Fault]:
        checks = {
            "seeding": self._seeding,
            "leak": self._leak,
            "shared-state": self._shared_state,
            "state": self._state,
            "vector": lambda: self._vector(vector or self._registered_vector()),
            "render": self._render,
        }
        for name, check in checks.items():
            if name in skip and name not in ("seeding", "leak"):
                continue
            try:
                with self._open:
                    finding = check()
            except FileError as error:
                finding = f"The state cannot be written to a file: {error}.", []
            except Exception as error:
                finding = f"In this check, {crash(error)}", []
            if finding:
                yield Fault(name, *finding)
                if name in ("seeding", "leak"):  # every later check would fail for this reason
                    return

    def _new_env(self, **kwargs: Any) -> gym.Env[Any, Any]:
        return self._open.enter_context(closing(self.source.make(**kwargs)))

    def _seeding(self) -> Finding:
        env = self._new_env()
        for index, episode in enumerate(self.played):
            if found := _compare(_again(env, episode), episode):
                step, text = found
                before = self.played[index - 1 : index] if episode.seed is None else []
                return f"{text} as in a run with the same seed.", [*before, episode.until(step)]
        return None

    def _leak(self) -> Finding:
        for index in sorted({*range(1, len(self.seeded))[:FEW], len(self.seeded) - 1} - {0}):
            episode = self.seeded[index]
            with closing(self.source.make()) as env:
                if found := _compare(_again(env, episode), episode):
                    step, text = found
                    problem = f"{text} as after other episodes with the same env."
                    return problem, [*self.played[:index], episode.until(step)]
        return None

    def _shared_state(self) -> Finding:
        env, other, episode = self._new_env(), self._new_env(), self.played[0]
        noise = (
            step for each in itertools.cycle(self.seeded[::-1]) for step in _again(other, each)
        )
        steps = (step for step, _ in zip(_again(env, episode), noise, strict=False))
        if found := _compare(steps, episode):
            step, text = found
            return f"{text} as when no second env plays beside it.", [episode.until(step)]
        return None

    def _state(self) -> Finding:
        """Saves halfway through an episode. A second env must finish it, and start the next."""
        env = self._new_env()
        if not env_state.can_save(env):
            return None
        other = self._new_env()
        for episode in self.seeded[:FEW]:
            half = len(episode.actions) // 2
            rest = episode.actions[half:]
            list(_again(env, episode.until(half)))
            state = env_state.get_state(env)
            expected = list(_go_on(env, rest))
            other.reset(seed=len(self.played) + (episode.seed or 0))
            env_state.set_state(other, _through_a_file(state))
            for index, step in enumerate(_go_on(other, rest)):
                if text := step_difference(step, expected[index]):
                    when = moment(half + index + 1) if index < len(rest) else "At the next reset"
                    problem = f"{when}, {text} as in the env whose state was saved at step {half}."
                    return problem, [episode]
        return None

    def _registered_vector(self) -> Callable[[int], Any] | None:
        spec = self._new_env().spec
        if spec is None or spec.vector_entry_point is None or spec.additional_wrappers:
            return None
        with closing(gym.make_vec(spec, 1)) as envs:  # some, such as ALE's, are another task
            same_task = envs.single_observation_space == self._new_env().observation_space
        return (lambda size: gym.make_vec(spec, size)) if same_task else None

    def _vector(self, make: Callable[[int], Any] | None) -> Finding:
        if make is None:
            return None
        batches = [[episode] for episode in self.seeded[:FEW]] + [self.seeded[:VECTOR_SIZE]]
        for batch in batches:
            with closing(make(len(batch))) as envs:
                played = _side_by_side(envs, batch)
            found = [_compare(*pair, VECTOR_TOLERANCE) for pair in zip(played, batch, strict=True)]
            if len(batch) > 1 and any(each and each[0] == 0 for each in found):
                return None  # it shares one generator, so only a batch of one can be compared
            for row, (episode, each) in enumerate(zip(batch, found, strict=True)):
                if each:
                    problem = f"In env {row} of {len(batch)}: {each[1]} as in the single env."
                    return problem, [episode.until(each[0])]
        return None

    def _render(self) -> Finding:
        with closing(self.source.make()) as env:
            if "rgb_array" not in env.metadata.get("render_modes", ()):
                return None
        episode, steps, shapes = self.played[0].until(RENDERED_STEPS), [], []
        # A factory may take no render_mode, and a library to draw with may be missing.
        with suppress(SettingError, ImportError, gym.error.DependencyNotInstalled):
            env = self._new_env(render_mode="rgb_array")
            if self.source.is_instance and env.render_mode != "rgb_array":
                return None
            for index, step in enumerate(_again(env, episode)):
                steps.append(step)
                frame: Any = env.render()
                shapes.append(getattr(frame, "shape", ()))
                if text := _frame_problem(frame, shapes[0]):
                    return f"{moment(index)}, render returns {text}.", [episode.until(index)]
        if found := _compare(steps, episode):
            index, text = found
            return f"{text} as when nothing is rendered.", [episode.until(index)]
        return None


def _frame_problem(frame: Any, first_shape: tuple[int, ...]) -> str | None:
    if not isinstance(frame, np.ndarray):
        return f"{frame!r:.80}"
    if frame.dtype != np.uint8 or frame.shape[2:] != (3,):
        return f"a {frame.dtype} array of shape {frame.shape}"
    return None if frame.shape == first_shape else f"shape {frame.shape}, after {first_shape}"


def _again(env: gym.Env[Any, Any], episode: Episode) -> Iterator[Step]:
    return map(snapshot, run(env, Episode(episode.seed), episode.actions))


def _compare(
    steps: Iterable[Step], episode: Episode, tolerance: float = 0.0
) -> tuple[int, str] | None:
    """The first step that is not the recorded one, and how it differs."""
    for index, (step, expected) in enumerate(zip(steps, episode.steps, strict=False)):
        if text := step_difference(step, expected, tolerance):
            return index, f"{moment(index)}, {text}"
    return None


def _go_on(env: gym.Env[Any, Any], actions: list[Any]) -> Iterator[Step]:
    for action in actions:
        yield snapshot(Step(*env.step(action)).with_mask(MaskReader(env)))
    yield from _again(env, Episode(None))


def _through_a_file(state: Any) -> Any:
    with TemporaryDirectory() as folder:
        path = Path(folder, "state.safetensors")
        files.write(path, {"state": env_state.packed(state)})
        with files.SavedFile(path) as saved:
            return env_state.unpacked(saved.read("state"))


def _side_by_side(envs: Any, batch: list[Episode]) -> list[list[Step]]:
    """Each episode's actions in one env of `envs`, until the shortest is over."""
    obs, info = envs.reset(seed=batch[0].seed)
    read_masks = VectorMaskReader(envs)
    steps = [_split(envs, read_masks, obs, *np.zeros((3, len(batch))), info)]
    for actions in zip(*(episode.actions for episode in batch), strict=False):
        steps.append(_split(envs, read_masks, *envs.step(np.array(actions))))
    return [list(episode) for episode in zip(*steps, strict=True)]


def _split(envs: Any, read_masks: VectorMaskReader, obs: Any, *outcome: Any) -> list[Step]:
    *columns, info = outcome
    masks = read_masks(obs, info, np.logical_or(*columns[1:]))
    steps = []
    for row, values in enumerate(zip(iterate(envs.observation_space, obs), *columns, strict=True)):
        step, mask = Step._make([*values, info]), None if masks is None else masks[row]
        if step.is_last and "final_obs" in info:  # this kind of vector env has already reset
            step = step._replace(obs=info["final_obs"][row])
        steps.append(snapshot(step._replace(info={"action_mask": mask})))
    return steps
