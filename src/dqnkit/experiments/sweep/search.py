"""Optuna chooses the trials, and stops those that fall behind. The ledger is its only memory."""

import math
import threading
from typing import Any

from dqnkit.errors import require
from dqnkit.experiments.sweep.ledger import DONE, PRUNED, Ledger, Trial
from dqnkit.experiments.sweep.space import Range, Space
from dqnkit.report import groups
from dqnkit.settings.describe import describe

UNPRUNED_TRIALS = 5  # must finish before any is pruned
UNPRUNED_SHARE = 0.25  # of a run's steps


class Search:
    """A trial is pruned if its first seed's best evaluation is below the median at that step."""

    def __init__(self, space: Space, ledger: Ledger, steps: int, prune: bool) -> None:
        self._optuna = optuna = require("optuna", "optuna")
        self.space, self.ledger, self.prune = space, ledger, prune
        self._distributions = {key: self._distribution(axis) for key, axis in space.axes.items()}
        self._open: dict[int, Any] = {}  # Optuna's trials, by our numbers
        self._lock = threading.Lock()
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(
                seed=ledger.seeds[0] + len(ledger.trials), constant_liar=True
            ),
            pruner=optuna.pruners.MedianPruner(UNPRUNED_TRIALS, int(UNPRUNED_SHARE * steps)),
        )
        optuna.logging.set_verbosity(verbosity)
        for trial in ledger.trials:
            self._study.enqueue_trial(trial.point)
            self._open[trial.number] = self._study.ask(self._distributions)
            if not ledger.seeds_left(trial):
                self.tell(trial)

    def ask(self) -> Trial:
        with self._lock:
            asked = self._study.ask(self._distributions)
            trial = self.ledger.add(asked.params, describe(self.space.values(asked.params)))
            self._open[trial.number] = asked
        self.ledger.save()
        return trial

    def is_hopeless(self, trial: Trial, step: int, score: float) -> bool:
        """Hear of an evaluation of the trial's first seed."""
        with self._lock:
            self._note(trial, step, score)
            return self.prune and self._open[trial.number].should_prune()

    def tell(self, trial: Trial) -> None:
        """The trial is over."""
        state, runs = self.ledger.state(trial), self.ledger.records(trial)
        score = float(groups.score(runs, self.ledger.metric).middle)
        states = self._optuna.trial.TrialState
        with self._lock:
            for run in runs[:1]:
                for step, mean in zip(
                    run.evaluations["step"], run.evaluations["mean"], strict=True
                ):
                    self._note(trial, step, mean, run.settings["train.eval_every"])
            asked = self._open.pop(trial.number)
            if state == DONE and math.isfinite(score):
                self._study.tell(asked, score)
            else:
                self._study.tell(asked, state=states.PRUNED if state == PRUNED else states.FAIL)

    def _note(self, trial: Trial, step: int, score: float, period: int = 1) -> None:
        asked, step = self._open[trial.number], int(step - step % period)
        if step not in self._study.get_trials(deepcopy=False)[asked.number].intermediate_values:
            asked.report(score, step)

    def _distribution(self, axis: list[Any] | Range) -> Any:
        kinds = self._optuna.distributions
        if not isinstance(axis, Range):
            return kinds.CategoricalDistribution(range(len(axis)))
        kind = kinds.IntDistribution if axis.is_whole else kinds.FloatDistribution
        return kind(axis.low, axis.high, log=axis.log)
