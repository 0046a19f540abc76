"""Hands a sweep's runs to workers. Each run is followed by one thread."""

import functools
import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from typing import Any

from dqnkit.agents.agent import PathLike
from dqnkit.errors import FileError, FileInUse, SettingError, require
from dqnkit.experiments.sweep.cluster import RayWorkers
from dqnkit.experiments.sweep.job import Job, RunFailed
from dqnkit.experiments.sweep.ledger import DONE, FAILED, LEDGER, PRUNED, Ledger, Trial
from dqnkit.experiments.sweep.plan import SweepPlan
from dqnkit.experiments.sweep.search import Search
from dqnkit.experiments.sweep.workers import POLL_SECONDS, LocalWorkers, Stopped, Workers
from dqnkit.report.groups import number
from dqnkit.report.records import Metric, Record
from dqnkit.settings.describe import describe
from dqnkit.settings.validation import Count, NonNegative, convert
from dqnkit.storage.atomic import write_text
from dqnkit.storage.run_folder import default_folder, locked

log = logging.getLogger("dqnkit")
ERROR = "error.txt"
LINE_SECONDS = 15.0  # between lines about runs in progress


def sweep(
    config: PathLike | Mapping[str, Any],
    space: Mapping[str, Any] | None = None,
    *,
    seeds: int | Iterable[int] = 1,
    trials: int | None = None,
    metric: Metric = "final",
    prune: bool = True,
    out: PathLike | None = None,
    resume: bool = False,
    jobs: int | None = None,
    cpus: int = 1,
    gpus: float = 0,
    ray: bool | str = False,
    trust_code: bool = False,
) -> Ledger:
    """Run each choice of settings with each seed, and rank the choices.

    Args:
        config: A shipped config's name, a path or a mapping.
        space: By dotted key, a list of choices, a range such as `"log:1e-4..1e-2"`, or one value.
        seeds: How many, counted from the config's own; or the seeds themselves.
        trials: Let Optuna choose this many points. Default: the whole grid.
        metric: A run's score: its `final` evaluation, its `best`, or their `average`.
        prune: In a search, stop trials that fall behind.
        out: The sweep's folder. Default: a new one in `runs/`.
        resume: Go on with the sweep in `out`, or else with this config's latest in `runs/`.
        jobs: Runs at once, at most. Default: as many as the cores and the memory take.
        cpus: Cores for each run.
        gpus: On Ray, the share of a GPU for each run.
        ray: True for a Ray on this machine, or a cluster's address.
        trust_code: Import the code that a run folder's config names.
    """
    trials, jobs = convert(trials, Count | None, "trials"), convert(jobs, Count | None, "jobs")
    cpus, gpus = convert(cpus, Count, "cpus"), convert(gpus, NonNegative, "gpus")
    plan = SweepPlan(config, space or {}, seeds, trials, trust_code)
    if trials:
        require("optuna", "optuna")
    folder = default_folder(f"{plan.base.name}-sweep", resume, LEDGER) if out is None else Path(out)
    ledger = Ledger(folder, plan.identity(), plan.seeds, convert(metric, Metric, "metric"))
    _require_usable(folder, resume)

    stop = threading.Event()
    address = ray if isinstance(ray, str) else None
    workers: Workers = RayWorkers(address, cpus, gpus, stop) if ray else LocalWorkers(cpus, stop)
    with closing(workers), locked(folder):
        if (folder / LEDGER).exists():
            ledger.load()
        driver = Driver(plan, ledger, workers, stop)
        driver.work(driver.search(trials, prune) if trials else driver.grid(), jobs)
        ledger.conclude()
    return ledger


