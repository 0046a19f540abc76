"""A sweep's folder: which trials there are, how their runs ended, and how they rank."""

import csv
import io
import json
import math
import re
import threading
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from dqnkit import report
from dqnkit.errors import FileError, SettingError
from dqnkit.experiments.config import Config
from dqnkit.experiments.sweep.space import Point
from dqnkit.report import groups
from dqnkit.report.records import Metric, Record
from dqnkit.settings import opponents, yaml_io
from dqnkit.settings.imports import is_import_path
from dqnkit.storage.atomic import newest, write_text
from dqnkit.storage.run_folder import REPORT

LEDGER, RESULTS, BEST_CONFIG = "sweep.json", "results.csv", "best.yaml"
DONE, PRUNED, FAILED = "done", "pruned", "failed"


@dataclass
class Trial:
    """One choice of settings, which is run once for each seed."""

    number: int
    point: Point
    values: dict[str, Any]  # the point's settings, as plain data
    outcomes: dict[str, str] = field(default_factory=dict)  # by seed
    errors: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"trial-{self.number:03}"


class Ledger:
    """What `sweep` returns. `rows` is the ranked table, and `best_config` is ready to train."""

    def __init__(
        self, folder: Path, plan: dict[str, Any], seeds: list[int], metric: Metric
    ) -> None:
        """`plan` is what may not change when the sweep resumes."""
        self.folder, self.seeds, self.metric = folder, seeds, metric
        self.best_config, self.report = folder / BEST_CONFIG, folder / REPORT
        self.plan = json.loads(json.dumps(plan))
        self.trials: list[Trial] = []
        self.rows: list[dict[str, Any]] = []
        self._lock = threading.RLock()

    def load(self) -> None:
        file = newest(self.folder / LEDGER)
        try:
            saved = json.loads(file.read_bytes())
            was, now = _without_folders(saved["plan"]), _without_folders(self.plan)
            changed = [name for name in now if was[name] != now[name]]
            self.trials = [Trial(**trial) for trial in saved["trials"]]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FileError(f"{file} is damaged: {error!r}") from error
        if changed:
            raise SettingError(
                f"the sweep in {self.folder} has another {' and '.join(changed)}: resume it with "
                "the command that began it (--seeds and --trials may grow), or choose another --out"
            )

    def save(self) -> None:
        with self._lock:
            data = {"plan": self.plan, "trials": [asdict(trial) for trial in self.trials]}
            write_text(self.folder / LEDGER, json.dumps(data), spare=True)

    def add(self, point: Point, values: dict[str, Any]) -> Trial:
        with self._lock:
            self.trials.append(Trial(len(self.trials), point, values))
            return self.trials[-1]

    def close_run(self, trial: Trial, seed: int, outcome: str, error: str = "") -> None:
        with self._lock:
            trial.outcomes[str(seed)] = outcome
            trial.errors.pop(str(seed), None)
            if error:
                trial.errors[str(seed)] = error
            self.save()

    def run_folder(self, trial: Trial, seed: int) -> Path:
        return self.folder / trial.name / f"seed-{seed}"

    def seeds_left(self, trial: Trial) -> list[int]:
        """Those that have not run to their end. A failed run is tried again on resume."""
        if PRUNED in trial.outcomes.values():
            return []
        return [seed for seed in self.seeds if trial.outcomes.get(str(seed)) != DONE]

    def state(self, trial: Trial) -> str:
        if PRUNED in trial.outcomes.values():
            return PRUNED
        return FAILED if self.seeds_left(trial) else DONE

    def records(self, trial: Trial) -> list[Record]:
        """Of the runs that did not fail."""
        seeds = [seed for seed in self.seeds if trial.outcomes.get(str(seed)) in (DONE, PRUNED)]
        return [Record.read(self.run_folder(trial, seed)) for seed in seeds]

    def conclude(self) -> None:
        """Rank the trials, and write the table, the best config and the report."""
        recorded = [(trial, self.records(trial)) for trial in self.trials]
        entries = [(trial, runs, groups.score(runs, self.metric)) for trial, runs in recorded]
        entries.sort(
            key=lambda entry: (
                not entry[1],
                (DONE, FAILED, PRUNED).index(self.state(entry[0])),
                groups.rank(entry[2], entry[1]),
            )
        )
        self.rows = [
            {"rank": rank, "trial": trial.name, **trial.values}
            | dict(zip(("score", "low", "high"), map(float, score), strict=True))
            | {"seeds": len(runs), "steps": round(groups.mean_last(runs, "step"))}
            | {"state": self.state(trial), "error": next(iter(trial.errors.values()), "")}
            for rank, (trial, runs, score) in enumerate(entries, 1)
        ]
        lines = [self.rows[0], *(row.values() for row in self.rows)]
        csv.writer(table := io.StringIO(), lineterminator="\n").writerows(
            map(_cell, line) for line in lines
        )
        write_text(self.folder / RESULTS, table.getvalue(), spare=True)
        best, runs, _ = entries[0]
        if not runs:
            raise SettingError(f"every run in {self.folder} failed: {self.rows[0]['error']}")
        text = yaml_io.dump(Config.read(runs[0].folder).data(folder=self.folder))
        write_text(self.best_config, f"# The best of a sweep: {best.name}\n{text}", spare=True)
        folders = [run.folder for _, runs, _ in entries for run in runs]
        report.write(folders, self.report, self.metric)

    def __str__(self) -> str:
        """The ranked table."""
        if not self.rows:
            return f"an unfinished sweep in {self.folder}"
        varied = list(self.trials[0].values)
        titles = ["rank", "trial", *varied, "score", "95% interval", "seeds", "steps", "state"]
        table = [titles, *(self._cells(row, varied) for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)

    __repr__ = __str__

    def _cells(self, row: dict[str, Any], varied: list[str]) -> list[str]:
        number, has_interval = groups.number, row["seeds"] > 1 and math.isfinite(row["low"])
        return [
            str(row["rank"]),
            row["trial"],
            *(f"{v:.4g}" if isinstance(v := row[k], float) else groups.as_text(v) for k in varied),
            number(row["score"]),
            f"{number(row['low'])} to {number(row['high'])}" if has_interval else "-",
            f"{row['seeds']}/{len(self.seeds)}",
            number(row["steps"]),
            row["state"],
        ]


def _cell(value: Any) -> str:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    is_formula = isinstance(value, str) and re.match(r"\s*[-+=@]|[\t\r]", value)
    return f"'{value}" if is_formula else groups.as_text(value)


def _without_folders(plan: Any, key: str = "") -> Any:
    """A project that is moved or copied still holds the same sweep."""
    if isinstance(plan, dict):
        return {_without_folders(k): _without_folders(v, k) for k, v in plan.items()}
    if key in opponents.SETTINGS:
        plan = opponents.with_paths(plan, lambda path: Path(path).name)
    if isinstance(plan, list):
        return [_without_folders(item) for item in plan]
    is_path = isinstance(plan, str) and (key == "start_from" or is_import_path(plan))
    return Path(plan).name if is_path else plan
