"""One run: an agent trained from a config, with its folder, evaluations and checkpoints."""

import functools
import logging
import math
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dqnkit import report
from dqnkit.agents import saving
from dqnkit.agents.agent import Agent, PathLike
from dqnkit.agents.dqn import DQN
from dqnkit.agents.loading import load
from dqnkit.errors import DivergenceError, FileError, FileInUse, SettingError
from dqnkit.experiments.baselines import record_baselines
from dqnkit.experiments.config import Config
from dqnkit.experiments.estimates import as_evaluation
from dqnkit.kernels import derived_seed, working_time
from dqnkit.learning.scoreboard import WINDOW, Progress
from dqnkit.processes.signals import HeldSignals
from dqnkit.settings import yaml_io
from dqnkit.settings.describe import describe
from dqnkit.storage import files
from dqnkit.storage.atomic import move, newest
from dqnkit.storage.run_folder import (
    BASELINES,
    BEST,
    CHECKPOINT,
    REPORT,
    TABLES,
    RunFolder,
    default_folder,
    holds_run,
    require_disk,
)
from dqnkit.storage.tables import INFO, Row
from dqnkit.training.games.evaluation import GameEvaluation

log = logging.getLogger("dqnkit")
YIELD_SECONDS = 0.2
CHECKPOINT_SECONDS = 30.0
CHECKPOINT_SHARE = 0.05  # of the run's time, at most


@dataclass
class RunState:
    """Where a run's own records stand. Saved with each checkpoint."""

    seconds: float = 0.0
    evaluated: int = 0  # the step of the last evaluation
    score: float | None = None  # and its mean
    rating: float | None = None  # and in a game, its rating
    logged: int = 0
    logged_seconds: float = 0.0
    logged_actions: list[int] = field(default_factory=list)