class Driver:
    def __init__(
        self, plan: SweepPlan, ledger: Ledger, workers: Workers, stop: threading.Event
    ) -> None:
        self.plan, self.ledger, self.workers, self.stop = plan, ledger, workers, stop
        self._search: Search | None = None
        self._memory: dict[int, int] = {}  # by trial
        self._line_at = time.monotonic() + LINE_SECONDS

    def grid(self) -> list[Callable[[], Any]]:
        """A task for each run. Every trial gets its first seed before any gets its second."""
        ledger = self.ledger
        for point in self.plan.points[len(ledger.trials) :]:
            ledger.add(point, describe(self.plan.space.values(point)))
        return [
            functools.partial(self._run, trial, seed)
            for seed in ledger.seeds
            for trial in ledger.trials
            if seed in ledger.seeds_left(trial)
        ]

    def search(self, trials: int, prune: bool) -> list[Callable[[], Any]]:
        """A task for each trial. Its settings are chosen only when its turn comes."""
        ledger = self.ledger
        self._search = search = Search(
            self.plan.space, ledger, self.plan.example.train.steps, prune
        )

        def run_trial(trial: Trial | None) -> None:
            trial = trial or search.ask()
            for seed in ledger.seeds_left(trial):
                if self._run(trial, seed) != DONE:
                    break
            search.tell(trial)

        begun = [trial for trial in ledger.trials if ledger.seeds_left(trial)]
        new = [None] * (trials - len(ledger.trials))
        return [functools.partial(run_trial, trial) for trial in [*begun, *new]]

    def work(self, tasks: list[Callable[[], Any]], jobs: int | None) -> None:
        self.ledger.save()
        jobs = jobs or self.workers.slots
        noun = "trials" if self._search else "runs"
        log.info("%d %s to go, up to %d at once, in %s", len(tasks), noun, jobs, self.ledger.folder)
        threads = ThreadPoolExecutor(jobs)
        futures = []
        try:
            futures += [threads.submit(task) for task in tasks]
            _wait_for(futures, until_error=True)
        except BaseException:
            self.stop.set()
            threads.shutdown(wait=False, cancel_futures=True)
            log.warning("stopping, and saving the runs in progress; --resume goes on from there")
            _wait_for([future for future in futures if not future.cancelled()])
            raise
        threads.shutdown()

    def _run(self, trial: Trial, seed: int) -> str:
        if self.stop.is_set():
            raise Stopped
        folder, name = self.ledger.run_folder(trial, seed), f"{trial.name} seed {seed}"
        (folder / ERROR).unlink(missing_ok=True)
        try:
            config = self.plan.config(trial.point, seed)

            def goes_on(step: int, score: float) -> bool:
                if time.monotonic() > self._line_at:
                    self._line_at = time.monotonic() + LINE_SECONDS
                    log.info("%s: %s at step %s", name, number(score), number(step))
                if not self._search or seed != self.ledger.seeds[0]:
                    return True
                due = step - step % (config.train.eval_every or 1)
                return not self._search.is_hopeless(trial, due, score)

            job = Job(config, folder, self.workers, self.stop, goes_on)
            if trial.number not in self._memory:
                self._memory[trial.number] = job.memory()
            outcome = DONE if job.train(self._memory[trial.number]) else PRUNED
        except (RunFailed, SettingError, FileInUse) as error:
            write_text(folder / ERROR, f"{error}\n")
            self.ledger.close_run(trial, seed, FAILED, cause := str(error).partition("\n")[0])
            log.warning("%s failed: %s", name, cause)
            return FAILED
        self.ledger.close_run(trial, seed, outcome)
        log.info("%s %s: %s", name, outcome, number(Record.read(folder).score(self.ledger.metric)))
        return outcome


def _wait_for(futures: Iterable[Future[Any]], until_error: bool = False) -> None:
    """In short waits, since on Windows Ctrl+C does not end one."""
    while futures := set(futures):
        done, futures = wait(futures, POLL_SECONDS, FIRST_EXCEPTION)
        for future in done if until_error else ():
            future.result()


def _require_usable(folder: Path, resume: bool) -> None:
    if (folder / LEDGER).exists():
        if not resume:
            raise FileError(
                f"{folder} already holds a sweep: pass --resume to go on with it, "
                "or choose another --out"
            )
    elif folder.is_dir() and any(not each.name.startswith(".") for each in folder.iterdir()):
        raise FileError(f"{folder} is not empty: choose another --out")
