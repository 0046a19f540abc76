"""`check_env`: plays an env for whole episodes, and runs every check on what it gives."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from typing import Any

import gymnasium as gym

from dqnkit.envs.contract import NotAnEnv, old_api_faults
from dqnkit.envs.manager import source_of
from dqnkit.envs.source import EnvSource
from dqnkit.envs.turns import BrokenGame, Turns
from dqnkit.errors import DqnkitError, SettingError
from dqnkit.settings.validation import Count, Whole, convert, suggest
from dqnkit.testing.compare import difference, snapshot
from dqnkit.testing.contract import StepChecker, gymnasium_problem
from dqnkit.testing.episodes import MAX_STEPS, Episode, NotAStep, Step, run
from dqnkit.testing.faults import CHECKS, EnvFaults, Fault, crash, moment
from dqnkit.testing.games import Payments
from dqnkit.testing.replays import Replays

HELD_ACTIONS, HELD_STEPS = 8, 500  # holding one action down reaches edges that random play misses


def check_env(
    env: Any,
    *,
    episodes: int = 50,
    max_steps: int = MAX_STEPS,
    seed: int = 0,
    skip: Collection[str] = (),
    vector: Callable[[int], Any] | None = None,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
    buttons: Sequence[Sequence[Any]] | None = None,
    preprocess: Sequence[Any] = (),
) -> None:
    """Raise `EnvFaults`, an AssertionError, with each fault of `env`, its fix and its actions.

    `env` is an id, a class, a factory or an instance, and the last four keywords are the agent's.
    In a PettingZoo game, a step is one seat's turn.
    Up to `episodes` random episodes are played, fewer once they add up to `max_steps`; one that
    lasts that long is a fault. `skip` names checks to leave out. `vector(num_envs)` makes a vector
    env that must agree with `env`; a registered one is found without it.
    """
    episodes = convert(episodes, Count, "episodes")
    max_steps = convert(max_steps, Count, "max_steps")
    seed = convert(seed, Whole, "seed")
    skip = [skip] if isinstance(skip, str) else skip
    for name in skip:
        if name not in CHECKS:
            raise SettingError(f"skip: {name!r} is not a check; {suggest(name, CHECKS)}")
    source = source_of(
        {"env": env, "env_kwargs": env_kwargs, "wrappers": wrappers, "preprocess": preprocess}
    )

    found: dict[tuple[str, str], Fault] = {}
    for fault in _faults(source, buttons, episodes, max_steps, seed, skip, vector):
        found.setdefault((fault.check, "" if fault.episodes else fault.problem), fault)
    if faults := [fault for fault in found.values() if fault.check not in skip]:
        raise EnvFaults(faults)


def _faults(
    source: EnvSource,
    buttons: Any,
    episodes: int,
    max_steps: int,
    seed: int,
    skip: Collection[str],
    vector: Callable[[int], Any] | None,
) -> Iterator[Fault]:
    try:
        env = source.make()
    except NotAnEnv as error:
        yield Fault("api", str(error))
        return
    except BrokenGame as error:
        yield Fault("turns", str(error))
        return
    if isinstance(env, gym.vector.VectorEnv):
        raise SettingError("check_env takes one env; pass its vector env as vector=")
    with closing(env):
        if old_api := old_api_faults(env):
            yield from (Fault("api", problem) for problem in old_api)
            return
        try:
            checker = StepChecker(env, source.preprocess, buttons)
        except DqnkitError as error:
            yield Fault("spaces", str(error))
            return
        if not isinstance(env, Turns) and (
            problem := gymnasium_problem(env, checker.actions, seed)
        ):
            yield Fault("gymnasium", problem)

    with closing(source.make()) as env:
        survey = _Survey(env, checker)
        yield from survey.play_at_random(episodes, max_steps, seed)
        played, is_whole = survey.played.copy(), survey.is_whole
        if is_whole and played[0].steps[0].mask is None:
            yield from survey.hold_actions(min(HELD_STEPS, max_steps), seed)
    if is_whole and not (env.spec and env.spec.nondeterministic):
        yield from Replays(source, played).faults(skip, vector)


class _Survey:
    """Plays episodes on one env, checking each step as it comes."""

    def __init__(self, env: gym.Env[Any, Any], checker: StepChecker) -> None:
        self.env, self.checker = env, checker
        self.checks = [checker.problems] + (
            [Payments(env).problems] if isinstance(env, Turns) else []
        )
        self.played: list[Episode] = []
        self.is_whole = True  # no episode had to be given up

    def play_at_random(self, episodes: int, max_steps: int, seed: int) -> Iterator[Fault]:
        """Seeded episodes, and last an unseeded one, as training plays."""
        actions, steps = self.checker.actions, 0
        for index in range(episodes):
            is_last = index > 0 and (index == episodes - 1 or (index > 1 and steps >= max_steps))
            episode = Episode(None if is_last else seed + index, is_random=not actions.buttons)
            yield from self._play(episode, actions, max_steps)
            if self.is_whole and not episode.steps[-1].is_last:
                yield self._fault("endless", f"An episode is not over after {max_steps:,} steps.")
            if is_last or not self.is_whole:
                return
            steps += len(episode.actions)

    def hold_actions(self, steps: int, seed: int) -> Iterator[Fault]:
        for action in self.checker.actions.choices[:HELD_ACTIONS]:
            yield from self._play(Episode(seed), [action] * steps)

    def _play(self, episode: Episode, actions: Any, max_steps: int = 0) -> Iterator[Fault]:
        self.played.append(episode)
        previous: Step | None = None
        try:
            for step in run(self.env, episode, actions, max_steps):
                problems = [found for check in self.checks for found in check(step, previous)]
                if previous and difference(snapshot(previous).obs, episode.steps[-1].obs, "obs"):
                    problems.append(("reuse", "the observation before it changed in place"))
                for check, problem in problems:
                    yield self._fault(check, f"{moment(len(episode.actions))}, {problem}.")
                if any(check in ("flags", "mask") for check, _ in problems):
                    self.is_whole = False
                    return
                episode.steps.append(snapshot(step))
                previous = step
        except (NotAStep, BrokenGame) as error:
            self.is_whole = False
            yield self._fault(
                "api" if isinstance(error, NotAStep) else "turns",
                f"{moment(len(episode.actions))}, {error}.",
            )
        except Exception as error:
            self.is_whole = False
            yield self._fault("crash", f"{moment(len(episode.actions))}, {crash(error)}")

    def _fault(self, check: str, problem: str) -> Fault:
        """An unseeded episode comes after the one before it, which then belongs to its recipe."""
        *earlier, episode = self.played
        before = earlier[-1:] if episode.seed is None else []
        return Fault(check, problem, [*before, episode.until(len(episode.actions))])