class Run:
    """Iterating trains. It yields itself after each evaluation, and a few times a second.

    However the iteration ends, the folder is left with a checkpoint that it can resume from.
    """

    agent: Agent

    def __init__(
        self,
        config: Config,
        out: PathLike | None = None,
        resume: bool = False,
        trust_code: bool = False,
    ) -> None:
        self.config, self.train, self.resume = config, config.train, resume
        self.keywords = config.training_keywords(trust_code)
        self._keywords_for = functools.partial(config.budgeted_keywords, trust_code=trust_code)
        if out is None and resume and config.is_a_runs and holds_run(config.folder):
            out = config.folder
        self.folder = default_folder(config.name, resume) if out is None else Path(out)
        self.baselines = config.baseline_functions(trust_code)
        self.home = self.folder  # where the folder will lie, which its config's paths start from
        self.state = RunState()
        self._yield_at = 0.0
        self.best: float | None = None  # the best evaluation's mean
        self.reason: str | None = None  # the limit that ended the run

    @property
    def seconds(self) -> float:
        return working_time() - self._began

    def __iter__(self) -> Generator["Run", None, None]:
        folder = RunFolder(self.folder, self.resume, self.train.tensorboard)
        with HeldSignals() as self._held, ExitStack() as stack:
            self._files = stack.enter_context(folder)
            with self._held.interruptible():
                self._open(stack)
            if self._held.caught:
                return
            try:
                yield from self._train()
            except (DivergenceError, FileError):  # the last checkpoint is the better one to keep
                with suppress(FileError):
                    self._files.flush()
                raise
            except BaseException:  # also Ctrl+C in a hung env, or an env that calls `exit`
                self._checkpoint()
                raise
            self._checkpoint()
            if self._held.caught:
                log.warning("stopped at step %d; --resume goes on from there", self.agent.steps)
            else:
                self._finish()

    def _open(self, stack: ExitStack) -> None:
        checkpoint = newest(self.folder / CHECKPOINT)
        if self.resume and checkpoint.exists():
            with files.SavedFile(checkpoint) as file:
                of_a_save = {"logged": file.tree["steps"]}  # which has no records so far
                self.state = RunState(**file.tree.get("run", of_a_save))
                before = file.read("settings")
                if self.keywords["seed"] is None:  # drawn once, when the run began
                    self.keywords["seed"] = before["seed"]
                if file.tree["kind"] != self.config.kind.kind:
                    raise SettingError(
                        f"agent.kind cannot change: it is {file.tree['kind']} in {checkpoint}"
                    )
            if "budget" in before:  # so that more steps move no schedule
                self.keywords |= self._keywords_for(before["budget"])
            self.agent = stack.enter_context(load(checkpoint, **self.keywords))
            log.info("resumed at step %d", self.agent.steps)
            for name, now in describe(self.agent.settings).items():
                if before.get(name, now) != now:  # perhaps an override that was not typed again
                    log.warning("%s was %s, and is now %s", name, before[name], now)
        elif self._files.has_results():
            raise FileError(f"{self.folder} has lost its {CHECKPOINT}, so it cannot be resumed")
        else:
            if self.resume:
                log.warning("%s has no checkpoint yet, so the run starts at step 0", self.folder)
            self.agent = stack.enter_context(self.config.kind(**self.keywords))
        self._check_stop_on()
        if self.agent.task_was_edited:
            self._set_old_scores_aside()
        if self.resume and (best := newest(self.folder / BEST)).exists():
            with files.SavedFile(best) as file:
                self.best = file.tree["score"]
        require_disk(self.folder, saving.checkpoint_bytes(self.agent, self.train.steps))
        text = yaml_io.dump(self.config.data(self.agent.settings, self.home))
        yaml_io.parse(text, "the config")  # past the limits, no report could read it back
        self._files.write_config(text)
        last_steps = (self.agent.steps, self.state.logged, self.state.evaluated)
        self._files.open_tables(dict(zip(TABLES, last_steps, strict=True)))
        self._began = working_time() - self.state.seconds
        self._checkpoint_at = self.state.seconds + self._checkpoint_period(0)
        if not checkpoint.exists():
            self._checkpoint()

    def _check_stop_on(self) -> None:
        train, is_game = self.train, bool(self.agent.envs and self.agent.envs.is_game)
        if train.stop_on == "rating" and not is_game:
            raise SettingError("train.stop_on: only self-play on a PettingZoo game has a rating")
        by_training = train.stop_on == "training" or not train.eval_every
        if is_game and train.stop_at is not None and by_training:
            raise SettingError(
                "train.stop_at: a self-play return says nothing, so a game needs eval_every, and "
                "stop_on must be evaluation or rating"
            )

    def _set_old_scores_aside(self) -> None:
        """They were earned on another task."""
        self.state.score = None
        (self.folder / BASELINES).unlink(missing_ok=True)
        best = self.folder / BEST
        for file in filter(Path.exists, dict.fromkeys([best, newest(best)])):
            move(file, best.with_stem(f"{best.stem}-until-step-{self.agent.steps}"))

    def _train(self) -> Iterator["Run"]:
        train, state, agent = self.train, self.state, self.agent
        log_every = train.log_every or max(train.steps // 200, 1)
        while not self._held.caught:
            self.reason = self._limit_reached()
            log_at = _next_multiple(state.logged, log_every)
            evaluate_at = _next_multiple(state.evaluated, train.eval_every)
            if self.reason:  # close the records at this very step
                log_at = state.logged + 1
                # With evaluations turned off since, an old best policy would stand unchallenged.
                if train.eval_every or self.best is not None:
                    evaluate_at = state.evaluated + 1
            if agent.steps >= log_at:
                self._log()
            elif agent.steps >= evaluate_at:
                self._evaluate()
                self._files.flush()
                yield self
            elif self.reason:
                return
            else:
                if self.seconds >= self._checkpoint_at:  # after this step's rows, never before
                    with self._unless_in_use():
                        self._checkpoint()
                yield from self._advance(int(min(log_at, evaluate_at, train.steps)))

    def _advance(self, until: int) -> Iterator["Run"]:
        for progress in self.agent.train_until(until):
            now = self.seconds
            self._files.append("episodes", _episode_rows(progress, now))
            if now >= self._yield_at:
                self._yield_at = now + YIELD_SECONDS
                self._files.flush()
                yield self
            if self._held.caught or now >= self._checkpoint_at or self._limit_reached():
                return

    def _limit_reached(self) -> str | None:
        train, board = self.train, self.agent.scoreboard
        if train.stop_at is not None:
            score = self.state.rating if train.stop_on == "rating" else self.state.score
            if train.stop_on == "training" or not train.eval_every:
                score = board.mean_return if board.whole_episodes >= WINDOW else None
            if score is not None and score >= train.stop_at:
                return "stop_at"
        if board.steps >= train.steps:
            return "steps"
        if train.episodes and board.episodes >= train.episodes:
            return "episodes"
        return "seconds" if train.seconds and self.seconds >= train.seconds else None

    def _log(self) -> None:
        state, board, now = self.state, self.agent.scoreboard, self.seconds
        progress = self.agent.progress()
        played = board.action_counts - np.array(state.logged_actions or 0)
        shares = played / played.sum() if played.any() else ()  # a dataset's agent plays nothing
        took = now - state.logged_seconds
        row: Row = {
            "step": board.steps,
            "seconds": round(now, 3),
            "episodes": board.episodes,
            "updates": progress.updates,
            "steps_per_second": round((board.steps - state.logged) / took, 1) if took else math.nan,
            "mean_return": board.mean_return,
            "action_shares": " ".join(f"{share:.3f}" for share in shares),
            **{name: getattr(progress, name) for name in ("loss", "q", "epsilon", "lr")},
            **_info_cells(progress.info),
        }
        self._files.record("metrics", row)
        state.logged, state.logged_seconds = board.steps, now
        state.logged_actions = board.action_counts.tolist()

    def _evaluate(self) -> None:
        agent = self.agent
        seed = derived_seed(agent.settings["seed"], "selection", agent.steps)
        notes: list[str] = []
        with self._held.interruptible():
            if isinstance(agent, DQN) and agent.envs is None:
                result = as_evaluation(estimate := agent.estimate())
                notes.append(str(estimate))
            else:
                result = agent.evaluate(self.train.eval_episodes, seed=seed, warn=False)
        if self._held.caught:
            return
        self.state.evaluated, self.state.score = agent.steps, result.mean
        if isinstance(result, GameEvaluation):
            self.state.rating, notes = result.rating, result.summary()
        if is_best := self.best is None or result.mean >= self.best:
            with self._unless_in_use():
                tree = saving.policy_tree(agent) | {"score": result.mean}
                files.write(self.folder / BEST, tree, spare=True)
                self.best = result.mean
        row = {"step": agent.steps, "seconds": round(self.seconds, 3)}
        row |= {name: getattr(result, name) for name in TABLES["evaluations"][2:]}
        self._files.record("evaluations", row | _info_cells(result.info))
        notes += ["best so far"] * is_best + result.warnings
        log.info(
            "step %s: evaluation %g%s",
            f"{agent.steps:,}",
            result.mean,
            "".join(f"; {n}" for n in notes),
        )

    def _checkpoint(self) -> None:
        self.state.seconds = began = self.seconds
        self._files.flush(to_disk=True)
        tree = saving.checkpoint(self.agent) | {"run": asdict(self.state)}
        try:
            files.write(self.folder / CHECKPOINT, tree, spare=True)
        finally:
            self._checkpoint_at = self.seconds + self._checkpoint_period(self.seconds - began)

    @staticmethod
    @contextmanager
    def _unless_in_use() -> Iterator[None]:
        """For a file that can wait until the next time."""
        try:
            yield
        except FileInUse as error:
            log.warning("%s", error)

    def _checkpoint_period(self, last_took: float) -> float:
        asked = self.train.checkpoint_seconds
        return max(CHECKPOINT_SECONDS, last_took / CHECKPOINT_SHARE) if asked is None else asked

    def _finish(self) -> None:
        with self._held.interruptible(), self._unless_in_use():
            if self.train.eval_every or self.baselines:
                record_baselines(self.agent, self.folder, self.train.eval_episodes, self.baselines)
            if self.train.report:
                report.write(self.folder, self.folder / REPORT)


def run(
    config: PathLike | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    *,
    resume: bool = False,
    trust_code: bool = False,
) -> Run:
    """Train from a shipped config's name, a path or a mapping, with dotted `overrides`.

    The result has the `folder`, the `agent`, the `best` evaluation and the `reason` it stopped.
    """
    result = Run(Config.read(config, overrides), out, resume, trust_code)
    for _ in result:
        pass
    return result


def _episode_rows(progress: Progress, seconds: float) -> Iterator[Row]:
    stamp = f"{seconds:.3f}"
    for (step, score, length, whole), info in zip(
        progress.finished.tolist(), progress.infos, strict=True
    ):
        row = {
            "step": step,
            "return": score,
            "length": length,
            "seconds": stamp,
            "whole": int(whole),
        }
        yield row | _info_cells(info) if info else row


def _info_cells(info: Mapping[str, float]) -> dict[str, float]:
    return {INFO + name: number for name, number in info.items()}


def _next_multiple(after: int, period: int | None) -> float:
    return (after // period + 1) * period if period else math.inf
